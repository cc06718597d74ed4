"""DeepBox on warped crops (section 3.1 of the paper), and its AlexNet and VGG-16 variants (section 4.5)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError
from ...ops.cropping import crop_and_warp
from ...ops.preprocessing import normalize_images
from ..backbones.alexnet import AlexNetConvNet, DeepBoxConvNet
from ..backbones.vgg import VGG16ConvNet
from .base import BoxScorer
from .heads import DeepBoxClassifier, TwoLayerClassifier

BACKBONE_CHANNEL_COUNTS = {"deepbox": 2, "alexnet": 5, "vgg16": 5}  # the length of `channels` for each backbone

_CROP_CHUNK_SIZE = 64  # crops in one forward pass, to bound memory


class _PooledVGG16(VGG16ConvNet):
    def extract_features(self, images: Tensor) -> Tensor:
        return F.max_pool2d(self(images), 2, ceil_mode=True)


class CropDeepBox(BoxScorer):
    """Scores each box on a warped crop of the image.

    Args:
        backbone_name: A key of `BACKBONE_CHANNEL_COUNTS`.
        channels: The channel count of each convolution or, for VGG-16, of each block.
        hidden: The size of the hidden layers.
        size: The side length of a crop, in pixels.
        context: The margin around the box on every side, in pixels of the crop.
        layout: One of `alexnet.LAYOUTS`. VGG-16 ignores it.
        dropout: The dropout probability.
    """

    kind = "crop-deepbox"

    def __init__(
        self,
        backbone_name: str,
        channels: Sequence[int],
        hidden: int,
        size: int,
        context: int,
        layout: str,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.size = size
        self.context = context
        self._architecture = {"trunk": backbone_name, "channels": list(channels), "hidden": hidden, "layout": layout}
        self.trunk = _build_backbone(backbone_name, channels, layout)  # the attribute name is a state-dict key
        try:
            with torch.no_grad():
                feature_count = self.trunk.extract_features(torch.zeros(1, 3, size, size)).numel()
        except RuntimeError as error:
            raise InputError(f"A crop of {size} pixels does not fit the backbone {backbone_name}: {error}") from error
        head_class = DeepBoxClassifier if backbone_name == "deepbox" else TwoLayerClassifier
        self.head = head_class(feature_count, hidden, dropout)

    @classmethod
    def from_architecture(cls, trunk: str, **architecture: Any) -> "CropDeepBox":
        return cls(trunk, **architecture)

    def get_architecture(self) -> dict[str, Any]:
        return {**self._architecture, "size": self.size, "context": self.context}

    def score_boxes(self, image: Tensor, boxes: Tensor) -> Tensor:
        normalized_image = normalize_images(image).contiguous()
        logits = []
        for chunk in boxes.to(image.device, non_blocking=True).split(_CROP_CHUNK_SIZE):
            logits.append(self._score_crops(crop_and_warp(normalized_image, chunk, self.size, self.context)))
        return torch.cat(logits)

    def score_training_batch(self, images: Sequence[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        crops = [
            crop_and_warp(normalize_images(image), image_boxes, self.size, self.context)
            for image, image_boxes in zip(images, boxes, strict=True)
        ]
        return self._score_crops(torch.cat(crops))

    def _score_crops(self, crops: Tensor) -> Tensor:
        features = self.trunk.extract_features(crops.contiguous(memory_format=torch.channels_last))
        return self.head.compute_logits(features)


def _build_backbone(name: str, channels: Sequence[int], layout: str) -> DeepBoxConvNet | _PooledVGG16:
    if name == "vgg16":
        return _PooledVGG16(channels, frozen_block_count=0)
    if name == "alexnet":
        return AlexNetConvNet(channels, layout)
    return DeepBoxConvNet(channels, layout)
