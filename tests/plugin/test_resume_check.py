"""A resumed run must have the config and the training data of its checkpoint."""

import json
import logging
import shutil
from pathlib import Path

import pytest
from helpers import NO_RERANKER, TINY_PLUS_OVERRIDES, build_proposal_set, create_custom_dataset_overrides

from deepbox_d2 import InputError, write_proposals
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.engine import training_plan
from deepbox_d2.plugin.main import prepare


@pytest.fixture(params=[1, 2], ids=["version1", "version2"])
def run_directory(request, build_config, trained_directory, tmp_path, convert_to_version_1):
    """The OUTPUT_DIR of a run that was interrupted in the detector's stage."""
    directory = tmp_path / "run"
    directory.mkdir()
    checkpoint_path = shutil.copy(trained_directory / "model_0000009.pth", directory)
    if request.param == 1:
        convert_to_version_1(checkpoint_path)
        (directory / "config.yaml").write_text(build_config(directory).dump())
    return directory


@pytest.mark.parametrize(
    "overrides",
    [
        ("SOLVER.BASE_LR", 0.5, "SOLVER.WEIGHT_DECAY", 0.1),
        ("SOLVER.OPTIMIZER", "SGD"),
        ("SOLVER.STAGES.WINDOWS.ITERS", 50),
        ("INPUT.MIN_SIZE_TRAIN", (96,)),
        ("MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS", (30.0, 30.0, 15.0, 15.0)),
        ("MODEL.DEEPBOX.TRAIN_SCALES", (128,)),
        ("MODEL.DEEPBOX.KIND", "crop-deepbox"),
        ("MODEL.DEEPBOX.INIT_WEIGHTS", "paper"),
        ("PROPOSALS.PROPOSER", "grid"),
    ],
    ids=lambda overrides: overrides[0],
)
def test_resume_names_changed_keys(build_config, run_directory, overrides):
    with pytest.raises(InputError) as error_info:
        prepare(build_config(run_directory, *overrides), resume=True)
    assert all(key in str(error_info.value) for key in overrides[::2])


def test_resume_rejects_other_training_set(build_config, run_directory, tmp_path):
    overrides = create_custom_dataset_overrides("TRAIN", tmp_path / "other", 6, seed=9)
    with pytest.raises(InputError, match="DATASETS.CUSTOM.TRAIN_JSON is"):
        prepare(build_config(run_directory, *overrides), resume=True)


def test_resume_accepts_keys_that_training_does_not_depend_on(build_config, run_directory, tmp_path):
    overrides = [
        *("SOLVER.MAX_ITER", 13, "SOLVER.CHECKPOINT_PERIOD", 7, "INPUT.MIN_SIZE_TEST", 96, "TEST.EVAL_PERIOD", 50),
        *create_custom_dataset_overrides("TEST", tmp_path / "test", 1, seed=9),
    ]
    (result,) = prepare(build_config(run_directory, *overrides), resume=True).run()
    assert result["iteration"] == 13
    assert prepare(build_config(run_directory), eval_only=True).cfg.INPUT.MIN_SIZE_TEST == 96


def test_resume_rejects_omitted_iteration_count(build_config, run_directory):
    dataset_keys = build_config(run_directory).DATASETS.CUSTOM.items()
    overrides = [item for name, value in dataset_keys for item in (f"DATASETS.CUSTOM.{name}", value)]
    with pytest.raises(InputError, match="SOLVER.MAX_ITER is 600, but was 12"):
        prepare(load_config("cpu/shapes.yaml", [*overrides, "OUTPUT_DIR", str(run_directory)]), resume=True)


def test_resume_compares_content_of_training_data_and_not_paths(build_config, synthetic_dataset, tmp_path):
    def write_pool(path, offset):
        boxes = [gt_instances.boxes + offset for gt_instances in synthetic_dataset.ground_truth]
        write_proposals(path, build_proposal_set(synthetic_dataset.images, boxes))

    def prepare_run(directory):
        overrides = [
            *("DATASETS.CUSTOM.TRAIN_JSON", str(directory / "a.json"), "DATASETS.CUSTOM.TRAIN_IMAGES", str(directory)),
            *("DATASETS.PROPOSAL_FILES_TRAIN", (str(directory / "a.h5"),), "SOLVER.MAX_ITER", 1, *NO_RERANKER),
        ]
        return prepare(build_config(tmp_path / "run", *overrides), resume=True)

    original_directory = shutil.copytree(synthetic_dataset.image_root, tmp_path / "original")
    shutil.copy(synthetic_dataset.source, original_directory / "a.json")
    write_pool(original_directory / "a.h5", offset=0)
    prepare_run(original_directory).run()
    assert prepare_run(shutil.copytree(original_directory, tmp_path / "moved")).plan.resume_checkpoint

    write_pool(original_directory / "a.h5", offset=0.5)
    labels = json.loads(Path(synthetic_dataset.source).read_text())
    labels["annotations"][0]["bbox"][2] -= 1
    (original_directory / "a.json").write_text(json.dumps(labels))
    with pytest.raises(InputError, match="labels of DATASETS.CUSTOM.TRAIN_JSON .* DATASETS.PROPOSAL_FILES_TRAIN"):
        prepare_run(original_directory)


def test_resume_finds_checkpoint_of_stage_that_config_does_not_run(build_config, trained_directory, tmp_path):
    shutil.copytree(trained_directory / "stage1_windows", tmp_path / "stage1_windows")
    with pytest.raises(InputError, match="stage1_windows.* cannot be resumed|MODEL.DEEPBOX.KIND"):
        prepare(build_config(tmp_path, *TINY_PLUS_OVERRIDES), resume=True)


@pytest.mark.parametrize("has_tag_file", [False, True])
def test_resume_reports_missing_checkpoint(build_config, tmp_path, caplog, monkeypatch, has_tag_file):
    if has_tag_file:
        (tmp_path / "last_checkpoint").write_text("model_final.pth")
    monkeypatch.setattr(logging.getLogger("deepbox_d2"), "propagate", True)  # `setup_logger` disables it
    assert training_plan.plan_training(build_config(tmp_path), resume=True, world_size=1).resume_checkpoint is None
    assert f"--resume found no checkpoint in {tmp_path}" in caplog.text
