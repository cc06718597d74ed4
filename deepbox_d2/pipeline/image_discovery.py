"""Finding image files, and assigning ids to images that belong to no dataset."""

import os
import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import InputError, find_duplicates, format_truncated_list
from ..files import list_files_recursively
from ..images import IMAGE_SUFFIXES, OPTIONAL_CODEC_SUFFIXES
from ..proposals.types import ImageRef
from ..report.visualization_names import get_source_image_name


def list_directory_images(directory: Path) -> list[ImageRef]:
    """List the images below `directory`. An id is the relative path, without the extension if that is unique."""
    return _assign_ids([path.relative_to(directory).as_posix() for path in _list_image_paths(directory)])


def find_images(paths: Sequence[Path], skip: Callable[[Path], bool]) -> tuple[list[ImageRef], list[Path]]:
    """Find the images that a list of files and directories denotes, and give each a unique file name and id.

    A file name is relative to the directory in `paths`, or for a file in `paths` to its parent. If two images would
    have the same file name, all are relative to the closest common directory.

    Args:
        paths: Image files, and directories, which are searched recursively. A repeated file counts once.
        skip: Returns True for a file to exclude. It is applied only to files found in a directory.

    Returns:
        The images, and the path of each.
    """
    entries: dict[str, tuple[Path, str]] = {}  # the path and the file name, by absolute path
    for path in paths:
        if path.is_dir():
            for image_path in _exclude_visualizations(_list_image_paths(path)):
                if not skip(image_path):
                    entries[os.path.abspath(image_path)] = image_path, image_path.relative_to(path).as_posix()
        else:
            entries[os.path.abspath(path)] = path, path.name
    if not entries:
        raise InputError(f"{format_truncated_list(paths)}: no images found (extensions: {', '.join(IMAGE_SUFFIXES)})")

    file_names = [file_name for _, file_name in entries.values()]
    if find_duplicates(file_names):
        common_directory = os.path.commonpath(list(entries))
        file_names = [Path(absolute_path).relative_to(common_directory).as_posix() for absolute_path in entries]
    return _assign_ids(file_names), [image_path for image_path, _ in entries.values()]


def _list_image_paths(directory: Path) -> list[Path]:
    """List image files, except one such as a.heic that has a converted copy, a.jpg."""
    paths = list_files_recursively(directory, IMAGE_SUFFIXES)
    optional_paths = {path for path in paths if path.suffix.lower() in OPTIONAL_CODEC_SUFFIXES}
    if not optional_paths:
        return paths
    supported_stems = {path.with_suffix("") for path in paths if path not in optional_paths}
    return [path for path in paths if path not in optional_paths or path.with_suffix("") not in supported_stems]


def _exclude_visualizations(paths: Sequence[Path]) -> list[Path]:
    """Remove the files that an earlier run's --draw or --crops wrote for one of `paths`."""
    names = {path.name for path in paths}
    return [path for path in paths if get_source_image_name(path.name) not in names]


def _assign_ids(file_names: Sequence[str]) -> list[ImageRef]:
    """Use each unique file name without its extension as the id, or with it where ids would be equal."""
    image_ids = [posixpath.splitext(file_name)[0] for file_name in file_names]
    while duplicate_ids := set(find_duplicates(image_ids)):  # The new id "a.jpg" can equal the stem of a.jpg.png.
        image_ids = [
            file_name if image_id in duplicate_ids else image_id
            for image_id, file_name in zip(image_ids, file_names, strict=True)
        ]
    return [ImageRef(image_id, file_name) for image_id, file_name in zip(image_ids, file_names, strict=True)]
