"""The inputs of a training run are checked before it starts, matched by class name, and never overwritten."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from helpers import NO_DETECTOR, NO_RERANKER, build_overrides, build_proposal_file_overrides, build_proposal_set

from deepbox_d2 import InputError, write_proposals
from deepbox_d2.plugin.main import prepare


@pytest.fixture
def pool_path(synthetic_dataset, tmp_path):
    boxes = [gt_instances.boxes for gt_instances in synthetic_dataset.ground_truth]
    write_proposals(tmp_path / "pool.h5", build_proposal_set(synthetic_dataset.images, boxes))
    return tmp_path / "pool.h5"


@pytest.fixture
def reordered_json(synthetic_dataset, tmp_path):
    """The labels of `synthetic_dataset`, with rotated category ids and so with another class order."""
    labels = json.loads(Path(synthetic_dataset.source).read_text())
    old_ids = synthetic_dataset.category_ids
    new_ids = dict(zip(old_ids, [*old_ids[1:], old_ids[0]], strict=True))
    for category in labels["categories"]:
        category["id"] = new_ids[category["id"]]
    for annotation in labels["annotations"]:
        annotation["category_id"] = new_ids[annotation["category_id"]]
    (tmp_path / "reordered.json").write_text(json.dumps(labels))
    return str(tmp_path / "reordered.json")


def list_class_indices(dataset):
    return [gt_instances.classes.tolist() for gt_instances in dataset.ground_truth]


def test_training_sets_are_matched_by_class_name(
    build_config, synthetic_dataset, reordered_json, tmp_path, monkeypatch
):
    for catalog in (DatasetCatalog, MetadataCatalog):
        monkeypatch.setattr(catalog, "data", dict(catalog.data))
    register_coco_instances("original", {}, synthetic_dataset.source, str(synthetic_dataset.image_root))
    register_coco_instances("reordered", {}, reordered_json, str(synthetic_dataset.image_root))
    overrides = build_overrides("DATASETS.CUSTOM", TRAIN_JSON="", TRAIN_IMAGES="")
    _, split = prepare(build_config(tmp_path, *overrides, "DATASETS.TRAIN", ("original", "reordered"))).train_splits
    assert split.dataset.classes == synthetic_dataset.classes
    assert list_class_indices(split.dataset) == list_class_indices(synthetic_dataset)


@pytest.mark.parametrize("resume", [False, True], ids=["INIT_WEIGHTS", "resume"])
def test_checkpoint_is_matched_by_class_name(
    build_config, trained_directory, synthetic_dataset, reordered_json, tmp_path, resume
):
    checkpoint_path = trained_directory / "model_0000009.pth"
    overrides = ["DATASETS.CUSTOM.TRAIN_JSON", reordered_json]
    if resume:
        shutil.copy(checkpoint_path, tmp_path)
    else:
        overrides += ["MODEL.INIT_WEIGHTS", str(checkpoint_path), "SOLVER.MAX_ITER", 1, *NO_RERANKER]
    job = prepare(build_config(tmp_path, *overrides), resume=resume)
    assert list_class_indices(job.train_splits[0].dataset) == list_class_indices(synthetic_dataset)

    job.run()
    metadata = torch.load(tmp_path / "model_final.pth")["deepbox"]
    categories = json.loads(Path(reordered_json).read_text())["categories"]
    assert metadata["classes"] == synthetic_dataset.classes
    assert dict(zip(metadata["classes"], metadata["category_ids"], strict=True)) == {
        category["name"]: category["id"] for category in categories
    }


def test_initial_checkpoint_with_other_classes_is_rejected(
    build_config, trained_directory, synthetic_dataset, tmp_path
):
    labels = json.loads(Path(synthetic_dataset.source).read_text())
    labels["categories"][0]["name"] = "zebra"
    (tmp_path / "a.json").write_text(json.dumps(labels))
    overrides = "MODEL.INIT_WEIGHTS", str(trained_directory / "model_final.pth")
    with pytest.raises(InputError, match="have different classes: only one has .*zebra"):
        prepare(build_config(tmp_path, "DATASETS.CUSTOM.TRAIN_JSON", str(tmp_path / "a.json"), *overrides))


@pytest.mark.parametrize("is_link", [False, True])
def test_training_rejects_overwriting_initial_reranker(build_config, trained_directory, tmp_path, is_link):
    weights_path = shutil.copy(trained_directory / "reranker.safetensors", tmp_path)
    if is_link:
        (tmp_path / "link.safetensors").symlink_to(weights_path)
        weights_path = str(tmp_path / "link.safetensors")
    with pytest.raises(InputError, match=r"is an input \(MODEL.DEEPBOX.INIT_WEIGHTS\), and training would overwrite"):
        prepare(build_config(tmp_path, *NO_DETECTOR, "MODEL.DEEPBOX.INIT_WEIGHTS", weights_path))
    assert prepare(build_config(tmp_path, "MODEL.DEEPBOX.WEIGHTS", weights_path))  # this run exports no reranker


def test_training_rejects_overwriting_other_inputs(build_config, trained_directory, synthetic_dataset, tmp_path):
    labels_path = str(shutil.copy(synthetic_dataset.source, tmp_path / "metrics.json"))
    with pytest.raises(InputError, match="metrics.json is an input"):
        prepare(build_config(tmp_path, "DATASETS.CUSTOM.TRAIN_JSON", labels_path))
    checkpoint_path = shutil.copy(trained_directory / "model_final.pth", tmp_path)
    with pytest.raises(InputError, match=r"model_final.pth is an input \(MODEL.INIT_WEIGHTS\)"):
        prepare(build_config(tmp_path, "MODEL.INIT_WEIGHTS", checkpoint_path, "SOLVER.MAX_ITER", 20), resume=True)


@pytest.mark.parametrize("empty_count", [4, 6])
def test_training_rejects_empty_pool_file(build_config, synthetic_dataset, tmp_path, empty_count):
    def prepare_run(empty_count):
        boxes = [[]] * empty_count + [[[0, 0, 20, 20]]] * (6 - empty_count)
        write_proposals(tmp_path / "a.h5", build_proposal_set(synthetic_dataset.images, boxes))
        return prepare(build_config(tmp_path, *build_proposal_file_overrides(tmp_path / "a.h5")))

    assert prepare_run(empty_count=1)
    with pytest.raises(InputError, match=rf"a.h5\) is empty for {empty_count} of 6 labeled images"):
        prepare_run(empty_count)


def test_training_rejects_empty_generated_pool(build_config, tmp_path):
    with pytest.raises(InputError, match="is empty for 6 of 6 labeled images"):
        prepare(build_config(tmp_path, "PROPOSALS.EDGEBOXES.MIN_SCORE", 1000.0))


@pytest.mark.parametrize("split", ["TRAIN", "TEST"])
def test_training_rejects_truncated_image_with_pool_file(build_config, synthetic_dataset, pool_path, tmp_path, split):
    image_path = shutil.copytree(synthetic_dataset.image_root, tmp_path / "images") / "0003.png"
    image_path.write_bytes(image_path.read_bytes()[:-200])
    overrides = [f"DATASETS.CUSTOM.{split}_IMAGES", str(image_path.parent), *build_proposal_file_overrides(pool_path)]
    with pytest.raises(InputError, match="0003.png"):
        prepare(build_config(tmp_path, *overrides))


@pytest.mark.parametrize("column", ["boxes", "scores"])
@pytest.mark.parametrize("split", ["TRAIN", "TEST"])
def test_training_rejects_damaged_pool(build_config, pool_path, tmp_path, split, column):
    with h5py.File(pool_path, "r+") as file:
        file[column][-1] = np.nan
    with pytest.raises(InputError, match="pool.h5"):
        prepare(build_config(tmp_path, f"DATASETS.PROPOSAL_FILES_{split}", (str(pool_path),)))
