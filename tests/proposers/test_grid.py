import numpy as np
import pytest
import torch

from deepbox_d2.ops.boxes import compute_max_iou
from deepbox_d2.proposers import Grid


def generate_grid_boxes(width, height, **settings):
    return Grid(**settings)(np.broadcast_to(np.uint8(0), (height, width, 3))).boxes


@pytest.mark.parametrize("image_size", [(500, 375), (375, 500), (6000, 4000), (2000, 40), (1, 1)])
@pytest.mark.parametrize("max_boxes", [5, 300, 2048])
def test_grid_boxes_are_unique_in_bounds_and_within_max_boxes(image_size, max_boxes):
    boxes = generate_grid_boxes(*image_size, max_boxes=max_boxes)
    assert 0 < len(np.unique(boxes, axis=0)) == len(boxes) <= max_boxes
    assert (boxes >= 0).all() and (boxes[:, 2:] <= image_size).all() and (boxes[:, 2:] > boxes[:, :2]).all()


def test_grid_covers_objects_at_refinable_iou():
    gt_sizes = 40 * 8 ** torch.rand(2000, 1) * 1.5 ** (torch.rand(2000, 2) * 2 - 1)
    gt_sizes = gt_sizes.minimum(torch.tensor([500, 375]))
    top_left = torch.rand(2000, 2) * (torch.tensor([500, 375]) - gt_sizes)
    boxes = generate_grid_boxes(500, 375)
    assert len(boxes) > 1900
    gt_boxes = torch.cat([top_left, top_left + gt_sizes], 1)
    assert (compute_max_iou(gt_boxes, torch.tensor(boxes)) >= 0.3).float().mean() > 0.99


def test_grid_cache_is_unaffected_by_mutated_result():
    generate_grid_boxes(64, 48)[:] = 0
    assert generate_grid_boxes(64, 48).any()
