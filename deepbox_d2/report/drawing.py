"""Drawing of boxes on an image. Every function returns a new image whose longer side is at most `max_size`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..images import downscale_image
from ..metrics.detection import Detections
from ..metrics.matching import find_overlapping_boxes

DEFAULT_MIN_DRAW_SCORE = 0.5  # By default, detections with a lower score are not drawn.

_DEFAULT_MAX_SIZE = 1600
_NMS_IOU = 0.3
_MIN_LINE_WIDTH = 2
_IMAGE_SIZE_PER_LINE_WIDTH = 250
_FONT_SIZE_PER_LINE_WIDTH = 7
_MAX_DENSITY_OPACITY = 220  # Out of 255.
_PROPOSAL_COLOR = "#2060ff"
_MATCHED_GT_COLOR = "#20e020"
_MISSED_GT_COLOR = "#ff2020"
_PALETTE = (
    "#ffe119",
    "#42d4f4",
    "#f032e6",
    "#bfef45",
    "#f58231",
    "#ffffff",
    "#fabed4",
    "#aaffc3",
    "#dcbeff",
    "#ffd8b1",
)


class _Canvas(NamedTuple):
    image: Image.Image
    draw: ImageDraw.ImageDraw
    scale_factor: float  # From the coordinates of the original image to those of `image`.
    line_width: int


def _create_canvas(image: np.ndarray, max_size: int) -> _Canvas:
    visualization = Image.fromarray(downscale_image(image, max_size)).copy()
    scale_factor = max(visualization.size) / max(image.shape[:2])
    line_width = max(_MIN_LINE_WIDTH, max(visualization.size) // _IMAGE_SIZE_PER_LINE_WIDTH)
    return _Canvas(visualization, ImageDraw.Draw(visualization), scale_factor, line_width)


def select_non_overlapping_boxes(boxes: np.ndarray, box_count: int) -> list[int]:
    """Apply NMS in rank order, so that near-duplicates are not drawn.

    Args:
        boxes: [N, 4], XYXY, in rank order.
        box_count: The maximum number of boxes to select.

    Returns:
        The ranks of the selected boxes, from 0.
    """
    is_candidate = np.ones(len(boxes), bool)
    selected_ranks: list[int] = []
    while len(selected_ranks) < box_count and is_candidate.any():
        rank = int(is_candidate.argmax())
        selected_ranks.append(rank)
        overlapping_ranks, _ = find_overlapping_boxes(boxes, boxes[[rank]].astype(np.float64), _NMS_IOU, 0.0)
        is_candidate[overlapping_ranks] = False
        is_candidate[rank] = False  # An empty box does not overlap itself.
    return selected_ranks


def draw_top_proposals(
    image: np.ndarray, boxes: np.ndarray, box_count: int = 10, max_size: int = _DEFAULT_MAX_SIZE
) -> Image.Image:
    """Draw the top non-overlapping proposals, each labeled with its rank, from 1.

    Args:
        image: uint8[H, W, 3], RGB.
        boxes: [N, 4], XYXY, in rank order.
        box_count: The maximum number of boxes to draw.
        max_size: The maximum side length of the result.

    Returns:
        The visualization.
    """
    ranks = select_non_overlapping_boxes(boxes, box_count)
    labels = [str(rank + 1) for rank in ranks]
    return _draw_labeled_boxes(image, boxes[ranks], labels, range(len(ranks)), max_size)


def draw_detections(
    image: np.ndarray, detections: Detections, classes: Sequence[str], max_size: int = _DEFAULT_MAX_SIZE
) -> Image.Image:
    """Draw detections, each labeled with its class name and score, and colored by class.

    Args:
        image: uint8[H, W, 3], RGB.
        detections: The detections to draw.
        classes: The class names.
        max_size: The maximum side length of the result.

    Returns:
        The visualization.
    """
    labels = []
    for class_index, score in zip(detections.classes, detections.scores, strict=True):
        labels.append(f"{classes[class_index]} {score:.2f}")
    return _draw_labeled_boxes(image, detections.boxes, labels, detections.classes.tolist(), max_size)


def _draw_labeled_boxes(
    image: np.ndarray, boxes: np.ndarray, labels: Sequence[str], color_indices: Sequence[int], max_size: int
) -> Image.Image:
    """Draw in reverse order, so that the first box is on top."""
    visualization, draw, scale_factor, line_width = _create_canvas(image, max_size)
    font = _load_font(_FONT_SIZE_PER_LINE_WIDTH * line_width)
    labeled_boxes = list(zip((boxes * scale_factor).tolist(), labels, color_indices, strict=True))
    for box, label, color_index in reversed(labeled_boxes):
        color = _PALETTE[color_index % len(_PALETTE)]
        draw.rectangle(box, outline=color, width=line_width)
        *_, text_width, text_height = draw.textbbox((0, 0), label, font)
        label_width, label_height = text_width + 2 * line_width, text_height + line_width
        x = max(0, min(box[0], visualization.width - label_width))
        y = max(0, min(box[1], visualization.height - label_height))
        draw.rectangle((x, y, x + label_width, y + label_height), color)
        draw.text((x + line_width, y), label, "black", font)
    return visualization


def _load_font(size: int) -> ImageFont.FreeTypeFont:
    """Load Matplotlib's DejaVu Sans, because Pillow's default font lacks accented, Greek and Cyrillic letters."""
    import matplotlib  # Slow to import.

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def draw_matches(
    image: np.ndarray, gt_boxes: np.ndarray, matched_boxes: Sequence[np.ndarray | None], max_size: int
) -> Image.Image:
    """Draw the paper's Figure 5: matched ground truth in green, its proposal in blue, and missed ground truth in red.

    Args:
        image: uint8[H, W, 3], RGB.
        gt_boxes: [G, 4], XYXY.
        matched_boxes: For each ground truth box, the proposal that matches it, [4], or None.
        max_size: The maximum side length of the result.

    Returns:
        The visualization.
    """
    visualization, draw, scale_factor, line_width = _create_canvas(image, max_size)
    for gt_box, matched_box in zip(gt_boxes, matched_boxes, strict=True):
        if matched_box is not None:
            draw.rectangle((matched_box * scale_factor).tolist(), outline=_PROPOSAL_COLOR, width=line_width)
        gt_color = _MISSED_GT_COLOR if matched_box is None else _MATCHED_GT_COLOR
        draw.rectangle((gt_box * scale_factor).tolist(), outline=gt_color, width=line_width)
    return visualization


def draw_density(image: np.ndarray, boxes: np.ndarray, max_size: int) -> Image.Image:
    """Draw the paper's Figure 6: a red overlay whose opacity is proportional to the number of boxes at each pixel.

    Args:
        image: uint8[H, W, 3], RGB.
        boxes: [N, 4], XYXY.
        max_size: The maximum side length of the result.

    Returns:
        The visualization.
    """
    canvas = _create_canvas(image, max_size)
    box_counts = np.zeros(canvas.image.size[::-1])
    for x1, y1, x2, y2 in (boxes * canvas.scale_factor).round().clip(0).astype(int):
        box_counts[y1:y2, x1:x2] += 1
    opacity = Image.fromarray((_MAX_DENSITY_OPACITY * box_counts / max(len(boxes), 1)).astype(np.uint8))
    overlay = Image.new("RGB", canvas.image.size, "red")
    grayscale_image = canvas.image.convert("L").convert("RGB")
    return Image.composite(overlay, grayscale_image, opacity)
