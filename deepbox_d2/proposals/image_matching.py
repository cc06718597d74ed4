"""Matching the images that a proposal file names to the images of a dataset. docs/formats.md states the rules."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from ..errors import InputError, find_duplicates, format_truncated_list, wrap_parse_errors
from ..files import PathLike
from ..images import IMAGE_SUFFIXES
from .types import ImageRef

_COCO_2014_PREFIX = re.compile(r"(?<![^/])COCO_(?:train|val|test)201[45]_(?=\d{12}(?:\.\w+)?$)")
_NUMERIC_STEM = re.compile(r"\d{12}|\d{6}|\d{4}_\d{6}")  # COCO, VOC 2007, later VOC releases

MatchRule = Literal["id", "name"]
_IndexedKeys = Iterable[tuple[int, Hashable]]
_IndexPairs = list[tuple[int, int]]  # (source index, target index)


def read_id_list(path: PathLike) -> list[str]:
    """Read a list of unique image ids.

    Args:
        path: A UTF-8 text file with one image id or file name per line. Blank lines are skipped.

    Returns:
        The stripped lines, in order.
    """
    with wrap_parse_errors(path, "a list of image ids in UTF-8"):
        lines = Path(path).read_text("utf-8-sig").splitlines()
    image_ids = [line.strip() for line in lines if line.strip()]
    if duplicate_ids := find_duplicates(image_ids):
        raise InputError(f"{path}: lists {format_truncated_list(duplicate_ids)} more than once")
    return image_ids


def strip_image_suffix(name: str) -> str:
    """Return `name` without its extension if that is one of `IMAGE_SUFFIXES`; otherwise return it unchanged."""
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def check_unique_ids(images: Sequence[ImageRef], source: object) -> None:
    """Raise `InputError` if two images have the same id.

    Args:
        images: The images. Ids are compared as strings, so 1 equals "1".
        source: The origin of `images`, for the error message.
    """
    if duplicate_ids := set(find_duplicates(str(image.id) for image in images)):
        duplicates = [image for image in images if str(image.id) in duplicate_ids]
        raise InputError(f"{source}: these images have duplicate ids: {format_truncated_list(duplicates)}")


def match_images(
    source_images: Sequence[ImageRef],
    target_images: Sequence[ImageRef],
    source: object,
    match_by: MatchRule | None = None,
) -> list[int | None]:
    """Find each target image among the source images. Ambiguous matches and size mismatches raise `InputError`.

    One rule applies to the entire set. If a source image has a file name, images are matched by name. Otherwise
    the source ids may be names or dataset ids. If the two rules disagree, exactly one must match every source image.

    Args:
        source_images: The images that a proposal file names.
        target_images: The images to look up.
        source: The proposal file, for error messages.
        match_by: The rule to use if the two disagree.

    Returns:
        For each target image, its index in `source_images`, or None if it has no match.
    """
    pairs = _match_by_name(source_images, target_images)
    if not any(image.file_name for image in source_images):
        pairs = _select_rule(pairs, source_images, target_images, source, match_by)

    source_indices: list[int | None] = [None] * len(target_images)
    target_by_source: dict[int, int] = {}
    for source_index, target_index in pairs:
        source_image = source_images[source_index]
        target_image = target_images[target_index]
        if (other_source_index := source_indices[target_index]) is not None:
            other_image = source_images[other_source_index]
            raise InputError(f"{source}: both {other_image} and {source_image} match the image {target_image}")
        if source_index in target_by_source:
            other_image = target_images[target_by_source[source_index]]
            raise InputError(f"{source}: {source_image} matches both {other_image} and {target_image}")
        _check_same_size(source_image, target_image, source)
        source_indices[target_index] = source_index
        target_by_source[source_index] = target_index
    return source_indices


def check_image_directory(source_image: ImageRef, image_path: Path, source: object) -> None:
    """Raise `InputError` if the directories in an image's name disagree with the file that it was matched to.

    For example, "a/1.jpg" matches the "1.jpg" of any image directory, but is not the file b/1.jpg.

    Args:
        source_image: The image as the proposal file names it.
        image_path: The matched image file.
        source: The proposal file, for the error message.
    """
    directory = (_normalize_name(source_image) or "").rpartition("/")[0].lstrip("/")
    absolute_directory = (_normalize_name(ImageRef(os.path.abspath(image_path))) or "").rpartition("/")[0]
    if directory and not f"/{absolute_directory}".endswith(f"/{directory}"):
        raise InputError(f"{source}: its image {source_image} is not {image_path}, which is in another directory")


def _check_same_size(source_image: ImageRef, target_image: ImageRef, source: object) -> None:
    if not source_image.width or not target_image.width:
        return
    if (source_image.width, source_image.height) != (target_image.width, target_image.height):
        raise InputError(
            f"{source}: records {source_image} as {source_image.width}×{source_image.height}, but the image is "
            f"{target_image.width}×{target_image.height}; were these proposals generated for other images?"
        )


def _normalize_name(image: ImageRef) -> str | None:
    """Return the file name or string id in canonical form. An integer id is not a name."""
    name = image.file_name or image.id
    if not isinstance(name, str):
        return None
    name = unicodedata.normalize("NFC", name)
    name = name.replace("\\", "/").removeprefix("./")
    return _COCO_2014_PREFIX.sub("", name)


def _join_on_key(source_keys: _IndexedKeys, target_keys: _IndexedKeys) -> _IndexPairs:
    """Return the index pairs whose keys are equal and not None."""
    target_indices_by_key = defaultdict(list)
    for target_index, key in target_keys:
        if key is not None:
            target_indices_by_key[key].append(target_index)
    pairs = []
    for source_index, key in source_keys:
        for target_index in target_indices_by_key.get(key, ()):
            pairs.append((source_index, target_index))
    return pairs


def _select_rule(
    name_pairs: _IndexPairs,
    source_images: Sequence[ImageRef],
    target_images: Sequence[ImageRef],
    source: object,
    match_by: MatchRule | None,
) -> _IndexPairs:
    """Return the pairs for source ids that may be either file stems or dataset ids, or raise `InputError`."""

    def matches_all_sources(pairs: _IndexPairs) -> bool:
        return len({source_index for source_index, _ in pairs}) == len(source_images)

    id_pairs = _match_by_id(source_images, target_images)
    if not name_pairs:
        number_pairs = _match_by_numeric_stem(source_images, target_images)
        if id_pairs or match_by == "name" or matches_all_sources(number_pairs):
            name_pairs = number_pairs
    if set(name_pairs) <= set(id_pairs) and not (name_pairs and match_by == "name"):
        return id_pairs
    if id_pairs and match_by == "id":
        return id_pairs
    if set(id_pairs) <= set(name_pairs) or match_by == "name":
        return name_pairs
    if matches_all_sources(name_pairs) != matches_all_sources(id_pairs):
        return name_pairs if matches_all_sources(name_pairs) else id_pairs

    source_index, target_index = min(set(name_pairs) - set(id_pairs))
    id_targets = [str(target_images[pair[1]]) for pair in id_pairs if pair[0] == source_index]
    raise InputError(
        f"{source}: its image ids may be file names or the dataset's ids: {source_images[source_index]} matches "
        f"{target_images[target_index]} by name, but {', '.join(id_targets) or 'no image'} by id. Resolve them once "
        "with `deepbox convert SOURCE --annotations ANNOTATIONS --match-by id -o OUTPUT`, or with `--match-by name`."
    )


def _match_by_name(source_images: Sequence[ImageRef], target_images: Sequence[ImageRef]) -> _IndexPairs:
    source_names = {index: name for index, image in enumerate(source_images) if (name := _normalize_name(image))}
    if not source_names:
        return []
    target_names = {index: name for index, image in enumerate(target_images) if (name := _normalize_name(image))}
    target_stems = {index: strip_image_suffix(name) for index, name in target_names.items()}
    # An id can be a stem that itself ends in an image extension: "a.webp" is the id of a.webp.jpg.
    source_ids = {index: name for index, name in source_names.items() if not source_images[index].file_name}

    for join_names in (_join_on_path, _join_on_subpath):
        pairs = {*join_names(source_names, target_names), *join_names(source_ids, target_stems)}
        # The other images may have been converted to another format: a.png matches a.jpg.
        matched_sources = {source_index for source_index, _ in pairs}
        matched_targets = {target_index for _, target_index in pairs}
        other_sources = {
            index: strip_image_suffix(name) for index, name in source_names.items() if index not in matched_sources
        }
        other_targets = {index: stem for index, stem in target_stems.items() if index not in matched_targets}
        pairs.update(join_names(other_sources, other_targets))
        if pairs:
            return sorted(pairs)
    return []


def _join_on_path(source_names: dict[int, str], target_names: dict[int, str]) -> _IndexPairs:
    return _join_on_key(source_names.items(), target_names.items())


def _join_on_subpath(source_names: dict[int, str], target_names: dict[int, str]) -> _IndexPairs:
    """Match names that are relative to different directories: "val2017/1.jpg" matches "1.jpg", but not "b/1.jpg"."""
    longer_source_pairs = _join_on_key(_enumerate_subpaths(source_names), target_names.items())
    longer_target_pairs = _join_on_key(source_names.items(), _enumerate_subpaths(target_names))
    return longer_source_pairs + longer_target_pairs


def _enumerate_subpaths(names: dict[int, str]) -> _IndexedKeys:
    """Yield (i, "b/c") and (i, "c") if `names[i]` is "a/b/c"."""
    for index, name in names.items():
        while "/" in name:
            name = name.partition("/")[2]
            yield index, name


def _match_by_numeric_stem(source_images: Sequence[ImageRef], target_images: Sequence[ImageRef]) -> _IndexPairs:
    """Match 7 to 0007.jpg, as some programs write `int(stem)`. This needs images with ids other than their names."""
    target_numbers = []
    for target_index, image in enumerate(target_images):
        stem = _get_base_stem(image)
        has_separate_id = image.file_name and image.id not in (image.file_name, strip_image_suffix(image.file_name))
        if has_separate_id and stem.isdecimal():
            target_numbers.append((target_index, int(stem)))
    source_numbers = (parse_unpadded_integer(str(image.id)) for image in source_images)
    return _join_on_key(enumerate(source_numbers), target_numbers)


def _get_base_stem(image: ImageRef) -> str:
    return strip_image_suffix(_normalize_name(image) or "").rpartition("/")[2]


def _match_by_id(source_images: Sequence[ImageRef], target_images: Sequence[ImageRef]) -> _IndexPairs:
    source_ids = [str(image.id) for image in source_images]
    target_ids = [str(image.id) for image in target_images]
    string_pairs = _join_on_key(enumerate(source_ids), enumerate(target_ids))
    # A zero-padded name such as "000002" that matched no file name must not match the image with id 2.
    source_numbers = map(parse_unpadded_integer, source_ids)
    target_numbers = map(_get_numeric_id, target_images)
    number_pairs = _join_on_key(enumerate(source_numbers), enumerate(target_numbers))
    return sorted({*string_pairs, *number_pairs})


def parse_unpadded_integer(text: str) -> int | None:
    """Return 7 for "7", and None for "007" or for text that is not a number."""
    return int(text) if text.isdecimal() and str(int(text)) == text else None


def _get_numeric_id(image: ImageRef) -> int | None:
    """Return an integer id, or the number in a name that follows COCO's or VOC's convention."""
    if isinstance(image.id, int):
        return image.id
    stem = _get_base_stem(image)
    return int(stem) if _NUMERIC_STEM.fullmatch(stem) else None
