"""RoI max pooling with torchvision's values and gradients, and a faster kernel on the CPU."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .pooling_kernels import max_pool_backward, max_pool_forward
from .threads import run_parallel_chunks

# For each feature dtype: the dtype in which the kernel reads it, and the minimum value of that dtype.
_KERNEL_DTYPES = {
    torch.float32: (torch.float32, torch.finfo(torch.float32).min),
    torch.bfloat16: (torch.int16, float(torch.iinfo(torch.int16).min)),
}


def roi_max_pool(features: Tensor, boxes: Sequence[Tensor], output_size: int, spatial_scale: float) -> Tensor:
    """Max-pool the features inside each box, as `torchvision.ops.roi_pool` does.

    Args:
        features: Tensor[N, C, H, W].
        boxes: For each of the N images, a Tensor[*, 4], XYXY in input pixels; K boxes in total.
        output_size: The number of bins along each axis, S.
        spatial_scale: The factor from input pixels to feature cells.

    Returns:
        Tensor[K, C, S, S]. On the CPU it is channels last, so `flatten_pooled_features` does not copy it.
    """
    if len(boxes) != len(features):
        raise ValueError(f"`boxes` must have one tensor per feature map; got {len(boxes)} for {len(features)} maps")
    if not features.is_cpu:
        from torchvision.ops import roi_pool  # Slow to import.

        float_boxes = [image_boxes.float() for image_boxes in boxes]
        return roi_pool(features.float(), float_boxes, output_size, spatial_scale).to(features.dtype)

    rois = _convert_boxes_to_rois(boxes, spatial_scale)
    needs_gradient = features.requires_grad and torch.is_grad_enabled()
    # Non-negative bfloat16 values have the same order as their bit patterns, so they can be pooled as int16.
    pools_as_int16 = features.dtype == torch.bfloat16 and features.detach().view(torch.int16).numpy().min() >= 0
    kernel_features = features if pools_as_int16 else features.float()
    return _RoIMaxPool.apply(kernel_features, rois, output_size, needs_gradient).to(features.dtype)


def _convert_boxes_to_rois(boxes: Sequence[Tensor], spatial_scale: float) -> Tensor:
    """Return Tensor[K, 5]: the image index, then XYXY in feature cells."""
    rois_per_image = []
    for image_index, image_boxes in enumerate(boxes):
        scaled_boxes = image_boxes.detach().float() * spatial_scale
        rois_per_image.append(F.pad(scaled_boxes, (1, 0), value=image_index))
    rois = torch.cat(rois_per_image)
    if not rois.isfinite().all():
        box_index = int(rois.isfinite().all(1).byte().argmin())
        raise ValueError(f"Box {box_index} is not finite: {torch.cat(list(boxes))[box_index].tolist()}")
    return rois


def deduplicate_rois(boxes: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Merge the boxes that `roi_max_pool` rounds to the same feature cells, so that they are pooled once.

    Args:
        boxes: Tensor[K, 4], XYXY in input pixels.
        stride: The stride of the feature map.

    Returns:
        `unique_boxes`, Tensor[U, 4], and `inverse_indices`, Tensor[K].
        Pooling `unique_boxes[inverse_indices]` gives the same features as pooling `boxes`.
    """
    scaled_boxes = (boxes * (1 / stride)).double()
    cell_boxes = (scaled_boxes.abs() + 0.5).floor().copysign(scaled_boxes).long()  # Halves round away from zero.
    # One integer per box, because `unique` is much slower along a dimension.
    x1, y1, x2, y2 = cell_boxes.unbind(1)
    packed_boxes = (x1 << 48) + (y1 << 32) + (x2 << 16) + y2
    unique_packed_boxes, inverse_indices = packed_boxes.unique(return_inverse=True)
    unique_cell_boxes = cell_boxes.new_empty(len(unique_packed_boxes), 4).index_put_((inverse_indices,), cell_boxes)
    return unique_cell_boxes.to(boxes.dtype) * stride, inverse_indices


def flatten_pooled_features(pooled_features: Tensor) -> Tensor:
    """Flatten pooled features channels last, which is the input order of the box heads' linear layers.

    Args:
        pooled_features: Tensor[K, C, S, S].

    Returns:
        Tensor[K, S·S·C].
    """
    return pooled_features.permute(0, 2, 3, 1).flatten(1)


class _RoIMaxPool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, rois: Tensor, output_size: int, needs_gradient: bool) -> Tensor:
        kernel_dtype, min_value = _KERNEL_DTYPES[features.dtype]
        feature_array = features.detach().permute(0, 2, 3, 1).contiguous().view(kernel_dtype).numpy()
        roi_shape = (output_size, output_size, features.shape[1])
        output = features.new_empty(len(rois), *roi_shape)
        argmax_indices = torch.empty(len(rois) if needs_gradient else 0, *roi_shape, dtype=torch.int32)
        roi_array, output_array, argmax_array = rois.numpy(), output.view(kernel_dtype).numpy(), argmax_indices.numpy()

        def pool_chunk(start: int, stop: int) -> None:
            chunk = slice(start, stop)
            max_pool_forward(feature_array, roi_array[chunk], output_array[chunk], argmax_array[chunk], min_value)

        run_parallel_chunks(pool_chunk, len(rois))
        context.save_for_backward(argmax_indices)
        context.feature_shape = feature_array.shape
        return output.permute(0, 3, 1, 2)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        channel_count = context.feature_shape[3]
        feature_gradient = torch.zeros(context.feature_shape)
        bin_gradients = output_gradient.permute(0, 2, 3, 1).contiguous().float().view(-1, channel_count).numpy()
        argmax_indices = context.saved_tensors[0].view(-1, channel_count).numpy()
        cell_gradients = feature_gradient.view(-1, channel_count).numpy()

        def accumulate_channels(start: int, stop: int) -> None:
            max_pool_backward(bin_gradients, argmax_indices, cell_gradients, start, stop)

        run_parallel_chunks(accumulate_channels, channel_count)
        return feature_gradient.permute(0, 3, 1, 2), None, None, None
