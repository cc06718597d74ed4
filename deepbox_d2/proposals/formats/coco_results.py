"""The reader and writer for COCO's results JSON, a list with one entry per box, and the reader for its variants."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import wrap_parse_errors
from ...files import write_atomically
from ..metadata import ProposalMetadata
from ..types import ImageRef, Proposals, ProposalSet
from .box_layouts import get_box_mode_layout, resolve_layout
from .containers import parse_container
from .field_names import (
    FILE_NAME_ALIASES,
    IMAGE_ID_ALIASES,
    SAM_SCORE_ALIAS,
    check_single_image_fields,
    find_field,
    find_score_field,
)
from .raw_proposals import RawProposals, RawProposalSet, build_images_from_names

_Result = dict[str, Any]


class _ResultSchema(NamedTuple):
    """The keys of a list of results. None means that no result has the key."""

    keys: list[str]
    id_key: str | None
    file_name_key: str | None
    score_key: str | None


def read_json(path: Path, format: str | None) -> RawProposalSet | RawProposals:
    """Read a JSON file of proposals.

    Args:
        path: COCO results, a COCO dataset whose annotations have scores, the output of Segment Anything,
            or content that `parse_container` accepts.
        format: One of `FORMATS`, or None. It is ignored if deepbox_d2 wrote the file.

    Returns:
        The proposals, grouped by image, or `RawProposals` for a single unnamed image.
    """
    with wrap_parse_errors(path, "JSON"):
        content = json.loads(path.read_bytes())
    if isinstance(content, dict) and "annotations" in content:
        return _parse_dataset(path, format, content)
    if is_result_list(content):
        return parse_results(path, format, content)
    return parse_container(content, resolve_layout(path, format))


def is_result_list(content: Any) -> bool:
    """Return whether `content` is a list with one dict per box. An empty list is one."""
    return isinstance(content, list) and (not content or (isinstance(content[0], dict) and "bbox" in content[0]))


def parse_results(path: Path, format: str | None, results: list[_Result]) -> RawProposalSet | RawProposals:
    """Group a list of results by image.

    Args:
        path: The file, for error messages.
        format: As in `read_json`.
        results: Dicts with `bbox`, and optionally an image id or file name and a score.

    Returns:
        The proposals, grouped by image, or `RawProposals` if no key identifies the image.
    """
    schema = _infer_schema(results)
    headers = [result["deepbox"] for result in results if result.get("deepbox")]
    metadata = ProposalMetadata.from_common_items([ProposalMetadata.from_header(header, path) for header in headers])
    layout = "xywh" if headers or not results else resolve_layout(path, format, _detect_layout(results, schema))
    if results and not (schema.id_key or schema.file_name_key):
        check_single_image_fields(schema.keys, ["bbox", "bbox_mode"])
        return _parse_image_results(results, layout, schema.score_key)

    results_by_image = _group_results(results, schema.id_key or schema.file_name_key)
    images = [ImageRef.parse_fields(*fields) for header in headers for fields in header["images"]]
    # This includes images whose results were appended after the header was written.
    header_ids = {image.id for image in images}
    image_keys = [image.id for image in images] + [key for key in results_by_image if key not in header_ids]
    images += _parse_result_images(image_keys[len(images) :], results_by_image, schema)

    has_indices = bool(headers) and "index" in schema.keys
    entries = [_parse_image_results(results_by_image[key], layout, schema.score_key, has_indices) for key in image_keys]
    return RawProposalSet(images, entries.__getitem__, metadata)


def _parse_dataset(path: Path, format: str | None, dataset: dict[str, Any]) -> RawProposalSet:
    """Parse COCO's dataset format, or that of SA-1B, which has one `image` per file."""
    results = dataset["annotations"]
    schema = _infer_schema(results)
    if results and not schema.score_key:
        raise ValueError("its annotations have no scores. Is it a ground-truth annotations file?")
    results_by_image: dict[Any, list[_Result]]
    if "image" in dataset:
        records = [{"id": dataset["image"]["image_id"], **dataset["image"]}]
        results_by_image = defaultdict(list, {records[0]["id"]: results})
    else:
        records = dataset["images"]
        results_by_image = _group_results(results, "image_id")
    if unlisted_ids := results_by_image.keys() - {record["id"] for record in records}:
        raise ValueError(f"an annotation has the image_id {unlisted_ids.pop()!r}, which is not in `images`")

    layout = resolve_layout(path, format, _detect_layout(results, schema))
    images = []
    entries = []
    for record in records:
        width, height = record.get("width") or 0, record.get("height") or 0
        images.append(ImageRef.parse_fields(record["id"], record.get("file_name") or "", width, height))
        entries.append(_parse_image_results(results_by_image[record["id"]], layout, schema.score_key))
    return RawProposalSet(images, entries.__getitem__)


