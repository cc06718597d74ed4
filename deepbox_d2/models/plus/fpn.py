"""The top-down feature pyramid that fuses a backbone's levels."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

PYRAMID_STRIDES = (8, 16, 32)
FEATURE_STRIDE = PYRAMID_STRIDES[0]  # of the level that the box heads pool from


class ConvBatchNorm(nn.Sequential):
    """A convolution followed by batch normalization."""

    def __init__(self, input_channels: int, output_channels: int, kernel_size: int, stride: int = 1) -> None:
        padding = (kernel_size - 1) // 2
        convolution = nn.Conv2d(input_channels, output_channels, kernel_size, stride, padding, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(output_channels))

    def fold_layers(self) -> None:
        """Fold the batch norm into the convolution, for inference."""
        convolution, norm = self
        if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            self[0] = fuse_conv_bn_eval(convolution, norm)
            self[1] = nn.Identity()


class FeaturePyramid(nn.Module):
    """Fuses the levels at strides 4, 8, 16 and 32 into feature maps at `PYRAMID_STRIDES`.

    Args:
        input_channels: The backbone's channel counts at strides 4, 8, 16 and 32.
        widths: The pyramid's channel counts at strides 8, 16 and 32.
    """

    def __init__(self, input_channels: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        # The attribute names are state-dict keys. `detail` downsamples the stride-4 level, `narrow` reduces the
        # channels of a level before it is upsampled, and `mix` is the residual convolution of a level.
        self.detail = ConvBatchNorm(input_channels[0], widths[0], 2, stride=2)
        self.lateral = nn.ModuleList(
            ConvBatchNorm(channels, width, 1) for channels, width in zip(input_channels[1:], widths, strict=True)
        )
        self.narrow = nn.ModuleList(ConvBatchNorm(next_width, width, 1) for width, next_width in pairwise(widths))
        self.mix = nn.ModuleList(ConvBatchNorm(width, width, 3) for width in widths)

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Fuse the levels, from the coarsest to the finest.

        Args:
            levels: The backbone's four feature maps, of images whose height H and width W are multiples of 32.

        Returns:
            For each of `PYRAMID_STRIDES`, a Tensor[N, width, H / stride, W / stride].
        """
        level_sums = [lateral(level) for lateral, level in zip(self.lateral, levels[1:], strict=True)]
        level_sums[0] = level_sums[0] + self.detail(levels[0])
        fused_levels: list[Tensor] = []
        for index in reversed(range(len(level_sums))):
            features = level_sums[index].relu_()
            fused = (features + self.mix[index](features)).relu_()
            fused_levels.insert(0, fused)
            if index > 0:
                reduced = self.narrow[index - 1](fused)
                level_sums[index - 1] += F.interpolate(reduced, scale_factor=2, mode="bilinear")
        return fused_levels
