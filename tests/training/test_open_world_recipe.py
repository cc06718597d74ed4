import importlib
import json

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image

HUMAN_BOX, DETR_BOX, SAM_BOX = [10, 10, 50, 50], [60, 10, 90, 40], [20, 60, 40, 90]
HUMAN_LABELS = {"boxes": [[0.1, 0.1, 0.5, 0.5]], "crowd_boxes": []}
IMAGE = np.zeros((100, 100, 3), np.uint8)


@pytest.fixture
def import_recipe_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/open_world")
    return importlib.import_module


@pytest.fixture
def teacher_labels(import_recipe_module):
    """Each teacher has one new object, duplicates of the others, and a row that its filter removes."""
    detr_rows = [[11, 11, 50, 50, 0.99, 1], [*DETR_BOX, 0.8, 2], [0, 0, 5, 5, 0.2, 3]]
    sam_boxes = [SAM_BOX, [61, 10, 90, 40], [10, 10, 49, 50], [0, 70, 100, 90]]  # the last spans the image
    sam_rows = [[*box, 0.95, 0.95, 0.8, 0] for box in sam_boxes]
    outlines = np.array([[[10, 10], [50, 10], [30, 50]]] * 2, np.float16)
    return import_recipe_module("teacher_labels").TeacherLabels(
        np.array(detr_rows, np.float32), np.array(sam_rows, np.float32), outlines, np.array([0, 1])
    )


def test_human_labels_replace_detr_and_both_replace_sam(import_recipe_module, teacher_labels):
    merge_labels = import_recipe_module("teacher_labels").merge_labels
    sample = merge_labels(IMAGE, HUMAN_LABELS, teacher_labels, use_detr=True)
    np.testing.assert_allclose(sample.boxes, [HUMAN_BOX, DETR_BOX, SAM_BOX])
    np.testing.assert_allclose(sample.confidences, [[1, 1], [0.8**3, 1], [0, 1]], rtol=1e-6)
    assert merge_labels(IMAGE, HUMAN_LABELS, teacher_labels, use_detr=False).confidences[:, 0].tolist() == [1, 0, 0]


def test_training_batches_have_their_boxes_inside_the_images(import_recipe_module, teacher_labels, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.jpg")
    np.savez(tmp_path / "a.jpg.npz", **teacher_labels._asdict())
    (tmp_path / "human_labels.json").write_text(json.dumps({"classes": [], "images": {"a.jpg": HUMAN_LABELS}}))
    dataset = import_recipe_module("training_data").OpenWorldDataset(tmp_path, tmp_path, sizes=(128,), batch_size=200)
    images, targets = next(iter(dataset))
    height, width = images.shape[1:3]
    assert (height, width) in dataset.input_shapes and len(images) == len(targets.boxes) == 200
    assert (
        (targets.boxes >= 0).all()
        and (targets.boxes[..., 2] <= width).all()
        and (targets.boxes[..., 3] <= height).all()
    )
    has_area = (targets.boxes[..., 2:] > targets.boxes[..., :2]).all(-1)
    assert has_area.equal(targets.confidences[..., 1] > 0) and has_area.sum() > 400
