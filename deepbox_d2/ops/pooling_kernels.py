"""Kernels for RoI max pooling on channels-last arrays, where the innermost loop is a vector maximum."""

import numpy as np

from .jit import compile_kernel

# The maximum is updated with four cells per pass. With one, the compiler emits masked stores, which are slow on AMD.
_GROUP_SIZE = 4


@compile_kernel()
def _round_half_away_from_zero(value: float) -> int:
    return int(np.copysign(np.floor(abs(np.float64(value)) + 0.5), value))


@compile_kernel()
def _compute_bin_ranges(low: float, high: float, bin_count: int, cell_count: int) -> np.ndarray:
    """Return [bin_count, 2], the start and stop cell of each bin, with exactly torchvision's float32 arithmetic."""
    start = _round_half_away_from_zero(low)
    bin_size = np.float32(max(_round_half_away_from_zero(high) - start + 1, 1)) / np.float32(bin_count)
    ranges = np.empty((bin_count, 2), np.int64)
    for index in range(bin_count):
        ranges[index, 0] = min(max(int(np.floor(np.float32(index) * bin_size)) + start, 0), cell_count)
        ranges[index, 1] = min(max(int(np.ceil(np.float32(index + 1) * bin_size)) + start, 0), cell_count)
    return ranges


@compile_kernel()
def max_pool_forward(
    features: np.ndarray, rois: np.ndarray, output: np.ndarray, argmax_indices: np.ndarray, min_value: float
) -> None:
    """Write the maximum of each bin of each RoI to `output`.

    Args:
        features: [N, H, W, C].
        rois: [K, 5]: the image index, then XYXY in feature cells.
        output: [K, S, S, C]. An empty bin receives 0.
        argmax_indices: int32[K, S, S, C], which receives the index in [0, N·H·W) of each first maximum, or -1.
            Pass an empty array if no gradient is needed.
        min_value: The initial value of each maximum.
    """
    _, height, width, channel_count = features.shape
    bin_count = output.shape[1]
    cell_features = features.reshape(-1, channel_count)
    bin_maxima = output.reshape(-1, channel_count)
    bin_argmax = argmax_indices.reshape(-1, channel_count)
    cell_indices = np.empty(height * width + _GROUP_SIZE - 1, np.int32)
    for k in range(len(rois)):
        image_offset = int(rois[k, 0]) * height * width
        y_ranges = _compute_bin_ranges(rois[k, 2], rois[k, 4], bin_count, height)
        x_ranges = _compute_bin_ranges(rois[k, 1], rois[k, 3], bin_count, width)
        for i in range(bin_count):
            for j in range(bin_count):
                cell_count = 0
                for y in range(y_ranges[i, 0], y_ranges[i, 1]):
                    for x in range(x_ranges[j, 0], x_ranges[j, 1]):
                        cell_indices[cell_count] = image_offset + y * width + x
                        cell_count += 1
                # Pad the last group with a repeated cell, which does not change the maximum.
                for padding_index in range(cell_count, cell_count + _GROUP_SIZE - 1):
                    cell_indices[padding_index] = cell_indices[0]
                bin_index = (k * bin_count + i) * bin_count + j
                bin_maxima[bin_index] = min_value if cell_count else 0
                if len(bin_argmax):
                    _update_maxima_and_argmax(
                        cell_features, cell_indices, cell_count, bin_maxima[bin_index], bin_argmax[bin_index]
                    )
                else:
                    _update_maxima(cell_features, cell_indices, cell_count, bin_maxima[bin_index])


@compile_kernel()
def _update_maxima(cell_features: np.ndarray, cell_indices: np.ndarray, cell_count: int, maxima: np.ndarray) -> None:
    for n in range(0, cell_count, _GROUP_SIZE):
        group = cell_indices[n], cell_indices[n + 1], cell_indices[n + 2], cell_indices[n + 3]
        for c in range(len(maxima)):
            maximum = maxima[c]
            for cell_index in group:
                value = cell_features[np.uint32(cell_index), c]
                maximum = value if value > maximum else maximum
            maxima[c] = maximum


@compile_kernel()
def _update_maxima_and_argmax(
    cell_features: np.ndarray, cell_indices: np.ndarray, cell_count: int, maxima: np.ndarray, argmax_indices: np.ndarray
) -> None:
    argmax_indices[:] = -1
    for n in range(0, cell_count, _GROUP_SIZE):
        group = cell_indices[n], cell_indices[n + 1], cell_indices[n + 2], cell_indices[n + 3]
        for c in range(len(maxima)):
            maximum, argmax_index = maxima[c], argmax_indices[c]
            for cell_index in group:
                value = cell_features[np.uint32(cell_index), c]
                argmax_index = cell_index if value > maximum else argmax_index
                maximum = value if value > maximum else maximum
            maxima[c], argmax_indices[c] = maximum, argmax_index


@compile_kernel()
def max_pool_backward(
    bin_gradients: np.ndarray,
    argmax_indices: np.ndarray,
    cell_gradients: np.ndarray,
    start_channel: int,
    stop_channel: int,
) -> None:
    """Add the gradient of each bin to the cell that contained its maximum.

    Args:
        bin_gradients: [K·S·S, C].
        argmax_indices: int32[K·S·S, C], from `max_pool_forward`.
        cell_gradients: [N·H·W, C], updated in place.
        start_channel: The first channel to process.
        stop_channel: The end of the channel range, exclusive.
    """
    for bin_index in range(len(bin_gradients)):
        for c in range(start_channel, stop_channel):
            cell_index = argmax_indices[bin_index, c]
            if cell_index >= 0:
                cell_gradients[cell_index, c] += bin_gradients[bin_index, c]
