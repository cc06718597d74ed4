"""`Detector`, and the `detect` and `sweep` commands that use it."""

import json
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from detectron2.modeling import StandardROIHeads
from helpers import NO_DETECTOR, NO_RERANKER, read_evaluations
from PIL import Image
from torchvision.ops import box_iou

from deepbox_d2 import Detector, InputError
from deepbox_d2.cli import main
from deepbox_d2.plugin.main import prepare
from deepbox_d2.plugin.modeling import DeepBoxRCNN, FastRCNNROIHeads


@pytest.fixture(scope="module")
def run_directory(build_config, tmp_path_factory):
    """The OUTPUT_DIR of a partially trained detector, whose AP still depends on its proposals."""
    output_directory = tmp_path_factory.mktemp("detector")
    cfg = build_config(output_directory, "SOLVER.MAX_ITER", 120)
    prepare(cfg).run()
    (output_directory / "config.yaml").write_text(cfg.dump())
    return output_directory


@pytest.fixture
def run_evaluation(build_config, run_directory, tmp_path):
    def run_eval_only(*overrides):
        cfg = build_config(tmp_path / "evaluation", "MODEL.WEIGHTS", str(run_directory / "model_final.pth"), *overrides)
        (result,) = prepare(cfg, eval_only=True).run()
        return result

    return run_eval_only


@pytest.fixture
def run_command(run_directory, synthetic_dataset, tmp_path, monkeypatch):
    shutil.copytree(synthetic_dataset.image_root, tmp_path / "images")
    monkeypatch.chdir(tmp_path)

    def invoke_cli(command_line, exit_code=0):
        arguments = [*command_line.split(), "--config-file", str(run_directory / "config.yaml"), "--workers", "1"]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return invoke_cli


def read_detections(result):
    return json.loads(Path(result["outputs"], "coco_instances_results.json").read_text())


@pytest.mark.parametrize("reranker", ["", "plus"])
def test_saved_proposals_give_same_detections_as_reranking_in_model(run_evaluation, reranker):
    reranked = run_evaluation("MODEL.DEEPBOX.WEIGHTS", reranker)
    from_file = run_evaluation(*NO_RERANKER, "DATASETS.PROPOSAL_FILES_TEST", (reranked["outputs"] + "/proposals.h5",))
    not_reranked = run_evaluation(*NO_RERANKER)
    assert read_detections(reranked) == read_detections(from_file) != read_detections(not_reranked)


def test_detector_matches_evaluation(run_directory, synthetic_dataset):
    detector = Detector.load(run_directory / "config.yaml", run_directory / "model_final.pth")
    image_id, image_path = synthetic_dataset.images[1].id, synthetic_dataset.image_paths[1]
    detections = detector(image_path)
    expected = [entry for entry in read_detections(read_evaluations(run_directory)[0]) if entry["image_id"] == image_id]
    assert detections.scores.tolist() == [entry["score"] for entry in expected] != []
    category_ids = [detector.category_ids[index] for index in detections.classes]
    assert category_ids == [entry["category_id"] for entry in expected]
    assert detector.classes == synthetic_dataset.classes
    assert detector.draw(image_path, detections, 0).tobytes() != Image.open(image_path).tobytes()
    assert not len(detector(np.zeros((5, 5, 3), np.uint8)).boxes)


def test_detector_rejects_boxes_outside_image(run_directory, synthetic_dataset):
    detector = Detector.load(run_directory / "config.yaml")
    with pytest.raises(InputError, match="is out of bounds"):
        detector(synthetic_dataset.image_paths[1], [[0, 0, 900, 10]])


def test_detector_rejects_config_without_detector(run_directory):
    with pytest.raises(InputError, match="only a reranker"):
        Detector.load(run_directory / "config.yaml", overrides=NO_DETECTOR)


def test_roi_deduplication_preserves_predictions(run_directory, synthetic_dataset, monkeypatch):
    monkeypatch.setenv("DEEPBOX_PRECISION", "float32")
    detector = Detector.load(run_directory / "config.yaml")
    box_predictor = detector.model.roi_heads.box_predictor
    original_inference = box_predictor.inference
    recorded_predictions = []

    def record_predictions(predictions, proposals):
        recorded_predictions.append(torch.cat(predictions, 1))
        return original_inference(predictions, proposals)

    box_predictor.inference = record_predictions
    detector(synthetic_dataset.image_paths[0])
    monkeypatch.setattr(FastRCNNROIHeads, "_forward_box", StandardROIHeads._forward_box)
    detector(synthetic_dataset.image_paths[0])
    actual, expected = recorded_predictions
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("score_threshold", "nms_threshold"), [(0.001, 0.2), (0.02, 0.6)])
def test_nms_is_per_class_at_configured_thresholds(run_directory, synthetic_dataset, score_threshold, nms_threshold):
    overrides = "MODEL.ROI_HEADS.SCORE_THRESH_TEST", score_threshold, "MODEL.ROI_HEADS.NMS_THRESH_TEST", nms_threshold
    detections = Detector.load(run_directory / "config.yaml", overrides=overrides)(synthetic_dataset.image_paths[0])
    boxes = torch.from_numpy(detections.boxes)
    ious = box_iou(boxes, boxes)
    max_same_class_iou = max_cross_class_iou = 0
    for first, second in combinations(range(len(boxes)), 2):
        if detections.classes[first] == detections.classes[second]:
            max_same_class_iou = max(max_same_class_iou, ious[first, second])
        else:
            max_cross_class_iou = max(max_cross_class_iou, ious[first, second])
    assert detections.scores.min() > score_threshold
    assert nms_threshold - 0.19 < max_same_class_iou <= nms_threshold + 1e-4 < max_cross_class_iou


