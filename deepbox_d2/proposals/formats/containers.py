"""The parser for boxes in nested lists, dicts and arrays, which pickle, NumPy and JSON files share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .field_names import BOX_ARRAY_ALIASES, FILE_NAME_ALIASES, IMAGE_LIST_ALIASES, find_field, find_score_field
from .raw_proposals import RawProposals, RawProposalSet, zip_boxes_and_scores

_ARRAY_TYPES = (list, tuple, np.ndarray)
_ENTRY_IMAGE_ALIASES = (*FILE_NAME_ALIASES, "id", "name")


def parse_container(content: Any, layout: str, keep_order: bool = False) -> RawProposalSet | RawProposals:
    """Find the boxes in a file's content, or raise `ValueError`.

    Args:
        content: One image's entry, a list of entries, a dict of entries by image id, or a dict of the parallel lists
            `boxes`, `scores` and `ids`. An entry is an [N, 4] or [N, 5] array, or a dict with `boxes` and `scores`.
        layout: A key of `LAYOUTS`.
        keep_order: See `RawProposals`.

    Returns:
        `RawProposals` for a single unnamed image, otherwise a set.
    """
    if isinstance(content, np.ndarray) and content.ndim == 0:  # np.save wraps a dict in an array.
        content = content.item()
    if not isinstance(content, Mapping):
        return _parse_parallel_lists(content, None, None, layout, keep_order)
    if find_field(content, BOX_ARRAY_ALIASES) is not None:
        return _parse_parallel_lists(*_get_fields(content), layout, keep_order)
    return _parse_parallel_lists(list(content.values()), None, list(content), layout, keep_order)


def _get_fields(content: Mapping[Any, Any]) -> tuple[Any, Any, Any]:
    """Return the boxes, scores and image ids of a dict. The last two may be None."""
    box_key = find_field(content, BOX_ARRAY_ALIASES)
    if box_key is None:
        raise ValueError("a dict of one image's proposals has no key `boxes`")
    score_key = find_score_field(content)
    id_key = find_field(content, IMAGE_LIST_ALIASES)
    return content[box_key], content.get(score_key), content.get(id_key)


def _get_entry_fields(entry: Mapping[Any, Any]) -> tuple[Any, Any, Any]:
    """Like `_get_fields`, for one of several images. Without its id, the image would be matched by position."""
    boxes, scores, image_id = _get_fields(entry)
    if image_id is None:
        scalar_keys = [key for key, value in entry.items() if np.isscalar(value)]  # `image` may be an image array.
        image_id = entry.get(find_field(scalar_keys, _ENTRY_IMAGE_ALIASES))
    return boxes, scores, image_id


def _parse_parallel_lists(
    boxes: Any, scores: Any, image_ids: Any, layout: str, keep_order: bool
) -> RawProposalSet | RawProposals:
    if image_ids is None and _is_single_image(boxes):
        return RawProposals(_convert_object_array(boxes), layout, scores, keep_order)
    if image_ids is not None and np.ndim(image_ids) == 0:
        return RawProposalSet.from_entries([image_ids], [RawProposals(boxes, layout, scores, keep_order)])

    if len(boxes) and all(isinstance(entry, Mapping) for entry in boxes):
        boxes, scores, entry_ids = zip(*map(_get_entry_fields, boxes), strict=True)
        if image_ids is None and any(image_id is not None for image_id in entry_ids):
            image_ids = entry_ids
    entries = zip_boxes_and_scores([_convert_object_array(entry) for entry in boxes], scores, layout, keep_order)
    return RawProposalSet.from_entries(image_ids, entries)


def _is_single_image(boxes: Any) -> bool:
    """Return whether `boxes` is empty, one box or a list of boxes, as opposed to a list of images."""
    _check_is_array(boxes)
    if not len(boxes) or np.isscalar(boxes[0]):
        return True
    if isinstance(boxes, np.ndarray) and boxes.dtype != object:
        return boxes.ndim < 3
    return isinstance(boxes[0], _ARRAY_TYPES) and len(boxes[0]) > 0 and np.isscalar(boxes[0][0])


def _convert_object_array(boxes: Any) -> Any:
    _check_is_array(boxes)
    return boxes.astype(np.float64) if isinstance(boxes, np.ndarray) and boxes.dtype == object else boxes


def _check_is_array(boxes: Any) -> None:
    if not isinstance(boxes, _ARRAY_TYPES):
        raise ValueError(f"expected an array of boxes, but got a value of type {type(boxes).__name__}")
