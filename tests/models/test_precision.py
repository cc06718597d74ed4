import numpy as np
import pytest
import skimage.data
import torch
from helpers import generate_random_boxes

from deepbox_d2 import DeepBox, InputError
from deepbox_d2.models.precision import create_inference_copy, optimize_for_inference
from deepbox_d2.models.registry import load_reranker


def test_bfloat16_scores_match_float32_and_keep_resolution(monkeypatch):
    boxes, scores = generate_random_boxes(np.random.default_rng(0), 300, 451, 300), {}
    for name in ("float32", "bfloat16"):
        monkeypatch.setenv("DEEPBOX_PRECISION", name)
        proposals = DeepBox.load("paper", "cpu").rerank(skimage.data.chelsea(), boxes)
        scores[name] = proposals.scores[proposals.indices.argsort()]
    assert 0 < np.abs(scores["float32"] - scores["bfloat16"]).max() < 0.01
    assert len(set(scores["bfloat16"])) >= len(set(scores["float32"])) - 2


def test_bfloat16_changes_plus_top_box_by_under_one_pixel(monkeypatch):
    top_boxes = []
    for name in ("float32", "bfloat16"):
        monkeypatch.setenv("DEEPBOX_PRECISION", name)
        top_boxes.append(DeepBox.load("plus", "cpu").rerank(skimage.data.astronaut(), [[70, 70, 430, 470]]).boxes)
    assert 0 < np.abs(top_boxes[0] - top_boxes[1]).max() < 1


@pytest.mark.parametrize("name", ["paper", "plus"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_inference_copy_ranks_exactly_as_loaded_weights(monkeypatch, name, precision):
    monkeypatch.setenv("DEEPBOX_PRECISION", precision)
    network, card = load_reranker(name)
    inputs = skimage.data.chelsea(), generate_random_boxes(np.random.default_rng(0), 100, 451, 300)
    expected = DeepBox.load(name, "cpu").rerank(*inputs).to_array()
    network_copy = create_inference_copy(network.train())
    assert np.array_equal(DeepBox(network_copy, card).rerank(*inputs).to_array(), expected)
    assert np.array_equal(DeepBox(optimize_for_inference(network_copy), card).rerank(*inputs).to_array(), expected)


def test_invalid_precision_is_rejected(monkeypatch):
    monkeypatch.setenv("DEEPBOX_PRECISION", "fp32")
    with pytest.raises(InputError, match="DEEPBOX_PRECISION is 'fp32'"):
        DeepBox.load("paper", "cpu").rerank(np.zeros((40, 40, 3), np.uint8), [[0, 0, 20, 20]])


def test_inference_copy_leaves_network_and_random_state_unchanged(monkeypatch):
    monkeypatch.setenv("DEEPBOX_PRECISION", "bfloat16")
    network, _ = load_reranker("plus")
    images = torch.randint(256, (1, 3, 64, 64), dtype=torch.uint8)
    expected = network.extract_features(images)
    random_state = torch.get_rng_state()
    create_inference_copy(network.train())
    assert network.training and torch.get_rng_state().equal(random_state)
    torch.testing.assert_close(network.eval().extract_features(images), expected, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["paper", "plus"])
def test_precision_variable_is_read_only_at_load(monkeypatch, name):
    model = DeepBox.load(name, "cpu")
    monkeypatch.setenv("DEEPBOX_PRECISION", "invalid")
    assert len(model.rerank(np.zeros((40, 40, 3), np.uint8), [[0, 0, 20, 20]])) == 1


@pytest.mark.parametrize("name", ["paper", "plus"])
def test_weights_load_in_inference_mode(name):
    with torch.inference_mode():
        assert len(DeepBox.load(name, "cpu").rerank(np.zeros((40, 40, 3), np.uint8), [[0, 0, 20, 20]])) == 1
