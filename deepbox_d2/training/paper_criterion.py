"""Criteria for the paper's networks: the paper's classification loss, and a loss on the order of an entire pool."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.paper.base import BoxScorer
from ..models.precision import autocast_to
from ..ops.boxes import compute_max_iou, compute_pairwise_iou
from .criterion import TrainingBatch, scale_to_unit_range

_MATCH_IOU_RANGE = (0.6, 0.8)  # over these IoUs, the weight of a match between a box and an object goes from 0 to 1
_TARGET_IOU_RANGE = (0.5, 0.85)  # over these IoUs, a box's objectness target goes from 0 to 1
_MIN_MATCH_WEIGHT = 0.25  # an object with no match above this weight is excluded from the rank loss
_RANK_LOSS_WEIGHT = 0.5


@dataclass(frozen=True)
class ClassificationCriterion:
    """The paper's softmax cross-entropy over all boxes. It requires `TrainingBatch.labels`.

    Attributes:
        compute_dtype: The dtype of the forward pass, from `resolve_compute_dtype`.
    """

    compute_dtype: torch.dtype = torch.float32

    def __call__(self, network: BoxScorer, batch: TrainingBatch) -> dict[str, Tensor]:
        """Return "loss_objectness"."""
        with autocast_to(self.compute_dtype, network.device):
            logits = network.score_training_batch(batch.images, batch.boxes)
            return {"loss_objectness": _compute_cross_entropy(logits, torch.cat(list(batch.labels)))}


@dataclass(frozen=True)
class RankingCriterion:
    """`compute_ranking_losses` on a network's logits. It requires `gt_boxes` and `sampling_probabilities`.

    Attributes:
        compute_dtype: The dtype of the forward pass, from `resolve_compute_dtype`.
    """

    compute_dtype: torch.dtype = torch.float32

    def __call__(self, network: BoxScorer, batch: TrainingBatch) -> dict[str, Tensor]:
        """Return "loss_rank" and "loss_objectness"."""
        with autocast_to(self.compute_dtype, network.device):
            logits = network.score_training_batch(batch.images, batch.boxes)
            return compute_ranking_losses(logits, batch.boxes, batch.sampling_probabilities, batch.gt_boxes)


def compute_ranking_losses(
    logits: Tensor, boxes: Sequence[Tensor], sampling_probabilities: Sequence[Tensor], gt_boxes: Sequence[Tensor]
) -> dict[str, Tensor]:
    """Estimate, from a sample of each pool, the logarithm of the number of boxes that are needed to match an object.

    If boxes were drawn from the pool by the softmax of their logits, an object would be matched after 1 / p draws on
    average, where p is the softmax mass of the boxes that match it. The paper's AUC decreases linearly with the
    logarithm of that count, which is therefore the rank loss. It is invariant to a shift of the logits, so a
    cross-entropy against the IoU determines their offset.

    Args:
        logits: Tensor[sum of K_i], concatenated over the images.
        boxes: For each image, a Tensor[K_i, 4], XYXY.
        sampling_probabilities: For each image, a Tensor[K_i]: the probability with which each box was sampled.
        gt_boxes: For each image, a Tensor[M_i, 4], XYXY.

    Returns:
        The scalars "loss_rank" and "loss_objectness".
    """
    logits_per_image = logits.split(list(map(len, boxes)))
    per_image_inputs = zip(logits_per_image, boxes, sampling_probabilities, gt_boxes, strict=True)
    log_draw_counts = torch.cat([_compute_log_draw_counts(*inputs) for inputs in per_image_inputs])
    max_ious = torch.cat(list(map(compute_max_iou, boxes, gt_boxes)))
    return {
        "loss_rank": _RANK_LOSS_WEIGHT * log_draw_counts.sum() / max(len(log_draw_counts), 1),
        "loss_objectness": _compute_cross_entropy(logits, scale_to_unit_range(max_ious, _TARGET_IOU_RANGE)),
    }


def _compute_log_draw_counts(logits: Tensor, boxes: Tensor, sampling_probabilities: Tensor, gt_boxes: Tensor) -> Tensor:
    """Return log(1 / p) for each matched object of one image."""
    match_weights = scale_to_unit_range(compute_pairwise_iou(boxes, gt_boxes), _MATCH_IOU_RANGE)
    match_weights = match_weights[:, (match_weights > _MIN_MATCH_WEIGHT).any(0)]
    log_draw_probabilities = (logits - sampling_probabilities.log()).log_softmax(0)  # importance-weighted
    return -(log_draw_probabilities[:, None] + match_weights.log()).logsumexp(0)


def _compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the mean over Tensor[K] logits, or 0 if K is 0."""
    return F.binary_cross_entropy_with_logits(logits, targets.float(), reduction="sum") / max(len(logits), 1)
