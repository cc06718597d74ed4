"""Fast DeepBox (sections 3.1 and 3.2 of the paper), with the layers of the authors' released model."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.boxes import compute_area
from ...ops.pooling import deduplicate_rois
from ...ops.preprocessing import normalize_images, rescale_image
from ..backbones.alexnet import FEATURE_STRIDE, DeepBoxConvNet
from .base import BoxScorer
from .heads import DeepBoxHead

_MIN_INPUT_SIDE = 19  # the smallest side that leaves one cell after conv1 and pooling
_TARGET_BOX_AREA = 224**2
_BOX_CHUNK_SIZE = 512  # boxes in one call of the head, to bound memory


class FastDeepBox(BoxScorer):
    """Scores boxes on a feature map of the entire image, at one or more scales.

    Args:
        backbone: The convolutions.
        head: RoI pooling and the classifier.
        scales: The lengths that an image's shorter side is resized to in training.
        max_size: The maximum length of the longer side in training. A scale is reduced to respect it.

    Attributes:
        test_scales: `scales` for inference.
        test_max_size: `max_size` for inference.
        scale_jitter: In training, a scale is multiplied or divided by a random factor up to this value.
    """

    kind = "fast-deepbox"

    def __init__(self, backbone: DeepBoxConvNet, head: DeepBoxHead, scales: Sequence[int], max_size: int) -> None:
        super().__init__()
        self.trunk = backbone  # the attribute name is a state-dict key
        self.head = head
        self.scales = sorted(scales)
        self.max_size = max_size
        self.test_scales = self.scales
        self.test_max_size = max_size
        self.scale_jitter = 1.0

    @classmethod
    def from_architecture(
        cls, channels: Sequence[int], hidden: int, scales: Sequence[int], max_size: int, layout: str = "caffenet"
    ) -> "FastDeepBox":
        backbone = DeepBoxConvNet(channels, layout)
        head = DeepBoxHead(channels[1], hidden)
        return cls(backbone, head, [int(scale) for scale in scales], int(max_size))

    def get_architecture(self) -> dict[str, Any]:
        return {
            "channels": self.trunk.channels,
            "hidden": self.head.fc3.out_features,
            "scales": self.scales,
            "max_size": self.max_size,
            "layout": self.trunk.layout,
        }

    def get_inference_settings(self) -> list[Any]:
        return [*super().get_inference_settings(), self.test_scales, self.test_max_size]

    def score_training_batch(self, images: Sequence[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        """Score each image at one random scale. See `BoxScorer.score_training_batch`."""
        # The backbone runs per image, to compute nothing on padding. The head runs once, so fc3 has one gradient.
        feature_maps, input_boxes = [], []
        for image, image_boxes in zip(images, boxes, strict=True):
            scale = self.scales[int(torch.randint(len(self.scales), ()))]
            jitter = self.scale_jitter ** (2 * float(torch.rand(())) - 1)
            scale_factor = _compute_scale_factor(image, scale, self.max_size) * jitter
            input_image, scaled_boxes = _preprocess_inputs(image, image_boxes, scale_factor)
            feature_maps.append(self.trunk.extract_features(input_image))
            input_boxes.append(scaled_boxes)

        height = max(feature_map.shape[2] for feature_map in feature_maps)
        width = max(feature_map.shape[3] for feature_map in feature_maps)
        features = torch.cat([_pad_to_size(feature_map, height, width) for feature_map in feature_maps])
        return self.head(features, input_boxes)

    def score_boxes(self, image: Tensor, boxes: Tensor) -> Tensor:
        """Score each box at the scale that brings its area closest to 224². See `BoxScorer.score_boxes`."""
        scale_factors = [_compute_scale_factor(image, scale, self.test_max_size) for scale in self.test_scales]
        scaled_areas = compute_area(boxes)[:, None] * boxes.new_tensor(scale_factors).square()
        scale_indices = (scaled_areas - _TARGET_BOX_AREA).abs().argmin(1)

        logits = boxes.new_empty(len(boxes), device=image.device)
        for scale_index in scale_indices.unique().tolist():
            box_indices = (scale_indices == scale_index).nonzero()[:, 0]
            scale_logits = self._score_at_scale(image, boxes[box_indices], scale_factors[scale_index])
            logits[box_indices.to(image.device, non_blocking=True)] = scale_logits
        return logits

    def _score_at_scale(self, image: Tensor, boxes: Tensor, scale_factor: float) -> Tensor:
        input_image, input_boxes = _preprocess_inputs(image, boxes, scale_factor)
        features = self.trunk.extract_features(input_image)
        # Boxes that cover the same cells are scored once, which also makes their logits exactly equal.
        unique_boxes, inverse_indices = deduplicate_rois(input_boxes, FEATURE_STRIDE)
        unique_boxes = unique_boxes.to(image.device, non_blocking=True)
        inverse_indices = inverse_indices.to(image.device, non_blocking=True)
        unique_logits = torch.cat([self.head(features, [chunk]) for chunk in unique_boxes.split(_BOX_CHUNK_SIZE)])
        return unique_logits[inverse_indices]


def _compute_scale_factor(image: Tensor, scale: int, max_size: int) -> float:
    return min(scale / min(image.shape[1:]), max_size / max(image.shape[1:]))


def _preprocess_inputs(image: Tensor, boxes: Tensor, scale_factor: float) -> tuple[Tensor, Tensor]:
    """Return the network's input, Tensor[1, 3, H', W'], and the boxes in its pixels."""
    input_image = normalize_images(rescale_image(image, scale_factor))
    height, width = input_image.shape[2:]
    if min(height, width) < _MIN_INPUT_SIDE:
        input_image = _pad_to_size(input_image, max(height, _MIN_INPUT_SIDE), max(width, _MIN_INPUT_SIDE))
    box_scales = boxes.new_tensor([width / image.shape[2], height / image.shape[1]] * 2)
    return input_image, boxes * box_scales


def _pad_to_size(batch: Tensor, height: int, width: int) -> Tensor:
    return F.pad(batch, (0, width - batch.shape[3], 0, height - batch.shape[2]))
