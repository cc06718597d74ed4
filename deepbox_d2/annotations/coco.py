"""The reader for COCO instance annotations."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, find_duplicates, format_truncated_list, wrap_parse_errors
from ..files import PathLike
from ..proposals.formats.box_layouts import XYWH_ABS, XYXY_ABS
from ..proposals.image_matching import parse_unpadded_integer
from ..proposals.types import ImageRef
from .fields import Box, compute_polygon_box, compute_rotated_box, parse_flag
from .image_files import list_subpaths, locate_images, parse_image_fields
from .types import Annotations, GroundTruth, Label
from .validation import check_labels_are_usable

Entry = Mapping[str, Any]

_CROWD_KEYS = ("iscrowd", "is_crowd", "isCrowd", "ignore")
_UNSPECIFIED_ROTATION_KEYS = ("rotation", "angle")  # Tools disagree on their unit, and on what the bbox encloses.
_SAME_BOX_TOLERANCE_PIXELS = 1


def read_coco(path: PathLike, image_root: PathLike | None = None) -> Annotations:
    """Read a COCO JSON file.

    Image sizes, `categories`, `iscrowd`, `area` and annotation ids are optional, and so is a `bbox` if there is a
    `segmentation`. An annotation with the `ignore` flag is treated as a crowd.

    Args:
        path: The JSON file.
        image_root: The image directory. The default follows COCO's layout, val2017 for
            annotations/instances_val2017.json, or else the layout of a labeling tool's export.

    Returns:
        The dataset, with images and classes sorted by id, as in Detectron2.
    """
    with wrap_parse_errors(path, "COCO annotations"):
        content = json.loads(Path(path).read_bytes())
        if not isinstance(content, dict):
            raise ValueError(
                "expected a JSON object with images and annotations; a list is a results file, "
                "or a labeling tool's native format"
            )
        images = sorted(map(_parse_image, content["images"]), key=lambda image: (isinstance(image.id, str), image.id))
        entries = content.get("annotations") or []
        class_name_by_id = _parse_categories(path, content.get("categories"), entries)
        ground_truth = _parse_ground_truth(path, entries, images, list(class_name_by_id))

    image_root = _find_image_root(Path(path), images[:1]) if image_root is None else Path(image_root)
    images = locate_images(images, image_root)
    classes, category_ids = list(class_name_by_id.values()), list(class_name_by_id)
    dataset = Annotations(str(path), image_root, images, ground_truth, classes, category_ids)
    check_labels_are_usable(dataset, is_xywh=not any("bbox_mode" in entry for entry in entries))
    return dataset


def parse_coco_label(entry: Entry, class_index: int) -> Label:
    """Parse the box and the flags of one annotation, or raise `ValueError`.

    Args:
        entry: An element of `annotations`. Its flags and rotation may be in CVAT's `attributes`.
        class_index: The index of its category.

    Returns:
        The label, with an axis-aligned box.
    """
    attributes = entry.get("attributes")
    if not isinstance(attributes, dict):
        attributes = {}
    fields = {**attributes, **entry} if attributes else entry
    is_crowd = False
    for key in _CROWD_KEYS:
        if fields.get(key):
            is_crowd |= parse_flag(fields[key], key)
    is_difficult = "difficult" in fields and parse_flag(fields["difficult"], "difficult")
    box = _parse_box(entry, degrees=float(attributes.get("rotation") or 0))
    return Label(box, class_index, is_crowd, is_difficult, float(entry.get("area") or 0))


def _find_image_root(path: Path, sample_images: Sequence[ImageRef]) -> Path:
    """Return the first of COCO's, CVAT's, Roboflow's and Label Studio's image directories that has a sample image."""
    directory = path.absolute().parent
    split_name = path.stem.rpartition("_")[2]
    candidates = [
        directory.parent / split_name,
        directory.parent / "images" / split_name,
        directory,
        directory / "images",
        directory.parent / "images",
    ]
    subpaths = [subpath for image in sample_images for subpath in list_subpaths(image.file_name)]
    for candidate in candidates:
        if any(os.path.isfile(candidate / subpath) for subpath in subpaths):
            return candidate
    return candidates[0]


def _parse_image(entry: Entry) -> ImageRef:
    image = parse_image_fields(entry["id"], entry["file_name"], entry.get("width"), entry.get("height"))
    return image._replace(file_name=image.file_name.replace("\\", "/"))


def _parse_categories(path: PathLike, categories: Sequence[Entry] | None, entries: Sequence[Entry]) -> dict[int, str]:
    """Return the class names in the order of their ids. If no category has a name, the ids are the names."""
    if not categories:
        categories = [{"id": category_id} for category_id in {entry["category_id"] for entry in entries}]
    unnamed_ids = [category["id"] for category in categories if category.get("name") is None]
    if 0 < len(unnamed_ids) < len(categories):
        raise InputError(f"{path}: the category with the id {unnamed_ids[0]!r} has no name")
    name_key = "id" if unnamed_ids else "name"
    names = [(int(category["id"]), str(category[name_key]).strip()) for category in categories]
    if duplicate_ids := find_duplicates(category_id for category_id, _ in names):
        raise InputError(f"{path}: several categories have the id {format_truncated_list(duplicate_ids)}")
    return dict(sorted(names))


def _index_ids(ids: Sequence[int | str]) -> dict[object, int]:
    """Map each id to its index. Tools write an id as 1 in one list and as "1" in another, so both are keys."""
    index_by_id: dict[object, int] = {}
    for index, value in enumerate(ids):
        if isinstance(value, int):
            index_by_id[str(value)] = index
        elif (number := parse_unpadded_integer(value)) is not None:
            index_by_id[number] = index
    return index_by_id | {value: index for index, value in enumerate(ids)}


def _parse_ground_truth(
    path: PathLike, entries: Sequence[Entry], images: Sequence[ImageRef], category_ids: Sequence[int]
) -> list[GroundTruth]:
    image_index_by_id = _index_ids([image.id for image in images])
    class_index_by_id = _index_ids(category_ids)
    labels_by_image: list[list[Label]] = [[] for _ in images]
    for entry in entries:
        image_id, category_id = entry["image_id"], entry["category_id"]
        if image_id not in image_index_by_id:
            raise InputError(f"{path}: an annotation has the image_id {image_id!r}, which is not in images")
        if category_id not in class_index_by_id:
            raise InputError(f"{path}: an annotation has the category_id {category_id!r}, which is not in categories")
        try:
            label = parse_coco_label(entry, class_index_by_id[category_id])
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}: an annotation of image {image_id!r} is invalid: {error}") from error
        labels_by_image[image_index_by_id[image_id]].append(label)
    return [
        GroundTruth.from_labels(labels, f"{path}, image {image}")
        for image, labels in zip(images, labels_by_image, strict=True)
    ]


def _parse_box(entry: Entry, degrees: float) -> Box:
    """Return the axis-aligned box of an annotation whose bbox is rotated by `degrees` about its center."""
    bbox = entry.get("bbox")
    box = None if bbox is None or not len(bbox) else _parse_bbox(bbox, entry.get("bbox_mode", XYWH_ABS))
    rotation_keys = [
        key for key in _UNSPECIFIED_ROTATION_KEYS if entry.get(key) and isinstance(entry[key], int | float)
    ]
    if box and any(box) and not degrees and not rotation_keys:
        return box

    segmentation = entry.get("segmentation")
    if segmentation_box := _compute_segmentation_box(segmentation):
        if box and degrees % 180 and _is_outline_of_box(segmentation, box):
            raise ValueError(f"attributes.rotation is {degrees}, but the segmentation is the unrotated bbox {bbox}")
        return segmentation_box
    if box is None:
        raise ValueError(f"its bbox is {bbox}, not [x, y, w, h], and it has no segmentation")
    if rotation_keys:
        key = rotation_keys[0]
        raise ValueError(f"{key} is {entry[key]}, but a rotated box needs a segmentation or CVAT's attributes.rotation")
    return compute_rotated_box(box, degrees)


def _parse_bbox(bbox: Sequence[Any], mode: object) -> Box:
    if isinstance(bbox, str | dict) or len(bbox) != 4:
        raise ValueError(f"its bbox is {bbox!r}, not [x, y, w, h]")
    x, y, third, fourth = map(float, bbox)
    if mode == XYWH_ABS:
        return x, y, x + third, y + fourth
    if mode == XYXY_ABS:
        return x, y, third, fourth
    raise ValueError(f"its bbox_mode is {mode!r}, not {XYXY_ABS} (XYXY) or {XYWH_ABS} (XYWH)")


def _flatten_polygons(segmentation: Sequence[Any]) -> list[float]:
    """Return x1, y1, x2, y2, ... of a list of polygons, a single polygon, or a list of points."""
    return [coordinate for part in segmentation for coordinate in np.asarray(part, np.float64).ravel().tolist()]


def _compute_segmentation_box(segmentation: Any) -> Box | None:
    """Return the bounding box of polygons or of a run-length encoded mask, or None if there are no polygons."""
    if not isinstance(segmentation, dict):
        coordinates = _flatten_polygons(segmentation or [])
        return compute_polygon_box(coordinates) if coordinates else None

    from pycocotools import mask

    if not math.prod(segmentation["size"]):
        raise ValueError(f"its segmentation has the size {segmentation['size']}")
    if isinstance(segmentation["counts"], list):
        segmentation = mask.frPyObjects(segmentation, *segmentation["size"])
    return _parse_bbox(mask.toBbox(segmentation), XYWH_ABS)


def _is_outline_of_box(segmentation: Any, box: Box) -> bool:
    """Return whether every point of a polygon is a corner of `box`."""
    if isinstance(segmentation, dict):
        return False
    points = np.reshape(_flatten_polygons(segmentation), (-1, 1, 2))
    distances = np.abs(points - np.reshape(box, (2, 2))).min(1)
    return bool((distances <= _SAME_BOX_TOLERANCE_PIXELS).all())
