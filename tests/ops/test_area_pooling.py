import pytest
import torch
import torch.nn.functional as F

from deepbox_d2.ops.area_pooling import AreaPooler, pool_with_matmul


def generate_bin_edges(box_count):
    """Return increasing edges of three bins per box, some of them outside the feature map."""
    return (4 * torch.rand(box_count, 4) + 0.1).cumsum(1) - 3


def test_area_pooler_averages_interpolated_features():
    features, y_edges, x_edges = torch.randn(1, 3, 7, 9), generate_bin_edges(5), generate_bin_edges(5)
    pooled = AreaPooler(features)(y_edges, x_edges).view(5, 3, 3, 3)
    steps = (torch.arange(200) + 0.5) / 200
    for k, i, j in torch.cartesian_prod(torch.arange(5), torch.arange(3), torch.arange(3)):
        y, x = y_edges[k, i].lerp(y_edges[k, i + 1], steps), x_edges[k, j].lerp(x_edges[k, j + 1], steps)
        points = torch.stack(torch.meshgrid(2 * x / 9 - 1, 2 * y / 7 - 1, indexing="xy"), 2)
        expected = F.grid_sample(features, points[None], align_corners=False).mean((0, 2, 3))
        torch.testing.assert_close(pooled[k, i, j], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("image_count", "box_count"), [(1, 0), (1, 1), (1, 200), (3, 0), (3, 12)])
def test_cpu_kernel_equals_matmul_in_values_and_gradients(image_count, box_count):
    features = torch.randn(image_count, 5, 7, 9, requires_grad=True)
    y_edges, x_edges = generate_bin_edges(box_count), generate_bin_edges(box_count)
    actual, expected = AreaPooler(features)(y_edges, x_edges), pool_with_matmul(features, y_edges, x_edges)
    torch.testing.assert_close(actual, expected)
    output_gradient = torch.randn_like(actual)
    gradients = (torch.autograd.grad(output, features, output_gradient) for output in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_area_pooler_batch_equals_single_images_exactly():
    features, y_edges, x_edges = torch.randn(3, 5, 7, 9), generate_bin_edges(12), generate_bin_edges(12)
    expected = []
    for image_features, *bin_edges in zip(features.split(1), y_edges.split(4), x_edges.split(4), strict=True):
        expected.append(AreaPooler(image_features)(*bin_edges))
    assert AreaPooler(features)(y_edges, x_edges).equal(torch.cat(expected))


def test_area_pooler_is_accurate_for_small_bin_in_large_map():
    bin_edges = torch.tensor([[197.0, 197.0625]])
    pooler = AreaPooler(torch.full((1, 1, 200, 200), 7.3))
    assert pooler(bin_edges, bin_edges).item() == pytest.approx(7.3, abs=1e-4)
