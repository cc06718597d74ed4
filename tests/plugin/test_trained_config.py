"""Inference uses the settings that a checkpoint was trained with."""

import shutil

import pytest
import torch
import yaml
from helpers import CONFIGS, NO_DETECTOR, read_evaluations

from deepbox_d2 import Detector, InputError
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.main import prepare

SHAPES_CONFIG = CONFIGS / "cpu/shapes.yaml"
REGRESSION_WEIGHTS = (30.0, 30.0, 15.0, 15.0)
TRAINING_OVERRIDES = (
    *("MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS", REGRESSION_WEIGHTS, "MODEL.ROI_BOX_HEAD.POOLER_TYPE", "ROIAlignV2"),
    *("INPUT.MIN_SIZE_TRAIN", (96,), "INPUT.MIN_SIZE_TEST", 96, "MODEL.DEEPBOX.TEST_SCALES", (128,)),
    *("PROPOSALS.PROPOSER", "grid", "PROPOSALS.GRID.MAX_BOXES", 200, "PROPOSALS.TOP_K", 30),
)


@pytest.fixture(scope="module")
def run_directory(build_config, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("overridden")
    job = prepare(build_config(output_directory, *TRAINING_OVERRIDES))
    (output_directory / "config.yaml").write_text(job.cfg.dump())
    job.run()
    return output_directory


@pytest.fixture(params=[1, 2], ids=["version1", "version2"])
def checkpoint_path(request, run_directory, tmp_path, convert_to_version_1):
    """A copy of the final checkpoint: of version 1 with its config.yaml, or of version 2 without."""
    path = shutil.copy(run_directory / "model_final.pth", tmp_path / "model_final.pth")
    if request.param == 1:
        convert_to_version_1(path)
        shutil.copy(run_directory / "config.yaml", tmp_path)
    return path


def write_config(path, **nodes):
    path.write_text(yaml.safe_dump({"_BASE_": str(SHAPES_CONFIG), **nodes}))
    return path


def assert_detections_equal(actual, expected):
    assert actual.boxes.tolist() == expected.boxes.tolist() != []
    assert actual.scores.tolist() == expected.scores.tolist()


def test_eval_only_without_training_overrides_gives_metrics_of_training_run(
    build_config, run_directory, checkpoint_path
):
    (expected,) = read_evaluations(run_directory)
    (actual,) = prepare(build_config(checkpoint_path.parent), eval_only=True).run()
    assert (actual["recall"], actual["detection"]) == (expected["recall"], expected["detection"])


@pytest.mark.parametrize("config_name", ["cpu/shapes.yaml", "voc/deepbox_edgebox.yaml"])
def test_detector_takes_settings_from_checkpoint(run_directory, checkpoint_path, synthetic_dataset, config_name):
    image_path, boxes = synthetic_dataset.image_paths[0], synthetic_dataset.ground_truth[0].boxes
    expected = Detector.load(run_directory / "config.yaml")(image_path, boxes)
    assert_detections_equal(Detector.load(config_name, checkpoint_path)(image_path, boxes), expected)


@pytest.mark.parametrize("size", [160, 200], ids=["value of the file", "other value"])
def test_override_of_test_time_key_takes_effect(checkpoint_path, size):
    cfg = Detector.load(SHAPES_CONFIG, checkpoint_path, ["INPUT.MIN_SIZE_TEST", size]).cfg
    assert (cfg.INPUT.MIN_SIZE_TEST, tuple(cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS)) == (size, REGRESSION_WEIGHTS)


def test_test_time_key_takes_effect_from_user_file_or_assignment(checkpoint_path, tmp_path):
    cfg = load_config(write_config(tmp_path / "large.yaml", INPUT={"MIN_SIZE_TEST": 200}), weights=checkpoint_path)
    cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST = 0.6
    cfg = Detector(cfg).cfg
    assert (cfg.INPUT.MIN_SIZE_TEST, cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST) == (200, 0.6)
    assert tuple(cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS) == REGRESSION_WEIGHTS


def test_user_file_that_training_overrode_does_not_replace_settings(build_config, checkpoint_path, tmp_path):
    (tmp_path / "complete.yaml").write_text(build_config(tmp_path).dump())
    cfg = Detector.load(tmp_path / "complete.yaml").cfg
    assert (cfg.INPUT.MIN_SIZE_TEST, tuple(cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS)) == (96, REGRESSION_WEIGHTS)


def test_shipped_config_does_not_replace_settings_from_user_file(synthetic_dataset, tmp_path):
    config_path = write_config(
        tmp_path / "small.yaml",
        MODEL={"PROPOSAL_GENERATOR": {"NAME": "PrecomputedProposals"}},
        INPUT={"MIN_SIZE_TRAIN": [96], "MIN_SIZE_TEST": 96},
        DATASETS={
            "CUSTOM": {"TRAIN_JSON": synthetic_dataset.source, "TRAIN_IMAGES": str(synthetic_dataset.image_root)}
        },
        SOLVER={"MAX_ITER": 1},
    )
    overrides = ["OUTPUT_DIR", str(tmp_path / "run")]
    prepare(load_config(config_path, overrides)).run()
    cfg = Detector.load(SHAPES_CONFIG, overrides=overrides).cfg
    assert (cfg.INPUT.MIN_SIZE_TEST, cfg.MODEL.PROPOSAL_GENERATOR.NAME) == (96, "PrecomputedProposals")


def test_reranker_that_training_overrode_does_not_replace_that_of_checkpoint(
    synthetic_dataset, trained_directory, tmp_path
):
    custom_node = {"TRAIN_JSON": synthetic_dataset.source, "TRAIN_IMAGES": str(synthetic_dataset.image_root)}
    config_path = write_config(
        tmp_path / "paper.yaml",
        MODEL={"DEEPBOX": {"WEIGHTS": "paper"}},
        DATASETS={"CUSTOM": custom_node},
        SOLVER={"MAX_ITER": 1},
        OUTPUT_DIR=str(tmp_path / "run"),
    )
    run = prepare(load_config(config_path, ["MODEL.DEEPBOX.WEIGHTS", str(trained_directory / "reranker.safetensors")]))
    run.run()
    assert Detector.load(config_path).cfg.MODEL.DEEPBOX.CHANNELS == run.cfg.MODEL.DEEPBOX.CHANNELS == (16, 32)
    assert Detector.load(config_path, overrides=["MODEL.DEEPBOX.WEIGHTS", "paper"]).cfg.MODEL.DEEPBOX.WEIGHTS == "paper"


def test_other_shipped_config_selects_proposals_only(checkpoint_path):
    cfg = Detector.load("baselines/selective_search_2000.yaml", checkpoint_path).cfg
    assert (cfg.PROPOSALS.PROPOSER, cfg.PROPOSALS.TOP_K) == ("selective-search", 2000)
    assert (cfg.MODEL.PROPOSAL_GENERATOR.NAME, cfg.INPUT.MIN_SIZE_TEST) == ("PrecomputedProposals", 96)


def test_rpn_and_its_anchors_are_restored(build_config, tmp_path):
    overrides = [
        *("MODEL.PROPOSAL_GENERATOR.NAME", "RPN", "MODEL.RPN.IN_FEATURES", ["conv5_3"]),
        *("MODEL.ANCHOR_GENERATOR.SIZES", [[8, 16, 24, 32, 48]], "SOLVER.MAX_ITER", 1),
    ]
    prepare(build_config(tmp_path, *overrides)).run()
    cfg = Detector(build_config(tmp_path)).cfg
    assert (cfg.MODEL.PROPOSAL_GENERATOR.NAME, cfg.MODEL.ANCHOR_GENERATOR.SIZES) == ("RPN", [[8, 16, 24, 32, 48]])


def test_changed_architecture_key_is_rejected(checkpoint_path):
    overrides = ["MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS", (10.0, 10.0, 5.0, 5.0)]
    with pytest.raises(InputError, match=r"MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS is \[10.0, .* but was \[30.0"):
        Detector.load(SHAPES_CONFIG, checkpoint_path, overrides)


def test_version_1_stage_checkpoint_uses_config_of_its_run(build_config, run_directory, tmp_path, convert_to_version_1):
    shutil.copytree(run_directory, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "stage1_windows/model_final.pth"
    convert_to_version_1(path)
    run = prepare(build_config(tmp_path, *NO_DETECTOR, "MODEL.WEIGHTS", str(path)), eval_only=True)
    assert run.model.proposal_generator.network.test_scales == [128]


def test_version_1_checkpoint_uses_config_that_another_detectron2_version_dumped(
    run_directory, tmp_path, convert_to_version_1
):
    path = shutil.copy(run_directory / "model_final.pth", tmp_path)
    convert_to_version_1(path)
    content = yaml.safe_load((run_directory / "config.yaml").read_text())
    del content["VIS_PERIOD"]  # as v0.6 lacks the main branch's top-level key FLOAT32_PRECISION
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(content))
    assert Detector.load(SHAPES_CONFIG, path).cfg.INPUT.MIN_SIZE_TEST == 96


@pytest.mark.parametrize("config_text", [None, "INPUT: {MIN_SIZE_TEST: 7}"], ids=["missing", "unrelated"])
def test_version_1_checkpoint_loads_without_config_of_its_run(
    trained_directory, tmp_path, config_text, convert_to_version_1
):
    path = shutil.copy(trained_directory / "model_final.pth", tmp_path)
    convert_to_version_1(path)
    if config_text:
        (tmp_path / "config.yaml").write_text(config_text)
    assert Detector.load(SHAPES_CONFIG, path).cfg.INPUT.MIN_SIZE_TEST == 160


@pytest.mark.parametrize("is_named", [False, True])
def test_outdated_final_checkpoint_is_rejected(build_config, trained_directory, tmp_path, is_named):
    final_path = shutil.copy(trained_directory / "model_final.pth", tmp_path)
    cfg = build_config(tmp_path, "MODEL.WEIGHTS", final_path if is_named else "")
    shutil.copy(final_path, tmp_path / "model_0000011.pth")
    assert prepare(cfg, eval_only=True).weights_metadata.iteration_count == 12

    torch.save({**torch.load(final_path), "iteration": 12}, tmp_path / "model_0000012.pth")
    with pytest.raises(InputError, match="model_final.pth is outdated.*model_0000012.pth"):
        prepare(cfg, eval_only=True)
