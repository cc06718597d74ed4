"""Soft-NMS: greedy selection of boxes that decays the scores of near-duplicates."""

import logging
from importlib.util import find_spec
from subprocess import SubprocessError
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .jit import compile_kernel

logger = logging.getLogger(__name__)

MAX_SUPPRESSORS = 1000  # Boxes selected after this many decay no scores, which keeps the cost linear in the box count.
_MIN_DECAY_FACTOR = 0.02  # Positive, so that exact duplicates keep their order.
_MAX_TRITON_BOX_COUNT = 8192  # The Triton kernel keeps all boxes of an image in registers.
# Triton builds its launcher at run time. It raises these without a C compiler, Python's headers or libcuda.so.
_TRITON_BUILD_ERRORS = (AssertionError, ImportError, OSError, RuntimeError, SubprocessError)

_has_triton_failed = False


class SoftNMSParameters(NamedTuple):
    """The decay that a selected box applies to the score of each remaining box.

    The decay factor decreases quadratically from 1 at `start_iou` to 0 at `stop_iou`. The new score is
    `min(score * (1 - compounding * (1 - factor)), initial_score * factor)`.

    Attributes:
        start_iou: The IoU up to which a score is unchanged.
        stop_iou: The IoU from which a box counts as a duplicate.
        compounding: With 1, the factors of all selected boxes multiply; with 0, only the smallest applies.
    """

    start_iou: float
    stop_iou: float
    compounding: float


class SoftNMSOutput(NamedTuple):
    """The selected boxes of each image, in order of selection.

    Attributes:
        boxes: Tensor[B, K, 4].
        scores: Tensor[B, K], the decayed score of each box at its selection; non-increasing along K.
        indices: Tensor[B, K], the index of each box in [0, N).
    """

    boxes: Tensor
    scores: Tensor
    indices: Tensor


def apply_soft_nms(boxes: Tensor, scores: Tensor, output_count: int, parameters: SoftNMSParameters) -> SoftNMSOutput:
    """Repeatedly select the box with the highest score, and decay the scores of the boxes that overlap it.

    Ties go to the lowest index. The output for a smaller `output_count` is a prefix of that for a larger one.

    Args:
        boxes: Tensor[B, V, N, 4], XYXY: V variants (such as original and refined) of N boxes per image.
            At most one variant of each box is selected.
        scores: Tensor[B, V, N], non-negative. Pad an image that has fewer boxes with the score -1; the output
            beyond its box count is then undefined.
        output_count: The maximum number of boxes to select per image.
        parameters: The decay function.

    Returns:
        K = min(output_count, N) boxes per image.
    """
    box_count = scores.shape[2]
    output_count = min(output_count, box_count)
    flat_boxes = boxes.flatten(1, 2)
    coordinates = flat_boxes.mT.float().contiguous()
    remaining_scores = scores.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    suppressor_count = min(output_count, MAX_SUPPRESSORS)
    flat_indices, output_scores = _select_boxes(coordinates, remaining_scores, suppressor_count, parameters)

    if output_count > suppressor_count:
        max_scores, variant_indices = remaining_scores.max(1)
        tail_indices = max_scores.argsort(dim=1, descending=True, stable=True)[:, : output_count - suppressor_count]
        flat_tail_indices = tail_indices + box_count * variant_indices.gather(1, tail_indices)
        flat_indices = torch.cat([flat_indices, flat_tail_indices], 1)
        output_scores = torch.cat([output_scores, max_scores.gather(1, tail_indices)], 1)

    output_boxes = flat_boxes.take_along_dim(flat_indices[:, :, None], 1)
    return SoftNMSOutput(output_boxes, output_scores, flat_indices % max(box_count, 1))


