"""Geometry and overlap of XYXY boxes. Every function accepts leading batch dimensions, which broadcast."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MIN_AREA = 1e-9  # Lower bound of a denominator, so that an empty box has an overlap of 0, not NaN.


def compute_area(boxes: Tensor) -> Tensor:
    """Compute the area of each box.

    Args:
        boxes: Tensor[..., 4].

    Returns:
        Tensor[...].
    """
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_side_lengths(boxes: Tensor) -> Tensor:
    """Compute the length of each box along the axis of each of its four coordinates.

    Args:
        boxes: Tensor[..., 4].

    Returns:
        Tensor[..., 4]: width, height, width, height.
    """
    return (boxes[..., 2:] - boxes[..., :2]).tile(2)


def clip_boxes(boxes: Tensor, image_size: Sequence[int] | Tensor) -> Tensor:
    """Clip boxes to the image. A box outside the image becomes empty.

    Args:
        boxes: Tensor[..., 4].
        image_size: (H, W), or a Tensor[..., 2] of such sizes that broadcasts against `boxes[..., :2]`.

    Returns:
        Tensor[..., 4].
    """
    return torch.minimum(boxes.clamp(min=0), _get_xy_limits(boxes, image_size).tile(2))


def sanitize_boxes(boxes: Tensor, image_size: Sequence[int] | Tensor) -> Tensor:
    """Clip predicted boxes to the image, and make them at least one pixel wide and high.

    Args:
        boxes: Tensor[..., 4].
        image_size: (H, W), or a Tensor[..., 2] of such sizes that broadcasts against `boxes[..., :2]`.

    Returns:
        Tensor[..., 4].
    """
    limits = _get_xy_limits(boxes, image_size)
    top_left = torch.minimum(boxes[..., :2].clamp(min=0), limits - 1)
    bottom_right = torch.maximum(torch.minimum(boxes[..., 2:], limits), top_left + 1)
    return torch.cat([top_left, bottom_right], -1)


def _get_xy_limits(boxes: Tensor, image_size: Sequence[int] | Tensor) -> Tensor:
    """Return `image_size` as (W, H), with the dtype and device of `boxes`."""
    return torch.as_tensor(image_size, dtype=boxes.dtype).to(boxes.device, non_blocking=True).flip(-1)


def compute_pairwise_intersection(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Compute the intersection area of every pair of boxes.

    Args:
        boxes1: Tensor[..., N, 4].
        boxes2: Tensor[..., M, 4].

    Returns:
        Tensor[..., N, M].
    """
    top_left = torch.maximum(boxes1[..., :, None, :2], boxes2[..., None, :, :2])
    bottom_right = torch.minimum(boxes1[..., :, None, 2:], boxes2[..., None, :, 2:])
    sizes = (bottom_right - top_left).clamp_(min=0)
    return sizes[..., 0] * sizes[..., 1]


def compute_pairwise_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Compute the intersection over union (IoU) of every pair of boxes.

    Args:
        boxes1: Tensor[..., N, 4].
        boxes2: Tensor[..., M, 4].

    Returns:
        Tensor[..., N, M].
    """
    intersection = compute_pairwise_intersection(boxes1, boxes2)
    union = compute_area(boxes1)[..., :, None] + compute_area(boxes2)[..., None, :] - intersection
    return intersection / union.clamp_(min=_MIN_AREA)


def compute_max_iou(boxes: Tensor, target_boxes: Tensor) -> Tensor:
    """Compute the highest IoU of each box with any target box.

    Args:
        boxes: Tensor[..., N, 4].
        target_boxes: Tensor[..., M, 4].

    Returns:
        Tensor[..., N]; zeros if M is 0.
    """
    if target_boxes.shape[-2] == 0:
        return boxes.new_zeros(boxes.shape[:-1])
    return compute_pairwise_iou(boxes, target_boxes).amax(-1)


def compute_max_ioa(boxes: Tensor, region_boxes: Tensor) -> Tensor:
    """Compute the highest intersection over area (IoA): the largest fraction of each box inside any one region.

    Args:
        boxes: Tensor[..., N, 4].
        region_boxes: Tensor[..., M, 4].

    Returns:
        Tensor[..., N]; zeros if M is 0.
    """
    if region_boxes.shape[-2] == 0:
        return boxes.new_zeros(boxes.shape[:-1])
    max_intersection = compute_pairwise_intersection(boxes, region_boxes).amax(-1)
    return max_intersection / compute_area(boxes).clamp(min=_MIN_AREA)


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Select boxes, or other rows, from each image of a batch.

    Args:
        rows: Tensor[B, N, C].
        indices: Tensor[B, K], each less than N.

    Returns:
        Tensor[B, K, C].
    """
    return rows.take_along_dim(indices[..., None], 1)
