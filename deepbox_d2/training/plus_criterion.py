"""The criterion of DeepBox+: it samples boxes for the coarse and the fine head, and sums the losses of all heads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..models.plus.box_head import REFINED, HeadOutput
from ..models.plus.model import DeepBoxPlus, compute_box_scales, compute_input_size, resize_to_batch
from ..ops.boxes import compute_area, compute_max_iou, gather_rows, sanitize_boxes
from ..ops.soft_nms import SoftNMSParameters, apply_soft_nms
from .criterion import TrainingBatch
from .plus_losses import compute_box_head_loss, compute_dense_head_loss
from .plus_targets import PlusTargets, pad_rows
from .sampling import perturb_boxes

_MINING_SOFT_NMS = SoftNMSParameters(start_iou=0.5, stop_iou=0.95, compounding=1.0)
_MAX_MINING_CANDIDATES = 1024
_GENERIC_SAMPLING_WEIGHT = 0.25  # of a generic object, relative to a labeled one
_MIN_RANDOM_BOX_SIZE = 0.04  # as a fraction of the input's size
_MAX_RANDOM_ASPECT_RATIO = 3.0


@dataclass(frozen=True, kw_only=True)
class PlusCriterion:
    """Trains every head of DeepBox+. It requires `TrainingBatch.gt_boxes` and `ignored_boxes`; `boxes` may be empty.

    The mix of pool boxes, random boxes and perturbed ground truth lets one coarse head serve any proposer. The forward
    pass runs in float32, or under the caller's `torch.autocast`. All counts are per image.

    Attributes:
        coarse_min_iou: The IoU from which the coarse head regresses a box to its object.
        coarse_random_count: The number of random boxes for the coarse head.
        coarse_union_count: The number of boxes that enclose two objects, as bottom-up proposers often output.
        coarse_perturbed_gt_count: The number of perturbed ground-truth boxes for each of `coarse_gammas`.
        coarse_gammas: Values of `gamma` for `perturb_boxes`.
        fine_min_iou: As `coarse_min_iou`, for the fine head.
        fine_mined_count: The number of top boxes, after Soft-NMS, that the fine head takes from each other head.
        fine_dense_count: The number of boxes drawn from the rest of the dense head's best `dense_shortlist_size`.
        dense_shortlist_size: See `fine_dense_count`.
        fine_near_gt_count: The number of boxes that the coarse head refined to `fine_min_iou` or more.
        fine_perturbed_gt_count: As `coarse_perturbed_gt_count`, for the fine head.
        fine_gammas: As `coarse_gammas`, for the fine head.
    """

    coarse_min_iou: float = 0.25
    coarse_random_count: int = 64
    coarse_union_count: int = 1
    coarse_perturbed_gt_count: int = 48
    coarse_gammas: tuple[float, ...] = (0.35,)
    fine_min_iou: float = 0.4
    fine_mined_count: int = 40
    fine_dense_count: int = 48
    dense_shortlist_size: int = 300
    fine_near_gt_count: int = 40
    fine_perturbed_gt_count: int = 12
    fine_gammas: tuple[float, ...] = (0.08, 0.2)

    def __call__(self, network: DeepBoxPlus, batch: TrainingBatch) -> dict[str, Tensor]:
        """Resize the images to one random input size, and call `compute_losses`."""
        input_size = _sample_input_size(batch.images, network.sizes)
        pools = _scale_boxes(batch.boxes, batch.images, input_size)
        gt_boxes = _scale_boxes(batch.gt_boxes, batch.images, input_size)
        ignored_boxes = _scale_boxes(batch.ignored_boxes, batch.images, input_size)
        targets = PlusTargets.from_lists(gt_boxes, ignored_boxes)
        return self.compute_losses(network, resize_to_batch(batch.images, input_size), targets, pad_rows(pools))

    def compute_losses(
        self, network: DeepBoxPlus, images: Tensor, targets: PlusTargets, pools: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Compute the losses of a batch that has its input size.

        Args:
            network: The network, in training mode.
            images: Tensor[B, 3, H, W], RGB, from 0 to 255.
            targets: The ground truth, in their pixels.
            pools: Tensor[B, P, 4], a proposer's boxes, padded with zeros.

        Returns:
            "loss_coarse", "loss_fine" and, if the network has a dense head, "loss_dense".
        """
        input_size = images.shape[2], images.shape[3]
        levels = network.extract_features(images)
        coarse_boxes = self._sample_coarse_boxes(targets, pools, input_size)
        coarse_output = network.run_coarse_head(levels, coarse_boxes, input_size)
        losses = {
            "loss_coarse": compute_box_head_loss(coarse_output, coarse_boxes, targets, input_size, self.coarse_min_iou)
        }

        fine_samples = [
            _mine_boxes(coarse_output, self.fine_mined_count, input_size),
            _sample_near_gt(coarse_output.refined_boxes.detach(), targets, self.fine_min_iou, self.fine_near_gt_count),
        ]
        for gamma in self.fine_gammas:
            fine_samples.append(perturb_boxes(_sample_gt(targets, self.fine_perturbed_gt_count), gamma, input_size))
        if network.dense is not None:
            dense_output, cell_centers = network.dense(levels)
            losses["loss_dense"] = compute_dense_head_loss(dense_output, cell_centers, targets)
            shortlist = _mine_boxes(dense_output, self.dense_shortlist_size, input_size)
            fine_samples.append(shortlist[:, : self.fine_mined_count])
            fine_samples.append(_sample_columns(shortlist[:, self.fine_mined_count :], self.fine_dense_count))
        fine_boxes = _replace_empty_boxes(torch.cat(fine_samples, 1).detach(), input_size)
        fine_output = network.run_fine_head(levels, fine_boxes, input_size)
        losses["loss_fine"] = compute_box_head_loss(fine_output, fine_boxes, targets, input_size, self.fine_min_iou)
        return losses

    def _sample_coarse_boxes(self, targets: PlusTargets, pools: Tensor | None, input_size: tuple[int, int]) -> Tensor:
        """Return Tensor[B, K, 4]."""
        first_boxes, second_boxes = _sample_gt(targets, 2 * self.coarse_union_count).chunk(2, 1)
        top_left = torch.minimum(first_boxes[..., :2], second_boxes[..., :2])
        bottom_right = torch.maximum(first_boxes[..., 2:], second_boxes[..., 2:])
        samples = [] if pools is None else [pools]
        samples.append(targets.boxes.new_zeros(len(targets.boxes), self.coarse_random_count, 4))
        samples.append(torch.cat([top_left, bottom_right], -1))
        for gamma in self.coarse_gammas:
            samples.append(perturb_boxes(_sample_gt(targets, self.coarse_perturbed_gt_count), gamma, input_size))
        return _replace_empty_boxes(torch.cat(samples, 1), input_size)