def _select_boxes(
    coordinates: Tensor, scores: Tensor, output_count: int, parameters: SoftNMSParameters
) -> tuple[Tensor, Tensor]:
    """Run the Triton kernel or the CPU kernel; `select_boxes_with_triton` documents the shapes."""
    global _has_triton_failed
    slope = 1 / (parameters.stop_iou - parameters.start_iou)
    constants = parameters.stop_iou, slope, parameters.compounding, _MIN_DECAY_FACTOR
    fits_triton_kernel = scores.is_cuda and 0 < coordinates.shape[2] <= _MAX_TRITON_BOX_COUNT
    if fits_triton_kernel and not _has_triton_failed and find_spec("triton"):
        try:
            from .soft_nms_triton import select_boxes_with_triton

            return select_boxes_with_triton(coordinates, scores, output_count, *constants)
        except _TRITON_BUILD_ERRORS as error:
            _has_triton_failed = True
            logger.warning("Soft-NMS runs on the CPU, which is slower, because Triton failed: %s", error)

    cpu_scores = scores.cpu()
    constant_array = np.array(constants, np.float32)
    indices_per_image, scores_per_image = [], []
    for image_coordinates, image_scores in zip(coordinates.cpu().numpy(), cpu_scores.numpy(), strict=True):
        indices, selected_scores = _select_image_boxes(image_coordinates, image_scores, output_count, constant_array)
        indices_per_image.append(indices)
        scores_per_image.append(selected_scores)
    scores.copy_(cpu_scores)
    output_indices = torch.from_numpy(np.stack(indices_per_image))
    output_scores = torch.from_numpy(np.stack(scores_per_image))
    return output_indices.to(scores.device), output_scores.to(scores.device)


@compile_kernel(fastmath=True, error_model="numpy")
def _select_image_boxes(
    coordinates: np.ndarray, scores: np.ndarray, output_count: int, constants: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Select from `coordinates`, [4, V·N], and decay `scores`, [V, N], in place. Branch-free inner loops vectorize."""
    x1, y1, x2, y2 = coordinates[0], coordinates[1], coordinates[2], coordinates[3]
    areas = (x2 - x1) * (y2 - y1)
    remaining_scores = scores.reshape(-1)
    # Non-negative floats have the same order as their bit patterns, and an integer maximum vectorizes.
    score_bits = remaining_scores.view(np.int32)
    zero, one, epsilon = np.float32(0), np.float32(1), np.float32(1e-20)
    stop_iou, slope, compounding, min_factor = constants
    initial_scores = remaining_scores.copy()
    last_index = np.int32(len(score_bits) - 1)
    output_indices, output_scores = np.empty(output_count, np.int64), np.empty(output_count, np.float32)
    for rank in range(output_count):
        max_bits, top_index = score_bits[0], last_index
        for n in range(len(score_bits)):
            max_bits = max(max_bits, score_bits[n])
        for n in range(len(score_bits)):
            top_index = min(top_index, np.int32(n) if score_bits[n] == max_bits else last_index)
        output_indices[rank], output_scores[rank] = top_index, remaining_scores[top_index]
        scores[:, top_index % scores.shape[1]] = -one  # Excludes every variant of the selected box.

        top_x1, top_y1, top_x2, top_y2 = x1[top_index], y1[top_index], x2[top_index], y2[top_index]
        top_area = areas[top_index]
        for n in range(len(remaining_scores)):
            width = max(min(x2[n], top_x2) - max(x1[n], top_x1), zero)
            height = max(min(y2[n], top_y2) - max(y1[n], top_y1), zero)
            intersection = width * height
            iou = intersection / (areas[n] + top_area - intersection + epsilon)
            linear_factor = min(max((stop_iou - iou) * slope, zero), one)
            # A score below epsilon gets the factor 1, because arithmetic on denormal floats is slow.
            factor = max(linear_factor * linear_factor, min_factor, np.float32(remaining_scores[n] < epsilon))
            compounded_score = remaining_scores[n] * (one - compounding * (one - factor))
            remaining_scores[n] = min(compounded_score, initial_scores[n] * factor)
    return output_indices, output_scores
