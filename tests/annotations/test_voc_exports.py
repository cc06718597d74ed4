"""VOC XML files and split lists as labeling tools export them."""

import math

import numpy as np
import pytest
from helpers import write_voc
from PIL import Image

from deepbox_d2 import InputError
from deepbox_d2.annotations import read_annotations, read_voc

INSTANCE = ("dog", (21, 41, 80, 60), False)
BNDBOX_XML = "<bndbox><xmin>21</xmin><ymin>41</ymin><xmax>80</xmax><ymax>60</ymax></bndbox>"


def write_xml(path, object_xml=BNDBOX_XML, header_xml=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<annotation>{header_xml}<object><name>dog</name>{object_xml}</object></annotation>")
    return path


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (100, 90)).save(path)
    return path


@pytest.mark.parametrize(
    ("source", "xml_name", "image_name"),
    [
        ("export", "export/a.xml", "export/a.png"),
        ("export/a.XML", "export/a.XML", "export/a.png"),
        ("export", "export/a.png.xml", "export/a.png"),
        ("annotations", "annotations/a.xml", "images/a.png"),
        ("voc", "voc/Annotations/camera/a.xml", "voc/JPEGImages/camera/a.png"),
    ],
)
def test_read_annotations_reads_xml_without_split_list_or_size(tmp_path, source, xml_name, image_name):
    write_xml(tmp_path / xml_name, header_xml="<filename>outdated.jpg</filename>")
    image_path = write_image(tmp_path / image_name)
    dataset = read_annotations(tmp_path / source)
    assert dataset.image_paths == [image_path]
    assert (dataset.images[0].width, dataset.images[0].height) == (100, 90)
    assert dataset.ground_truth[0].boxes.tolist() == [[20, 40, 80, 60]]


def test_filename_element_selects_image_only_if_stem_does_not(tmp_path):
    for xml_stem, file_name in (("a", "a.png"), ("b", "a.jpg"), ("c", "other.png")):
        write_xml(tmp_path / f"{xml_stem}.xml", header_xml=f"<filename>{file_name}</filename>")
        write_image(tmp_path / file_name)
    assert [image.file_name for image in read_annotations(tmp_path).images] == ["a.png", "b.jpg", "other.png"]


@pytest.mark.parametrize(
    "object_xml",
    [
        f"{BNDBOX_XML}<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
        f"<robndbox><cx>50</cx><cy>50</cy><w>60</w><h>20</h><angle>{math.pi / 2}</angle></robndbox>",
        "<polygon><x1>40</x1><y1>20</y1><x2>60</x2><y2>50</y2><x3>50</x3><y3>80</y3></polygon>",
        "<polygon><pt><x>40</x><y>20</y></pt><pt><x>60</x><y>50</y></pt><pt><x>50</x><y>80</y></pt></polygon>",
    ],
)
def test_rotated_box_or_polygon_gives_its_bounding_box(tmp_path, object_xml):
    dataset = read_annotations(write_xml(tmp_path / "a.xml", object_xml))
    np.testing.assert_allclose(dataset.ground_truth[0].boxes, [[40, 20, 60, 80]])


def test_xml_flags_are_parsed(tmp_path):
    write_xml(tmp_path / "a.xml", f"{BNDBOX_XML}<ignore>1</ignore><difficult>Yes</difficult>")
    write_xml(tmp_path / "b.xml", f"{BNDBOX_XML}<deleted>1</deleted>")
    ground_truth = read_annotations(tmp_path).ground_truth
    assert [(gt.crowd.tolist(), gt.difficult.tolist()) for gt in ground_truth] == [([True], [True]), ([], [])]


def test_xml_of_another_format_is_rejected(tmp_path):
    (tmp_path / "cvat.xml").write_text('<annotations><image name="a.jpg"><box xtl="1"/></image></annotations>')
    with pytest.raises(InputError, match="cvat.xml.*<annotations>"):
        read_annotations(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "b 1 -1\ncamera/a  0\n",
        "b 1.jpg\ncamera\\a.png\n",
        "./b 1\n./camera/a\n",
        "/data/voc/JPEGImages/b 1.jpg\n/data/voc/JPEGImages/camera/a.png\n",
        "b 1.xml\nJPEGImages/camera/a.png Annotations/camera/a.xml\n",
        "b 1\ncamera/a\n",
    ],
)
def test_split_list_accepts_presence_labels_and_paths(tmp_path, text):
    split_path = write_voc(tmp_path, {"b": [INSTANCE], "b 1": [INSTANCE]})
    write_xml(tmp_path / "Annotations/camera/a.xml")
    write_image(tmp_path / "JPEGImages/camera/a.png")
    split_path.write_text(text)
    assert read_voc(split_path).images == [("b 1", "b 1.jpg", 100, 80), ("camera/a", "camera/a.png", 100, 90)]


def test_split_list_reports_lines_without_xml_file(tmp_path):
    split_path = write_voc(tmp_path, {"000001": [INSTANCE]})
    split_path.write_text("1\nother/000001\n")
    with pytest.raises(InputError, match="test.txt: 2 of its 2 images have no XML file.*'1', 'other/000001'"):
        read_voc(split_path)


def test_spellings_of_a_class_name_are_one_class(tmp_path):
    names = ["dog", "Dog", "dog", "potted_plant", "a", "A"]
    split_path = write_voc(tmp_path, {"a": [(name, *INSTANCE[1:]) for name in names]})
    assert read_voc(split_path).classes == ["A", "a", "dog", "potted_plant"]
    dataset = read_voc(split_path, ["pottedplant", "dog", "a", "A"])
    assert dataset.ground_truth[0].classes.tolist() == [1, 1, 1, 0, 2, 3]
