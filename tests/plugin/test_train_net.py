"""tools/train_net.py as a subprocess."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import CONFIGS, ROOT, read_evaluations
from scipy.io import savemat

from deepbox_d2.annotations import read_coco


def run_train_net(config, *arguments, **environment):
    command = [sys.executable, ROOT / "tools/train_net.py", "--config-file", config, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})


def test_input_error_prints_one_line_without_traceback(tmp_path):
    result = run_train_net("deepbox_edgebox.yaml", "--eval-only", "OUTPUT_DIR", tmp_path)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"Error: {tmp_path}/model_final.pth does not exist")
    assert "Traceback" not in result.stderr


def build_short_run_overrides(train_dataset, test_dataset, output_directory):
    return (
        *("SOLVER.MAX_ITER", 1, "OUTPUT_DIR", output_directory),
        *("DATASETS.TRAIN", (f"{train_dataset}[:2]",), "DATASETS.TEST", (f"{test_dataset}[:2]",)),
    )


@pytest.fixture
def output_directory(tmp_path):
    yield tmp_path / "run"
    shutil.rmtree(tmp_path / "run", ignore_errors=True)  # a checkpoint is about 1 GB


def test_training_and_eval_only_agree_on_coco_images(samples_directory, output_directory):
    arguments = build_short_run_overrides("coco_2017_train", "coco_2017_val", output_directory)
    for flags in ((), ("--eval-only",)):
        result = run_train_net(
            CONFIGS / "deepbox_edgebox.yaml", *flags, *arguments, DETECTRON2_DATASETS=samples_directory / "datasets"
        )
        assert result.returncode == 0, result.stderr
        assert all(text in result.stdout for text in ("before reranking", "after reranking", "AP50"))
    training_result, eval_only_result = read_evaluations(output_directory)
    assert (training_result["recall"], training_result["detection"]) == (
        eval_only_result["recall"],
        eval_only_result["detection"],
    )
    assert (training_result["detection"]["protocol"], len(training_result["detection"]["categories"])) == ("COCO", 80)


TINY_MODEL_OVERRIDES = (
    *("INPUT.MIN_SIZE_TRAIN", (160,), "INPUT.MIN_SIZE_TEST", 160),
    *("MODEL.DEEPBOX.TRAIN_SCALES", (200,), "PROPOSALS.TOP_K", 50),
    *("MODEL.VGG.INIT_WEIGHTS", "", "MODEL.BACKBONE.FREEZE_AT", 0, "MODEL.ROI_BOX_HEAD.FC_DIM", 16),
)


@pytest.mark.parametrize(
    ("config", "train_dataset", "test_dataset", "proposer", "protocol"),
    [
        ("deepbox_selective_search.yaml", "coco_2017_train", "coco_2017_val", "selective-search", "COCO"),
        ("voc/deepbox_edgebox.yaml", "voc_2007_trainval", "voc_2007_test", "edgeboxes", "VOC07"),
    ],
)
def test_config_trains_and_evaluates_on_real_images(
    samples_directory, output_directory, config, train_dataset, test_dataset, proposer, protocol
):
    result = run_train_net(
        CONFIGS / config,
        *build_short_run_overrides(train_dataset, test_dataset, output_directory),
        *TINY_MODEL_OVERRIDES,
        DETECTRON2_DATASETS=samples_directory / "datasets",
    )
    assert result.returncode == 0, result.stderr
    (entry,) = read_evaluations(output_directory)
    assert (entry["proposals"]["source"]["proposer"], entry["detection"]["protocol"]) == (proposer, protocol)
    assert entry["recall"]["before"]["ceiling@0.5"] > 0.3


def test_mcg_config_reads_files_in_mcg_layout(samples_directory, tmp_path, output_directory):
    (tmp_path / "coco").symlink_to(samples_directory / "datasets/coco")
    for split in ("train", "val"):
        dataset = read_coco(tmp_path / f"coco/annotations/instances_{split}2017.json")[:2]
        for year_split, image, ground_truth in zip(
            ("train2014", "val2014"), dataset.images, dataset.ground_truth, strict=True
        ):
            proposal_directory = tmp_path / f"proposals/MCG-COCO-{year_split}-boxes"
            proposal_directory.mkdir(parents=True, exist_ok=True)
            boxes = np.vstack([ground_truth.boxes, [0, 0, 9, 9]])[:, [1, 0, 3, 2]] + np.array([1, 1, 0, 0])
            savemat(
                proposal_directory / f"COCO_{year_split}_{image.id:012d}.mat",
                {"boxes": boxes, "scores": np.ones((len(boxes), 1))},
            )
    arguments = build_short_run_overrides("coco_2017_train", "coco_2017_val", output_directory)
    result = run_train_net(
        CONFIGS / "deepbox_mcg.yaml", *arguments, *TINY_MODEL_OVERRIDES, DETECTRON2_DATASETS=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert read_evaluations(output_directory)[0]["recall"]["after"]["ar@100"] == 1