def test_detect_writes_and_draws_detector_results(run_command, run_directory):
    run_command("detect images -o detections.json --draw drawn --min-score 0.1")
    entries = json.loads(Path("detections.json").read_text())
    expected = Detector.load(run_directory / "config.yaml")("images/0002.png")
    image_entries = [entry for entry in entries if entry["image_id"] == "0002"]
    expected_scores = expected.scores[expected.scores > 0.1].tolist()
    assert [entry["score"] for entry in image_entries] == pytest.approx(expected_scores, abs=0.01)
    assert image_entries[0]["file_name"] == "0002.png"
    assert image_entries[0]["category"] == ["disc", "block", "wedge"][expected.classes[0]]
    assert len(list(Path("drawn").glob("*.png.boxes.jpg"))) == 6
    assert json.loads(run_command("detect images --min-score 0.1").stdout) == entries
    with_other_proposals = run_command("detect images --min-score 0.1 --model plus --proposer grid --top-k 5")
    assert json.loads(with_other_proposals.stdout) != entries


def test_detect_reports_unreadable_image_and_writes_other_results(run_command):
    Path("images/broken.jpg").write_text("no image")
    assert "broken.jpg" in run_command("detect images -o detections.json", exit_code=1).output
    assert len({entry["image_id"] for entry in json.loads(Path("detections.json").read_text())}) == 6


def test_sweep_matches_separate_evaluations_with_one_backbone_pass_per_image(
    run_command, run_evaluation, run_directory, monkeypatch
):
    monkeypatch.setenv("DEEPBOX_PRECISION", "float32")
    expected_aps = []
    for overrides in (NO_RERANKER, ()):
        for budget in (3, 40):
            result = run_evaluation(*overrides, "PROPOSALS.TOP_K", budget)
            expected_aps.append(result["detection"]["AP"])
    shutil.copy(result["outputs"] + "/proposals.h5", "reranked.h5")
    shutil.copy(run_directory / "reranker.safetensors", "custom.safetensors")

    original_extract_features = DeepBoxRCNN.extract_features
    backbone_calls = []

    def record_backbone_call(model, batched_inputs):
        backbone_calls.append(batched_inputs)
        return original_extract_features(model, batched_inputs)

    monkeypatch.setattr(DeepBoxRCNN, "extract_features", record_backbone_call)
    sources = "--source edgeboxes none --source edgeboxes custom.safetensors --source reranked.h5 none"
    output = run_command(f"sweep {sources} --budget 40 --budget 3 --timed-images 1 -o a.json --plot a.png").output
    rows = json.loads(Path("a.json").read_text())["rows"]
    assert [row["AP"] for row in rows] == pytest.approx(expected_aps + expected_aps[2:], abs=0.01)
    assert len(set(expected_aps)) == 4
    assert len(backbone_calls) == 6 + 2  # one per image, one for the warm-up and one for the timed image
    assert [row["seconds"]["proposer"] is None for row in rows] == [False] * 4 + [True] * 2
    assert "edgeboxes + custom.safetensors" in output
    assert Image.open("a.png").width > 500


def test_sweep_dataset_option_overrides_custom_test_set(run_command):
    run_command("sweep --source grid none --budget 3 --timed-images 1 --dataset custom_train[:2] -o a.json")
    results = json.loads(Path("a.json").read_text())
    assert (results["dataset"], results["images"]) == ("custom_train[:2]", 2)


def test_sweep_rejects_unknown_source(run_command):
    result = run_command("sweep --source edge none -o a.json", exit_code=1)
    assert "neither a proposal file nor a proposer" in result.output


def test_sweep_rejects_input_file_as_output(run_command, synthetic_dataset):
    result = run_command(f"sweep --source grid none -o {synthetic_dataset.source}", exit_code=1)
    assert "is also an input" in result.output