def _infer_schema(results: list[_Result]) -> _ResultSchema:
    keys = sorted(set().union(*results))
    id_key = find_field(keys, IMAGE_ID_ALIASES)
    return _ResultSchema(keys, id_key, find_field(keys, FILE_NAME_ALIASES), find_score_field(keys))


def _detect_layout(results: list[_Result], schema: _ResultSchema) -> str:
    if "bbox_mode" in schema.keys:
        box_modes = {int(result["bbox_mode"]) for result in results}
        if len(box_modes) > 1:
            raise ValueError(f"its entries have different values of bbox_mode: {sorted(box_modes)}")
        return get_box_mode_layout(box_modes.pop())
    return "xywh0" if find_field(schema.keys, [SAM_SCORE_ALIAS]) else "xywh"


def _group_results(results: list[_Result], key: Any) -> dict[Any, list[_Result]]:
    results_by_image = defaultdict(list)
    for result in results:
        results_by_image[result[key]].append(result)
    if "" in results_by_image or None in results_by_image:
        raise ValueError(f"an entry has an empty {key}")
    return results_by_image


def _parse_result_images(
    image_keys: list[Any], results_by_image: dict[Any, list[_Result]], schema: _ResultSchema
) -> list[ImageRef]:
    if not schema.id_key and all(isinstance(key, str) for key in image_keys):
        return build_images_from_names(image_keys)
    images = []
    for image_id in image_keys:
        file_names = set()
        if schema.id_key and schema.file_name_key:
            file_names = {result.get(schema.file_name_key) for result in results_by_image[image_id]} - {None, ""}
        if len(file_names) > 1:
            raise ValueError(f"the image id {image_id!r} has several file names: {sorted(map(str, file_names))}")
        images.append(ImageRef.parse_fields(image_id, next(iter(file_names), ""), 0, 0))
    return images


def _parse_image_results(
    results: list[_Result], layout: str, score_key: str | None, has_indices: bool = False
) -> RawProposals:
    boxes = np.array([result["bbox"] for result in results], np.float64)
    scores = None
    if score_key and any(score_key in result for result in results):
        scores = [result[score_key] for result in results]
        if boxes.shape[1:] != (4,):  # A fifth value is not a score then, but may be an angle.
            raise ValueError(f"a bbox must have 4 numbers; got {results[0]['bbox']}")
    indices = [result.get("index", -1) for result in results] if has_indices else None
    return RawProposals(boxes, layout, scores, indices=indices)


def write_coco_results(path: Path, proposals: ProposalSet) -> None:
    """Write a COCO results file atomically. The first entry also stores the header, under the key "deepbox".

    Args:
        path: The destination.
        proposals: The proposals to write. Only one image is in memory at a time.
    """
    header = {**proposals.info.to_header(), "images": list(proposals.images)}
    with write_atomically(path) as temporary_path, temporary_path.open("w") as file:
        file.write("[")
        is_first = True
        for image, image_proposals in proposals:
            if not len(image_proposals):
                continue
            results = _build_image_results(image, image_proposals)
            if is_first:
                results[0]["deepbox"] = header
            else:
                file.write(",\n")
            file.write(json.dumps(results)[1:-1])  # without the list's brackets
            is_first = False
        file.write("]\n")


def _build_image_results(image: ImageRef, proposals: Proposals) -> list[dict[str, Any]]:
    results = [
        {"image_id": image.id, "category_id": 1, "bbox": box, "score": score}
        for box, score in zip(convert_xyxy_to_xywh(proposals.boxes), proposals.scores.tolist(), strict=True)
    ]
    if proposals.indices is not None:
        for result, index in zip(results, proposals.indices.tolist(), strict=True):
            result["index"] = index
    return results


def convert_xyxy_to_xywh(boxes: np.ndarray) -> list[list[float]]:
    """Convert boxes to COCO's layout, in double precision, so that float32 corners round-trip exactly.

    Args:
        boxes: [N, 4], XYXY.

    Returns:
        N lists of x, y, width and height.
    """
    corners = boxes.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist()
