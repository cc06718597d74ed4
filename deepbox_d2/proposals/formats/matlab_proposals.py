"""The reader for published MAT files of proposals. docs/formats.md lists the variants."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ..types import ImageId, ImageRef, parse_image_id
from .box_layouts import resolve_layout
from .field_names import IMAGE_LIST_ALIASES, find_field, find_score_field
from .matlab_loader import list_mat_variables, load_mat
from .raw_proposals import RawProposals, RawProposalSet, is_non_increasing

# The variables that contain boxes, in order of precedence, with the layout that each name implies.
_LAYOUT_BY_BOX_VARIABLE = {
    "bbs": "xywh1",
    "bboxes": "yxyx1",
    "all_bbox_proposals": "xyxy1",
    "bbox_proposals": "xyxy1",
    "boxes": None,
}
_SCORE_VARIABLES_BY_BOX_VARIABLE = {"boxes": ("boxScores", "scores"), "bboxes": ("bboxes_scores",)}
_VARIABLE_NAMES = (
    *_LAYOUT_BY_BOX_VARIABLE,
    *("boxScores", "scores", "bboxes_scores"),
    *("proposals", "images", "num_candidates", "score_list"),
)
_FAST_RCNN_DEMO_SUFFIX = "_boxes"

# Hosang et al.'s methods by sort order: ascending score, descending score, or the stored order of the rows.
_HOSANG_METHODS_BY_ORDER = {
    "ascending": ("selective_search",),
    "descending": ("edge_boxes", "objectness", "cpmc", "bing"),
    "rows": ("mcg", "randomized_prims", "endres", "rigor", "geodesic"),
}
_HOSANG_SHARD_NAME_LENGTHS = (4, 14, 22)


def read_mat(path: Path, format: str | None) -> RawProposalSet | RawProposals:
    """Read a MAT file of proposals.

    Args:
        path: A v5 or v7.3 file.
        format: One of `FORMATS`, or None if the file's variable names identify its layout.

    Returns:
        `RawProposals` for a file with one image, or a set for a cell array with one entry per image.
    """
    variables = load_mat(path, _VARIABLE_NAMES)
    struct = variables.get("proposals")
    if isinstance(struct, dict):  # the format of batra-mlp-lab/object-proposals
        layout = resolve_layout(path, format, "xyxy1")
        return RawProposals(struct["boxes"], layout, _convert_empty_to_none(struct.get("scores")))

    box_variable = next((name for name in _LAYOUT_BY_BOX_VARIABLE if name in variables), None)
    if box_variable is None:
        variables = load_mat(path, list_mat_variables(path))
        box_variable = _find_custom_box_variable(path, variables)
    boxes = variables[box_variable]
    scores = _find_scores(path, box_variable, variables)

    if box_variable == "boxes" and ("num_candidates" in variables or (format or "").startswith("hosang")):
        return _parse_hosang(path, format, boxes, scores, variables.get("num_candidates"))
    if isinstance(boxes, Sequence):
        is_wsddn = box_variable == "boxes" and "images" in variables
        layout = resolve_layout(path, format, "yxyx1" if is_wsddn else _LAYOUT_BY_BOX_VARIABLE.get(box_variable))
        return _parse_cell(path, layout, boxes, scores, _find_image_ids(path, variables))
    return _parse_matrix(path, format, box_variable, boxes, scores)


def read_mat_ids(path: Path) -> list[ImageId]:
    """Read an image id list in the format of the DeepBox authors.

    Args:
        path: A MAT file with the variable `imgIds`, such as matlab_val2014_imgIds.mat.

    Returns:
        The ids, in order.
    """
    return _parse_image_ids(load_mat(path, ["imgIds"])["imgIds"])


def parse_mat_image_name(relative_path: Path) -> str:
    """Derive an image name from the path of a single-image MAT file.

    Args:
        relative_path: The file's path below the source directory.

    Returns:
        The path without its extension, Fast R-CNN's "_boxes" suffix and Hosang et al.'s directories
        (<method>/mat/<prefix of the name>/<name>.mat).
    """
    stem = relative_path.stem.removesuffix(_FAST_RCNN_DEMO_SUFFIX)
    directories = list(relative_path.parts[:-1])
    while directories and len(directories[-1]) in _HOSANG_SHARD_NAME_LENGTHS and stem.startswith(directories[-1]):
        directories.pop()
    if directories[-1:] == ["mat"]:
        return stem
    return "/".join([*directories, stem])


def _find_custom_box_variable(path: Path, variables: dict[str, Any]) -> str:
    """Return the name of the only variable that has the shape of boxes."""
    if "score_list" in variables:
        raise InputError(f"{path}: contains Fast DeepBox's scores, but no boxes")
    non_box_names = (find_score_field(variables), find_field(variables, IMAGE_LIST_ALIASES))
    other_names = [name for name in variables if name not in non_box_names]
    box_names = [name for name in other_names if _has_box_shape(variables[name])]
    if len(other_names) == 1 and not len(variables[other_names[0]]):  # an image without boxes
        box_names = other_names
    if len(box_names) != 1:
        raise InputError(
            f"{path}: needs exactly one variable of N×4 or N×5 boxes, or one named `boxes`; "
            f"its variables are {', '.join(variables) or '(none)'}"
        )
    return box_names[0]


def _has_box_shape(value: Any) -> bool:
    """Return whether `value`, or the first nonempty entry of the cell `value`, is an [N, 4] or [N, 5] matrix."""
    if isinstance(value, Sequence):
        value = next((entry for entry in value if len(entry)), None)
    return isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] in (4, 5)


def _find_scores(path: Path, box_variable: str, variables: dict[str, Any]) -> Any:
    for name in _SCORE_VARIABLES_BY_BOX_VARIABLE.get(box_variable, ()):
        if name in variables:
            return variables[name]
    if _LAYOUT_BY_BOX_VARIABLE.get(box_variable):  # A published format, whose other variables are not box scores.
        return None
    name = find_score_field(list_mat_variables(path))
    return None if name is None else load_mat(path, [name])[name]


def _find_image_ids(path: Path, variables: dict[str, Any]) -> list[ImageId] | None:
    if "images" in variables:
        return _parse_image_ids(variables["images"])
    name = find_field(list_mat_variables(path), IMAGE_LIST_ALIASES)
    return None if name is None else _parse_image_ids(load_mat(path, [name])[name])


def _parse_image_ids(value: Any) -> list[ImageId]:
    if isinstance(value, str) or not isinstance(value, Sequence):
        value = np.ravel(value)
    return [parse_image_id(image_id) for image_id in value]


def _convert_empty_to_none(scores: Any) -> Any:
    return scores if scores is not None and np.size(scores) else None


def _parse_matrix(path: Path, format: str | None, box_variable: str, boxes: Any, scores: Any) -> RawProposals:
    if format == "fast-rcnn" and not _LAYOUT_BY_BOX_VARIABLE.get(box_variable):
        # Its demo files and its IJCV data differ from its cell arrays, and from each other.
        is_demo_file = path.stem.endswith(_FAST_RCNN_DEMO_SUFFIX) and box_variable == "boxes"
        format = "xyxy0" if is_demo_file else "deepbox"
    layout = resolve_layout(path, format, _LAYOUT_BY_BOX_VARIABLE.get(box_variable))
    is_mcg = format == "mcg" or box_variable == "bboxes"
    return RawProposals(boxes, layout, _convert_empty_to_none(scores), keep_order=is_mcg)


def _parse_cell(
    path: Path, layout: str, boxes: Sequence[Any], scores: Any, image_ids: list[ImageId] | None
) -> RawProposalSet:
    for description, values in (("image names", image_ids), ("scores", scores)):
        if values is not None and len(values) != len(boxes):
            raise InputError(f"{path}: has boxes for {len(boxes)} images, but {description} for {len(values)}")

    read_entry = partial(_read_cell_entry, boxes, scores, layout)
    if image_ids is None:
        return RawProposalSet([None] * len(boxes), read_entry)
    return RawProposalSet([ImageRef(image_id) for image_id in image_ids], read_entry)


def _read_cell_entry(boxes: Sequence[Any], scores: Any, layout: str, image_index: int) -> RawProposals:
    image_scores = None if scores is None else _convert_empty_to_none(scores[image_index])
    return RawProposals(boxes[image_index], layout, image_scores)


def _parse_hosang(path: Path, format: str | None, boxes: Any, scores: Any, candidate_counts: Any) -> RawProposals:
    if isinstance(boxes, Sequence):  # The method was run once per value of num_candidates; use the largest run.
        if candidate_counts is None or np.size(candidate_counts) != len(boxes):
            raise InputError(f"{path}: Hosang's format needs one num_candidates value per entry of the cell `boxes`")
        run_index = int(np.argmax(candidate_counts))
        boxes = boxes[run_index]
        scores = scores[run_index] if isinstance(scores, Sequence) and len(scores) else None
    layout = resolve_layout(path, format, "xyxy1")
    if _convert_empty_to_none(scores) is None:
        return RawProposals(boxes, layout)

    scores = np.ravel(scores).astype(np.float64)
    order = _get_hosang_order(path, format)
    if order is None and not is_non_increasing(scores):
        raise InputError(
            f"{path}: the sort order of the scores depends on the method, and no <method>/mat directory names "
            "a known method. Use the format hosang-ascending (Selective Search), hosang-descending or hosang-rows."
        )
    return RawProposals(boxes, layout, -scores if order == "ascending" else scores, keep_order=order == "rows")


def _get_hosang_order(path: Path, format: str | None) -> str | None:
    """Return a key of `_HOSANG_METHODS_BY_ORDER`, from `format` or from the nearest <method>/mat directory."""
    if format and format.startswith("hosang-"):
        return format.removeprefix("hosang-")
    mat_directories = [directory for directory in path.absolute().parents if directory.name == "mat"]
    method_name = mat_directories[0].parent.name.lower() if mat_directories else ""
    for order, method_prefixes in _HOSANG_METHODS_BY_ORDER.items():
        if method_name.startswith(method_prefixes):
            return order
    return None
