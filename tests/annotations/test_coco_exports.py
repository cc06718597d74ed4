"""COCO JSON as labeling tools export it."""

import json

import numpy as np
import pytest
from helpers import write_coco
from PIL import Image
from pycocotools import mask

from deepbox_d2 import InputError
from deepbox_d2.annotations import read_coco

BOX_XYXY = [10, 20, 60, 70]
BOX_XYWH = [10, 20, 50, 50]
DIAMOND = [35, 20, 60, 45, 35, 70, 10, 45]


def read_dataset(directory, fields=None, image_fields=None, **content):
    """Read a dataset of one annotation in a 100×80 image."""
    image = {"id": 1, "file_name": "a.png", "width": 100, "height": 80, **(image_fields or {})}
    annotation = {"image_id": 1, "category_id": 1, **({"bbox": BOX_XYWH} if fields is None else fields)}
    content = {"images": [image], "annotations": [annotation], "categories": [{"id": 1, "name": "thing"}], **content}
    (directory / "a.json").write_text(json.dumps(content))
    return read_coco(directory / "a.json", directory)


def encode_box_mask():
    binary_mask = np.zeros((80, 100), np.uint8, order="F")
    binary_mask[20:70, 10:60] = 1
    return {"size": [80, 100], "counts": mask.encode(binary_mask)["counts"].decode()}


@pytest.mark.parametrize(
    "fields",
    [
        {"segmentation": [DIAMOND]},
        {"segmentation": DIAMOND, "bbox": None},
        {"segmentation": [[10, 20, 15, 20, 15, 25], [55, 65, 60, 65, 60, 70]], "bbox": []},
        {"segmentation": [[[35, 20], [60, 45], [35, 70], [10, 45]]], "bbox": [0, 0, 0, 0]},
        {"segmentation": encode_box_mask()},
        {"segmentation": {"size": [80, 100], "counts": [820, *[50, 30] * 49, 50, 3210]}},
        {"bbox": BOX_XYXY, "bbox_mode": 0},
        {"bbox": [0, 0, 9, 9], "segmentation": [DIAMOND], "attributes": {"rotation": 45}},
        {"bbox": [0, 0, 9, 9], "segmentation": [DIAMOND], "rotation": 45},
    ],
)
def test_read_coco_derives_box_from_other_geometry(tmp_path, fields):
    assert read_dataset(tmp_path, fields).ground_truth[0].boxes.tolist() == [BOX_XYXY]


@pytest.mark.parametrize(
    ("degrees", "expected_box"),
    [(90.0, [40, 20, 60, 80]), ("270", [40, 20, 60, 80]), (-30, [19.019, 26.340, 80.981, 73.660])],
)
def test_read_coco_encloses_cvat_rotated_box(tmp_path, degrees, expected_box):
    fields = {"bbox": [20, 40, 60, 20], "segmentation": [], "attributes": {"occluded": False, "rotation": degrees}}
    np.testing.assert_allclose(read_dataset(tmp_path, fields).ground_truth[0].boxes, [expected_box], atol=1e-3)


@pytest.mark.parametrize(
    "fields",
    [
        {"rotation": 30},
        {"angle": 0.5},
        {"attributes": {"rotation": 30}, "segmentation": [[10, 20, 60, 20, 60, 70, 10, 70]]},
    ],
)
def test_read_coco_rejects_ambiguous_rotation(tmp_path, fields):
    with pytest.raises(InputError, match="a.json.*image 1.*rotat"):
        read_dataset(tmp_path, {"bbox": BOX_XYWH, **fields})


