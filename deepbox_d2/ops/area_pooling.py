"""Area pooling: the exact mean of a bilinearly interpolated feature map over each bin of a box.

The cost per box does not depend on its size. Cell j is centered at j + 0.5, and the map is zero outside its cells.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .jit import compile_kernel
from .threads import run_parallel_chunks


class AreaPooler:
    """Pools boxes from a batch of feature maps. On the CPU, all calls use one summed-area table per image.

    Args:
        features: Tensor[N, C, H, W].
    """

    def __init__(self, features: Tensor) -> None:
        self.features = features.float()
        self._tables = []
        if features.is_cpu:
            for feature_map in self.features.detach():
                self._tables.append(_compute_summed_area_table(feature_map.permute(1, 2, 0).contiguous().numpy()))

    def __call__(self, y_edges: Tensor, x_edges: Tensor) -> Tensor:
        """Pool K boxes from each image, with S × S bins per box.

        Args:
            y_edges: Tensor[N·K, S + 1], increasing bin edges in feature cells, grouped by image.
            x_edges: Tensor[N·K, S + 1], likewise.

        Returns:
            float32 Tensor[N·K, S·S·C].
        """
        if not self.features.is_cpu:
            return pool_with_matmul(self.features, y_edges, x_edges)
        image_count = len(self.features)
        y_arrays = _group_by_image(y_edges, image_count).contiguous().numpy()
        x_arrays = _group_by_image(x_edges, image_count).contiguous().numpy()
        outputs = []
        for index, image_features in enumerate(self.features.split(1)):
            outputs.append(_AreaPool.apply(image_features[0], self._tables[index], y_arrays[index], x_arrays[index]))
        return outputs[0] if image_count == 1 else torch.cat(outputs)


def pool_with_matmul(features: Tensor, y_edges: Tensor, x_edges: Tensor) -> Tensor:
    """Compute `AreaPooler(features)(y_edges, x_edges)` as two matrix products, which is efficient on a GPU.

    Args:
        features: Tensor[N, C, H, W].
        y_edges: Tensor[N·K, S + 1].
        x_edges: Tensor[N·K, S + 1].

    Returns:
        Tensor[N·K, S·S·C].
    """
    image_count, _, height, width = features.shape
    y_weights = _group_by_image(_compute_cell_weights(y_edges, height), image_count)
    x_weights = _group_by_image(_compute_cell_weights(x_edges, width), image_count)
    pooled_along_y = torch.einsum("nkiy,ncyx->nkixc", y_weights, features)
    return (x_weights[:, :, None] @ pooled_along_y).flatten(2).flatten(0, 1)


def _group_by_image(values: Tensor, image_count: int) -> Tensor:
    """Reshape Tensor[N·K, ...] to Tensor[N, K, ...]."""
    return values.unflatten(0, (image_count, len(values) // image_count))


def _compute_cell_weights(bin_edges: Tensor, cell_count: int) -> Tensor:
    """Return Tensor[N·K, S, cell_count], the mean of each cell's interpolation kernel over each bin."""
    offsets = (bin_edges[:, :, None] - 0.5 - torch.arange(cell_count, device=bin_edges.device)).clamp(-1, 1)
    kernel_integrals = offsets - offsets * offsets.abs() / 2
    return kernel_integrals.diff(dim=1) / bin_edges.diff(dim=1)[:, :, None]


class _AreaPool(torch.autograd.Function):
    """Area pooling from the summed-area table of one feature map, Tensor[C, H, W]."""

    @staticmethod
    def forward(context: Any, features: Tensor, table: np.ndarray, y_edges: np.ndarray, x_edges: np.ndarray) -> Tensor:
        box_count, bin_count = len(y_edges), y_edges.shape[1] - 1
        output = torch.empty(box_count, bin_count, bin_count, len(features))
        output_array = output.numpy()

        def pool_chunk(start: int, stop: int) -> None:
            _pool_from_table(table, y_edges[start:stop], x_edges[start:stop], output_array[start:stop])

        run_parallel_chunks(pool_chunk, box_count)
        context.saved = table.shape, y_edges, x_edges, output.shape
        return output.flatten(1)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        table_shape, y_edges, x_edges, output_shape = context.saved
        table_gradient = np.zeros(table_shape)
        bin_gradients = output_gradient.contiguous().view(output_shape).numpy()
        _accumulate_table_gradient(table_gradient, y_edges, x_edges, bin_gradients)
        # A cell contributes to every table entry below it and to its right, so its gradient is a reversed prefix sum.
        feature_gradient = _compute_summed_area_table(table_gradient[:0:-1, :0:-1])[:0:-1, :0:-1]
        return torch.from_numpy(feature_gradient.astype(np.float32, order="C")).permute(2, 0, 1), None, None, None


