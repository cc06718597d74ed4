"""The input of a dataset mapper, and the steps that the mappers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...annotations import GroundTruth
from ...images import read_image
from ...proposals.types import ImageRef, Proposals, check_image_size
from .proposal_pools import Pool


@dataclass(frozen=True, kw_only=True)
class ImageRecord:
    """One image of a dataset. It contains no proposals, so that a loader's record list stays small.

    Attributes:
        file_name: The path of the image file.
        image_ref: The id and the size that the dataset records.
        ground_truth: The labeled boxes, crowds included.
        split_index: The index of its dataset among those of the loader.
        image_index: Its index in that dataset.
    """

    file_name: str
    image_ref: ImageRef
    ground_truth: GroundTruth
    split_index: int
    image_index: int

    def read_image(self) -> np.ndarray:
        """Read the image as RGB uint8[H, W, 3], and check its size against `image_ref`."""
        image = read_image(self.file_name)
        check_image_size(self.file_name, self.image_ref, image)
        return image

    def read_proposals(self, pools: Sequence[Pool]) -> Proposals:
        """Read the image's proposals from `pools`, which has an entry for each dataset of the loader."""
        return pools[self.split_index][self.image_index]

    def create_inputs(self, image: np.ndarray) -> dict[str, Any]:
        """Return the entries that every Detectron2 model input has, for the unaugmented uint8[H, W, 3] `image`."""
        height, width = image.shape[:2]
        return {"file_name": self.file_name, "image_id": self.image_ref.id, "height": height, "width": width}


Mapper = Callable[[ImageRecord], dict[str, Any]]


def convert_to_tensor(image: np.ndarray) -> Tensor:
    """Convert an [H, W, 3] array to a Tensor[3, H, W] with channels-last strides, without a copy if possible."""
    return torch.from_numpy(np.require(image, requirements=["C", "W"])).permute(2, 0, 1)


def apply_augmentations(augmentations: Sequence[T.Augmentation], image: np.ndarray) -> tuple[np.ndarray, T.Transform]:
    """Augment an image.

    Args:
        augmentations: Applied in order.
        image: uint8[H, W, 3].

    Returns:
        The augmented image, uint8[H', W', 3], and the transform to apply to its boxes.
    """
    augmentation_input = T.AugInput(image)
    transform = T.AugmentationList(augmentations)(augmentation_input)
    return augmentation_input.image, transform


def transform_boxes(boxes: np.ndarray, transform: T.Transform, image_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Transform boxes, clip them to the image and drop the empty ones.

    Args:
        boxes: [N, 4], XYXY, on the original image.
        transform: The image's transform.
        image_size: The (H, W) of the transformed image.

    Returns:
        The remaining boxes, float32 Tensor[K, 4], and the bool Tensor[N] that selects them.
    """
    transformed_boxes = Boxes(torch.tensor(transform.apply_box(boxes.astype(np.float64)), dtype=torch.float32))
    transformed_boxes.clip(image_size)
    keep_mask = transformed_boxes.nonempty()
    return transformed_boxes.tensor[keep_mask], keep_mask


def transform_ground_truth(
    ground_truth: GroundTruth, transform: T.Transform, image_size: tuple[int, int]
) -> tuple[Instances, Tensor]:
    """Transform an image's ground truth, and separate the crowds.

    Args:
        ground_truth: The labeled boxes on the original image.
        transform: The image's transform.
        image_size: The (H, W) of the transformed image.

    Returns:
        `Instances` with `gt_boxes` and `gt_classes`, VOC's difficult objects included; and the crowds, Tensor[M, 4].
    """
    boxes, keep_mask = transform_boxes(ground_truth.boxes, transform, image_size)
    is_crowd = torch.tensor(ground_truth.crowd)[keep_mask]
    classes = torch.tensor(ground_truth.classes)[keep_mask]
    gt_instances = Instances(image_size, gt_boxes=Boxes(boxes[~is_crowd]), gt_classes=classes[~is_crowd])
    return gt_instances, boxes[is_crowd]