@pytest.mark.parametrize(
    ("fields", "expected_flags"),
    [
        ({"ignore": 1}, (True, False)),
        ({"ignore": True, "iscrowd": 0}, (True, False)),
        ({"iscrowd": "true"}, (True, False)),
        ({"attributes": {"ignore": True}}, (True, False)),
        ({"attributes": {"difficult": True}}, (False, True)),
        ({"ignore": "0", "iscrowd": "False", "difficult": None}, (False, False)),
    ],
)
def test_read_coco_parses_flags(tmp_path, fields, expected_flags):
    gt_instances = read_dataset(tmp_path, {"bbox": BOX_XYWH, **fields}).ground_truth[0]
    assert (gt_instances.crowd.item(), gt_instances.difficult.item()) == expected_flags


@pytest.mark.parametrize("image_fields", [{"width": None, "height": None}, {"width": "", "height": ""}, {"height": 0}])
def test_read_coco_reads_unknown_size_from_image(tmp_path, image_fields):
    assert read_dataset(tmp_path, image_fields=image_fields).images == [(1, "a.png", 0, 0)]
    Image.new("RGB", (90, 70)).save(tmp_path / "a.png")
    assert read_dataset(tmp_path, image_fields=image_fields).images == [(1, "a.png", 90, 70)]


@pytest.mark.parametrize(
    "file_name",
    [
        "..\\..\\media\\upload\\5\\camera\\a b.png",
        "C:\\Users\\me\\camera\\a b.png",
        "/data/local-files/?d=camera/a%20b.png",
        "s3://bucket/camera/a b.png",
    ],
)
def test_read_coco_locates_image_by_trailing_part_of_path(tmp_path, file_name):
    (tmp_path / "camera").mkdir()
    for path in (tmp_path / "camera/a b.png", tmp_path / "a b.png"):
        path.touch()
    assert read_dataset(tmp_path, image_fields={"file_name": file_name}).images[0].file_name == "camera/a b.png"


@pytest.mark.parametrize(("directory_name", "expected_name"), [("train", "a.png"), ("val", "train/a.png")])
def test_read_coco_does_not_substitute_image_of_another_split(tmp_path, directory_name, expected_name):
    for split_name in ("train", "val"):
        (tmp_path / split_name).mkdir()
        (tmp_path / split_name / "a.png").touch()
    path = write_coco(tmp_path / "a.json", [(1, "train/a.png", 9, 9)], [])
    assert read_coco(path, tmp_path / directory_name).images[0].file_name == expected_name


def test_read_coco_does_not_assign_one_file_to_two_images(tmp_path):
    (tmp_path / "a.png").touch()
    path = write_coco(tmp_path / "a.json", [(1, "left/a.png", 9, 9), (2, "right/a.png", 9, 9)], [])
    assert [image.file_name for image in read_coco(path, tmp_path).images] == ["left/a.png", "right/a.png"]


@pytest.mark.parametrize(
    ("json_name", "image_directory"),
    [("annotations/instances_default.json", "images/default"), ("valid/_annotations.coco.json", "valid")],
)
def test_read_coco_finds_image_directory_of_export(tmp_path, json_name, image_directory):
    image_path = tmp_path / image_directory / "a.png"
    for path in (image_path, tmp_path / json_name):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert read_coco(write_coco(tmp_path / json_name, [(1, "a.png", 9, 9)], [])).image_paths == [image_path]


def test_read_coco_matches_ids_of_different_types(tmp_path):
    fields = {"bbox": BOX_XYWH, "image_id": "1", "category_id": 7}
    dataset = read_dataset(tmp_path, fields, categories=[{"id": "7", "name": "cat"}, {"id": "2", "name": "dog"}])
    assert (dataset.classes, dataset.category_ids) == (["dog", "cat"], [2, 7])
    assert dataset.ground_truth[0].classes.tolist() == [1]


def test_read_coco_names_classes_by_id_without_categories(tmp_path):
    assert read_dataset(tmp_path, categories=[]).classes == ["1"]
    with pytest.raises(InputError, match="a.json: the category with the id 1 has no name"):
        read_dataset(tmp_path, categories=[{"id": 1, "name": None}, {"id": 2, "name": "dog"}])
