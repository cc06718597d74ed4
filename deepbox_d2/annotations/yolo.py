"""The readers for YOLO labels: a text file per image, with boxes in fractions of the image size."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, format_truncated_list, wrap_parse_errors
from ..files import PathLike
from ..images import read_image_size
from ..proposals.types import ImageRef
from .fields import Box, compute_polygon_box
from .image_files import index_files_by_stem
from .types import Annotations, GroundTruth, Label
from .validation import check_labels_are_usable

_CLASS_FILE_NAMES = ("classes.txt", "obj.names", "classes.names")
_DATA_FILE_NAMES = ("data.yaml", "data.yml", "dataset.yaml")
_DATASET_DEPTH = 2  # <dataset>/labels/val or <dataset>/valid/labels
_BOX_VALUE_COUNT = 4  # center x, center y, width, height
_MAX_COORDINATE = 1.5  # A box may exceed its image.
_MAX_UNNAMED_CLASS_COUNT = 100_000


def read_yolo_directory(directory: Path, image_root: PathLike | None = None) -> Annotations:
    """Read a directory of YOLO labels. The class names are from a classes.txt or data.yaml in or above it.

    Args:
        directory: The label files, or a directory that contains `labels`.
        image_root: The image directory. The default is `directory` with `images` in place of `labels`.

    Returns:
        The dataset, with images sorted by path. An image without a label file has no objects.
    """
    label_directory = Path(os.path.abspath(directory))
    if (label_directory / "labels").is_dir():
        label_directory /= "labels"
    if image_root is None:
        image_root = _replace_directory_name(label_directory, "labels", "images")
    return _read_labels(directory, label_directory, Path(image_root), _find_dataset_description(label_directory))


def read_yolo_data_file(path: Path, image_root: PathLike | None = None) -> Annotations:
    """Read the validation split of a YOLO data.yaml.

    Args:
        path: The YAML file. Its `val` must be one image directory.
        image_root: A directory that replaces `val` as the location of the images.

    Returns:
        As for `read_yolo_directory`.
    """
    description = _read_data_file(path)
    split_path = description.get("val")
    if not isinstance(split_path, str):
        raise InputError(
            f"{path}: `val` must be an image directory; got {split_path!r}. Pass a label directory instead."
        )
    split_path = split_path.replace("\\", "/")
    # `path` is often that of another machine, and Roboflow writes ../valid/images for valid/images.
    candidates = [
        path.parent / str(description.get("path") or "") / split_path,
        path.parent / split_path.removeprefix("../"),
        path.parent / split_path,
    ]
    split_directory = next((Path(os.path.abspath(candidate)) for candidate in candidates if candidate.is_dir()), None)
    if split_directory is None:
        raise InputError(f"{path}: `val` is {candidates[0]}, which is not a directory. Pass a label directory instead.")
    label_directory = _replace_directory_name(split_directory, "images", "labels")
    return _read_labels(path, label_directory, Path(image_root or split_directory), description)


def _replace_directory_name(path: Path, old_name: str, new_name: str) -> Path:
    """Replace the last `old_name` in `path`. If the result is not a directory, labels and images share `path`."""
    for ancestor in (path, *path.parents):
        if ancestor.name == old_name:
            new_path = ancestor.with_name(new_name) / path.relative_to(ancestor)
            return new_path if new_path.is_dir() else path
    return path


def _read_data_file(path: Path) -> dict[str, Any]:
    """Return the keys of a data.yaml, with `names` as a list."""
    import yaml

    with wrap_parse_errors(path, "a YOLO data.yaml"):
        content = yaml.load(path.read_bytes(), yaml.BaseLoader)  # All values stay strings: "no" is a valid class name.
        if not isinstance(content, dict):
            raise ValueError("expected the keys `val` and `names`")
        names = content.get("names") or []
        if isinstance(names, dict):
            names = [names[str(class_index)] for class_index in range(len(names))]
        if not isinstance(names, list):
            raise ValueError(f"`names` must be a list or a mapping; got {names!r}")
        return {**content, "names": [name.strip() for name in names]}


def _find_dataset_description(label_directory: Path) -> dict[str, Any]:
    """Return the content of the closest data.yaml, or the closest class list as `names`."""
    for directory in [label_directory, *label_directory.parents][: _DATASET_DEPTH + 1]:
        for path in (directory / name for name in _DATA_FILE_NAMES):
            if path.is_file():
                return _read_data_file(path)
        for path in (directory / name for name in _CLASS_FILE_NAMES):
            if path.is_file():
                with wrap_parse_errors(path, "a list of class names in UTF-8"):
                    return {"names": [line.strip() for line in path.read_text("utf-8-sig").rstrip().splitlines()]}
    return {"names": []}


def _read_labels(source: Path, label_directory: Path, image_root: Path, description: Mapping[str, Any]) -> Annotations:
    label_names_by_stem = index_files_by_stem(label_directory, (".txt",))
    file_names_by_stem = index_files_by_stem(image_root)
    unmatched_names = [
        label_name
        for stem, (label_name, *_) in label_names_by_stem.items()
        if stem not in file_names_by_stem and Path(label_name).name not in _CLASS_FILE_NAMES
    ]
    if unmatched_names:
        raise InputError(
            f"{source}: {len(unmatched_names)} YOLO label files have no image in {image_root}: "
            f"{format_truncated_list(unmatched_names)}. Their boxes are relative to the image size."
        )
    if not label_names_by_stem.keys() & file_names_by_stem.keys():
        raise InputError(f"{source}: {label_directory} contains no VOC .xml files or YOLO .txt labels")

    class_names = description["names"]
    images, ground_truth = [], []
    for stem, (file_name, *other_names) in file_names_by_stem.items():
        if other_names:
            raise InputError(f"{source}: {file_name} and {other_names[0]} in {image_root} have the same label file")
        image = ImageRef(stem, file_name, *read_image_size(image_root / file_name))
        labels = []
        for label_name in label_names_by_stem.get(stem, ()):
            labels += _read_label_file(
                label_directory / label_name, image, len(class_names), "kpt_shape" in description
            )
        images.append(image)
        ground_truth.append(GroundTruth.from_labels(labels, f"{source}, image {image}"))

    if not class_names:
        max_class_index = max(gt_instances.classes.max(initial=-1) for gt_instances in ground_truth)
        class_names = [str(class_index) for class_index in range(max_class_index + 1)]
    dataset = Annotations(str(source), image_root, images, ground_truth, class_names, list(range(len(class_names))))
    check_labels_are_usable(dataset)
    return dataset


def _read_label_file(path: Path, image: ImageRef, class_count: int, has_keypoints: bool) -> list[Label]:
    """Read the labels of one image. A `class_count` of 0 means that the classes are not named."""
    with wrap_parse_errors(path, "YOLO labels in UTF-8"):
        lines = path.read_text("utf-8-sig").splitlines()
    labels = []
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        with wrap_parse_errors(f"{path}, line {line_number}", "a YOLO label"):
            class_index, *values = map(float, line.split())
            class_limit = class_count or _MAX_UNNAMED_CLASS_COUNT
            if not class_index.is_integer() or not 0 <= class_index < class_limit:
                raise ValueError(f"the class must be an integer from 0 to {class_limit - 1}; got {class_index:g}")
            x1, y1, x2, y2 = _parse_box(values[:_BOX_VALUE_COUNT] if has_keypoints else values)
        labels.append(
            Label((x1 * image.width, y1 * image.height, x2 * image.width, y2 * image.height), int(class_index))
        )
    return labels


def _parse_box(values: Sequence[float]) -> Box:
    """Return the normalized XYXY box of a box, a box followed by a confidence, or a polygon."""
    if len(values) < _BOX_VALUE_COUNT:
        raise ValueError(f"expected the class, center x, center y, width and height; got {len(values) + 1} values")
    is_polygon = len(values) > _BOX_VALUE_COUNT + 1
    coordinates = values if is_polygon else values[:_BOX_VALUE_COUNT]
    if max(coordinates) > _MAX_COORDINATE:
        raise ValueError(f"coordinates must be fractions of the image size, from 0 to 1; got {max(coordinates):g}")
    if is_polygon:
        return compute_polygon_box(coordinates)
    center_x, center_y, width, height = coordinates
    return center_x - width / 2, center_y - height / 2, center_x + width / 2, center_y + height / 2