def _sample_gt(targets: PlusTargets, sample_count: int) -> Tensor:
    """Draw Tensor[B, sample_count, 4] ground-truth boxes. An image without objects gives empty boxes."""
    weights = targets.confidences[..., 1].lerp(targets.confidences[..., 0], 1 - _GENERIC_SAMPLING_WEIGHT)
    tiny = torch.finfo(weights.dtype).eps ** 2
    return gather_rows(targets.boxes, (weights + tiny).multinomial(sample_count, replacement=True))


def _sample_near_gt(boxes: Tensor, targets: PlusTargets, min_iou: float, sample_count: int) -> Tensor:
    """Sample Tensor[B, K, 4] boxes that reach `min_iou`, and others where there are too few."""
    priorities = torch.rand_like(boxes[..., 0]) + (compute_max_iou(boxes, targets.boxes) >= min_iou)
    return gather_rows(boxes, priorities.topk(sample_count).indices)


def _sample_columns(boxes: Tensor, sample_count: int) -> Tensor:
    """Take the same random indices from each image of Tensor[B, N, 4]."""
    return boxes[:, torch.randperm(boxes.shape[1], device=boxes.device)[:sample_count]]


def _replace_empty_boxes(boxes: Tensor, input_size: tuple[int, int]) -> Tensor:
    """Replace the empty boxes of Tensor[B, K, 4] by boxes of random position and shape, and clip all to the image."""
    height, width = input_size
    x, y, size_exponents, ratio_exponents = torch.rand_like(boxes).unbind(-1)
    half_sizes = math.sqrt(height * width) / 2 * _MIN_RANDOM_BOX_SIZE ** (size_exponents**1.5)
    stretches = _MAX_RANDOM_ASPECT_RATIO ** (ratio_exponents - 0.5)
    centers = torch.stack([x * width, y * height], -1)
    half_sides = torch.stack([half_sizes * stretches, half_sizes / stretches], -1)
    random_boxes = torch.cat([centers - half_sides, centers + half_sides], -1)
    return sanitize_boxes(torch.where(compute_area(boxes)[..., None] > 0, boxes, random_boxes), input_size)


@torch.no_grad()
def _mine_boxes(output: HeadOutput, box_count: int, input_size: tuple[int, int]) -> Tensor:
    """Return a head's top refined boxes after Soft-NMS, Tensor[B, box_count, 4], best first."""
    labeled_scores, generic_scores = output.objectness_logits.sigmoid(), output.generic_logits.sigmoid()
    scores = generic_scores.lerp(labeled_scores, 1 - _GENERIC_SAMPLING_WEIGHT)[..., REFINED]
    scores, indices = scores.topk(min(_MAX_MINING_CANDIDATES, scores.shape[1]))
    boxes = sanitize_boxes(gather_rows(output.refined_boxes, indices), input_size)
    return apply_soft_nms(boxes[:, None], scores[:, None], box_count, _MINING_SOFT_NMS).boxes


def _sample_input_size(images: Sequence[Tensor], sizes: Sequence[int]) -> tuple[int, int]:
    """Return the batch's (H, W): a random one of `sizes`, at the geometric mean of the aspect ratios."""
    aspect_ratio = math.prod(image.shape[2] / image.shape[1] for image in images) ** (1 / len(images))
    size = sizes[int(torch.randint(len(sizes), ()))]
    return compute_input_size(size, aspect_ratio)


def _scale_boxes(boxes: Sequence[Tensor], images: Sequence[Tensor], input_size: tuple[int, int]) -> list[Tensor]:
    return [
        image_boxes * image_boxes.new_tensor(compute_box_scales(image, input_size))
        for image_boxes, image in zip(boxes, images, strict=True)
    ]
