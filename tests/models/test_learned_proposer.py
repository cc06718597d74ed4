"""The learned proposer and the input size, on a tiny network with random weights."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from helpers import ROOT

from deepbox_d2 import DeepBox, InputError, read_proposals
from deepbox_d2.cli import main
from deepbox_d2.images import read_image
from deepbox_d2.models.plus.model import DeepBoxPlus
from deepbox_d2.pipeline.ranking import ProposalPipeline
from deepbox_d2.proposers import LEARNED_POOL
from deepbox_d2.weights import read_weights, save_weights


@pytest.fixture(scope="module")
def weights_path(tmp_path_factory):
    torch.manual_seed(0)
    network = DeepBoxPlus.from_architecture(
        "test_resnet", widths=(8, 8, 8), hidden=(16, 16), sizes=(160,), dense_head=True
    )
    path = tmp_path_factory.mktemp("learned") / "weights.safetensors"
    card = {"kind": network.kind, "architecture": network.get_architecture(), "proposer": "learned"}
    save_weights(path, network.state_dict(), card)
    return path


@pytest.fixture(scope="module")
def model(weights_path):
    return DeepBox.load(weights_path, "cpu")


@pytest.fixture(scope="module")
def image(synthetic_dataset):
    return read_image(synthetic_dataset.image_paths[0])


def run_propose(synthetic_dataset, output_path, *options):
    arguments = ["propose", synthetic_dataset.image_paths[0], "-o", output_path, "--device", "cpu", *options]
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize("refine", [True, False])
def test_top_k_is_prefix_of_learned_ranking(model, image, refine):
    all_proposals = model.propose(image, top_k=None, refine=refine)
    assert len(all_proposals) == 20 * 28 + 10 * 14 + 5 * 7  # a box per cell of the enlarged input, 160×224
    assert all_proposals.indices is None and (np.diff(all_proposals.scores) <= 0).all()
    np.testing.assert_array_equal(model.propose(image, top_k=7, refine=refine).to_array(), all_proposals[:7].to_array())
    assert len(model.propose(image, pool_size=20, refine=refine)) == 20


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (900, 3), (333, 517)])
def test_learned_boxes_lie_in_image(model, shape):
    boxes = model.propose(np.zeros((*shape, 3), np.uint8)).boxes
    assert len(boxes) and (boxes >= 0).all() and (boxes[:, 2:] <= shape[::-1]).all()
    assert (boxes[:, 2:] > boxes[:, :2]).all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_batch_of_mixed_shapes_equals_single_images(weights_path, image, device, monkeypatch):
    monkeypatch.setenv("DEEPBOX_PRECISION", "float32")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    images = [image, np.ascontiguousarray(image.transpose(1, 0, 2)), np.ascontiguousarray(image[::-1])]
    pipeline = ProposalPipeline(network=DeepBox.load(weights_path, device).network, top_k=50)
    for actual, single_image in zip(pipeline.rank_pools(images, [LEARNED_POOL] * 3), images, strict=True):
        expected = DeepBox.load(weights_path, "cpu").propose(single_image, top_k=50)
        np.testing.assert_allclose(actual.scores, expected.scores, rtol=0.01)
        assert np.abs(actual.boxes - expected.boxes[0]).max(1).min() < 0.01


def test_size_sets_input_size_for_one_call(model, image):
    assert len(model.propose(image, top_k=None, size=78)) == 8 * 12 + 4 * 6 + 2 * 3
    assert model.network.test_sizes == [128, 200]
    with pytest.raises(InputError, match="size must be from 64 to 4096 pixels; got 0"):
        model.propose(image, size=0)


def test_command_defaults_to_learned_proposer(weights_path, model, synthetic_dataset, image, tmp_path):
    result = run_propose(synthetic_dataset, tmp_path / "boxes.h5", "--model", weights_path, "--size", 96)
    assert result.exit_code == 0 and "Note" not in result.output
    stored = read_proposals(tmp_path / "boxes.h5")
    assert stored.info["proposer"] == "learned"
    np.testing.assert_allclose(stored[0].scores, model.propose(image, size=96).scores, rtol=0.01)


def test_option_of_bottom_up_proposer_selects_edge_boxes(weights_path, synthetic_dataset, tmp_path):
    result = run_propose(synthetic_dataset, tmp_path / "boxes.h5", "--model", weights_path, "--max-size", 100)
    assert result.exit_code == 0 and "Note" not in result.output
    assert read_proposals(tmp_path / "boxes.h5").info["proposer"] == "edgeboxes"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--proposer learned --model paper", "needs DeepBox+ weights with a dense head"),
        ("--proposer learned --model none", "there is no reranker"),
        ("--proposer learned --proposer grid", "cannot be combined"),
        ("--proposer learned --max-size 100", "use --size"),
        ("--size 200 --model paper", "only DeepBox+ takes it"),
        ("--size 200 --model none", "--model is none"),
    ],
)
def test_command_rejects_contradictory_options(synthetic_dataset, tmp_path, options, message):
    result = run_propose(synthetic_dataset, tmp_path / "boxes.h5", *options.split())
    assert result.exit_code != 0 and message in result.output
    assert not list(tmp_path.iterdir())


def test_refitted_file_stores_both_rankings_and_the_same_tensors(
    weights_path, model, synthetic_dataset, image, tmp_path
):
    output_path = tmp_path / "refitted.safetensors"
    options = ["--annotations", synthetic_dataset.source, "--images", synthetic_dataset.image_root, "-o", output_path]
    subprocess.check_call([sys.executable, ROOT / "tools/fit_ranking.py", weights_path, *options])
    state_dict, card = read_weights(output_path, DeepBoxPlus.kind)
    torch.testing.assert_close(state_dict, read_weights(weights_path, DeepBoxPlus.kind)[0], atol=0, rtol=0)
    assert set(card["architecture"]["ranking"]) == {"learned", "pool"}

    refitted = DeepBox.load(output_path, "cpu")
    assert refitted.network.get_architecture() == card["architecture"]
    assert not np.allclose(refitted.propose(image).scores, model.propose(image).scores)
