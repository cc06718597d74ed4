"""Loading Detectron2's registered datasets as `Annotations`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, Metadata, MetadataCatalog
from detectron2.structures import BoxMode

from ...annotations import Annotations, GroundTruth, read_coco, read_voc
from ...annotations.coco import parse_coco_label
from ...annotations.types import Label
from ...annotations.validation import check_labels_are_usable
from ...annotations.voc import DEFAULT_VOC_YEAR
from ...errors import InputError, format_truncated_list, wrap_parse_errors
from ...images import read_image_size
from ...proposals.types import ImageRef, parse_image_id

_SLICED_NAME_PATTERN = re.compile(r"(.+)\[(-?\d*):(-?\d*)(?::([1-9]\d*))?\]")  # name[start:stop:step]


def load_dataset(name: str) -> Annotations:
    """Load a registered dataset, and check that all of its image files exist.

    Args:
        name: A name in `DatasetCatalog`, optionally followed by a slice, such as "voc_2007_test[::5]".

    Returns:
        The images and their ground truth.
    """
    name, image_slice = _parse_dataset_name(name)
    if name not in DatasetCatalog:
        raise InputError(f"No dataset named {name!r} is registered. For your own COCO JSON, set DATASETS.CUSTOM.")
    dataset = _read_registered_dataset(name)[image_slice]
    missing_names = [path.name for path in dataset.image_paths if not path.is_file()]
    if missing_names:
        raise InputError(
            f"{name}: {len(missing_names)} of its images are not in {dataset.image_root}: "
            f"{format_truncated_list(missing_names)}"
        )
    return dataset


def _parse_dataset_name(name: str) -> tuple[str, slice]:
    match = _SLICED_NAME_PATTERN.fullmatch(name)
    if name in DatasetCatalog or not match:
        return name, slice(None)
    base_name, *bounds = match.groups()
    return base_name, slice(*(int(bound) if bound else None for bound in bounds))


def _read_registered_dataset(name: str) -> Annotations:
    metadata = MetadataCatalog.get(name)
    loader_module = getattr(DatasetCatalog[name], "__module__", "")
    # Stock registrations are read from their files, because the stock loaders drop `difficult` and `area`.
    if loader_module == "detectron2.data.datasets.pascal_voc":
        image_set = f"{metadata.dirname}/ImageSets/Main/{metadata.split}.txt"
        _check_paths_exist(name, image_set)
        return read_voc(image_set, metadata.thing_classes, metadata.year)
    if loader_module == "detectron2.data.datasets.coco":
        _check_paths_exist(name, metadata.json_file, metadata.image_root)
        return read_coco(metadata.json_file, metadata.image_root)
    dataset_dicts = list(DatasetCatalog.get(name))
    with wrap_parse_errors(name, "Detectron2's dataset dicts"):
        return _parse_dataset_dicts(name, dataset_dicts, metadata)


def _check_paths_exist(dataset_name: str, *paths: str) -> None:
    for path in paths:
        if not os.path.exists(path):
            raise InputError(
                f"The dataset {dataset_name} needs {path}, which does not exist. "
                "Built-in datasets are read from $DETECTRON2_DATASETS, or from ./datasets if it is not set."
            )


def _parse_dataset_dicts(name: str, dataset_dicts: Sequence[Mapping[str, Any]], metadata: Metadata) -> Annotations:
    image_paths = [Path(os.path.abspath(record["file_name"])) for record in dataset_dicts]
    image_root = Path(os.path.commonpath([path.parent for path in image_paths]))
    images, ground_truth = [], []
    for image_index, (record, path) in enumerate(zip(dataset_dicts, image_paths, strict=True)):
        has_size = record.get("width") and record.get("height")
        size = (int(record["width"]), int(record["height"])) if has_size else read_image_size(path)
        image_id = parse_image_id(record.get("image_id", image_index))
        image_ref = ImageRef(image_id, path.relative_to(image_root).as_posix(), *size)
        labels = [_parse_annotation(annotation) for annotation in record.get("annotations") or ()]
        images.append(image_ref)
        ground_truth.append(GroundTruth.from_labels(labels, f"{name}, image {image_ref}"))

    classes = _resolve_class_names(name, ground_truth, metadata)
    class_index_by_id = metadata.get("thing_dataset_id_to_contiguous_id", {})
    id_by_class_index = {class_index: category_id for category_id, class_index in class_index_by_id.items()}
    category_ids = [id_by_class_index.get(class_index, class_index) for class_index in range(len(classes))]
    is_voc = metadata.get("evaluator_type") == "pascal_voc"
    voc_year = metadata.get("year", DEFAULT_VOC_YEAR) if is_voc else None
    dataset = Annotations(name, image_root, images, ground_truth, classes, category_ids, voc_year)
    check_labels_are_usable(dataset)
    return dataset


def _parse_annotation(annotation: Mapping[str, Any]) -> Label:
    if annotation.get("bbox") is not None:
        coordinates = [float(value) for value in annotation["bbox"]]
        box = BoxMode.convert(coordinates, BoxMode(annotation["bbox_mode"]), BoxMode.XYXY_ABS)
        annotation = {**annotation, "bbox": box, "bbox_mode": BoxMode.XYXY_ABS}
    return parse_coco_label(annotation, annotation["category_id"])


def _resolve_class_names(name: str, ground_truth: Sequence[GroundTruth], metadata: Metadata) -> list[str]:
    """Return `thing_classes`, or else the class indices as names."""
    used_indices: set[int] = set()
    for gt_instances in ground_truth:
        used_indices.update(gt_instances.classes.tolist())
    default_names = [str(class_index) for class_index in range(max(used_indices, default=-1) + 1)]
    classes = list(metadata.get("thing_classes") or default_names)
    invalid_indices = used_indices - set(range(len(classes)))
    if invalid_indices:
        raise InputError(
            f"{name}: has {len(classes)} classes, numbered from 0, but uses the category_id {min(invalid_indices)}"
        )
    return classes
