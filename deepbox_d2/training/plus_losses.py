"""The losses of DeepBox+'s heads. Each is computed on a padded batch, and reads nothing back from the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.plus.box_head import HeadOutput
from ..ops.boxes import compute_area, compute_pairwise_iou, gather_rows, sanitize_boxes
from .criterion import scale_to_unit_range
from .plus_targets import PlusTargets
from .sampling import FOREGROUND_IOU

_MIN_OBJECT_IOU = 0.3  # from which a box trains the IoU output
_OBJECTNESS_IOU_RANGE = (0.45, 0.95)  # the objectness target is the fraction of these thresholds that a box reaches
_BOX_HEAD_REGRESSION_WEIGHT = 6.0
_BACKGROUND_LOSS_WEIGHT = 0.3
_EASY_BACKGROUND_WEIGHT = 0.05  # of a background box, to which its predicted probability is added

_CELLS_PER_OBJECT = 8
_MIN_CELL_SEARCH_SIDE = 10.0  # pixels; a smaller object also takes cells whose centers lie just outside it
_ALIGNMENT_IOU_POWER = 4
_ALIGNMENT_SCORE_POWER = 0.5
_DENSE_REGRESSION_WEIGHT = 6.0
_EPSILON = 1e-20


def compute_box_head_loss(
    output: HeadOutput, boxes: Tensor, targets: PlusTargets, input_size: tuple[int, int], min_regression_iou: float
) -> Tensor:
    """Compute the sum of a box head's objectness, IoU and regression losses.

    Args:
        output: the head's, with the leading dimensions [B, K].
        boxes: its input, Tensor[B, K, 4].
        targets: the ground truth.
        input_size: The (H, W) of the network's input.
        min_regression_iou: the IoU from which a box learns to move onto its object.

    Returns:
        A scalar.
    """
    input_ious = compute_pairwise_iou(boxes, targets.boxes)
    refined_ious = compute_pairwise_iou(sanitize_boxes(output.refined_boxes.detach(), input_size), targets.boxes)
    ious = torch.stack([input_ious, refined_ious], 2)  # [B, K, 2, G]
    max_ious = ious.amax(-1)
    is_counted = ~targets.find_ignored(boxes) | (max_ious[..., 0] >= FOREGROUND_IOU)

    match_fractions = scale_to_unit_range(ious, _OBJECTNESS_IOU_RANGE)
    objectness_targets = (match_fractions[..., None] * targets.confidences[:, None, None]).amax(3)  # [B, K, 2, 2]
    logits = torch.stack([output.objectness_logits, output.generic_logits], -1)
    objectness_losses = _compute_cross_entropy(logits, objectness_targets).sum(2).mean(2)
    is_near_object = max_ious[..., 0] >= _MIN_OBJECT_IOU
    # Most background is easy. Unweighted, it would outnumber the objects and slow the learning of everything else.
    background_weights = (is_counted & ~is_near_object) * (
        _EASY_BACKGROUND_WEIGHT + logits.detach().amax((2, 3)).sigmoid()
    )
    iou_losses = _compute_cross_entropy(output.iou_logits, max_ious).sum(-1)

    matched_indices = (input_ious * targets.get_match_priorities()[:, None]).argmax(-1)
    matched_ious = input_ious.gather(2, matched_indices[..., None])[..., 0]
    regression_weights = matched_ious * (matched_ious >= min_regression_iou)
    regression_weights *= targets.get_regression_weights().gather(1, matched_indices)
    regression_losses = _compute_giou_loss(output.refined_boxes, gather_rows(targets.boxes, matched_indices))
    return (
        _compute_weighted_mean(objectness_losses, is_counted & is_near_object)
        + _BACKGROUND_LOSS_WEIGHT * _compute_weighted_mean(objectness_losses, background_weights)
        + _compute_weighted_mean(iou_losses, is_near_object)
        + _BOX_HEAD_REGRESSION_WEIGHT * _compute_weighted_mean(regression_losses, regression_weights)
    )


def compute_dense_head_loss(output: HeadOutput, cell_centers: Tensor, targets: PlusTargets) -> Tensor:
    """Compute the dense head's loss, with task-aligned assignment (Feng et al., TOOD, 2021).

    Args:
        output: the head's, with the leading dimensions [B, A], for the A cells of all levels.
        cell_centers: Tensor[A, 2], x and y in input pixels.
        targets: the ground truth.

    Returns:
        A scalar.
    """
    cell_indices, alignments, max_ious = _assign_cells(output, cell_centers, targets)
    logits = torch.stack([output.objectness_logits[..., 0], output.generic_logits[..., 0]], -1)  # [B, A, 2]
    cell_targets = (alignments * max_ious)[..., None] * targets.confidences[:, :, None]  # [B, G, k, 2]
    flat_indices = cell_indices.flatten(1)
    score_targets = torch.zeros_like(logits).scatter_reduce_(
        1, flat_indices[..., None].expand(-1, -1, 2), cell_targets.flatten(1, 2), "amax"
    )
    is_counted = (score_targets[..., 1] > 0) | ~targets.find_ignored(output.refined_boxes.detach())
    score_losses = _compute_cross_entropy(logits, score_targets) * is_counted[..., None]
    score_loss = (score_losses.sum((0, 1)) / score_targets.sum((0, 1)).clamp(min=len(logits))).mean()

    assigned_boxes = gather_rows(output.refined_boxes, flat_indices).view(*cell_indices.shape, 4)
    regression_losses = _compute_giou_loss(assigned_boxes, targets.boxes[:, :, None])
    regression_weights = alignments * targets.get_regression_weights()[..., None]
    return score_loss + _DENSE_REGRESSION_WEIGHT * _compute_weighted_mean(regression_losses, regression_weights)


@torch.no_grad()
def _assign_cells(output: HeadOutput, cell_centers: Tensor, targets: PlusTargets) -> tuple[Tensor, Tensor, Tensor]:
    """Give each object the k cells inside it whose boxes and scores suit it best.

    Returns:
        The cells' indices, Tensor[B, G, k]; their alignments, Tensor[B, G, k], which are 1 for an object's best cell
        and 0 for a cell that another object took; and each object's highest IoU, Tensor[B, G, 1].
    """
    centers = (targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2
    half_sides = (targets.boxes[..., 2:] - targets.boxes[..., :2]).clamp(min=_MIN_CELL_SEARCH_SIDE) / 2
    is_inside = (cell_centers[:, 0] - centers[..., :1]).abs() < half_sides[..., :1]
    is_inside &= (cell_centers[:, 1] - centers[..., 1:]).abs() < half_sides[..., 1:]
    ious = compute_pairwise_iou(targets.boxes, output.refined_boxes) * is_inside  # [B, G, A]
    scores = output.generic_logits[:, None, :, 0].sigmoid()
    alignments, cell_indices = (ious**_ALIGNMENT_IOU_POWER * scores**_ALIGNMENT_SCORE_POWER).topk(_CELLS_PER_OBJECT)
    ious = ious.gather(2, cell_indices)

    priorities, flat_indices = ious * targets.get_match_priorities()[..., None], cell_indices.flatten(1)
    max_priorities = torch.zeros_like(scores[:, 0]).scatter_reduce_(1, flat_indices, priorities.flatten(1), "amax")
    is_assigned = priorities >= max_priorities.gather(1, flat_indices).view_as(priorities)
    alignments *= is_assigned
    return cell_indices, alignments / (alignments.amax(2, True) + _EPSILON), (ious * is_assigned).amax(2, True)


def _compute_giou_loss(boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """1 - generalized IoU of Tensor[..., 4] pairs. torchvision's indexes by a mask, which waits for the device."""
    inner_sides = torch.minimum(boxes[..., 2:], gt_boxes[..., 2:]) - torch.maximum(boxes[..., :2], gt_boxes[..., :2])
    outer_sides = torch.maximum(boxes[..., 2:], gt_boxes[..., 2:]) - torch.minimum(boxes[..., :2], gt_boxes[..., :2])
    intersections = _multiply_sides(inner_sides)
    unions = (_multiply_sides(boxes[..., 2:] - boxes[..., :2]) + compute_area(gt_boxes) - intersections).clamp(min=1)
    return 2 - intersections / unions - unions / _multiply_sides(outer_sides).clamp(min=1)


def _multiply_sides(sides: Tensor) -> Tensor:
    return sides[..., 0].clamp(min=0) * sides[..., 1].clamp(min=0)


def _compute_cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, probabilities, reduction="none")


def _compute_weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1)
