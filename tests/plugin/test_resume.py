"""Continuing from a checkpoint, and from a trained reranker."""

import copy
import shutil

import pytest
import torch
from detectron2.engine import SimpleTrainer
from detectron2.utils.env import seed_all_rng
from helpers import NO_DETECTOR, TINY_PLUS_OVERRIDES

from deepbox_d2 import InputError
from deepbox_d2.pipeline.ranking import ProposalPipeline
from deepbox_d2.plugin.engine import train_loop, training_run
from deepbox_d2.plugin.main import prepare


@pytest.fixture
def trained_stages(monkeypatch):
    """The (name, first iteration) of each stage that the test trains."""
    calls = []

    def record_stage(stage, model, splits, metadata, resume_checkpoint, *arguments):
        calls.append((stage.name, resume_checkpoint.iteration_count if resume_checkpoint else 0))
        train_loop.train_stage(stage, model, splits, metadata, resume_checkpoint, *arguments)

    monkeypatch.setattr(training_run, "train_stage", record_stage)
    return calls


@pytest.fixture
def deterministic_steps(monkeypatch):
    """Make each step's batch and random numbers depend only on its iteration. A resumed run normally reseeds."""
    build_train_loader = train_loop.build_train_loader

    def build_constant_loader(cfg, stage_name, splits):
        seed_all_rng(0)
        batch = next(iter(build_train_loader(cfg, stage_name, splits)))
        while True:
            yield copy.deepcopy(batch)

    def seed_step(trainer):
        next(trainer._data_loader_iter)  # the first call builds the batch, which consumes random numbers
        seed_all_rng(trainer.iter)
        run_step(trainer)

    run_step = SimpleTrainer.run_step
    monkeypatch.setattr(train_loop, "build_train_loader", build_constant_loader)
    monkeypatch.setattr(SimpleTrainer, "run_step", seed_step)


def copy_checkpoint(source_directory, target_directory, relative_path):
    (target_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source_directory / relative_path, target_directory / relative_path)


def assert_checkpoints_equal(actual_path, expected_path):
    actual, expected = torch.load(actual_path), torch.load(expected_path)
    torch.testing.assert_close(actual["model"], expected["model"], rtol=0, atol=0)
    actual_optimizer, expected_optimizer = actual["trainer"]["optimizer"], expected["trainer"]["optimizer"]
    assert expected_optimizer["state"]
    torch.testing.assert_close(actual_optimizer["state"], expected_optimizer["state"], rtol=0, atol=0)
    assert actual_optimizer["param_groups"] == expected_optimizer["param_groups"]
    assert actual["trainer"]["hooks"] == expected["trainer"]["hooks"]  # the learning rate scheduler
    assert (actual["iteration"], actual["deepbox"]) == (expected["iteration"], expected["deepbox"])


@pytest.mark.parametrize(
    ("overrides", "checkpoint_names"),
    [
        ((), ["stage1_windows/model_0000000.pth", "stage2_hard_negatives/model_0000001.pth", "model_0000009.pth"]),
        (("SOLVER.OPTIMIZER", "SGD"), ["stage2_hard_negatives/model_0000001.pth", "model_0000009.pth"]),
        (TINY_PLUS_OVERRIDES, ["stage1_plus/model_0000001.pth"]),
    ],
    ids=["adamw", "sgd", "muon"],
)
def test_resumed_run_matches_weights_and_optimizer_state_of_uninterrupted_run(
    build_config, tmp_path, deterministic_steps, overrides, checkpoint_names
):
    overrides = [*overrides, "SEED", 1, "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.MAX_CHECKPOINTS", 0]
    expected_directory = tmp_path / "uninterrupted"
    prepare(build_config(expected_directory, *overrides)).run()

    for index, checkpoint_name in enumerate(checkpoint_names):
        actual_directory = tmp_path / f"resumed{index}"
        checkpoint_path = copy_checkpoint(expected_directory, actual_directory, checkpoint_name)
        prepare(build_config(actual_directory, *overrides), resume=True).run()
        for actual_path in (checkpoint_path.with_name("model_final.pth"), actual_directory / "model_final.pth"):
            assert_checkpoints_equal(actual_path, expected_directory / actual_path.relative_to(actual_directory))


