"""The readers for PASCAL VOC split lists and XML directories. Unlike Detectron2's loader, they keep `difficult`."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..errors import InputError, format_truncated_list
from ..files import PathLike
from ..images import IMAGE_SUFFIXES
from ..proposals.image_matching import read_id_list, strip_image_suffix
from ..proposals.types import ImageRef
from .categories import match_class_names, normalize_class_name
from .image_files import get_stem_key, index_files_by_stem, list_subpaths, locate_images
from .types import Annotations, GroundTruth, Label
from .validation import check_labels_are_usable
from .voc_xml import XmlAnnotation, read_voc_xml

DEFAULT_VOC_YEAR = 2007

_XML_SUFFIXES = (".xml",)
_XML_DIRECTORY_NAMES = ("Annotations", "annotations")
_IMAGE_DIRECTORY_NAMES = ("JPEGImages", "images")
_DEFAULT_IMAGE_SUFFIX = ".jpg"
_SPLIT_LIST_DEPTH = 3  # <VOC directory>/ImageSets/Main/<split>.txt
_PRESENCE_LABEL = re.compile(r"\s+(?:-1|0|1)$")  # The second column of <class>_<split>.txt.


def read_voc(
    image_set: PathLike,
    classes: Sequence[str] | None = None,
    year: int = DEFAULT_VOC_YEAR,
    image_root: PathLike | None = None,
) -> Annotations:
    """Read one split of a dataset in the PASCAL VOC layout.

    Args:
        image_set: <VOC directory>/ImageSets/Main/<split>.txt, with an image's id, file name or path on each line.
            The presence labels of a <class>_<split>.txt are ignored.
        classes: The class names. The default is the sorted names that occur in the split.
        year: The year of the evaluation protocol.
        image_root: The image directory. The default is <VOC directory>/JPEGImages.

    Returns:
        The dataset, with images in the order of `image_set`.
    """
    lines = read_id_list(image_set)
    ancestors = list(Path(os.path.abspath(image_set)).parents)[:_SPLIT_LIST_DEPTH]
    candidates = [ancestor / name for ancestor in reversed(ancestors) for name in _XML_DIRECTORY_NAMES]
    xml_directory = next((candidate for candidate in candidates if candidate.is_dir()), None)
    if xml_directory is None:
        raise InputError(f"{image_set}: a VOC image list must be in ImageSets/Main, but {candidates[0]} is missing")

    xml_names = _resolve_split_lines(image_set, lines, xml_directory)
    dataset = _read_xml_files(image_set, xml_directory, xml_names, classes, image_root)
    return replace(dataset, voc_year=year, listed_order=dataset.images)


def read_voc_files(path: Path, image_root: PathLike | None = None) -> Annotations:
    """Read VOC XML files without a split list.

    Args:
        path: One XML file, a directory to search recursively, or a VOC directory, which contains Annotations.
        image_root: The image directory. The default is that of the XML files, or JPEGImages or images beside it.

    Returns:
        The dataset, with an image for each XML file, sorted by path.
    """
    if not path.is_dir():
        return _read_xml_files(path, path.parent, [path.name], None, image_root)
    xml_directory = next((path / name for name in _XML_DIRECTORY_NAMES if (path / name).is_dir()), path)
    xml_names = [name for names in index_files_by_stem(xml_directory, _XML_SUFFIXES).values() for name in names]
    return _read_xml_files(path, xml_directory, xml_names, None, image_root)


def _resolve_split_lines(image_set: PathLike, lines: Sequence[str], xml_directory: Path) -> list[str]:
    """Return the XML file of each line, relative to `xml_directory`."""
    xml_names_by_stem = index_files_by_stem(xml_directory, _XML_SUFFIXES)
    xml_names = [_find_xml_name(line, xml_names_by_stem) for line in lines]
    # An id can itself end in " 1", so the lines are read as ids first.
    if not all(xml_names) and all(map(_PRESENCE_LABEL.search, lines)):
        xml_names = [_find_xml_name(_PRESENCE_LABEL.sub("", line), xml_names_by_stem) for line in lines]
    if missing_lines := [repr(line) for line, xml_name in zip(lines, xml_names, strict=True) if not xml_name]:
        raise InputError(
            f"{image_set}: {len(missing_lines)} of its {len(lines)} images have no XML file in {xml_directory}: "
            f"{format_truncated_list(missing_lines)}"
        )
    return xml_names


def _find_xml_name(line: str, xml_names_by_stem: Mapping[str, Sequence[str]]) -> str:
    """Return the XML file that an id, or the path of an image or XML file, refers to, or ""."""
    for subpath in list_subpaths(unicodedata.normalize("NFC", line).replace("\\", "/")):
        has_suffix = subpath.lower().endswith(IMAGE_SUFFIXES + _XML_SUFFIXES)
        for stem in (subpath, get_stem_key(subpath)) if has_suffix else (subpath,):
            if stem in xml_names_by_stem:
                return xml_names_by_stem[stem][-1]
        if not has_suffix and not subpath.startswith("./"):  # The directories of an id are a part of it.
            break
    return ""


def _read_xml_files(
    source: PathLike,
    xml_directory: Path,
    xml_names: Sequence[str],
    classes: Sequence[str] | None,
    image_root: PathLike | None,
) -> Annotations:
    xml_annotations = [read_voc_xml(xml_directory / xml_name) for xml_name in xml_names]
    image_root = _find_image_root(xml_directory) if image_root is None else Path(image_root)
    images = locate_images(_list_images(xml_names, xml_annotations, image_root), image_root)

    name_counts = Counter(instance.class_name for xml in xml_annotations for instance in xml.instances)
    classes = list(classes or _select_class_spellings(name_counts))
    class_index_by_name = dict(zip(name_counts, match_class_names(list(name_counts), classes), strict=True))
    ground_truth = [_build_ground_truth(xml, class_index_by_name) for xml in xml_annotations]
    category_ids = list(range(1, len(classes) + 1))
    dataset = Annotations(str(source), image_root, images, ground_truth, classes, category_ids, DEFAULT_VOC_YEAR)
    check_labels_are_usable(dataset)
    return dataset


def _find_image_root(xml_directory: Path) -> Path:
    candidates = [Path(os.path.abspath(xml_directory)).parent / name for name in _IMAGE_DIRECTORY_NAMES]
    if xml_directory.name != _XML_DIRECTORY_NAMES[0] and index_files_by_stem(xml_directory):
        return xml_directory
    return next((candidate for candidate in candidates if candidate.is_dir()), xml_directory)


def _list_images(xml_names: Sequence[str], xml_annotations: Sequence[XmlAnnotation], root: Path) -> list[ImageRef]:
    """Pair each XML file with the image of the same stem. <filename> is secondary, because renaming outdates it."""
    file_names_by_stem = index_files_by_stem(root)
    xml_stems = set(map(get_stem_key, xml_names))
    recorded_name_counts = Counter(xml.file_name for xml in xml_annotations)
    images = []
    for xml_name, xml in zip(xml_names, xml_annotations, strict=True):
        image_id = xml_name.rpartition(".")[0]
        stem, recorded_stem = get_stem_key(xml_name), get_stem_key(xml.file_name)
        file_names = file_names_by_stem.get(stem) or _find_file_name(image_id, file_names_by_stem)  # a.jpg.xml
        if not file_names and recorded_name_counts[xml.file_name] == 1 and recorded_stem not in xml_stems:
            file_names = _find_file_name(xml.file_name, file_names_by_stem)

        recorded_suffix = PurePosixPath(xml.file_name).suffix
        if file_names:
            preferred_suffixes = (recorded_suffix, _DEFAULT_IMAGE_SUFFIX)
            file_name = max(file_names, key=lambda name: [PurePosixPath(name).suffix == s for s in preferred_suffixes])
        elif xml.file_name == image_id != strip_image_suffix(image_id):
            file_name = image_id
        else:
            file_name = image_id + (
                recorded_suffix if recorded_suffix.lower() in IMAGE_SUFFIXES else _DEFAULT_IMAGE_SUFFIX
            )
        images.append(ImageRef(image_id, file_name, xml.width, xml.height))
    return images


def _find_file_name(file_name: str, file_names_by_stem: Mapping[str, Sequence[str]]) -> list[str]:
    """Return `[file_name]` if that image exists, and otherwise an empty list."""
    return [file_name] if file_name in file_names_by_stem.get(get_stem_key(file_name), ()) else []


def _select_class_spellings(name_counts: Mapping[str, int]) -> list[str]:
    """Return the most frequent spelling of each class, sorted. Annotators type the name of every object."""
    names = sorted(name_counts, key=lambda name: (name_counts[name], name))
    return sorted({normalize_class_name(name): name for name in names}.values())


def _build_ground_truth(xml: XmlAnnotation, class_index_by_name: Mapping[str, int | None]) -> GroundTruth:
    labels = []
    for class_name, box, is_crowd, is_difficult in xml.instances:
        class_index = class_index_by_name[class_name]
        if class_index is None:
            raise InputError(f"{xml.path}: {class_name!r} is not one of the dataset's classes")
        labels.append(Label(box, class_index, is_crowd, is_difficult))
    return GroundTruth.from_labels(labels, xml.path)
