"""Resizing and normalization of network inputs."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

PIXEL_MEAN = (123.675, 116.28, 103.53)
PIXEL_STD = (58.395, 57.12, 57.375)


def normalize_images(images: Tensor) -> Tensor:
    """Subtract ImageNet's mean and divide by its standard deviation.

    Args:
        images: Tensor[..., 3, H, W], RGB, in [0, 255].

    Returns:
        A new float32 Tensor[..., 3, H, W], in the memory format of `images`.
    """
    # The statistics are repeated along the width, channels last. PyTorch is several times slower
    # if its innermost loop covers only three values.
    statistics = torch.tensor([[PIXEL_MEAN], [PIXEL_STD]]).to(images.device, non_blocking=True)
    mean, std = statistics.repeat(1, images.shape[-1], 1).mT
    return images.to(torch.float32, copy=True).sub_(mean[:, None]).div_(std[:, None])


def rescale_image(image: Tensor, scale_factor: float) -> Tensor:
    """Resize an image by a factor, with `resize_image`.

    Args:
        image: uint8 Tensor[3, H, W].
        scale_factor: The factor for both sides.

    Returns:
        Tensor[1, 3, H', W'], where H' and W' are at least 1.
    """
    output_size = [max(1, round(side * scale_factor)) for side in image.shape[1:]]
    return resize_image(image, output_size)


def resize_image(image: Tensor, output_size: Sequence[int]) -> Tensor:
    """Resize an image bilinearly, with antialiasing.

    Args:
        image: uint8 Tensor[3, H, W].
        output_size: (H', W').

    Returns:
        Tensor[1, 3, H', W'], channels last; uint8 on the CPU and float32 on other devices.
    """
    # The batch dimension is added before the permutation, because its stride also determines the memory format.
    batch = image.permute(1, 2, 0).contiguous()[None].permute(0, 3, 1, 2)
    if not batch.is_cpu:
        batch = batch.float()
    return F.interpolate(batch, list(output_size), mode="bilinear", antialias=True)
