import numpy as np
import pytest
from PIL import Image

from deepbox_d2 import InputError
from deepbox_d2.annotations import read_annotations

LABEL_LINE = "1 0.35 0.45 0.5 0.5"
EXPECTED_BOXES = [[20, 20, 120, 70]]


def write_yolo(directory, text=LABEL_LINE, image_directory="images/val", label_directory="labels/val"):
    """Write the 200×100 images a.jpg and b.png, and labels for a.jpg. Return the label directory."""
    for name in (image_directory, label_directory):
        (directory / name).mkdir(parents=True, exist_ok=True)
    for file_name in ("a.jpg", "b.png"):
        Image.new("RGB", (200, 100)).save(directory / image_directory / file_name)
    (directory / label_directory / "a.txt").write_text(text, encoding="utf-8")
    return directory / label_directory


@pytest.mark.parametrize(
    "text",
    [f"\ufeff{LABEL_LINE} \r\n\r\n", "1.0\t0.35\t0.45\t0.5\t0.5\t0.9", "1 0.35 0.2 0.6 0.45 0.35 0.7 0.1 0.45"],
    ids=["box", "confidence", "polygon"],
)
def test_yolo_labels_are_converted_to_pixels(tmp_path, text):
    dataset = read_annotations(write_yolo(tmp_path, text))
    assert dataset.images == [("a", "a.jpg", 200, 100), ("b", "b.png", 200, 100)]
    assert dataset.classes == ["0", "1"]
    assert [gt_instances.classes.tolist() for gt_instances in dataset.ground_truth] == [[1], []]
    np.testing.assert_allclose(dataset.ground_truth[0].boxes, EXPECTED_BOXES)


def test_yolo_labels_beside_images_use_classes_file(tmp_path):
    directory = write_yolo(tmp_path, image_directory="export", label_directory="export")
    (directory / "classes.txt").write_text("cat\ntraffic light\n")
    assert read_annotations(directory).classes == ["cat", "traffic light"]


@pytest.mark.parametrize(
    "yaml_text",
    [
        "val: ../valid/images\nnames: ['yes', 'no']",
        "path: /other/machine\nval: valid/images\nnames:\n  1: no\n  0: yes",
        "path: valid\nval: images\nnames: [yes, no]",
    ],
)
def test_yolo_data_file_gives_split_and_names(tmp_path, yaml_text):
    keypoint_values = " 0.3 0.3 2" * 2
    label_directory = write_yolo(tmp_path, LABEL_LINE + keypoint_values, "valid/images", "valid/labels")
    (tmp_path / "data.yaml").write_text(f"{yaml_text}\nkpt_shape: [2, 3]\n")
    for source in (tmp_path / "data.yaml", label_directory, label_directory.parent):
        dataset = read_annotations(source)
        assert (dataset.classes, dataset.image_root) == (["yes", "no"], tmp_path / "valid/images")
        np.testing.assert_allclose(dataset.ground_truth[0].boxes, EXPECTED_BOXES)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 70 45 100 50", "fractions of the image size"),
        ("0 0,35 0,45 0,5 0,5", "0,35"),
        ("0.35 0.45 0.5 0.5", "class must be an integer"),
        ("0 0.35 0.45 0.5", "got 4 values"),
    ],
)
def test_invalid_yolo_label_is_rejected_with_its_line(tmp_path, line, message):
    with pytest.raises(InputError, match=f"a.txt, line 2.*{message}"):
        read_annotations(write_yolo(tmp_path, f"{LABEL_LINE}\n{line}"))


def test_yolo_label_without_exactly_one_image_is_rejected(tmp_path):
    label_directory = write_yolo(tmp_path)
    (tmp_path / "images/val/a.png").touch()
    with pytest.raises(InputError, match="a.jpg and a.png.*same label file"):
        read_annotations(label_directory)
    (label_directory / "c.txt").touch()
    with pytest.raises(InputError, match="have no image in .*c.txt"):
        read_annotations(label_directory)
