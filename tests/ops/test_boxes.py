import pytest
import torch
from torchvision.ops import box_iou

from deepbox_d2.ops.boxes import (
    clip_boxes,
    compute_max_ioa,
    compute_max_iou,
    compute_pairwise_intersection,
    compute_pairwise_iou,
    compute_side_lengths,
    sanitize_boxes,
)


def generate_boxes(*shape):
    """Return Tensor[*shape, 4], with coordinates in [-10, 90]."""
    return (100 * torch.rand(*shape, 2, 2) - 10).sort(-2).values.flatten(-2)


def test_pairwise_iou_equals_torchvision():
    boxes1, boxes2 = generate_boxes(7), generate_boxes(5)
    torch.testing.assert_close(compute_pairwise_iou(boxes1, boxes2), box_iou(boxes1, boxes2))


@pytest.mark.parametrize("target_count", [0, 5])
@pytest.mark.parametrize(
    "function", [compute_pairwise_intersection, compute_pairwise_iou, compute_max_iou, compute_max_ioa]
)
def test_overlap_of_batch_equals_per_image_overlap(function, target_count):
    boxes, target_boxes = generate_boxes(2, 3, 7), generate_boxes(2, 3, target_count)
    expected = torch.stack(list(map(function, boxes.flatten(0, 1), target_boxes.flatten(0, 1))))
    assert function(boxes, target_boxes).flatten(0, 1).equal(expected)


def test_pairwise_iou_broadcasts_unbatched_boxes():
    boxes, target_boxes = generate_boxes(7), generate_boxes(3, 5)
    expected = compute_pairwise_iou(boxes.expand(3, -1, -1), target_boxes)
    assert compute_pairwise_iou(boxes, target_boxes).equal(expected)


def test_side_lengths_accept_batch_dimensions():
    assert compute_side_lengths(torch.tensor([1.0, 2, 4, 9]).expand(2, 3, 4)).tolist() == [[[3, 7, 3, 7]] * 3] * 2


@pytest.mark.parametrize("function", [clip_boxes, sanitize_boxes])
def test_clipping_accepts_one_size_per_image(function):
    boxes, image_sizes = generate_boxes(2, 50), [(30, 60), (70, 20)]
    actual = function(boxes, torch.tensor(image_sizes)[:, None])
    assert actual.equal(torch.stack(list(map(function, boxes, image_sizes))))
    assert actual.amax(1)[:, 2:].tolist() == [[60, 30], [20, 70]]
    assert actual.min() == 0
