"""The shipped DeepBox+, through the public class."""

import numpy as np
import pytest
import skimage.data
import torch
from helpers import generate_random_boxes
from PIL import Image

from deepbox_d2 import DeepBox
from deepbox_d2.models.plus import model as plus_model
from deepbox_d2.models.plus.scoring import RankingParameters
from deepbox_d2.ops.boxes import compute_max_iou
from deepbox_d2.weights import resolve_weights_path

IMAGE, PERSON = skimage.data.astronaut(), [20.0, 15, 365, 511]
BOXES = generate_random_boxes(np.random.default_rng(0), 1300, 512, 512)
parametrize_refine = pytest.mark.parametrize("refine", [True, False])


@pytest.fixture(scope="module")
def model():
    return DeepBox.load(device="cpu")


def compute_target_iou(boxes, target=PERSON):
    return float(compute_max_iou(torch.tensor([target]), torch.tensor(boxes)))


def test_default_weights_are_small_and_trained_on_voc_trainval(model):
    assert model.card["kind"] == "deepbox-plus"
    assert resolve_weights_path("plus").stat().st_size <= 12e6
    assert (model.card["data"], len(model.card["classes"])) == ({"voc_2007_trainval[:-300]": 4711}, 20)


def test_rerank_refines_loose_box(model):
    background_box, loose_box = [300, 10, 350, 120], [70, 70, 430, 470]
    proposals = model.rerank(IMAGE, [background_box, loose_box])
    assert proposals.indices.tolist() == [1, 0]
    assert compute_target_iou(proposals.boxes[:1]) > compute_target_iou([loose_box]) + 0.15


@pytest.mark.parametrize("scale", [0.25, 0.5, 3])
def test_grid_proposals_rank_person_first_at_any_scale(model, scale):
    canvas = Image.fromarray(skimage.data.brick()).convert("RGB").resize((1024, 640))
    canvas.paste(Image.fromarray(IMAGE), (400, 128))
    image = np.array(canvas.resize((round(1024 * scale), round(640 * scale))))
    proposals = model.propose(image, top_k=1, proposer="grid")
    assert compute_target_iou(proposals.boxes / scale, [420.0, 143, 765, 639]) > 0.6


def test_rerank_without_refinement_returns_input_boxes(model):
    proposals = model.rerank(IMAGE, BOXES, top_k=None, refine=False)
    assert sorted(proposals.indices) == list(range(len(BOXES)))
    np.testing.assert_array_equal(proposals.boxes, BOXES[proposals.indices])
    assert compute_target_iou(proposals.boxes[:3]) > 0.7


@parametrize_refine
def test_top_k_is_prefix_and_scores_descend(model, refine):
    all_proposals = model.rerank(IMAGE, BOXES, None, pool_size=1200, refine=refine)
    assert sorted(all_proposals.indices) == list(range(len(BOXES)))
    assert (np.diff(all_proposals.scores) <= 0).all() and all_proposals.scores[0] <= 1 and all_proposals.scores[-1] == 0
    np.testing.assert_array_equal(all_proposals.boxes[1200:], BOXES[1200:])
    for top_k in (1, 2, 500, 1001, 1201):
        proposals = model.rerank(IMAGE, BOXES, top_k, pool_size=1200, refine=refine)
        np.testing.assert_array_equal(proposals.to_array(), all_proposals[:top_k].to_array())
        np.testing.assert_array_equal(proposals.indices, all_proposals.indices[:top_k])


@parametrize_refine
def test_rerank_suppresses_duplicate_boxes(model, refine):
    proposals = model.rerank(IMAGE, [PERSON] * 50 + BOXES[:300].tolist(), top_k=10, refine=refine)
    duplicate_scores = proposals.scores[proposals.indices < 50]
    assert 1 <= len(duplicate_scores) <= 2 + refine  # the original box may follow the refined one
    assert (duplicate_scores[1 + refine :] < duplicate_scores[0] / 20).all()


@parametrize_refine
def test_proposer_rank_prior_keeps_first_box_near_top(model, refine):
    background_box = [400, 200, 440, 260]
    rank_if_first = (
        model.rerank(IMAGE, [background_box, *BOXES.tolist()], None, refine=refine).indices.tolist().index(0)
    )
    rank_if_last = (
        model.rerank(IMAGE, [*BOXES.tolist(), background_box], None, refine=refine).indices.tolist().index(len(BOXES))
    )
    assert rank_if_first < 20 < 100 < rank_if_last


@parametrize_refine
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (4000, 3), (3, 4000), (333, 517)])
def test_rerank_returns_finite_boxes_in_bounds(model, size, refine):
    boxes = np.vstack([generate_random_boxes(np.random.default_rng(0), 50, *size), [[0, 0, *size], [1, 1, 1, 1]]])
    proposals = model.rerank(np.array(Image.fromarray(IMAGE).resize(size)), boxes, refine=refine)
    assert len(proposals) == 52 and np.isfinite(proposals.scores).all()
    assert (proposals.boxes >= 0).all() and (proposals.boxes[:, 2:] <= size).all()
    assert (proposals.boxes[:, 2:] >= proposals.boxes[:, :2]).all()


def test_chunk_size_does_not_change_ranking(monkeypatch):
    monkeypatch.setenv("DEEPBOX_PRECISION", "float32")
    model = DeepBox.load(device="cpu")
    expected = model.rerank(IMAGE, BOXES, top_k=10)
    monkeypatch.setattr(plus_model, "_BOX_CHUNK_SIZE", 300)
    np.testing.assert_allclose(model.rerank(IMAGE, BOXES, top_k=10).to_array(), expected.to_array(), atol=0.01)


def test_rerank_uses_ranking_parameters_of_network():
    model = DeepBox.load(device="cpu")
    constant_table = ((0.1, 0.0), (1.0, 0.0))
    model.network.ranking[plus_model.POOL_RANKING] = RankingParameters(calibration_table=constant_table)
    assert model.rerank(IMAGE, BOXES[:5]).scores.tolist() == [0.5] * 5
