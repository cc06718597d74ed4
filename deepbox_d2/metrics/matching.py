"""Kernels that match ranked boxes to ground truth boxes. A rank is an index into an image's ranked boxes."""

import numpy as np

from ..ops.jit import compile_kernel

UNMATCHED_RANK = np.iinfo(np.int32).max
_MIN_UNION_AREA = 1e-12


@compile_kernel()
def find_overlapping_boxes(
    boxes: np.ndarray, gt_boxes: np.ndarray, min_iou: float, corner_offset: float
) -> tuple[np.ndarray, np.ndarray]:
    """Find the boxes that have an IoU of at least `min_iou` with any ground truth box.

    Args:
        boxes: [N, 4], XYXY.
        gt_boxes: [G, 4], XYXY.
        min_iou: The threshold. With 0, every box is returned.
        corner_offset: Added to x1 and y1 of both `boxes` and `gt_boxes`.

    Returns:
        The ranks of those boxes, int32[M], and their IoU with each ground truth box, float64[M, G].
    """
    box_count = len(boxes)
    x1, y1, x2, y2 = np.empty(box_count), np.empty(box_count), np.empty(box_count), np.empty(box_count)
    for n in range(box_count):
        x1[n], y1[n] = boxes[n, 0] + corner_offset, boxes[n, 1] + corner_offset
        x2[n], y2[n] = boxes[n, 2], boxes[n, 3]
    iou = np.empty((len(gt_boxes), box_count))
    max_iou = np.zeros(box_count)
    for g in range(len(gt_boxes)):
        gt_x1, gt_y1 = gt_boxes[g, 0] + corner_offset, gt_boxes[g, 1] + corner_offset
        gt_x2, gt_y2 = gt_boxes[g, 2], gt_boxes[g, 3]
        gt_area = (gt_x2 - gt_x1) * (gt_y2 - gt_y1)
        gt_iou = iou[g]
        for n in range(box_count):
            width = max(min(x2[n], gt_x2) - max(x1[n], gt_x1), 0.0)
            height = max(min(y2[n], gt_y2) - max(y1[n], gt_y1), 0.0)
            intersection = width * height
            union = (x2[n] - x1[n]) * (y2[n] - y1[n]) + gt_area - intersection
            gt_iou[n] = np.divide(intersection, max(union, _MIN_UNION_AREA))
            max_iou[n] = max(max_iou[n], gt_iou[n])
    ranks = np.nonzero(max_iou >= min_iou)[0]
    return ranks.astype(np.int32), np.ascontiguousarray(iou[:, ranks].T)


@compile_kernel()
def match_one_to_one(ranks: np.ndarray, iou: np.ndarray, thresholds: np.ndarray, gt_mask: np.ndarray) -> np.ndarray:
    """Match each box, in rank order, to the unmatched ground truth box of highest IoU; ties go to the later one.

    Args:
        ranks: int32[M], from `find_overlapping_boxes`.
        iou: float64[M, G], from `find_overlapping_boxes`.
        thresholds: float64[T], the minimum IoU of a match. Matching is independent for each threshold.
        gt_mask: bool[G], the ground truth boxes that can be matched.

    Returns:
        int32[G, T], the rank of the box matched to each ground truth box, or `UNMATCHED_RANK`.
    """
    match_ranks = np.full((iou.shape[1], len(thresholds)), UNMATCHED_RANK, np.int32)
    gt_count = gt_mask.sum()
    for t in range(len(thresholds)):
        unmatched_count = gt_count
        for m in range(len(ranks)):
            if unmatched_count == 0:
                break
            max_iou, matched_gt_index = thresholds[t], -1
            for g in range(iou.shape[1]):
                if iou[m, g] >= max_iou and gt_mask[g] and match_ranks[g, t] == UNMATCHED_RANK:
                    max_iou, matched_gt_index = iou[m, g], g
            if matched_gt_index >= 0:
                match_ranks[matched_gt_index, t] = ranks[m]
                unmatched_count -= 1
    return match_ranks


@compile_kernel()
def match_one_to_many(ranks: np.ndarray, iou: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Match each ground truth box to the first box that reaches the threshold, even if that box is already matched.

    Args:
        ranks: int32[M], from `find_overlapping_boxes`.
        iou: float64[M, G], from `find_overlapping_boxes`.
        thresholds: float64[T], the minimum IoU of a match.

    Returns:
        int32[G, T], the rank of the box matched to each ground truth box, or `UNMATCHED_RANK`.
    """
    match_ranks = np.full((iou.shape[1], len(thresholds)), UNMATCHED_RANK, np.int32)
    for g in range(iou.shape[1]):
        for t in range(len(thresholds)):
            for m in range(len(ranks)):
                if iou[m, g] >= thresholds[t]:
                    match_ranks[g, t] = ranks[m]
                    break
    return match_ranks
