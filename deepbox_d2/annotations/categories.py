"""Comparison and selection of classes by name."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from ..errors import InputError, format_truncated_list
from .types import Annotations

_WORD_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_/-]+(?=[^\W\d_])")  # Only between letters: "1-2" is not "12".
_VOC_TO_COCO_NAME = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_VOC_CLASS_NAMES = (
    "airplane,bicycle,bird,boat,bottle,bus,car,cat,chair,couch,cow,dining table,dog,horse,motorcycle,person,"
    "potted plant,sheep,train,tv"
)
# The 36 COCO classes that are also in ImageNet. The paper does not list them; docs/paper.md explains the selection.
_IMAGENET_CLASS_NAMES = (
    "backpack,banana,broccoli,cell phone,cup,dining table,hair drier,hot dog,laptop,microwave,mouse,orange,"
    "parking meter,pizza,refrigerator,remote,teddy bear,toaster,traffic light,tv,umbrella,vase,zebra,"
    "bear,bird,bottle,bowl,car,cat,chair,clock,dog,elephant,keyboard,tie,truck"
)
CLASS_GROUPS = {"voc": _VOC_CLASS_NAMES.split(","), "imagenet": _IMAGENET_CLASS_NAMES.split(",")}


def normalize_class_name(name: str) -> str:
    """Return a key that is equal for all spellings of a class name.

    Case, Unicode form, word separators and the differences between VOC and COCO are ignored. A single character
    keeps its case, because "a" and "A" are different classes in a dataset of letters.
    """
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    if len(name) <= 1:
        return name
    key = _WORD_SEPARATOR.sub("", name.casefold())
    return _VOC_TO_COCO_NAME.get(key, key)


def match_class_names(names: Sequence[str], target_names: Sequence[str]) -> list[int | None]:
    """Find each class in another class list. An identical name takes precedence over another spelling.

    Args:
        names: The classes to look up.
        target_names: The list to search. Of several equally good matches, the first is used.

    Returns:
        For each of `names`, its index in `target_names`, or None.
    """
    index_by_name: dict[str, int] = {}
    index_by_key: dict[str, int] = {}
    for index, name in enumerate(target_names):
        index_by_name.setdefault(name, index)
        index_by_key.setdefault(normalize_class_name(name), index)
    return [index_by_name.get(name, index_by_key.get(normalize_class_name(name))) for name in names]


def build_unique_class_names(classes: Sequence[str], class_indices: Iterable[int]) -> dict[int, str]:
    """Name classes for a table of metrics, in which two categories of the same name need separate rows.

    Args:
        classes: The dataset's class names.
        class_indices: The classes to name. The second with a given name gets the suffix " (2)", and so on.

    Returns:
        The name for each of `class_indices`.
    """
    index_by_name: dict[str, int] = {}
    for class_index in class_indices:
        name, occurrence_count = classes[class_index], 1
        while name in index_by_name:
            occurrence_count += 1
            name = f"{classes[class_index]} ({occurrence_count})"
        index_by_name[name] = class_index
    return {class_index: name for name, class_index in index_by_name.items()}


def select_classes(annotations: Annotations, only: str | None, without: str | None) -> list[int] | None:
    """Select classes from comma-separated lists of class names, in any spelling, and `CLASS_GROUPS` keys.

    Args:
        annotations: The dataset.
        only: The classes to include, or None for all.
        without: The classes to exclude, or None.

    Returns:
        Ascending indices into `annotations.classes`, or None if both lists are None.
    """
    if only is None and without is None:
        return None
    class_indices = set(range(len(annotations.classes))) if only is None else _parse_class_list(annotations, only)
    return sorted(class_indices - _parse_class_list(annotations, without or ""))


def find_unseen_classes(annotations: Annotations, seen_names: Collection[str]) -> list[int]:
    """Find the dataset's classes that are not in `seen_names`.

    Args:
        annotations: The dataset.
        seen_names: Class names in any spelling, possibly from another dataset.

    Returns:
        Ascending indices into `annotations.classes`.
    """
    _check_classes_are_named(annotations, seen_names)
    return sorted(set(range(len(annotations.classes))) - _find_class_indices(annotations, seen_names))


def _find_class_indices(annotations: Annotations, names: Iterable[str]) -> set[int]:
    """Return the indices of the dataset's classes that are in `names`, in any spelling."""
    keys = set(map(normalize_class_name, names))
    return {index for index, name in enumerate(annotations.classes) if normalize_class_name(name) in keys}


def _check_classes_are_named(annotations: Annotations, names: Collection[str]) -> None:
    """Raise `InputError` if the dataset only numbers its classes, so that none of `names` could match one."""
    if (
        names
        and annotations.classes
        and all(map(str.isdecimal, annotations.classes))
        and not any(map(str.isdecimal, names))
    ):
        raise InputError(
            f"{annotations.source}: its classes are numbers ({format_truncated_list(annotations.classes)}), which "
            f"cannot be compared with the names {format_truncated_list(sorted(names))}. Add the class names."
        )


def _parse_class_list(annotations: Annotations, text: str) -> set[int]:
    class_indices: set[int] = set()
    unknown_names = []
    for name in sorted({name.strip() for name in text.split(",")} - {""}):
        group_names = CLASS_GROUPS.get(name.lower(), [])
        _check_classes_are_named(annotations, group_names)
        matched_indices = _find_class_indices(annotations, [name, *group_names])
        if not matched_indices and not group_names:
            unknown_names.append(name)
        class_indices |= matched_indices
    if unknown_names:
        raise InputError(
            f"{annotations.source}: has no category {format_truncated_list(unknown_names)}, "
            f"only {', '.join(annotations.classes)}"
        )
    return class_indices
