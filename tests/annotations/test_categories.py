import pytest
from helpers import write_coco

from deepbox_d2 import InputError
from deepbox_d2.annotations import read_coco
from deepbox_d2.annotations.categories import find_unseen_classes, select_classes
from deepbox_d2.models import model_card


def build_dataset(directory, classes):
    return read_coco(write_coco(directory / "a.json", [(1, "a.jpg", 100, 80)], [], classes))


def test_class_names_match_in_any_spelling(tmp_path):
    classes = ["Person", "DINING_TABLE", "potted-plant", "tv/monitor", "Motor\u00a0Bike", "TV", "fork", "Cafe\u0301"]
    dataset = build_dataset(tmp_path, classes)
    assert select_classes(dataset, None, "voc") == select_classes(dataset, None, "VOC") == [6, 7]
    assert select_classes(dataset, "person, café, motorcycle", None) == [0, 4, 7]
    assert find_unseen_classes(dataset, ["person", "diningtable", "pottedplant", "tvmonitor"]) == [4, 6, 7]


def test_short_class_names_are_not_merged(tmp_path):
    dataset = build_dataset(tmp_path, ["a", "A", "1-2", "12", "B-", "B"])
    assert select_classes(dataset, "a,12,B", None) == [0, 3, 5]


def test_numbered_classes_are_not_compared_with_names(tmp_path):
    dataset = build_dataset(tmp_path, ["0", "1"])
    assert find_unseen_classes(dataset, ["0"]) == select_classes(dataset, "1", None) == [1]
    with pytest.raises(InputError, match="a.json: its classes are numbers"):
        select_classes(dataset, None, "voc")
    with pytest.raises(InputError, match="a.json: its classes are numbers"):
        find_unseen_classes(dataset, ["person"])


def test_no_class_is_unseen_for_weights_with_teachers(tmp_path):
    card = model_card.ModelCard.from_dict({"classes": ["cat"], "teachers": ["detr", "sam"], "earlier_classes": None})
    with pytest.raises(InputError, match=r"teachers \(detr, sam\) that have seen every class.*human labels only"):
        model_card.find_unseen_classes(build_dataset(tmp_path, ["fork"]), card)
