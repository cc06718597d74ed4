import os
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import generate_random_boxes
from torchvision.ops import box_iou

from deepbox_d2.ops import soft_nms
from deepbox_d2.ops.soft_nms import SoftNMSOutput, SoftNMSParameters, apply_soft_nms

RNG = np.random.default_rng(0)
BOXES = torch.from_numpy(generate_random_boxes(RNG, 160)).view(2, 80, 4)
SCORES = torch.from_numpy(RNG.random((2, 80), np.float32))
PARAMETERS = SoftNMSParameters(start_iou=0.5, stop_iou=0.9, compounding=0.5)


def apply_to_single_image(boxes, scores, output_count, parameters):
    output = apply_soft_nms(boxes[None], scores[None], output_count, parameters)
    return SoftNMSOutput(*(field[0] for field in output))


def compute_reference_output(suppressor_count, compounding):
    """Apply the definition directly to BOXES and SCORES, with start_iou = 0.3 and stop_iou = 0.9."""
    boxes, remaining_scores = BOXES.view(-1, 4), SCORES.clone()
    indices, scores = [], []
    for rank in range(80):
        indices.append(int(remaining_scores.argmax()))
        scores.append(float(remaining_scores.max()))
        if rank < suppressor_count:
            linear_factor = (0.9 - box_iou(boxes[indices[-1:]], boxes)) / (0.9 - 0.3)
            factor = linear_factor.clamp(0, 1).square().clamp(min=0.02).view(2, 80)
            remaining_scores = torch.minimum(remaining_scores * (1 - compounding * (1 - factor)), SCORES * factor)
        remaining_scores[:, indices[-1] % 80] = -torch.inf
    return boxes[indices], torch.tensor(scores), torch.tensor(indices) % 80


@pytest.mark.parametrize(("suppressor_count", "compounding"), [(1000, 1.0), (1000, 0.0), (25, 0.3)])
def test_soft_nms_equals_reference_and_shorter_output_is_prefix(suppressor_count, compounding, monkeypatch):
    monkeypatch.setattr(soft_nms, "MAX_SUPPRESSORS", suppressor_count)
    input_scores, parameters = SCORES.clone(), SoftNMSParameters(0.3, 0.9, compounding)
    full_output = apply_to_single_image(BOXES, input_scores, 500, parameters)
    torch.testing.assert_close(tuple(full_output), compute_reference_output(suppressor_count, compounding))
    assert input_scores.equal(SCORES)
    for output_count in (0, 1, 25, 26, 79):
        output = apply_to_single_image(BOXES, SCORES, output_count, parameters)
        for field, full_field in zip(output, full_output, strict=True):
            assert field.equal(full_field[:output_count])


def test_soft_nms_ranks_duplicate_below_disjoint_box_with_lower_score():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 11], [20, 20, 30, 30]]])
    assert apply_to_single_image(boxes, torch.tensor([[0.9, 0.8, 0.1]]), 3, PARAMETERS).indices.tolist() == [0, 2, 1]


@pytest.mark.parametrize("box", [[1.0, 1, 9, 9], [5.0, 5, 5, 5]], ids=["identical", "zero area"])
@pytest.mark.parametrize("score", [0.0, 0.5])
def test_soft_nms_keeps_order_of_ties(box, score):
    output = apply_to_single_image(torch.tensor(box).expand(2, 1200, 4), torch.full((2, 1200), score), 1200, PARAMETERS)
    assert output.indices.tolist() == list(range(1200))
    assert (output.scores.diff() <= 0).all() and (output.scores >= 0).all()


def test_soft_nms_ignores_padding(monkeypatch):
    monkeypatch.setattr(soft_nms, "MAX_SUPPRESSORS", 25)
    scores = torch.stack([SCORES, SCORES.masked_fill(torch.arange(80) >= 40, -1)])
    batch_output = apply_soft_nms(BOXES.expand(2, -1, -1, -1), scores, 80, PARAMETERS)
    for image_index, box_count in enumerate((80, 40)):
        expected = apply_to_single_image(BOXES[:, :box_count], SCORES[:, :box_count], 80, PARAMETERS)
        torch.testing.assert_close(tuple(field[image_index, :box_count] for field in batch_output), tuple(expected))


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_triton_kernel_equals_cpu_kernel_in_interpreter():
    script = """
import torch
from deepbox_d2.ops import soft_nms, soft_nms_triton
coordinates = (100 * torch.rand(3, 2, 2, 160)).sort(1).values.flatten(1, 2)
actual_scores = torch.rand(3, 2, 80).index_fill(2, torch.arange(70, 80), -1)
expected_scores = actual_scores.clone()
expected = soft_nms._select_boxes(coordinates, expected_scores, 60, soft_nms.SoftNMSParameters(0.3, 0.8, 0.4))
actual = soft_nms_triton.select_boxes_with_triton(coordinates, actual_scores, 60, 0.8, 2.0, 0.4, 0.02)
torch.testing.assert_close((*actual, actual_scores), (*expected, expected_scores))
"""
    assert not subprocess.call([sys.executable, "-c", script], env={**os.environ, "TRITON_INTERPRET": "1"})


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Failed to find C compiler. Please specify via CC environment variable."),
        FileNotFoundError("CC names a missing file"),
        subprocess.CalledProcessError(1, "gcc"),
    ],
    ids=["no compiler", "invalid CC", "no Python.h"],
)
def test_soft_nms_falls_back_to_cpu_kernel_if_triton_cannot_build(monkeypatch, error):
    expected = apply_to_single_image(BOXES, SCORES, 50, PARAMETERS)
    triton_module = SimpleNamespace(select_boxes_with_triton=Mock(side_effect=error))
    monkeypatch.setitem(sys.modules, "deepbox_d2.ops.soft_nms_triton", triton_module)
    monkeypatch.setattr(soft_nms, "find_spec", lambda name: True)
    monkeypatch.setattr(soft_nms, "_has_triton_failed", False, raising=False)
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "is_cuda", True)
            actual = apply_to_single_image(BOXES, SCORES, 50, PARAMETERS)
        torch.testing.assert_close(tuple(actual), tuple(expected), rtol=0, atol=0)
    triton_module.select_boxes_with_triton.assert_called_once()


def test_soft_nms_accepts_empty_input():
    assert apply_to_single_image(torch.empty(2, 0, 4), torch.empty(2, 0), 5, PARAMETERS).boxes.shape == (0, 4)
