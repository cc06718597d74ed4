"""What the teachers store for an image, and how it is merged with human labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from deepbox_d2.ops.boxes import compute_pairwise_iou
from deepbox_d2.training.augmentation import LabeledImage

DETR_NAME = "facebook/detr-resnet-50"
SAM_NAME = "facebook/sam2.1-hiera-tiny"
OUTLINE_POINT_COUNT = 48
UNKNOWN_CATEGORY = 0

_DETR_MIN_SCORE = 0.45
_DETR_SCORE_POWER = 3  # DETR is overconfident
_DETR_DUPLICATE_IOU = 0.5  # from which a human label replaces DETR's
_SAM_QUALITY_RANGE = (0.5, 0.85)  # of predicted IoU × stability; a mask below it is dropped
_SAM_CONFIDENCE_RANGE = (0.35, 1.0)  # what that range is mapped to
_SAM_MIN_FILL_FRACTION = 0.2
_SAM_DUPLICATE_IOU = 0.6  # from which a human label or DETR's replaces SAM's
_SAM_PART_PENALTY = 0.5  # the confidence that a mask loses by lying inside one of DETR's objects
_SAM_BORDER_FACTOR = 0.65  # for each image border that it touches: such masks are often background
_BORDER_TOLERANCE = 0.01  # as a fraction of the image's side


class TeacherLabels(NamedTuple):
    """One image's labels, in its pixels. Boxes are XYXY, best first."""

    detr: np.ndarray  # [N, 6]: box, score, COCO category id
    sam: np.ndarray  # [M, 8]: box, predicted IoU, stability, fraction of the box filled, fraction inside DETR's objects
    outlines: np.ndarray  # [K, OUTLINE_POINT_COUNT, 2]: polygons of objects that can be cut out and pasted
    outline_categories: np.ndarray  # [K]: COCO category id, or UNKNOWN_CATEGORY


def merge_labels(
    image: np.ndarray, human_labels: Mapping[str, Any] | None, teacher_labels: TeacherLabels, use_detr: bool
) -> LabeledImage:
    """Combine the labels of one image. Human labels and DETR's are labeled objects; SAM's are generic objects only.

    Args:
        image: uint8[H, W, 3].
        human_labels: "boxes" and "crowd_boxes", as fractions of the image's sides; None for an unlabeled image.
        teacher_labels: of the same image.
        use_detr: False where people have labeled all of DETR's classes.

    Returns:
        The image with its merged labels.
    """
    limits = np.array(image.shape[1::-1] * 2, np.float32)
    human_boxes, crowd_boxes = (
        np.array(human_labels[key] if human_labels else [], np.float32).reshape(-1, 4) * limits
        for key in ("boxes", "crowd_boxes")
    )
    detr = teacher_labels.detr
    is_new = _compute_ious(detr[:, :4], human_boxes).max(1, initial=0) < _DETR_DUPLICATE_IOU
    detr = detr[is_new & (detr[:, 4] >= _DETR_MIN_SCORE) & use_detr]
    object_boxes = np.concatenate([human_boxes, detr[:, :4]])
    object_confidences = np.concatenate([np.ones(len(human_boxes)), detr[:, 4] ** _DETR_SCORE_POWER])

    sam_boxes, sam_confidences = _filter_sam_labels(teacher_labels.sam, limits)
    is_duplicate = _compute_ious(object_boxes, sam_boxes) >= _SAM_DUPLICATE_IOU
    generic_confidences = np.maximum(object_confidences, (is_duplicate * sam_confidences).max(1, initial=0))
    sam_boxes, sam_confidences = sam_boxes[~is_duplicate.any(0)], sam_confidences[~is_duplicate.any(0)]
    confidences = [
        np.column_stack([object_confidences, generic_confidences]),
        np.column_stack([np.zeros(len(sam_boxes)), sam_confidences]),
    ]
    boxes = np.concatenate([object_boxes, sam_boxes], dtype=np.float32)
    return LabeledImage(image, boxes, np.concatenate(confidences, dtype=np.float32), crowd_boxes)


def _filter_sam_labels(rows: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes, [M, 4], and confidences, [M], of the masks that are likely to be objects."""
    boxes, (predicted_ious, stabilities, fill_fractions, part_fractions) = rows[:, :4], rows[:, 4:].T
    qualities = predicted_ious * stabilities
    touches_border = np.abs(boxes / limits - [0, 0, 1, 1]) < _BORDER_TOLERANCE
    spans_image = (touches_border[:, :2] & touches_border[:, 2:]).any(1)
    confidences = np.interp(qualities, _SAM_QUALITY_RANGE, _SAM_CONFIDENCE_RANGE)
    confidences *= (1 - _SAM_PART_PENALTY * part_fractions) * _SAM_BORDER_FACTOR ** touches_border.sum(1)
    keep = (qualities >= _SAM_QUALITY_RANGE[0]) & (fill_fractions >= _SAM_MIN_FILL_FRACTION) & ~spans_image
    return boxes[keep], confidences[keep]


def _compute_ious(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    return compute_pairwise_iou(torch.from_numpy(boxes1), torch.from_numpy(boxes2)).numpy()
