"""The mappers of the rerankers' training stages. `DeepBoxProposalGenerator.forward` describes their output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...annotations import GroundTruth
from ...ops.boxes import compute_area
from ...proposers import Proposer
from ...training.augmentation import MIN_VISIBLE_FRACTION, jitter_color
from ...training.sampling import (
    FOREGROUND_IOU,
    WindowSampler,
    compute_sampling_probabilities,
    compute_valid_sample_mask,
    sample_near_gt,
    sample_rows,
)
from .mapper_utils import ImageRecord, apply_augmentations, convert_to_tensor, transform_boxes, transform_ground_truth
from .proposal_pools import Pool

_FLIP_PROBABILITY = 0.5
# The sample of an image's pool that DeepBox+ trains on.
_PLUS_POOL_SAMPLE_COUNT = 192
_PLUS_NEAR_GT_SAMPLE_COUNT = 96
_PLUS_NEAR_GT_MIN_IOU = 0.25


def _sample_flip_transform(image: np.ndarray, random_flip: bool) -> T.Transform:
    if random_flip and np.random.rand() < _FLIP_PROBABILITY:
        return T.HFlipTransform(image.shape[1])
    return T.NoOpTransform()


@dataclass(frozen=True, kw_only=True)
class ClassificationMapper:
    """The paper's two stages: the image at its original size, with positive and negative boxes.

    Attributes:
        pools: The proposals of each dataset.
        pool_size: The number of proposals per image to sample from; None means all.
        proposer: If it is set, it generates the candidates and `pools` is not read.
        sampler: Samples and labels the boxes.
        random_flip: Whether to flip half of the images horizontally.
    """

    pools: Sequence[Pool]
    pool_size: int | None
    proposer: Proposer | None
    sampler: WindowSampler
    random_flip: bool

    def __call__(self, record: ImageRecord) -> dict[str, Any]:
        image = record.read_image()
        image_size = image.shape[:2]
        pool = self.proposer(image) if self.proposer else record.read_proposals(self.pools)[: self.pool_size]
        transform = _sample_flip_transform(image, self.random_flip)
        gt_instances, crowd_boxes = transform_ground_truth(record.ground_truth, transform, image_size)
        candidates, _ = transform_boxes(self.sampler.subsample_candidates(pool.boxes), transform, image_size)
        boxes, labels = self.sampler(candidates, gt_instances.gt_boxes.tensor, crowd_boxes, image_size)
        return {
            **record.create_inputs(image),
            "original_image": convert_to_tensor(transform.apply_image(image)),
            "windows": Instances(image_size, proposal_boxes=Boxes(boxes), gt_objectness=labels),
        }


@dataclass(frozen=True, kw_only=True)
class RankingMapper:
    """The ranking stage: an importance sample of the pool, with the sampling probability of each box.

    Attributes:
        pools: The proposals of each dataset.
        pool_size: The number of proposals per image to sample from; None means all.
        boxes_per_image: The expected size of a sample.
        random_flip: Whether to flip half of the images horizontally.
    """

    pools: Sequence[Pool]
    pool_size: int | None
    boxes_per_image: int
    random_flip: bool

    def __call__(self, record: ImageRecord) -> dict[str, Any]:
        image = record.read_image()
        image_size = image.shape[:2]
        transform = _sample_flip_transform(image, self.random_flip)
        gt_instances, crowd_boxes = transform_ground_truth(record.ground_truth, transform, image_size)
        gt_boxes = gt_instances.gt_boxes.tensor

        pool_boxes = record.read_proposals(self.pools).boxes[: self.pool_size]
        candidates, _ = transform_boxes(pool_boxes, transform, image_size)
        candidates = candidates[compute_valid_sample_mask(candidates, gt_boxes, crowd_boxes, FOREGROUND_IOU)]
        probabilities = compute_sampling_probabilities(candidates, gt_boxes, self.boxes_per_image)
        is_sampled = torch.rand_like(probabilities) < probabilities
        sample = Instances(
            image_size, proposal_boxes=Boxes(candidates[is_sampled]), sampling_probabilities=probabilities[is_sampled]
        )
        return {
            **record.create_inputs(image),
            "original_image": convert_to_tensor(transform.apply_image(image)),
            "windows": sample,
            "instances": gt_instances,
        }


@dataclass(frozen=True, kw_only=True)
class PlusMapper:
    """DeepBox+: a random crop with flipping and color jitter, and a sample of the pool. The criterion adds more boxes.

    Attributes:
        pools: The proposals of each dataset.
        pool_size: The number of proposals per image to sample from; None means all.
        min_crop_fraction: The minimum fraction of each image side that a crop keeps.
        random_flip: Whether to flip half of the images horizontally.
        color_jitter: The strength of the color augmentation; 0 disables it.
    """

    pools: Sequence[Pool]
    pool_size: int | None
    min_crop_fraction: float
    random_flip: bool
    color_jitter: float

    def __call__(self, record: ImageRecord) -> dict[str, Any]:
        original_image = record.read_image()
        random_crop = T.RandomCrop("relative_range", (self.min_crop_fraction, self.min_crop_fraction))
        augmentations = [random_crop, T.RandomFlip()] if self.random_flip else [random_crop]
        image, transform = apply_augmentations(augmentations, original_image)
        image_size = image.shape[:2]
        gt_boxes, ignored_boxes = _crop_ground_truth(record.ground_truth, transform, image_size)

        pool, _ = transform_boxes(record.read_proposals(self.pools).boxes[: self.pool_size], transform, image_size)
        near_gt_sample = sample_near_gt(pool, gt_boxes, _PLUS_NEAR_GT_MIN_IOU, _PLUS_NEAR_GT_SAMPLE_COUNT)
        candidates = torch.cat([sample_rows(pool, _PLUS_POOL_SAMPLE_COUNT), near_gt_sample])
        candidates = candidates[compute_valid_sample_mask(candidates, gt_boxes, ignored_boxes, FOREGROUND_IOU)]
        return {
            **record.create_inputs(original_image),
            "original_image": convert_to_tensor(jitter_color(image, self.color_jitter)),
            "windows": Instances(image_size, proposal_boxes=Boxes(candidates)),
            "instances": Instances(image_size, gt_boxes=Boxes(gt_boxes)),
            "ignored_boxes": ignored_boxes,
        }


def _crop_ground_truth(
    ground_truth: GroundTruth, transform: T.Transform, image_size: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Return the boxes to learn from, and those to ignore: crowds, and objects that are mostly outside the crop."""
    boxes, keep_mask = transform_boxes(ground_truth.boxes, transform, image_size)
    original_areas = compute_area(torch.tensor(ground_truth.boxes)[keep_mask])
    is_visible = compute_area(boxes) >= MIN_VISIBLE_FRACTION * original_areas
    is_target = is_visible & ~torch.tensor(ground_truth.crowd)[keep_mask]
    return boxes[is_target], boxes[~is_target]
