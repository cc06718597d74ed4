"""The parser for one PASCAL VOC XML file, with the extensions of labeling tools."""

import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..errors import wrap_parse_errors
from .fields import Box, compute_polygon_box, compute_rotated_box, parse_flag
from .image_files import parse_image_fields

_POLYGON_COORDINATE_TAG = re.compile(r"[xy]\d*")  # LabelMe's <pt><x>, and Roboflow's <x1>.


class XmlInstance(NamedTuple):
    """One <object>."""

    class_name: str
    box: Box  # 0-based and continuous
    crowd: bool
    difficult: bool


class XmlAnnotation(NamedTuple):
    """One XML file. A `file_name` of "" and a size of 0 mean unknown."""

    path: Path
    file_name: str
    width: int
    height: int
    instances: list[XmlInstance]


def read_voc_xml(path: Path) -> XmlAnnotation:
    """Read the annotation of one image.

    Args:
        path: The XML file. <filename> and <size> are optional.

    Returns:
        Its content, without the objects that LabelMe marks as deleted.
    """
    with wrap_parse_errors(path, "a VOC annotation"):
        root = ElementTree.parse(path).getroot()
        if root.tag.startswith("{"):
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2]
        if root.tag.lower() != "annotation" and root.find("object") is None:
            raise ValueError(f"the root element is <{root.tag}>, not <annotation>")
        elements = [
            element for element in root.iter("object") if not parse_flag(element.findtext("deleted"), "<deleted>")
        ]
        instances = [_parse_instance(element) for element in elements]
        file_name = _get_text(root, "filename").replace("\\", "/")
        image = parse_image_fields(path.stem, file_name, _get_text(root, "size/width"), _get_text(root, "size/height"))
    return XmlAnnotation(path, file_name, image.width, image.height, instances)


def _parse_instance(element: Element) -> XmlInstance:
    class_name = _get_text(element, "name")
    if not class_name:
        raise ValueError("an <object> has no <name>")
    # CVAT writes <attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>.
    attributes = {
        _get_text(attribute, "name"): _get_text(attribute, "value")
        for attribute in element.iterfind("attributes/attribute")
    }

    def get_field(tag: str) -> str:
        return _get_text(element, tag) or attributes.get(tag, "")

    box = compute_rotated_box(_parse_box(element), degrees=float(get_field("rotation") or 0))
    is_crowd = parse_flag(get_field("iscrowd"), "<iscrowd>") or parse_flag(get_field("ignore"), "<ignore>")
    return XmlInstance(class_name, box, is_crowd, parse_flag(get_field("difficult"), "<difficult>"))


def _parse_box(element: Element) -> Box:
    box_elements = element.findall("bndbox")
    if len(box_elements) > 1:
        raise ValueError(f"an <object> has {len(box_elements)} <bndbox> elements, not 1")
    if box_elements:
        x1, y1, x2, y2 = _parse_numbers(box_elements[0], "xmin", "ymin", "xmax", "ymax")
        return x1 - 1, y1 - 1, x2, y2  # VOC coordinates are 1-based and inclusive.

    if (rotated_element := element.find("robndbox")) is not None:  # roLabelImg
        center_x, center_y, width, height, radians = _parse_numbers(rotated_element, "cx", "cy", "w", "h", "angle")
        box = center_x - width / 2, center_y - height / 2, center_x + width / 2, center_y + height / 2
        return compute_rotated_box(box, math.degrees(radians))

    if (polygon_element := element.find("polygon")) is not None:
        children = [child for child in polygon_element.iter() if _POLYGON_COORDINATE_TAG.fullmatch(child.tag)]
        x_values, y_values = ([float(child.text or "") for child in children if child.tag[0] == axis] for axis in "xy")
        return compute_polygon_box([value for point in zip(x_values, y_values, strict=True) for value in point])
    raise ValueError("an <object> has no <bndbox>")


def _parse_numbers(element: Element, *tags: str) -> list[float]:
    numbers = []
    for tag in tags:
        text = _get_text(element, tag)
        if not text:
            raise ValueError(f"<{element.tag}> has no <{tag}>")
        numbers.append(float(text))
    return numbers


def _get_text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
