"""Unvalidated proposals in a file's own layout, and their conversion to `Proposals`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError, find_duplicates
from ..image_matching import MatchRule, strip_image_suffix
from ..metadata import ProposalMetadata
from ..types import ImageRef, Proposals, clip_boxes_to_image, has_normalized_coordinates, parse_image_id, validate_boxes
from .box_layouts import LAYOUTS, describe_layouts


class RawProposals(NamedTuple):
    """The proposals of one image, as a file stores them.

    Attributes:
        boxes: [N, 4], or [N, 5] with the scores in the last column.
        layout: A key of `LAYOUTS`.
        scores: [N]. They take precedence over a fifth column.
        keep_order: The boxes are already in rank order. Scores that contradict this order are discarded.
        indices: [N], the stored `Proposals.indices`.
    """

    boxes: ArrayLike
    layout: str
    scores: ArrayLike | None = None
    keep_order: bool = False
    indices: ArrayLike | None = None

    def to_proposals(self, image: ImageRef, record_indices: bool = False) -> Proposals:
        """Convert the boxes to XYXY, validate them, and sort them by score.

        Args:
            image: If its size is known, the boxes are checked against it and clipped to it.
            record_indices: Replace `indices` with each box's position before sorting.

        Returns:
            The N sorted proposals.
        """
        array = np.atleast_2d(self.boxes) if np.size(self.boxes) else np.empty((0, 4))
        if array.dtype.kind not in "fiu" or array.ndim != 2 or array.shape[1] not in (4, 5):
            raise InputError(
                f"boxes must be numbers of the shape [N, 4] or [N, 5], not {array.dtype}{list(array.shape)}"
            )
        _check_units(array, self.layout, image)
        try:
            boxes = _convert_boxes(array, self.layout, image)
        except InputError as error:
            raise InputError(f"read as {self.layout}, {error}. {_build_layout_hint(array, image)}.") from None

        scores = array[:, 4] if self.scores is None and array.shape[1] == 5 else self.scores
        if scores is not None and self.keep_order and not is_non_increasing(scores):
            scores = None
        indices = np.arange(len(boxes)) if record_indices else self.indices
        return Proposals.create_sorted(boxes, scores, indices)


@dataclass(frozen=True, eq=False)
class RawProposalSet:
    """The proposals of the images in one file.

    Attributes:
        images: The images, or None for each image if the file identifies them only by position.
        read_entry: Maps an index into `images` to that image's content. Only the native store returns `Proposals`.
        metadata: The file's metadata. It is empty for files written by other programs.
        match_by: What the format defines its ids to be, if anything. See `match_images`.
    """

    images: Sequence[ImageRef] | Sequence[None]
    read_entry: Callable[[int], RawProposals | Proposals]
    metadata: ProposalMetadata = field(default_factory=ProposalMetadata)
    match_by: MatchRule | None = None

    @classmethod
    def from_entries(cls, image_ids: Sequence[Any] | None, entries: Sequence[RawProposals]) -> "RawProposalSet":
        """Build an in-memory set.

        Args:
            image_ids: One id per entry, or None if the file identifies its images only by position.
            entries: The proposals of each image.

        Returns:
            A set without metadata.
        """
        if image_ids is None:
            return cls([None] * len(entries), entries.__getitem__)
        if len(image_ids) != len(entries):
            raise ValueError(f"it has {len(image_ids)} ids but boxes for {len(entries)} images")
        return cls([ImageRef(parse_image_id(image_id)) for image_id in image_ids], entries.__getitem__)


def zip_boxes_and_scores(
    boxes: Sequence[Any], scores: Sequence[Any] | None, layout: str, keep_order: bool = False
) -> list[RawProposals]:
    """Combine parallel per-image lists.

    Args:
        boxes: For each image, [N, 4] or [N, 5].
        scores: For each image, [N]; or None.
        layout: A key of `LAYOUTS`.
        keep_order: See `RawProposals`.

    Returns:
        One entry per image.
    """
    if scores is not None and len(scores) != len(boxes):
        raise ValueError(f"it has boxes for {len(boxes)} images but scores for {len(scores)}")
    entries = []
    for image_index, image_boxes in enumerate(boxes):
        image_scores = None if scores is None else scores[image_index]
        entries.append(RawProposals(image_boxes, layout, image_scores, keep_order))
    return entries


def build_images_from_names(names: Sequence[str]) -> list[ImageRef]:
    """Create the images of a file that has one field to identify them, with file names or ids.

    Args:
        names: One value per image. A value with an image extension is a file name.

    Returns:
        The images. A file's id is its name without the extension, unless another file has the same stem.
    """
    stems = [strip_image_suffix(name) for name in names]
    duplicate_stems = set(find_duplicates(stems))
    images = []
    for name, stem in zip(names, stems, strict=True):
        images.append(ImageRef(name if stem in duplicate_stems else stem, "" if name == stem else name))
    return images


def is_non_increasing(scores: ArrayLike) -> bool:
    """Return whether no element of the flattened `scores` is greater than its predecessor."""
    return not (np.diff(np.ravel(scores).astype(np.float64)) > 0).any()


def _check_units(array: np.ndarray, layout: str, image: ImageRef) -> None:
    if LAYOUTS[layout].is_normalized:
        if len(array) and not image.width:
            raise InputError("normalized boxes need the image size; pass --images or --annotations")
    elif has_normalized_coordinates(array[:, :4]) and max(image.width, image.height) != 1:
        normalized_layouts = [name for name, candidate in LAYOUTS.items() if candidate.is_normalized]
        raise InputError(
            f"the boxes are normalized to [0, 1], but the layout {layout} is in pixels. Set the format "
            f"(--format, or DATASETS.PROPOSAL_FORMAT): {describe_layouts(normalized_layouts)}"
        )


def _convert_boxes(array: np.ndarray, layout: str, image: ImageRef) -> np.ndarray:
    corners = LAYOUTS[layout].convert_to_xyxy(array)
    if LAYOUTS[layout].is_normalized:
        corners *= [image.width, image.height] * 2
    boxes = validate_boxes(corners)
    return clip_boxes_to_image(boxes, image.width, image.height) if image.width else boxes


def _build_layout_hint(array: np.ndarray, image: ImageRef) -> str:
    valid_layouts = []
    is_normalized = has_normalized_coordinates(array[:, :4])
    for layout in LAYOUTS:
        if LAYOUTS[layout].is_normalized != is_normalized:
            continue
        try:
            _convert_boxes(array, layout, image)
        except InputError:
            continue
        valid_layouts.append(layout)
    if not valid_layouts:
        return "The boxes are invalid in every other layout too"
    return f"The boxes would be valid as {describe_layouts(valid_layouts)}"
