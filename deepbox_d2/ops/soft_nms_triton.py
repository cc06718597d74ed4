"""The Soft-NMS selection loop as a Triton kernel: one program per image, with all of its boxes in registers."""

# Triton interprets annotations as its own types, so the kernel's parameters have none.
# ruff: noqa: ANN001, ANN202

import torch
import triton
import triton.language as tl
from torch import Tensor

_MIN_BLOCK_SIZE = 512
_WARP_COUNT = 16


def select_boxes_with_triton(
    coordinates: Tensor, scores: Tensor, output_count: int, *constants: float
) -> tuple[Tensor, Tensor]:
    """Select the top boxes of each image with Soft-NMS.

    Args:
        coordinates: float32 Tensor[B, 4, V·N], XYXY: V variants of N boxes per image.
        scores: float32 Tensor[B, V, N], decayed in place. Every variant of a selected box is set to -1.
        output_count: The number of boxes to select per image, K.
        *constants: The decay function's `stop_iou`, `slope`, `compounding` and `min_factor`.

    Returns:
        The indices in [0, V·N) of the selected boxes, Tensor[B, K], and their scores, Tensor[B, K].
    """
    image_count, candidate_count = len(scores), coordinates.shape[2]
    output_indices = scores.new_empty(image_count, output_count, dtype=torch.int64)
    output_scores = scores.new_empty(image_count, output_count)
    block_size = max(_MIN_BLOCK_SIZE, triton.next_power_of_2(candidate_count))
    with torch.cuda.device_of(scores):
        _select_boxes_kernel[(image_count,)](
            coordinates,
            scores,
            output_indices,
            output_scores,
            candidate_count,
            scores.shape[2],
            output_count,
            *constants,
            block_size=block_size,
            num_warps=_WARP_COUNT,
        )
    return output_indices, output_scores


# Without `do_not_specialize`, Triton recompiles for counts that are 1 or multiples of 16.
@triton.jit(do_not_specialize=["candidate_count", "box_count", "output_count"])
def _select_boxes_kernel(  # type: ignore[no-untyped-def]
    coordinates,
    scores,
    output_indices,
    output_scores,
    candidate_count,
    box_count,
    output_count,
    stop_iou,
    slope,
    compounding,
    min_factor,
    block_size: tl.constexpr,
):
    image_index, offsets = tl.program_id(0), tl.arange(0, block_size)
    mask, box_indices = offsets < candidate_count, offsets % box_count
    coordinates += image_index * 4 * candidate_count
    scores += image_index * candidate_count
    x1, y1 = tl.load(coordinates + offsets, mask, 0.0), tl.load(coordinates + candidate_count + offsets, mask, 0.0)
    x2, y2 = (
        tl.load(coordinates + 2 * candidate_count + offsets, mask, 0.0),
        tl.load(coordinates + 3 * candidate_count + offsets, mask, 0.0),
    )
    areas = (x2 - x1) * (y2 - y1)
    initial_scores = tl.load(scores + offsets, mask, -1.0)
    remaining_scores = initial_scores
    for rank in range(output_count):
        max_score = tl.max(remaining_scores, 0)
        top_index = tl.min(tl.where(remaining_scores == max_score, offsets, candidate_count - 1), 0)
        tl.store(output_indices + image_index * output_count + rank, top_index)
        tl.store(output_scores + image_index * output_count + rank, max_score)
        remaining_scores = tl.where(box_indices == top_index % box_count, -1.0, remaining_scores)
        top_x1, top_y1 = tl.load(coordinates + top_index), tl.load(coordinates + candidate_count + top_index)
        top_x2, top_y2 = (
            tl.load(coordinates + 2 * candidate_count + top_index),
            tl.load(coordinates + 3 * candidate_count + top_index),
        )
        width, height = tl.minimum(x2, top_x2) - tl.maximum(x1, top_x1), tl.minimum(y2, top_y2) - tl.maximum(y1, top_y1)
        intersection = tl.maximum(width, 0.0) * tl.maximum(height, 0.0)
        iou = intersection / (areas + (top_x2 - top_x1) * (top_y2 - top_y1) - intersection + 1e-20)
        linear_factor = tl.minimum(tl.maximum((stop_iou - iou) * slope, 0.0), 1.0)
        factor = tl.where(remaining_scores < 1e-20, 1.0, tl.maximum(linear_factor * linear_factor, min_factor))
        remaining_scores = tl.minimum(remaining_scores * (1 - compounding * (1 - factor)), initial_scores * factor)
    tl.store(scores + offsets, remaining_scores, mask)