@pytest.mark.parametrize(
    ("checkpoint_name", "expected_stages"),
    [
        ("stage1_windows/model_0000000.pth", [("WINDOWS", 1), ("HARD_NEGATIVES", 0), ("DETECTOR", 0)]),
        ("stage1_windows/model_final.pth", [("HARD_NEGATIVES", 0), ("DETECTOR", 0)]),
        ("stage2_hard_negatives/model_0000001.pth", [("HARD_NEGATIVES", 2), ("DETECTOR", 0)]),
        ("model_0000009.pth", [("DETECTOR", 10)]),
        ("model_final.pth", []),
    ],
)
def test_run_resumes_in_any_stage(
    build_config, trained_directory, tmp_path, trained_stages, checkpoint_name, expected_stages
):
    checkpoint_path = copy_checkpoint(trained_directory, tmp_path, checkpoint_name)
    job = prepare(build_config(tmp_path), resume=True)
    model_state = job.model.state_dict()
    assert all(torch.equal(model_state[key], tensor) for key, tensor in torch.load(checkpoint_path)["model"].items())

    (result,) = job.run()
    assert (trained_stages, result["iteration"]) == (expected_stages, 12)
    final_name = checkpoint_path.with_name("model_final.pth").relative_to(tmp_path)
    actual = torch.load(tmp_path / final_name)["trainer"]["optimizer"]
    expected = torch.load(trained_directory / final_name)["trainer"]["optimizer"]
    assert actual["param_groups"] == expected["param_groups"]
    assert actual["state"][0]["step"] == expected["state"][0]["step"]


@pytest.mark.parametrize(
    ("overrides", "world_size", "message"),
    [
        ((), 2, "iterations of 2 images, not of 4"),
        (("SOLVER.MAX_ITER", 5), 1, "past the 5 iterations"),
        (("MODEL.DEEPBOX.WEIGHTS", "paper"), 1, "another reranker"),
        (NO_DETECTOR, 1, "a stage that this config does not run"),
    ],
)
def test_resume_rejects_incompatible_config(build_config, trained_directory, tmp_path, overrides, world_size, message):
    copy_checkpoint(trained_directory, tmp_path, "model_0000009.pth")
    with pytest.raises(InputError, match=message):
        prepare(build_config(tmp_path, *overrides), resume=True, world_size=world_size)


def test_resume_reuses_precomputed_top_proposals(build_config, trained_directory, tmp_path, monkeypatch):
    copy_checkpoint(trained_directory, tmp_path, "model_0000009.pth")
    shutil.copytree(trained_directory / "reranked", tmp_path / "reranked")
    monkeypatch.setattr(ProposalPipeline, "process_images", None)
    assert prepare(build_config(tmp_path), resume=True).run()[0]["iteration"] == 12


@pytest.mark.parametrize("file_name", ["reranker.safetensors", "model_final.pth"])
def test_trained_reranker_skips_its_stages_and_sets_architecture(
    build_config, trained_directory, tmp_path, trained_stages, file_name
):
    weights_path = str(trained_directory / file_name)
    cfg = build_config(tmp_path, "MODEL.DEEPBOX.WEIGHTS", weights_path)
    cfg.MODEL.DEEPBOX.HIDDEN = 7
    prepare(cfg).run()
    assert trained_stages == [("DETECTOR", 0)]
    key = "proposal_generator.network.head.fc3.weight"
    actual = torch.load(tmp_path / "model_final.pth")["model"]
    expected = torch.load(trained_directory / "model_final.pth")["model"]
    assert torch.equal(actual[key], expected[key])