@compile_kernel()
def _compute_summed_area_table(features: np.ndarray) -> np.ndarray:
    """Integrate [H, W, C] to float64[H + 1, W + 1, C]; float32 rounding errors would dominate small bins."""
    height, width, channel_count = features.shape
    table = np.zeros((height + 1, width + 1, channel_count))
    for y in range(height):
        row_sums = np.zeros(channel_count)
        for x in range(width):
            for c in range(channel_count):
                row_sums[c] += features[y, x, c]
                table[y + 1, x + 1, c] = table[y, x + 1, c] + row_sums[c]
    return table


@compile_kernel(inline="always")
def _compute_spline_taps(edge: float, max_index: int) -> tuple[tuple[int, int, int], tuple[float, float, float]]:
    """Return the table indices and quadratic B-spline weights that integrate the interpolated map up to `edge`."""
    center = int(np.floor(edge + 0.5))
    offset = np.float64(edge) - center
    indices = min(max(center - 1, 0), max_index), min(max(center, 0), max_index), min(max(center + 1, 0), max_index)
    return indices, (0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2)


@compile_kernel(fastmath=True)
def _pool_from_table(table: np.ndarray, y_edges: np.ndarray, x_edges: np.ndarray, output: np.ndarray) -> None:
    """Fill `output`, [K, S, S, C], from the integrals up to the four corners of each bin."""
    edge_count, channel_count = y_edges.shape[1], table.shape[2]
    corners = np.empty((edge_count, edge_count, channel_count))
    for k in range(len(y_edges)):
        for i in range(edge_count):
            (y0, y1, y2), (wy0, wy1, wy2) = _compute_spline_taps(y_edges[k, i], table.shape[0] - 1)
            row0, row1, row2 = table[y0], table[y1], table[y2]
            for j in range(edge_count):
                (left, center, right), (wx0, wx1, wx2) = _compute_spline_taps(x_edges[k, j], table.shape[1] - 1)
                x0, x1, x2 = np.uint32(left), np.uint32(center), np.uint32(right)
                for c in range(channel_count):
                    corners[i, j, c] = (
                        wy0 * (wx0 * row0[x0, c] + wx1 * row0[x1, c] + wx2 * row0[x2, c])
                        + wy1 * (wx0 * row1[x0, c] + wx1 * row1[x1, c] + wx2 * row1[x2, c])
                        + wy2 * (wx0 * row2[x0, c] + wx1 * row2[x1, c] + wx2 * row2[x2, c])
                    )
        for i in range(edge_count - 1):
            for j in range(edge_count - 1):
                inverse_area = 1 / ((y_edges[k, i + 1] - y_edges[k, i]) * (x_edges[k, j + 1] - x_edges[k, j]))
                for c in range(channel_count):
                    bin_sum = corners[i + 1, j + 1, c] - corners[i, j + 1, c] - corners[i + 1, j, c] + corners[i, j, c]
                    output[k, i, j, c] = inverse_area * bin_sum


@compile_kernel(fastmath=True)
def _accumulate_table_gradient(
    table_gradient: np.ndarray, y_edges: np.ndarray, x_edges: np.ndarray, bin_gradients: np.ndarray
) -> None:
    """Apply the transpose of `_pool_from_table` to `bin_gradients`, [K, S, S, C], and add it to `table_gradient`."""
    edge_count, channel_count = y_edges.shape[1], table_gradient.shape[2]
    padded = np.zeros((edge_count + 1, edge_count + 1, channel_count))  # Gradients of the bin sums, zero-padded.
    corner_gradient = np.empty(channel_count)
    for k in range(len(y_edges)):
        for i in range(edge_count - 1):
            for j in range(edge_count - 1):
                inverse_area = 1 / ((y_edges[k, i + 1] - y_edges[k, i]) * (x_edges[k, j + 1] - x_edges[k, j]))
                for c in range(channel_count):
                    padded[i + 1, j + 1, c] = inverse_area * bin_gradients[k, i, j, c]
        for i in range(edge_count):
            y_indices, y_weights = _compute_spline_taps(y_edges[k, i], table_gradient.shape[0] - 1)
            for j in range(edge_count):
                x_indices, x_weights = _compute_spline_taps(x_edges[k, j], table_gradient.shape[1] - 1)
                for c in range(channel_count):
                    corner_gradient[c] = (
                        padded[i + 1, j + 1, c] - padded[i, j + 1, c] - padded[i + 1, j, c] + padded[i, j, c]
                    )
                for y_tap in range(3):
                    for x_tap in range(3):
                        y, x = np.uint32(y_indices[y_tap]), np.uint32(x_indices[x_tap])
                        weight = y_weights[y_tap] * x_weights[x_tap]
                        for c in range(channel_count):
                            table_gradient[y, x, c] += weight * corner_gradient[c]
