import numpy as np
import pytest
import skimage.data
import torch
from helpers import generate_random_boxes
from PIL import Image

from deepbox_d2 import DeepBox, InputError
from deepbox_d2.proposers import Grid, SlidingWindows
from deepbox_d2.weights import read_weights, resolve_weights_path, save_weights

IMAGE = skimage.data.astronaut()
BOXES = generate_random_boxes(np.random.default_rng(0), 60, 512, 512)


@pytest.fixture(scope="module")
def model():
    return DeepBox.load("paper", device="cpu")


def test_paper_weights_have_published_parameter_count_in_float16():
    state_dict, card = read_weights("paper", "fast-deepbox")
    assert {value.dtype for value in state_dict.values()} == {torch.float16}
    assert sum(value.numel() for value in state_dict.values()) == 9_782_658
    assert card["proposer"] == "edgeboxes"


def test_paper_weights_rank_person_above_background(model):
    person, wall = [20, 15, 365, 511], [300, 10, 350, 120]
    top_proposals = model.rerank(IMAGE, [wall, person])
    assert top_proposals.boxes.tolist() == [person, wall]
    assert top_proposals.scores[0] > 2 * top_proposals.scores[1]


def test_paper_rerank_only_reorders_boxes(model, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    all_proposals = model.rerank(IMAGE, BOXES, top_k=None, pool_size=50)
    assert sorted(all_proposals.boxes.tolist()) == sorted(BOXES.tolist())
    assert (np.diff(all_proposals.scores) <= 0).all()
    np.testing.assert_array_equal(all_proposals.boxes[50:], BOXES[50:])
    assert not all_proposals.scores[50:].any()
    np.testing.assert_array_equal(all_proposals.boxes, BOXES[all_proposals.indices])
    top_proposals = model.rerank(tmp_path / "a.png", torch.from_numpy(BOXES), top_k=7, pool_size=50)
    np.testing.assert_array_equal(top_proposals.boxes, all_proposals.boxes[:7])


def test_propose_returns_500_boxes_and_none_for_blank_image(model):
    assert model.propose(IMAGE).boxes.shape == (500, 4)
    assert model.propose(np.zeros((3, 3, 3), np.uint8)).boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("image", "boxes", "top_k", "message"),
    [
        (IMAGE / 255, BOXES, 5, "uint8"),
        (IMAGE, [[50, 60, 20, 10]], 5, "x, y, width, height"),
        (IMAGE, [[0, 0, 900, 10]], 5, "is out of bounds for an image of 512×512"),
        (IMAGE, [[0, 0, np.nan, 10]], 5, "not finite"),
        (IMAGE, np.zeros((1_000_001, 4), np.float32), 5, "over the limit"),
        (IMAGE, BOXES, -1, "top_k must be a positive integer"),
        (IMAGE, BOXES, 2.5, "top_k must be a positive integer"),
    ],
)
def test_rerank_rejects_invalid_arguments(model, image, boxes, top_k, message):
    with pytest.raises(InputError, match=message):
        model.rerank(image, boxes, top_k)


def test_load_rejects_invalid_weights(tmp_path):
    state_dict, card = read_weights("paper", "fast-deepbox")
    del state_dict["head.fc3.weight"]
    save_weights(tmp_path / "partial.safetensors", state_dict, card)
    (tmp_path / "short.safetensors").write_bytes(resolve_weights_path("paper").read_bytes()[:9999])
    for name, message in {
        tmp_path / "partial.safetensors": "untrained.*head.fc3.weight",
        tmp_path / "short.safetensors": "short.safetensors: cannot be read",
        "edges": "kind 'edge-network'",
        "nothing": "no such weights",
    }.items():
        with pytest.raises(InputError, match=message):
            DeepBox.load(name)


def test_rerank_clips_boxes_to_image(model):
    assert model.rerank(IMAGE, [[-20, 10, 540, 300]]).boxes.tolist() == [[0, 10, 512, 300]]


def test_rerank_scores_every_box_by_default(model):
    wall, person = [300, 10, 350, 120], [20, 15, 365, 511]
    boxes = [wall] * 3000 + [person]
    assert model.rerank(IMAGE, boxes, top_k=1).indices.tolist() == [3000]
    assert model.rerank_batch([IMAGE], [boxes], top_k=1)[0].indices.tolist() == [3000]


@pytest.mark.filterwarnings("ignore:.*trained on")
@pytest.mark.parametrize("proposer", [SlidingWindows(max_size=150), Grid(max_boxes=2600)])
def test_propose_scores_every_box_of_unranked_proposer_by_default(model, proposer):
    proposals = model.propose(IMAGE, top_k=None, proposer=proposer)
    assert len(proposals) > 2048
    assert proposals.scores.all()
