import argparse

import pytest
import torch
from detectron2.engine import TrainerBase
from torch import nn

from deepbox_d2 import InputError
from deepbox_d2.plugin.engine.checkpoint import Checkpoint, CheckpointMetadata, DeepBoxCheckpointer

STORED_METADATA = {
    "classes": ["cat"],
    "category_ids": [17],
    "reranker": None,
    "stage": "DETECTOR",
    "images_per_batch": 2,
    "version": 1,
}


def build_checkpointer(model, directory):
    metadata = CheckpointMetadata.from_dict(STORED_METADATA, "metadata")
    return DeepBoxCheckpointer(model, directory, metadata=metadata, trainer=TrainerBase())


@pytest.fixture
def checkpoint_path(tmp_path):
    build_checkpointer(nn.Linear(2, 3), tmp_path).save("model_final", iteration=4)
    return tmp_path / "model_final.pth"


@pytest.mark.parametrize(
    "fields",
    [{}, {"detector": "CropRCNN"}, {"author": "someone"}, {"reranker": {"kind": "fast-deepbox", "author": None}}],
)
def test_metadata_round_trip_keeps_stored_keys(fields):
    stored = STORED_METADATA | fields
    assert CheckpointMetadata.from_dict(stored, "a.pth").to_dict() == stored


def test_metadata_rejects_newer_version():
    with pytest.raises(InputError, match="a.pth: checkpoint version 3"):
        CheckpointMetadata.from_dict({"version": 3}, "a.pth")


def test_checkpointer_writes_detectron2_layout(checkpoint_path):
    content = torch.load(checkpoint_path, weights_only=True)
    assert set(content) == {"model", "trainer", "iteration", "deepbox"}
    assert content["deepbox"] == STORED_METADATA
    assert Checkpoint.read(checkpoint_path).iteration_count == 5


def test_failed_save_keeps_previous_checkpoint(checkpoint_path, tmp_path, monkeypatch):
    def write_and_fail(content, file):
        file.write(b"truncated")
        raise KeyboardInterrupt

    expected_bytes = checkpoint_path.read_bytes()
    monkeypatch.setattr(torch, "save", write_and_fail)
    with pytest.raises(KeyboardInterrupt):
        build_checkpointer(nn.Linear(2, 3), tmp_path).save("model_final", iteration=5)
    assert checkpoint_path.read_bytes() == expected_bytes
    assert sorted(path.name for path in tmp_path.iterdir()) == ["last_checkpoint", "model_final.pth"]


@pytest.mark.parametrize(
    "model", [nn.Linear(2, 4), nn.Linear(2, 3, bias=False), nn.BatchNorm1d(3)], ids=["shape", "unexpected", "missing"]
)
def test_checkpointer_rejects_mismatched_model(checkpoint_path, tmp_path, model):
    with pytest.raises(InputError, match="model_final.pth"):
        build_checkpointer(model, tmp_path).load(str(checkpoint_path))


def test_checkpointer_rejects_pickled_objects(checkpoint_path, tmp_path):
    torch.save({**torch.load(checkpoint_path), "arguments": argparse.Namespace()}, checkpoint_path)
    with pytest.raises(InputError, match="cannot be read as a deepbox_d2 checkpoint"):
        build_checkpointer(nn.Linear(2, 3), tmp_path).load(str(checkpoint_path))


def test_checkpoint_without_trainer_state_is_readable_but_not_resumable(checkpoint_path, tmp_path):
    content = torch.load(checkpoint_path)
    del content["trainer"]
    torch.save(content, checkpoint_path)
    assert set(Checkpoint.read(checkpoint_path).model_state) == {"weight", "bias"}
    with pytest.raises(InputError, match="cannot be resumed"):
        build_checkpointer(nn.Linear(2, 3), tmp_path).load(str(checkpoint_path))
