"""The mappers that do not depend on the reranker kind: for training the detector, and for inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from ...proposals.types import Proposals
from ...proposers import LEARNED_POOL
from ...training.sampling import compute_valid_sample_mask
from .mapper_utils import ImageRecord, apply_augmentations, convert_to_tensor, transform_boxes, transform_ground_truth
from .proposal_pools import Pool


@dataclass(frozen=True, kw_only=True)
class DetectorMapper:
    """Produces the detector's training input: "image", "instances" and "top_proposals".

    Attributes:
        pools: The ranked proposals of each dataset.
        top_k: The number of proposals to take from each image.
        augmentations: Applied to the image and all boxes.
        foreground_iou: A proposal on a crowd is dropped unless it has this IoU with a ground-truth box.
    """

    pools: Sequence[Pool]
    top_k: int
    augmentations: Sequence[T.Augmentation]
    foreground_iou: float

    def __call__(self, record: ImageRecord) -> dict[str, Any]:
        original_image = record.read_image()
        image, transform = apply_augmentations(self.augmentations, original_image)
        image_size = image.shape[:2]
        gt_instances, crowd_boxes = transform_ground_truth(record.ground_truth, transform, image_size)

        proposals = record.read_proposals(self.pools)[: self.top_k]
        boxes, keep_mask = transform_boxes(proposals.boxes, transform, image_size)
        scores = torch.tensor(proposals.scores)[keep_mask]
        is_valid = compute_valid_sample_mask(boxes, gt_instances.gt_boxes.tensor, crowd_boxes, self.foreground_iou)
        top_proposals = Instances(image_size, proposal_boxes=Boxes(boxes[is_valid]), objectness_logits=scores[is_valid])
        return {
            **record.create_inputs(original_image),
            "image": convert_to_tensor(image),
            "instances": gt_instances,
            "top_proposals": top_proposals,
        }


@dataclass(frozen=True, kw_only=True)
class InferenceMapper:
    """Produces the input that `create_inference_inputs` describes.

    Attributes:
        pools: The proposals of each dataset.
        augmentations: The detector's test-time resizing; None if there is no detector.
    """

    pools: Sequence[Pool]
    augmentations: Sequence[T.Augmentation] | None

    def __call__(self, record: ImageRecord) -> dict[str, Any]:
        image = record.read_image()
        pool = record.read_proposals(self.pools)
        return {**record.create_inputs(image), **create_inference_inputs(image, pool, self.augmentations)}


def create_inference_inputs(
    image: np.ndarray, pool: Proposals, augmentations: Sequence[T.Augmentation] | None
) -> dict[str, Any]:
    """Create a model's inference input for one image.

    Args:
        image: RGB uint8[H, W, 3].
        pool: All proposals of the image, in the proposer's order.
        augmentations: The detector's test-time resizing; None if there is no detector.

    Returns:
        A dict with "original_image", uint8 Tensor[3, H, W], and "pool"; with `augmentations`, also the resized "image".
    """
    pool_instances = None if pool is LEARNED_POOL else convert_to_instances(pool, image)
    inputs = {"original_image": convert_to_tensor(image), "pool": pool_instances}
    if augmentations is not None:
        resized_image, _ = apply_augmentations(augmentations, image)
        inputs["image"] = convert_to_tensor(resized_image)
    return inputs


def convert_to_instances(pool: Proposals, image: np.ndarray) -> Instances:
    """Copy the proposals of an [H, W, 3] image into `Instances` with `proposal_boxes` and `objectness_logits`."""
    boxes = Boxes(torch.tensor(pool.boxes))
    return Instances(image.shape[:2], proposal_boxes=boxes, objectness_logits=torch.tensor(pool.scores))
