import pytest
import torch
from torchvision.ops import roi_pool

from deepbox_d2.ops import threads
from deepbox_d2.ops.pooling import deduplicate_rois, roi_max_pool


@pytest.mark.parametrize(("output_size", "spatial_scale"), [(6, 1 / 8), (7, 1 / 16), (3, 0.3)])
@pytest.mark.parametrize("channel_count", [5, 70])
def test_roi_max_pool_equals_torchvision_in_values_and_gradients(
    output_size, spatial_scale, channel_count, monkeypatch
):
    monkeypatch.setattr(threads, "_cpu_limit", 64)  # Enables parallel chunks.
    # The inputs cover tied values, rounding boundaries (multiples of 4), empty boxes and boxes outside the map.
    features = torch.randint(-3, 4, (2, channel_count, 61, 75)).float().requires_grad_()
    random_boxes = (torch.rand(150, 2, 2) * 100 - 10).sort(1).values.flatten(1) / spatial_scale
    boxes = [random_boxes, torch.randint(-10, 170, (150, 4)) * 4.0]
    actual = roi_max_pool(features, boxes, output_size, spatial_scale)
    expected = roi_pool(features, boxes, output_size, spatial_scale)
    assert torch.equal(actual, expected)
    with torch.no_grad():
        assert torch.equal(roi_max_pool(features, boxes, output_size, spatial_scale), expected)
    output_gradient = torch.randn_like(expected)
    assert torch.equal(*(torch.autograd.grad(pooled, features, output_gradient)[0] for pooled in (actual, expected)))


def test_roi_max_pool_has_torchvision_bins_for_every_box_width():
    features = torch.randn(1, 2, 1, 300)
    boxes = torch.zeros(300, 4)
    boxes[:, 2] = torch.arange(300)
    for output_size in (6, 7):
        assert torch.equal(
            roi_max_pool(features, [boxes], output_size, 1.0), roi_pool(features, [boxes], output_size, 1.0)
        )


def test_roi_max_pool_without_boxes_has_zero_gradient():
    features = torch.randn(1, 4, 9, 9, requires_grad=True)
    pooled = roi_max_pool(features, [torch.empty(0, 4)], 6, 1 / 8)
    pooled.sum().backward()
    assert pooled.shape == (0, 4, 6, 6)
    assert not features.grad.any()


@pytest.mark.parametrize("min_value", [-torch.inf, 0])
def test_roi_max_pool_is_exact_in_bfloat16(min_value):
    features = torch.randn(1, 4, 9, 9).clamp(min=min_value).bfloat16().requires_grad_()
    boxes = [torch.tensor([[3.0, 5, 60, 50], [60, 60, 200, 200]])]
    actual, expected = roi_max_pool(features, boxes, 6, 1 / 8), roi_pool(features.float(), boxes, 6, 1 / 8)
    assert actual.dtype == torch.bfloat16 and torch.equal(actual.float(), expected)
    assert torch.equal(*(torch.autograd.grad(pooled.sum(), features)[0] for pooled in (actual, expected)))


def test_roi_max_pool_rejects_nan_box():
    with pytest.raises(ValueError, match="Box 1 is not finite"):
        roi_max_pool(torch.zeros(1, 1, 4, 4), [torch.tensor([[0, 0, 1, 1], [0, 0, torch.nan, 1]])], 2, 1.0)


@pytest.mark.parametrize("stride", [8, 16])
def test_deduplicate_rois_preserves_pooled_features(stride):
    features = torch.randn(1, 3, 6, 6)
    boxes = (torch.randint(-3, 12, (2000, 2, 2)) * stride / 2).sort(1).values.flatten(1)  # Many are at half a cell.
    unique_boxes, inverse_indices = deduplicate_rois(boxes, stride)
    assert len(unique_boxes) < 1500
    actual = roi_max_pool(features, [unique_boxes], 3, 1 / stride)[inverse_indices]
    assert actual.equal(roi_max_pool(features, [boxes], 3, 1 / stride))
