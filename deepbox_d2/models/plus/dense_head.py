"""The dense head of DeepBox+, which generates a pool of boxes from the feature pyramid."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..precision import Float32Linear
from .box_head import HeadOutput
from .fpn import PYRAMID_STRIDES, ConvBatchNorm

_INITIAL_DISTANCES = (2.0, 3.0, 5.0)  # from a cell's center to its box's sides, in strides, for each level
_MIN_DISTANCE = -0.5  # in strides; a cell may lie just outside an object that is smaller than a cell
_MAX_LOG_DISTANCE = 5.0  # keeps the exponential finite
_INITIAL_LOGIT = -4.5  # nearly all cells are background
# The columns of an output layer.
_DISTANCES = slice(0, 4)  # to the left, top, right and bottom side
_LOGITS = slice(4, 6)  # objectness and generic


class DenseHead(nn.Module):
    """Predicts one box for each cell of each pyramid level.

    Args:
        widths: The pyramid's channel counts, at `PYRAMID_STRIDES`.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.towers = nn.ModuleList(_build_tower(width) for width in widths)
        self.outputs = nn.ModuleList(_build_output_layer(width) for width in widths)

    def forward(self, levels: Sequence[Tensor]) -> tuple[HeadOutput, Tensor]:
        """Predict the boxes of all A cells.

        Args:
            levels: For each of `PYRAMID_STRIDES`, a Tensor[B, C, H / stride, W / stride].

        Returns:
            The predictions, as Tensor[B, A, *] in input pixels, and the x and y of the cells' centers, Tensor[A, 2].
            A box has only one version, so both logits of a pair are equal. The IoU logits are 0.
        """
        boxes, logits, centers = [], [], []
        for index, (features, stride) in enumerate(zip(levels, PYRAMID_STRIDES, strict=True)):
            cell_features = self.towers[index](features).permute(0, 2, 3, 1).flatten(1, 2)
            outputs = self.outputs[index](cell_features)
            log_distances = outputs[..., _DISTANCES].clamp(max=_MAX_LOG_DISTANCE)
            distances = _INITIAL_DISTANCES[index] * log_distances.exp() + _MIN_DISTANCE
            cell_centers = _compute_cell_centers(features)
            boxes.append(torch.cat([cell_centers - distances[..., :2], cell_centers + distances[..., 2:]], -1) * stride)
            logits.append(outputs[..., _LOGITS])
            centers.append(cell_centers * stride)
        objectness_logits, generic_logits = torch.cat(logits, 1)[..., None].expand(-1, -1, -1, 2).unbind(2)
        iou_logits = torch.zeros_like(objectness_logits)
        return HeadOutput(torch.cat(boxes, 1), objectness_logits, generic_logits, iou_logits), torch.cat(centers)


def _build_tower(width: int) -> nn.Sequential:
    return nn.Sequential(
        ConvBatchNorm(width, width, 3), nn.ReLU(inplace=True), ConvBatchNorm(width, width, 3), nn.ReLU(inplace=True)
    )


def _build_output_layer(width: int) -> Float32Linear:
    layer = Float32Linear(width, _LOGITS.stop)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    nn.init.constant_(layer.bias[_LOGITS], _INITIAL_LOGIT)
    return layer


def _compute_cell_centers(features: Tensor) -> Tensor:
    """Return Tensor[H·W, 2], the x and y of each cell of Tensor[B, C, H, W], in strides."""
    rows, columns = (torch.arange(length, device=features.device) + 0.5 for length in features.shape[2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)
