"""The classes, labels and results.json that an evaluation reads, and the gathering of its results."""

import json

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from detectron2.utils import comm
from helpers import build_proposal_set, write_coco

from deepbox_d2 import InputError
from deepbox_d2.annotations import read_coco
from deepbox_d2.models.model_card import ModelCard
from deepbox_d2.plugin.data.datasets import load_dataset
from deepbox_d2.plugin.evaluation import evaluators, results
from deepbox_d2.plugin.evaluation.class_mapping import build_class_mapping, select_recall_classes


def build_dataset(directory, classes, annotated_ids):
    labels = [(1, [5, 5, 40, 40], {"category_id": category_id}) for category_id in annotated_ids]
    return read_coco(write_coco(directory / "a.json", [(1, "a.jpg", 99, 99)], labels, classes))


@pytest.fixture
def load_annotation_dict(synthetic_dataset):
    """A function that registers and loads a dataset with one annotation, in a 192×128 image of unrecorded size."""
    record = {"file_name": str(synthetic_dataset.image_paths[0]), "width": None, "height": None}
    DatasetCatalog.register("one_annotation", lambda: [record])

    def load_with_annotation(**fields):
        record["annotations"] = [{"category_id": 0, "bbox_mode": BoxMode.XYXY_ABS, **fields}]
        return load_dataset("one_annotation")

    yield load_with_annotation
    for catalog in (DatasetCatalog, MetadataCatalog):
        catalog.data.pop("one_annotation", None)


@pytest.mark.parametrize(
    ("detector_classes", "classes", "annotated_ids", "expected_mapping"),
    [
        (["aeroplane", "cat", "person"], ["Person", "airplane"], [1, 2], [1, -1, 0]),
        (["cell", "cell", "dust"], ["dust", "cell", "cell"], [1, 3], [2, 2, 0]),
        (["Cell", "cell"], ["cell", "Cell"], [1, 2], [1, 0]),
    ],
)
def test_class_mapping_matches_names(tmp_path, detector_classes, classes, annotated_ids, expected_mapping):
    dataset = build_dataset(tmp_path, classes, annotated_ids)
    assert build_class_mapping(detector_classes, dataset).tolist() == expected_mapping


def test_class_mapping_rejects_two_annotated_classes_of_one_name(tmp_path):
    with pytest.raises(InputError, match="two classes are named 'Cell'"):
        build_class_mapping(["cell"], build_dataset(tmp_path, ["cell", "Cell"], [1, 2]))


def test_unseen_only_excludes_seen_class_in_another_spelling(tmp_path):
    dataset = build_dataset(tmp_path, ["Person", "fork"], [1, 2])
    assert select_recall_classes(dataset, ModelCard(classes=["person"]), unseen_only=True) == [1]


def test_dataset_dicts_support_polygons_and_ignore_flag(load_annotation_dict):
    gt_instances = load_annotation_dict(segmentation=[[1, 2, 30, 4, 5, 60]], ignore=1).ground_truth[0]
    assert (gt_instances.boxes.tolist(), gt_instances.crowd.tolist()) == ([[1, 2, 30, 60]], [True])


@pytest.mark.parametrize(("box", "message"), [([0.1, 0.2, 0.6, 0.7], "normalized"), ([200, 9, 300, 50], "outside")])
def test_dataset_dicts_with_unusable_boxes_are_rejected(load_annotation_dict, box, message):
    with pytest.raises(InputError, match=f"one_annotation: 1 of 1 boxes.*{message}"):
        load_annotation_dict(bbox=box)


@pytest.mark.parametrize(
    "text",
    [
        "",
        '[{"image_id": 1}]',
        '{"evaluations": "abc"}',
        '{"evaluations": [], "notes": "kept"}',
        '{"evaluations": [{"AP": NaN}]}',
        '{"version": 2, "evaluations": []}',
    ],
)
def test_foreign_results_file_is_rejected_and_unchanged(tmp_path, text):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(InputError, match="results.json.*another OUTPUT_DIR"):
        results.append_result(tmp_path, {})
    assert (tmp_path / "results.json").read_text() == text


def test_read_results_returns_entries_and_writes_nothing(tmp_path):
    assert results.read_results(tmp_path / "new") == []
    assert not list(tmp_path.iterdir())
    (tmp_path / "results.json").write_text(json.dumps({"version": 1, "evaluations": [{"images": 6}]}))
    assert results.read_results(tmp_path) == [{"images": 6}]


def test_evaluator_does_not_gather_in_detectron2_process_group(tmp_path, monkeypatch):
    """Under NCCL, `comm.gather` creates a Gloo group with the default timeout of 30 minutes."""
    monkeypatch.delattr(comm, "gather")
    dataset = build_dataset(tmp_path, ["cell"], [1])
    pool = build_proposal_set(dataset.images, [[[5, 5, 45, 45]]])
    evaluator = evaluators.ProposalRecallEvaluator("before", dataset, {}, pool=pool)
    evaluator.process([{"image_id": 1}], [{}])
    assert evaluator.evaluate()["before"]["ar@100"] == 1
