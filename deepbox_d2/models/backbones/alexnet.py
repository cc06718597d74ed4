"""AlexNet's convolutions, all five or DeepBox's first two, in CaffeNet's layout or torchvision's."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LAYOUTS = ("caffenet", "torchvision")
FEATURE_STRIDE = 8  # of DeepBoxConvNet

_LRN_SIZE = 5
_LRN_ALPHA = 1e-4


class LocalResponseNorm(nn.Module):
    """AlexNet's local response normalization: size 5, α 1e-4, β 0.75, k 1.

    The window sum is a product with a band matrix, which is several times faster than `nn.LocalResponseNorm`.
    """

    band_matrix: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        radius = _LRN_SIZE // 2
        band_matrix = torch.full((channels, channels), _LRN_ALPHA / _LRN_SIZE).tril(radius).triu(-radius)
        self.register_buffer("band_matrix", band_matrix, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        channels_last = features.permute(0, 2, 3, 1)
        inverse_root = (channels_last.square() @ self.band_matrix + 1).rsqrt()
        normalized = channels_last * inverse_root * inverse_root.sqrt()  # the powers -0.5 and -0.25 make -β
        return normalized.permute(0, 3, 1, 2)


class DeepBoxConvNet(nn.Module):
    """AlexNet's first two layers: conv(11, 96, 4), pool(3, 2), LRN, and conv(5, 256, 1) in two groups.

    Args:
        channels: The output channels of each convolution.
        layout: One of `LAYOUTS`. torchvision's pads conv1, rounds pooled sizes down, and has neither LRN nor groups.
    """

    def __init__(self, channels: Sequence[int] = (96, 256), layout: str = "caffenet") -> None:
        super().__init__()
        self.channels = list(channels)
        self.layout = layout
        self._is_caffenet = layout == "caffenet"
        self._group_count = 2 if self._is_caffenet else 1
        self.conv1 = nn.Conv2d(3, channels[0], 11, stride=4, padding=0 if self._is_caffenet else 2)
        self.norm1 = self._build_norm(channels[0])
        self.conv2 = nn.Conv2d(channels[0], channels[1], 5, padding=2, groups=self._group_count)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _build_norm(self, channels: int) -> nn.Module:
        return LocalResponseNorm(channels) if self._is_caffenet else nn.Identity()

    def _pool_features(self, features: Tensor) -> Tensor:
        return F.max_pool2d(features, 3, 2, ceil_mode=self._is_caffenet)

    def extract_features(self, images: Tensor) -> Tensor:
        """Compute conv2.

        Args:
            images: Tensor[N, 3, H, W], normalized.

        Returns:
            Tensor[N, C, about H / 8, about W / 8].
        """
        pooled = self._pool_features(self.conv1(images)).relu()  # ReLU commutes with max pooling
        return self.conv2(self.norm1(pooled)).relu_()


class AlexNetConvNet(DeepBoxConvNet):
    """All five convolutions of AlexNet. The arguments are those of `DeepBoxConvNet`."""

    def __init__(self, channels: Sequence[int] = (96, 256, 384, 384, 256), layout: str = "caffenet") -> None:
        super().__init__(channels, layout)
        self.norm2 = self._build_norm(channels[1])
        self.conv3 = nn.Conv2d(channels[1], channels[2], 3, padding=1)
        self.conv4 = nn.Conv2d(channels[2], channels[3], 3, padding=1, groups=self._group_count)
        self.conv5 = nn.Conv2d(channels[3], channels[4], 3, padding=1, groups=self._group_count)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def extract_features(self, images: Tensor) -> Tensor:
        """Compute pool5.

        Args:
            images: Tensor[N, 3, H, W], normalized.

        Returns:
            Tensor[N, C, 6, 6] if H and W are 227.
        """
        features = self.norm2(self._pool_features(super().extract_features(images)))
        for convolution in (self.conv3, self.conv4, self.conv5):
            features = convolution(features).relu_()
        return self._pool_features(features)
