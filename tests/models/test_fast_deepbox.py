import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import generate_random_boxes
from torchvision.ops import roi_pool

from deepbox_d2.models.paper.fast_deepbox import FastDeepBox
from deepbox_d2.ops.preprocessing import normalize_images
from deepbox_d2.training.criterion import TrainingBatch
from deepbox_d2.training.paper_criterion import ClassificationCriterion

IMAGE = torch.randint(256, (3, 120, 160), dtype=torch.uint8)
BOXES = torch.from_numpy(generate_random_boxes(np.random.default_rng(0), 700, 160, 120))


def build_tiny_network(scales=(120,), max_size=1500):
    return FastDeepBox.from_architecture((8, 16), 32, scales, max_size).eval().requires_grad_(False)


def test_full_network_has_published_parameter_count():
    network = FastDeepBox.from_architecture((96, 256), 1024, (600,), 1000)
    assert sum(value.numel() for value in network.parameters()) == 9_782_658
    assert network.trunk.extract_features(torch.zeros(1, 3, 600, 800)).shape == (1, 256, 74, 99)


def test_scores_match_stock_operators():
    network = build_tiny_network()
    backbone, head = network.trunk, network.head
    backbone.conv1.weight *= 200  # activations large enough for the normalization to matter
    features = F.conv2d(normalize_images(IMAGE[None]), backbone.conv1.weight, backbone.conv1.bias, stride=4).relu()
    features = F.local_response_norm(F.max_pool2d(features, 3, 2, ceil_mode=True), 5, 1e-4, 0.75, 1)
    features = F.conv2d(features, backbone.conv2.weight, backbone.conv2.bias, padding=2, groups=2).relu()
    hidden = head.fc3(roi_pool(features, [BOXES], 6, 1 / 8).permute(0, 2, 3, 1).flatten(1)).relu()
    scores = F.linear(hidden, head.cls_score.weight, head.cls_score.bias)
    torch.testing.assert_close(network.score_boxes(IMAGE, BOXES).sigmoid(), scores.softmax(1)[:, 1])


@pytest.mark.parametrize(("side", "expected_scale"), [(140, 900), (142, 600), (210, 600), (212, 400)])
def test_box_is_scored_at_scale_nearest_224(side, expected_scale):
    image, box = torch.randint(256, (3, 480, 640), dtype=torch.uint8), torch.tensor([[50.0, 50, 50 + side, 50 + side]])
    network = build_tiny_network((400, 600, 900))
    multiscale_logit = network.score_boxes(image, box)
    logits_by_scale = {}
    for scale in (400, 600, 900):
        network.test_scales = [scale]
        logits_by_scale[scale] = network.score_boxes(image, box)
    assert [scale for scale, logit in logits_by_scale.items() if logit == multiscale_logit] == [expected_scale]


def test_rank_keeps_order_of_ties_and_unscored_boxes():
    network = build_tiny_network()
    network.head.cls_score.weight.zero_()
    _, logits, indices = network.rank([IMAGE], [BOXES], pool_size=600)[0]
    assert indices.tolist() == list(range(700))
    assert logits.tolist() == [0] * 600 + [-torch.inf] * 100


def test_rank_is_unaffected_by_saturated_softmax():
    network = build_tiny_network()
    network.head.cls_score.weight *= 100
    expected = network.rank([IMAGE], [BOXES])[0].logits
    network.head.cls_score.bias[1] = 40
    _, logits, indices = network.rank([IMAGE], [BOXES])[0]
    assert (logits.sigmoid() == 1).all()
    assert indices.tolist() != list(range(700))
    torch.testing.assert_close(logits - 40, expected, atol=1e-4, rtol=0)


def test_classification_criterion_treats_label_one_as_object():
    network = build_tiny_network().requires_grad_().train()
    network.head.cls_score.bias.data[1] = 10
    batch = TrainingBatch([IMAGE], [BOXES], labels=[torch.ones(700)])
    assert ClassificationCriterion()(network, batch)["loss_objectness"] < 0.01
    assert network.score_boxes(IMAGE, BOXES).min() > 9


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000)])
def test_degenerate_images_and_empty_pools_are_scored(shape):
    image = torch.zeros(3, *shape, dtype=torch.uint8)
    assert build_tiny_network().score_boxes(image, torch.tensor([[0.0, 0, 1, 1]])).isfinite().all()
    assert build_tiny_network().rank([image], [torch.empty(0, 4)])[0].indices.shape == (0,)
