import json
import shutil
from pathlib import Path

import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.evaluation import inference_on_dataset
from helpers import NO_DETECTOR, build_overrides, read_evaluations

from deepbox_d2 import InputError, read_proposals
from deepbox_d2.metrics.recall import measure_recall
from deepbox_d2.ops.threads import use_single_thread
from deepbox_d2.plugin.evaluation.evaluators import DetectionAPEvaluator, ProposalRecallEvaluator
from deepbox_d2.plugin.loaders import build_test_loader
from deepbox_d2.plugin.main import prepare


@pytest.fixture
def run_evaluation(build_config, trained_directory, tmp_path):
    def run_eval_only(*overrides, weights=trained_directory / "model_final.pth"):
        return prepare(build_config(tmp_path, "MODEL.WEIGHTS", str(weights), *overrides), eval_only=True).run()

    return run_eval_only


@pytest.fixture
def coco_labels(synthetic_dataset):
    return json.loads(Path(synthetic_dataset.source).read_text())


def write_test_labels(directory, coco_labels):
    """Write a COCO JSON, and return the overrides that make it the test set."""
    path = directory / "edited.json"
    path.write_text(json.dumps(coco_labels))
    return "DATASETS.CUSTOM.TEST_JSON", str(path)


def read_detections(result):
    return json.loads(Path(result["outputs"], "coco_instances_results.json").read_text())


def test_eval_only_loads_final_checkpoint_and_appends_to_results(
    build_config, trained_directory, tmp_path, synthetic_dataset
):
    for name in ("model_final.pth", "results.json"):
        shutil.copy(trained_directory / name, tmp_path)
    prepare(build_config(tmp_path), eval_only=True).run()
    training_result, result = read_evaluations(tmp_path)
    assert training_result == read_evaluations(trained_directory)[0]
    assert result["checkpoint"] == str(tmp_path / "model_final.pth")
    assert result["iteration"] == 12
    assert result["recall"] == training_result["recall"]
    assert result["detection"] == training_result["detection"]
    assert read_detections(result) == read_detections(training_result)

    source = result["proposals"]["source"]
    assert source["proposer"] == "edgeboxes"
    pool = read_proposals(source["files"])
    assert result["recall"]["before"] == measure_recall(pool, synthetic_dataset).compute_metrics()
    saved_proposals = read_proposals(Path(result["outputs"], "proposals.h5"))
    saved_metrics = measure_recall(saved_proposals, synthetic_dataset).compute_metrics()
    assert saved_metrics["ar@100"] == result["recall"]["after"]["ar@100"]
    assert saved_metrics["ar@1000"] is None


def test_eval_only_prefers_model_weights_to_final_checkpoint(run_evaluation, trained_directory):
    (result,) = run_evaluation(weights=trained_directory / "model_0000004.pth")
    assert result["iteration"] == 5


def test_eval_only_loads_reranker_from_checkpoint_or_weights_file(run_evaluation, trained_directory):
    reranker_path = str(trained_directory / "reranker.safetensors")
    (from_checkpoint,) = run_evaluation(*NO_DETECTOR)
    (from_weights_file,) = run_evaluation(*NO_DETECTOR, "MODEL.DEEPBOX.WEIGHTS", reranker_path, weights="")
    assert from_checkpoint["recall"] == from_weights_file["recall"] == read_evaluations(trained_directory)[0]["recall"]
    (at_other_scales,) = run_evaluation(*NO_DETECTOR, "MODEL.DEEPBOX.TEST_SCALES", (100, 300))
    assert at_other_scales["recall"] != from_weights_file["recall"]


def test_eval_only_rejects_weights_that_leave_parameters_untrained(run_evaluation, trained_directory, tmp_path):
    checkpoint = torch.load(trained_directory / "model_final.pth")
    del checkpoint["model"]["proposal_generator.network.head.fc3.bias"]
    torch.save(checkpoint, tmp_path / "missing_key.pth")
    torch.save({"model": checkpoint["model"]}, tmp_path / "no_metadata.pth")
    expected_messages = {
        "": "model_final.pth does not exist. Train first",
        trained_directory / "stage2_hard_negatives/model_final.pth": "untrained.*missing keys backbone",
        trained_directory / "reranker.safetensors": "belongs in MODEL.DEEPBOX.WEIGHTS",
        tmp_path / "missing_key.pth": "untrained.*missing keys head.fc3.bias",
        tmp_path / "no_metadata.pth": "cannot be read as a deepbox_d2 checkpoint",
    }
    for weights, message in expected_messages.items():
        with pytest.raises(InputError, match=message):
            run_evaluation(weights=weights)
    with pytest.raises(InputError, match="MODEL.ROI_BOX_HEAD.FC_DIM is 9, but was 128"):
        run_evaluation("MODEL.ROI_BOX_HEAD.FC_DIM", 9)
    assert not (tmp_path / "results.json").exists()


def test_unlabeled_dataset_gets_detections_in_its_category_ids(
    run_evaluation, coco_labels, trained_directory, tmp_path
):
    del coco_labels["annotations"]
    for category in coco_labels["categories"]:
        category["id"] = 100 - category["id"]

    (result,) = run_evaluation(*write_test_labels(tmp_path, coco_labels))
    assert "detection" not in result
    original_detections = read_detections(read_evaluations(trained_directory)[0])
    expected = [{**entry, "category_id": 100 - entry["category_id"]} for entry in original_detections]
    assert expected
    assert read_detections(result) == expected


def test_eval_only_rejects_classes_unknown_to_detector(run_evaluation, coco_labels, tmp_path):
    coco_labels["categories"][0]["name"] = "zebra"
    with pytest.raises(InputError, match="not trained on: zebra"):
        run_evaluation(*write_test_labels(tmp_path, coco_labels))


def test_test_datasets_get_separate_output_directories(run_evaluation, synthetic_dataset):
    register_coco_instances("sliced", {}, synthetic_dataset.source, str(synthetic_dataset.image_root))
    no_custom_datasets = build_overrides(
        "DATASETS.CUSTOM", TRAIN_JSON="", TRAIN_IMAGES="", TEST_JSON="", TEST_IMAGES=""
    )
    results = run_evaluation(*no_custom_datasets, "DATASETS.TEST", ("sliced[:2]", "sliced[2:]"))
    assert [{entry["image_id"] for entry in read_detections(result)} for result in results] == [{1, 2}, {3, 4, 5, 6}]
    DatasetCatalog.remove("sliced")
    MetadataCatalog.remove("sliced")


def test_evaluators_work_with_stock_inference_on_dataset(build_config, trained_directory, tmp_path):
    run = prepare(build_config(tmp_path, "MODEL.WEIGHTS", str(trained_directory / "model_final.pth")), eval_only=True)
    (expected,) = run.run()
    (split,) = run.test_splits
    dataset = split.dataset
    evaluators = [
        ProposalRecallEvaluator("after", dataset, split.pool.origin),
        DetectionAPEvaluator(dataset, dataset.classes, dataset.category_ids, tmp_path / "detections.json"),
    ]
    with use_single_thread():  # as in run_inference, so that the rounding is the same
        actual = inference_on_dataset(run.model, build_test_loader(run.cfg, split), evaluators)
    assert actual == {"after": expected["recall"]["after"], "detection": expected["detection"]}
    assert json.loads((tmp_path / "detections.json").read_text()) == read_detections(expected)
