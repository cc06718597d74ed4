import pytest
from helpers import write_coco, write_voc

from deepbox_d2 import InputError
from deepbox_d2.annotations import read_annotations

VALID_BOX = [10, 20, 30, 40]


def read_coco_boxes(directory, boxes):
    return read_annotations(write_coco(directory / "a.json", [(1, "a.jpg", 100, 80)], [(1, box, {}) for box in boxes]))


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([[0.1, 0.2, 0.5, 0.5]], "1 of 1 boxes are normalized"),
        ([VALID_BOX] * 3 + [[0.9, 0.8, 0.7, 0.6]], "1 of 4 boxes are normalized"),
        ([VALID_BOX, [90, 20, 40, 40], [200, 200, 40, 40]], "2 of 3 boxes are mostly outside"),
        ([[-50, -50, 60, 60]], "mostly outside"),
        ([[10, 20, 0, 0]], "width or height of 0"),
        ([[10, 20, 30, 40]] * 7 + [[40, 10, 70, 30]] * 3, r"would fit as \[x1, y1, x2, y2\]"),
    ],
)
def test_unusable_coco_boxes_are_rejected(tmp_path, boxes, message):
    with pytest.raises(InputError, match=f"a.json.*{message}.*a.jpg"):
        read_coco_boxes(tmp_path, boxes)


@pytest.mark.parametrize(("box", "message"), [((0.1, 0.2, 0.6, 0.7), "normalized"), ((150, 9, 190, 50), "outside")])
def test_unusable_voc_boxes_are_rejected(tmp_path, box, message):
    with pytest.raises(InputError, match=f"test.txt.*{message}"):
        read_annotations(write_voc(tmp_path, {"a": [("dog", box, False)]}))


def test_few_unusual_boxes_are_accepted(tmp_path):
    boxes = [VALID_BOX] * 10 + [[0, 0, 0.5, 1.5], [0, 0, 0, 0], [90, 20, 40, 40], [-5, -5, 110, 90]]
    assert len(read_coco_boxes(tmp_path, boxes).ground_truth[0].boxes) == len(boxes)
