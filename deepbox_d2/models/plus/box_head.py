"""The head of DeepBox+, which scores and refines boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...ops.area_pooling import AreaPooler
from ...ops.boxes import compute_side_lengths, gather_rows
from ..precision import Float32Linear, disable_autocast
from .fpn import FEATURE_STRIDE

# The indices of a box's two versions in a pair of logits.
ORIGINAL = 0
REFINED = 1

_MIN_SIDE_LENGTH = 4.0  # in pixels; a shorter side is pooled as if it had this length
_REFERENCE_SIDE_LENGTH = 96  # in pixels; the side length whose size feature is 0
_BORDER_DECAY_RATE = 5  # of the border features, per side length of distance to the image border
_GEOMETRY_FEATURE_COUNT = 6  # 2 size features and 4 border features
# The columns of the output layer.
_DELTAS = slice(0, 4)
_OBJECTNESS_LOGITS = slice(4, 6)
_IOU_LOGITS = slice(6, 8)
_GENERIC_LOGITS = slice(8, 10)


class HeadOutput(NamedTuple):
    """The predictions for K boxes on each of B images. A pair of logits is indexed by `ORIGINAL` and `REFINED`.

    Attributes:
        refined_boxes: Tensor[B, K, 4], XYXY. They are not clipped, and may have negative sides.
        objectness_logits: Tensor[B, K, 2], of the fraction of IoU thresholds at which a box matches a labeled object.
        generic_logits: The same for any object, labeled or generic: a segment of any domain, or a part of an object.
            A head without this output repeats its objectness logits.
        iou_logits: Tensor[B, K, 2], of a box's IoU, provided that it overlaps an object. They are never trained on
            background, so they generalize to unseen classes.
    """

    refined_boxes: Tensor
    objectness_logits: Tensor
    generic_logits: Tensor
    iou_logits: Tensor

    def select_boxes(self, indices: Tensor) -> "HeadOutput":
        """Return the predictions for the boxes that `indices`, a Tensor[B, K'], selects from each image."""
        return HeadOutput(*(gather_rows(field, indices) for field in self))


class BoxHead(nn.Module):
    """A multilayer perceptron on a box's pooled features, its size and its distances to the image border.

    Args:
        channels: The channel count of the feature map.
        hidden_size: The width of the hidden layers.
        bin_edges: The edges of the pooling bins along each axis, where the box spans 0 to 1.
        delta_scale: The displacement of a side for an output of 1, as a fraction of the box's width or height.
        has_generic_output: Whether `HeadOutput.generic_logits` is an output of its own.
    """

    bin_edges: Tensor

    def __init__(
        self, channels: int, hidden_size: int, bin_edges: Sequence[float], delta_scale: float, has_generic_output: bool
    ) -> None:
        super().__init__()
        self.register_buffer("bin_edges", torch.tensor(bin_edges), persistent=False)
        self.delta_scale = delta_scale
        self.generic_columns = _GENERIC_LOGITS if has_generic_output else _OBJECTNESS_LOGITS
        bin_count = (len(bin_edges) - 1) ** 2
        self.appearance = nn.Linear(channels * bin_count, hidden_size)
        self.geometry = Float32Linear(_GEOMETRY_FEATURE_COUNT, hidden_size, bias=False)
        self.norm = nn.LayerNorm(hidden_size)
        self.mix = nn.Linear(hidden_size, hidden_size)
        self.output = Float32Linear(hidden_size, max(_IOU_LOGITS.stop, self.generic_columns.stop))
        nn.init.normal_(self.output.weight, std=0.01)
        nn.init.zeros_(self.output.bias)

    def forward(self, pooler: AreaPooler, boxes: Tensor, input_size: Sequence[int]) -> HeadOutput:
        """Score and refine boxes.

        Args:
            pooler: The pooler of the feature maps of B images.
            boxes: Tensor[B, K, 4], XYXY, in input pixels.
            input_size: The (H, W) of the network's input.

        Returns:
            The predictions.
        """
        flat_boxes = boxes.flatten(0, 1)
        side_lengths = compute_side_lengths(flat_boxes).clamp_(min=_MIN_SIDE_LENGTH)
        edges = (flat_boxes[:, :2, None] + side_lengths[:, :2, None] * self.bin_edges) / FEATURE_STRIDE
        x_edges, y_edges = edges.unbind(1)
        with disable_autocast(boxes.device):
            pooled_features = pooler(y_edges, x_edges)
        geometry_features = _compute_geometry_features(flat_boxes, side_lengths, input_size)

        hidden = self.geometry(geometry_features) + self.appearance(pooled_features)
        hidden = self.norm(hidden).relu_()
        hidden = hidden + self.mix(hidden).relu_()
        outputs = self.output(hidden).unflatten(0, boxes.shape[:2])
        return HeadOutput(
            refined_boxes=boxes + self.delta_scale * side_lengths.view_as(boxes) * outputs[..., _DELTAS],
            objectness_logits=outputs[..., _OBJECTNESS_LOGITS],
            generic_logits=outputs[..., self.generic_columns],
            iou_logits=outputs[..., _IOU_LOGITS],
        )


def _compute_geometry_features(boxes: Tensor, side_lengths: Tensor, input_size: Sequence[int]) -> Tensor:
    height, width = input_size
    border_distances = torch.cat([boxes[:, :2], width - boxes[:, 2:3], height - boxes[:, 3:]], 1) / side_lengths
    size_features = (side_lengths[:, :2] / _REFERENCE_SIDE_LENGTH).log()
    border_features = (-_BORDER_DECAY_RATE * border_distances.clamp(min=0)).exp()
    return torch.cat([size_features, border_features], 1)
