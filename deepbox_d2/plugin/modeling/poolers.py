"""Replacements for Detectron2's `ROIPooler` on a single feature level."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from detectron2.structures import Boxes
from torch import Tensor, nn

from ...models.precision import MixedPrecisionModule
from ...ops.cropping import crop_and_warp
from ...ops.pooling import roi_max_pool

_CROP_CHUNK_SIZE = 16  # crops per backbone call, to bound memory


class MaxPooler(MixedPrecisionModule):
    """Fast R-CNN's RoI max pooling, with the `roi_max_pool` kernel.

    Args:
        output_size: The side length S of the output.
        stride: The stride of the feature map.
        input_dtype: The compute dtype of a mixed-precision box head, to which the feature map is cast before pooling.
            None disables the cast.
    """

    def __init__(self, output_size: int, stride: int, input_dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.output_size = output_size
        self.stride = stride
        self.casts_features = input_dtype is not None
        self.compute_dtype = input_dtype or torch.float32

    def forward(self, features: Sequence[Tensor], boxes: Sequence[Boxes]) -> Tensor:
        """Pool the features of each box.

        Args:
            features: A list with one Tensor[N, C, H, W].
            boxes: The boxes of each of the N images, K in total.

        Returns:
            Tensor[K, C, S, S].
        """
        feature_map = features[0].to(self.compute_dtype) if self.casts_features else features[0]
        box_tensors = [image_boxes.tensor for image_boxes in boxes]
        return roi_max_pool(feature_map, box_tensors, self.output_size, 1 / self.stride)


class CropPooler(nn.Module):
    """R-CNN's feature extraction: it runs the backbone on a warped crop of each box.

    Args:
        extract_features: Maps crops, Tensor[K, 3, crop_size, crop_size], to features, Tensor[K, C, H, W].
        crop_size: The side length of a crop.
        context_padding: The margin around the box, in pixels of the crop.
        output_size: The side length S of the output.
    """

    def __init__(
        self, extract_features: Callable[[Tensor], Tensor], crop_size: int, context_padding: int, output_size: int
    ) -> None:
        super().__init__()
        self.extract_features = extract_features
        self.crop_size = crop_size
        self.context_padding = context_padding
        self.output_size = output_size

    def forward(self, features: Sequence[Tensor], boxes: Sequence[Boxes]) -> Tensor:
        """Compute the features of each box.

        Args:
            features: A list with one Tensor[N, 3, H, W]: the normalized images, instead of a feature map.
            boxes: The boxes of each of the N images, K in total.

        Returns:
            Tensor[K, C, S, S].
        """
        pooled_chunks = []
        for image, image_boxes in zip(features[0], boxes, strict=True):
            for box_chunk in image_boxes.tensor.split(_CROP_CHUNK_SIZE):
                crops = crop_and_warp(image, box_chunk, self.crop_size, self.context_padding)
                pooled_chunks.append(F.adaptive_max_pool2d(self.extract_features(crops), self.output_size))
        return torch.cat(pooled_chunks)
