"""Sampling of training boxes for the rerankers. All boxes are XYXY."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..ops.boxes import clip_boxes, compute_max_ioa, compute_max_iou, compute_pairwise_iou, compute_side_lengths

MIN_CROWD_IOA = 0.5  # COCO's AP50 ignores a detection that has this fraction of its area inside a crowd
FOREGROUND_IOU = 0.5  # a box inside a crowd is trained on only if it has this IoU with a ground-truth box
_DRAWS_PER_POSITIVE = 8  # at γ 0.2, two draws in five reach IoU 0.7
_CANDIDATES_PER_SAMPLE = 160
_RANK_OFFSET = 20  # limits how much more often the proposer's first boxes are sampled
_SAMPLE_FRACTIONS_BY_MIN_IOU = {0.3: 0.25, 0.65: 0.2}  # the fractions of a ranking sample that lie near objects


def perturb_boxes(boxes: Tensor, gamma: float, image_size: tuple[int, int]) -> Tensor:
    """Add uniform noise to each coordinate, and clip to the image.

    Args:
        boxes: Tensor[N, 4].
        gamma: The maximum displacement, as a fraction of the box's width or height.
        image_size: (H, W).

    Returns:
        Tensor[N, 4].
    """
    noise = 2 * torch.rand_like(boxes) - 1
    return clip_boxes(boxes + gamma * compute_side_lengths(boxes) * noise, image_size)


def sample_perturbed_gt(gt_boxes: Tensor, gamma: float, sample_count: int, image_size: tuple[int, int]) -> Tensor:
    """Sample ground-truth boxes with replacement, and perturb them.

    Args:
        gt_boxes: Tensor[M, 4].
        gamma: As in `perturb_boxes`.
        sample_count: The number of boxes to return.
        image_size: (H, W).

    Returns:
        Tensor[sample_count, 4], or Tensor[0, 4] if M is 0.
    """
    if not len(gt_boxes):
        return gt_boxes
    gt_indices = torch.randint(len(gt_boxes), (sample_count,), device=gt_boxes.device)
    return perturb_boxes(gt_boxes[gt_indices], gamma, image_size)


def sample_near_gt(boxes: Tensor, gt_boxes: Tensor, min_iou: float, sample_count: int) -> Tensor:
    """Sample boxes that overlap ground truth, without replacement and with equal total weight for each object.

    Args:
        boxes: Tensor[N, 4].
        gt_boxes: Tensor[M, 4].
        min_iou: The IoU that a box must reach with some ground-truth box.
        sample_count: The maximum number of boxes to return.

    Returns:
        Tensor[K, 4], with K <= sample_count.
    """
    if not len(gt_boxes):
        return gt_boxes
    max_ious, gt_indices = compute_pairwise_iou(boxes, gt_boxes).max(1)
    is_near = max_ious >= min_iou
    near_boxes, gt_indices = boxes[is_near], gt_indices[is_near]
    # Sorting by an exponential variate divided by a weight samples by that weight.
    inverse_weights = gt_indices.bincount()[gt_indices]
    sort_keys = near_boxes.new_empty(len(near_boxes)).exponential_() * inverse_weights
    return near_boxes[sort_keys.argsort()[:sample_count]]


def sample_rows(rows: Tensor, sample_count: int) -> Tensor:
    """Return up to `sample_count` rows of a Tensor[N, ...], sampled uniformly without replacement."""
    return rows[torch.randperm(len(rows), device=rows.device)[:sample_count]]


def compute_sampling_probabilities(pool: Tensor, gt_boxes: Tensor, sample_count: int) -> Tensor:
    """Compute each box's probability of inclusion in an importance sample of the pool.

    Every box has a nonzero probability, which decreases with its rank. Nearly half of the sample lies near objects,
    in equal parts for each object.

    Args:
        pool: Tensor[N, 4], in the proposer's order.
        gt_boxes: Tensor[M, 4].
        sample_count: The approximate expected size of the sample.

    Returns:
        Tensor[N], in (0, 1].
    """
    rank_weights = (torch.arange(len(pool), device=pool.device) + _RANK_OFFSET).rsqrt()
    distribution = rank_weights / rank_weights.sum() * (1 - sum(_SAMPLE_FRACTIONS_BY_MIN_IOU.values()))
    if len(gt_boxes):
        max_ious, gt_indices = compute_pairwise_iou(pool, gt_boxes).max(1)
        for min_iou, fraction in _SAMPLE_FRACTIONS_BY_MIN_IOU.items():
            is_near = max_ious >= min_iou
            near_gt_indices = gt_indices[is_near]
            weights = 1 / near_gt_indices.bincount()[near_gt_indices]
            distribution[is_near] += weights / weights.sum() * fraction
    return (distribution * sample_count).clamp(max=1)


def compute_valid_sample_mask(boxes: Tensor, gt_boxes: Tensor, crowd_boxes: Tensor, min_iou: float) -> Tensor:
    """Exclude the boxes that would be negatives inside a crowd.

    Args:
        boxes: Tensor[N, 4].
        gt_boxes: Tensor[M, 4].
        crowd_boxes: Tensor[C, 4].
        min_iou: The IoU from which a box is a positive.

    Returns:
        A bool Tensor[N]: False where a box has IoA >= 0.5 with one of `crowd_boxes` and IoU < `min_iou` with all
        `gt_boxes`.
    """
    return ~_compute_crowd_mask(boxes, crowd_boxes) | (compute_max_iou(boxes, gt_boxes) >= min_iou)


def _compute_crowd_mask(boxes: Tensor, crowd_boxes: Tensor) -> Tensor:
    return compute_max_ioa(boxes, crowd_boxes) >= MIN_CROWD_IOA


@dataclass(frozen=True, kw_only=True)
class WindowSampler:
    """Samples the labeled boxes of one image, as section 3.3 of the paper defines them.

    Attributes:
        positive_iou: Positives are perturbed ground-truth boxes that still reach this IoU.
        negative_iou: Negatives are pool boxes below this IoU and outside crowds.
        pool_positives: Whether pool boxes that reach `positive_iou` are positives too.
        gamma: As in `perturb_boxes`.
        boxes_per_image: The maximum size of a sample.
        positive_fraction: The maximum fraction of `boxes_per_image` that is positive.
    """

    positive_iou: float
    negative_iou: float
    pool_positives: bool
    gamma: float = 0.2
    boxes_per_image: int = 64
    positive_fraction: float = 0.25

    def subsample_candidates(self, pool: np.ndarray) -> np.ndarray:
        """Reduce a large pool, such as all sliding windows, without changing the distribution of negatives.

        Args:
            pool: [N, 4].

        Returns:
            `pool`, or a uniform sample of its rows.
        """
        candidate_count = _CANDIDATES_PER_SAMPLE * self.boxes_per_image
        if len(pool) <= candidate_count:
            return pool
        return pool[torch.randperm(len(pool))[:candidate_count].numpy()]

    def __call__(
        self, pool: Tensor, gt_boxes: Tensor, crowd_boxes: Tensor, image_size: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        """Sample positives and negatives.

        Args:
            pool: Tensor[N, 4].
            gt_boxes: Tensor[M, 4].
            crowd_boxes: Tensor[C, 4].
            image_size: (H, W).

        Returns:
            The boxes, Tensor[K, 4], and their labels, Tensor[K]: 1 for a positive and 0 for a negative.
        """
        positive_count = round(self.boxes_per_image * self.positive_fraction)
        pool_ious = compute_max_iou(pool, gt_boxes)

        perturbed_boxes = sample_perturbed_gt(gt_boxes, self.gamma, positive_count * _DRAWS_PER_POSITIVE, image_size)
        positives = perturbed_boxes[compute_max_iou(perturbed_boxes, gt_boxes) >= self.positive_iou][:positive_count]
        if self.pool_positives:
            positives = sample_rows(torch.cat([positives, pool[pool_ious >= self.positive_iou]]), positive_count)

        is_background = (pool_ious < self.negative_iou) & ~_compute_crowd_mask(pool, crowd_boxes)
        negatives = sample_rows(pool[is_background], self.boxes_per_image - len(positives))
        boxes = torch.cat([positives, negatives])
        labels = (torch.arange(len(boxes), device=boxes.device) < len(positives)).long()
        return boxes, labels
