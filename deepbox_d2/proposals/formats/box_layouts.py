"""The coordinate conventions of proposal files, and the `format` names that select them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import InputError


class BoxLayout(NamedTuple):
    """The meaning of a box's four numbers in a file."""

    column_order: tuple[int, ...]  # the permutation that puts x before y
    is_xywh: bool  # the last two columns are a width and a height
    corner_offsets: tuple[int, ...]  # added to x1, y1, x2, y2 to make them 0-based and continuous
    used_by: str  # the programs that write this layout, for error messages
    is_centered: bool = False  # the first two columns are the box's center
    is_normalized: bool = False  # the values are fractions of the image's width and height

    def convert_to_xyxy(self, array: np.ndarray) -> np.ndarray:
        """Convert boxes from this layout.

        Args:
            array: [N, 4] or [N, 5]. A fifth column is ignored.

        Returns:
            float64[N, 4], XYXY, 0-based and continuous. Normalized values stay normalized.
        """
        boxes = array[:, self.column_order].astype(np.float64)
        if self.is_centered:
            boxes[:, :2] -= boxes[:, 2:] / 2
        if self.is_xywh:
            boxes[:, 2:] += boxes[:, :2]
        return boxes + self.corner_offsets


LAYOUTS = {
    "xyxy0": BoxLayout((0, 1, 2, 3), False, (0, 0, 1, 1), "detectron, fast-rcnn's demo"),
    "xyxy1": BoxLayout((0, 1, 2, 3), False, (-1, -1, 0, 0), "deepbox, hosang, attractionet, locnet"),
    "yxyx1": BoxLayout((1, 0, 3, 2), False, (-1, -1, 0, 0), "mcg, wsddn, fast-rcnn's datasets"),
    "xywh1": BoxLayout((0, 1, 2, 3), True, (-1, -1, 0, 0), "edgeboxes"),
    "xyxy": BoxLayout((0, 1, 2, 3), False, (0, 0, 0, 0), "detectron2, torchvision"),
    "xywh": BoxLayout((0, 1, 2, 3), True, (0, 0, 0, 0), "coco"),
    "xywh0": BoxLayout((0, 1, 2, 3), True, (0, 0, 1, 1), "segment anything"),
    "cxcywh": BoxLayout((0, 1, 2, 3), True, (0, 0, 0, 0), "ultralytics' xywh, roboflow", is_centered=True),
    "xyxy-normalized": BoxLayout((0, 1, 2, 3), False, (0, 0, 0, 0), "ultralytics' xyxyn", is_normalized=True),
    "yxyx-normalized": BoxLayout((1, 0, 3, 2), False, (0, 0, 0, 0), "tensorflow", is_normalized=True),
    "xywh-normalized": BoxLayout((0, 1, 2, 3), True, (0, 0, 0, 0), "fiftyone", is_normalized=True),
    "cxcywh-normalized": BoxLayout(
        (0, 1, 2, 3), True, (0, 0, 0, 0), "yolo, detr", is_centered=True, is_normalized=True
    ),
}

# The default layout of each format family, for files that do not identify their layout.
FAMILY_LAYOUTS = {
    "attractionet": "xyxy1",
    "coco": "xywh",
    "deepbox": "xyxy1",
    "detectron": "xyxy0",
    "detectron2": "xyxy",
    "drn-wsod": "xyxy0",
    "edgeboxes": "xywh1",
    "fast-rcnn": "yxyx1",
    "hosang": "xyxy1",
    "hosang-ascending": "xyxy1",
    "hosang-descending": "xyxy1",
    "hosang-rows": "xyxy1",
    "locnet": "xyxy1",
    "mcg": "yxyx1",
    "pcl": "xyxy0",
    "wetectron": "xyxy0",
    "wsddn": "yxyx1",
}
FORMATS = (*FAMILY_LAYOUTS, *LAYOUTS)

# The values of detectron2.structures.BoxMode.
XYXY_ABS = 0
XYWH_ABS = 1
_LAYOUT_BY_BOX_MODE = {XYXY_ABS: "xyxy", XYWH_ABS: "xywh"}


def get_box_mode_layout(box_mode: int) -> str:
    """Return the key of `LAYOUTS` for a Detectron2 `bbox_mode`, or raise `ValueError`."""
    if box_mode not in _LAYOUT_BY_BOX_MODE:
        raise ValueError(f"it has the bbox_mode {box_mode}; only XYXY_ABS and XYWH_ABS are supported")
    return _LAYOUT_BY_BOX_MODE[box_mode]


def resolve_layout(path: Path, format: str | None, detected_layout: str | None = None) -> str:
    """Determine a file's box layout, or raise `InputError`.

    A `format` that names a layout overrides `detected_layout`. One that names a family must agree with it.

    Args:
        path: The file, for the error message.
        format: One of `FORMATS`, or None.
        detected_layout: The layout that the file's content implies, if any.

    Returns:
        A key of `LAYOUTS`.
    """
    if format in LAYOUTS:
        return format
    family_layout = FAMILY_LAYOUTS.get(format or "")
    if family_layout and detected_layout and family_layout != detected_layout:
        raise InputError(
            f"{path}: its content implies the box layout {detected_layout}, but the format {format} has the layout "
            f"{family_layout}. Set the format (--format, or DATASETS.PROPOSAL_FORMAT) to the correct one of these "
            "two layouts, or convert this file separately."
        )
    layout = detected_layout or family_layout
    if layout is None:
        raise InputError(
            f"{path}: does not specify its box layout. Set its format (--format, or DATASETS.PROPOSAL_FORMAT): "
            + describe_layouts(LAYOUTS)
        )
    return layout


def describe_layouts(layouts: Iterable[str]) -> str:
    """Format keys of `LAYOUTS`, each with the programs that use it, for an error message."""
    return "; ".join(f"{name} ({LAYOUTS[name].used_by})" for name in layouts)
