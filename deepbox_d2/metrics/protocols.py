"""Per-image matching under three recall protocols: the paper's, the authors' COCO script's and COCO's.

docs/metrics.md defines them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..annotations import GroundTruth
from .matching import find_overlapping_boxes, match_one_to_many, match_one_to_one

MAIN_IOUS = (0.5, 0.7)

PAPER_IOUS = np.round(np.linspace(0.5, 1.0, 11), 2)
PAPER_BOX_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
PAPER_SMALL_AREA = 2000  # The paper calls an object small if its box has fewer pixels.
PAPER_HEADLINE_IOU = 0.7
# Dollár's code computes a width as xmax - xmin of 1-based, inclusive corners: one pixel less than x2 - x1.
_PAPER_CORNER_OFFSET = 1.0

AUTHORS_BOX_COUNTS = PAPER_BOX_COUNTS[:-1]
_AUTHORS_IOUS = np.array(MAIN_IOUS)

COCO_IOUS = np.linspace(0.5, 0.95, 10)  # Not rounded, to equal those of pycocotools.
COCO_AREA_RANGES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, math.inf)}
AR_BUDGETS = (10, 100, 500, 1000)

_MIN_IOU = 0.5  # The lowest threshold of all protocols.


class MatchRanks(NamedTuple):
    """The rank of the box that matches each of G ground truth instances, per protocol and IoU threshold.

    The top k boxes recall an instance if its rank is below k. An unmatched instance has `UNMATCHED_RANK`.

    Attributes:
        paper: int32[G, len(PAPER_IOUS)].
        authors: int32[G, len(MAIN_IOUS)].
        coco: int32[G, len(COCO_IOUS)].
        coco_by_size: int32[G, len(COCO_AREA_RANGES), len(COCO_IOUS)], matched within each area range separately.
        size_masks: bool[G, len(COCO_AREA_RANGES)], whether the instance is in each area range.
        classes: int[G], the class index of each instance.
        is_small: bool[G], whether the box area is below `PAPER_SMALL_AREA`.
        box_counts: int[number of images], the number of proposals of each image.
    """

    paper: np.ndarray
    authors: np.ndarray
    coco: np.ndarray
    coco_by_size: np.ndarray
    size_masks: np.ndarray
    classes: np.ndarray
    is_small: np.ndarray
    box_counts: np.ndarray

    def get_paper_ranks(self, iou: float) -> np.ndarray:
        """Select the ranks under the paper's protocol at one threshold.

        Args:
            iou: One of `PAPER_IOUS`.

        Returns:
            int32[G].
        """
        return self.paper[:, PAPER_IOUS.tolist().index(iou)]


def select_evaluated_gt(gt_instances: GroundTruth, classes: Sequence[int] | None = None) -> GroundTruth:
    """Remove the instances that recall ignores: crowds, VOC's difficult instances, and excluded classes.

    Args:
        gt_instances: The ground truth of one image.
        classes: The class indices to keep; None keeps all.

    Returns:
        The remaining instances.
    """
    keep_mask = ~(gt_instances.crowd | gt_instances.difficult)
    if classes is not None:
        keep_mask &= np.isin(gt_instances.classes, classes)
    return gt_instances.select_instances(keep_mask)


def compute_match_ranks(boxes: np.ndarray, gt_instances: GroundTruth) -> MatchRanks:
    """Match the proposals of one image to its ground truth under each protocol.

    Args:
        boxes: float32[N, 4], XYXY, in rank order.
        gt_instances: G instances, from `select_evaluated_gt`.

    Returns:
        The match ranks of the G instances.
    """
    boxes = np.ascontiguousarray(boxes).view()
    boxes.flags.writeable = False  # Numba then compiles one signature for both in-memory and memory-mapped arrays.
    gt_boxes = gt_instances.boxes
    all_gt_mask = np.ones(len(gt_boxes), bool)
    size_masks = []
    for min_area, max_area in COCO_AREA_RANGES.values():
        size_masks.append((min_area <= gt_instances.areas) & (gt_instances.areas <= max_area))

    paper_ranks, paper_iou = find_overlapping_boxes(boxes, gt_boxes, _MIN_IOU, _PAPER_CORNER_OFFSET)
    ranks, iou = find_overlapping_boxes(boxes, gt_boxes, _MIN_IOU, 0.0)
    coco_ranks = _match_in_coco_order(ranks, iou, gt_instances.classes, [all_gt_mask, *size_masks])
    return MatchRanks(
        paper=match_one_to_one(paper_ranks, paper_iou, PAPER_IOUS, all_gt_mask),
        authors=match_one_to_many(ranks, iou, _AUTHORS_IOUS),
        coco=coco_ranks[:, 0],
        coco_by_size=coco_ranks[:, 1:],
        size_masks=np.stack(size_masks, 1),
        classes=gt_instances.classes,
        is_small=(gt_boxes[:, 2:] - gt_boxes[:, :2]).prod(1) < PAPER_SMALL_AREA,
        box_counts=np.array([len(boxes)]),
    )


def _match_in_coco_order(
    ranks: np.ndarray, iou: np.ndarray, gt_classes: np.ndarray, gt_masks: Sequence[np.ndarray]
) -> np.ndarray:
    """Return int32[G, len(gt_masks), len(COCO_IOUS)]. pycocotools sorts instances by class, which decides ties."""
    order = np.argsort(gt_classes, kind="stable")
    sorted_iou = np.ascontiguousarray(iou[:, order])
    ranks_per_mask = [match_one_to_one(ranks, sorted_iou, COCO_IOUS, gt_mask[order]) for gt_mask in gt_masks]
    return np.stack(ranks_per_mask, 1)[np.argsort(order)]
