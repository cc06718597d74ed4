import json

import pytest
from helpers import write_coco, write_voc

from deepbox_d2 import InputError
from deepbox_d2.annotations import read_annotations
from deepbox_d2.annotations.categories import select_classes


@pytest.fixture
def coco_path(tmp_path):
    return write_coco(tmp_path / "a.json", [(5, "é/a.jpg", 100, 80)], [(5, [10, 20, 30.5, 40], {})], ("tv", "zebra"))


@pytest.fixture
def voc_image_set(tmp_path):
    return write_voc(tmp_path, {"000001": [("dog", (11, 21, 40, 60), False), ("cat", (1, 1, 9, 9), True)]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_coco_accepts_labeling_tool_variants(coco_path, encoding):
    content = json.loads(coco_path.read_text())
    content["annotations"] = [{"image_id": 5, "category_id": 1, "bbox": [10.0, "20", 30.5, 40], "segmentation": [[]]}]
    content["images"][0] |= {"id": 5.0, "width": 100.0, "file_name": "é\\a.jpg"}
    coco_path.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding=encoding, newline="\r\n")
    dataset = read_annotations(coco_path)
    assert dataset.images == [(5, "é/a.jpg", 100, 80)]
    assert str(dataset.images[0].id) == "5"
    assert [column.tolist() for column in dataset.ground_truth[0]] == [
        [[10, 20, 40.5, 60]],
        [0],
        [False],
        [False],
        [1220],
    ]


@pytest.mark.parametrize(
    ("mutate_content", "message"),
    [
        (lambda content: content["annotations"][0].update(image_id=6), "image_id 6"),
        (lambda content: content["annotations"][0].update(category_id=0), "category_id 0"),
        (lambda content: content["annotations"][0].update(bbox=[]), r"not \[x, y, w, h\]"),
        (lambda content: content["annotations"][0].update(bbox=[9, 9, -3, 4]), "negative"),
        (lambda content: content["images"][0].pop("file_name"), "missing key 'file_name'"),
        (lambda content: content["images"][0].update(width=-1), "invalid size"),
        (lambda content: content["images"].append(content["images"][0]), "several images have the id 5"),
        (lambda content: content["categories"].append(content["categories"][0]), "several categories have the id 1"),
    ],
)
def test_read_coco_reports_cause_of_invalid_content(coco_path, mutate_content, message):
    content = json.loads(coco_path.read_text())
    mutate_content(content)
    coco_path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"a.json.*{message}"):
        read_annotations(coco_path)


def test_read_voc_accepts_labeling_tool_variants_and_keeps_difficult(tmp_path, voc_image_set):
    xml_path = tmp_path / "Annotations/000001.xml"
    text = (
        xml_path.read_text()
        .replace("<difficult>0</difficult>", "")
        .replace(">40<", "> 40.5 <")
        .replace("dog", "\n dog")
    )
    xml_path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    voc_image_set.write_bytes(b"\xef\xbb\xbf\r\n000001 \r\n\r\n")
    dataset = read_annotations(voc_image_set)
    assert (dataset.images, dataset.classes) == ([("000001", "000001.jpg", 100, 80)], ["cat", "dog"])
    assert dataset.ground_truth[0].boxes.tolist() == [[10, 20, 40.5, 60], [0, 0, 9, 9]]
    assert dataset.ground_truth[0].difficult.tolist() == [False, True]


def test_read_voc_finds_png_images(tmp_path, voc_image_set):
    (tmp_path / "JPEGImages/000001.PNG").touch()
    assert read_annotations(voc_image_set).image_paths == [tmp_path / "JPEGImages/000001.PNG"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmin>11</xmin>", "", "<bndbox> has no <xmin>"),
        (">40<", ">40,5<", "40,5"),
        ("</annotation>", "", "no element found"),
        ("<difficult>1", "<difficult>maybe", "difficult.*maybe"),
    ],
)
def test_read_voc_reports_cause_of_invalid_content(tmp_path, voc_image_set, old, new, message):
    xml_path = tmp_path / "Annotations/000001.xml"
    xml_path.write_text(xml_path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"000001.xml.*{message}"):
        read_annotations(voc_image_set)


def test_select_classes_accepts_class_and_group_names(coco_path):
    dataset = read_annotations(coco_path)
    assert select_classes(dataset, None, None) is None
    assert select_classes(dataset, "voc", None) == select_classes(dataset, None, " zebra") == [0]
    assert select_classes(dataset, None, "voc") == [1]
    with pytest.raises(InputError, match="no category zerba"):
        select_classes(dataset, "zerba", None)
