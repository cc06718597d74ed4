"""Finding the image files that annotations refer to."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from ..files import list_files_recursively
from ..images import IMAGE_SUFFIXES, read_image_size
from ..proposals.types import ImageRef

_PATH_SEPARATOR = re.compile(r"/|\?d=")  # Label Studio names a local file /data/local-files/?d=images/a.jpg.


def get_stem_key(file_name: str) -> str:
    """Return a relative path without its extension, in one Unicode form, to pair label files with images."""
    return unicodedata.normalize("NFC", file_name.rpartition(".")[0])


def index_files_by_stem(directory: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> dict[str, list[str]]:
    """List the files below a directory, which need not exist.

    Args:
        directory: The root of the search.
        suffixes: The extensions to include, in lower case.

    Returns:
        The sorted relative paths, by their `get_stem_key`.
    """
    if not directory.is_dir():
        return {}
    root_depth = len(directory.parts)
    file_names_by_stem = defaultdict(list)
    for path in list_files_recursively(directory, suffixes):
        file_name = "/".join(path.parts[root_depth:])
        file_names_by_stem[get_stem_key(file_name)].append(file_name)
    return dict(file_names_by_stem)


def list_subpaths(file_name: str) -> list[str]:
    """Return "a/b/c", "b/c" and "c" for "a/b/c". Each is followed by its percent-decoded form if that differs."""
    starts = [0, *(separator.end() for separator in _PATH_SEPARATOR.finditer(file_name))]
    subpaths = []
    for start in starts:
        subpaths += [file_name[start:], unquote(file_name[start:])]
    return list(dict.fromkeys(subpaths))


def locate_images(images: Sequence[ImageRef], image_root: Path) -> list[ImageRef]:
    """Make file names relative to `image_root`, and read the sizes that are unknown.

    Labeling tools export the path on the exporting machine. It is replaced by its longest trailing part that exists
    below `image_root`, unless that file would then belong to two images, or the path names a file beside `image_root`.

    Args:
        images: The images as the annotations list them.
        image_root: The image directory, which need not exist.

    Returns:
        The images in the same order. One whose file is not found is unchanged.
    """
    file_names = [_find_file_name(image.file_name, image_root) for image in images]
    image_counts = Counter(file_names)
    located_images = []
    for image, file_name in zip(images, file_names, strict=True):
        if file_name != image.file_name and image_counts[file_name] == 1:
            image = image._replace(file_name=file_name)
        if not image.width and os.path.isfile(image_root / image.file_name):
            width, height = read_image_size(image_root / image.file_name)
            image = image._replace(width=width, height=height)
        located_images.append(image)
    return located_images


def parse_image_fields(
    image_id: object, file_name: object, width: str | float | None, height: str | float | None
) -> ImageRef:
    """Validate an image's fields, or raise `ValueError`. The size is unknown if a side is None, "" or 0."""
    size = float(width or 0), float(height or 0)
    return ImageRef.parse_fields(image_id, file_name, *(size if all(size) else (0, 0)))


def _find_file_name(file_name: str, image_root: Path) -> str:
    if "/" not in file_name:
        return file_name
    subpath = next((subpath for subpath in list_subpaths(file_name) if os.path.isfile(image_root / subpath)), file_name)
    if subpath == file_name:
        return file_name
    # If train/1.jpg exists beside the image directory val, it is not val/1.jpg.
    sibling_path = Path(os.path.abspath(image_root)).parent / file_name
    is_other_file = os.path.isfile(sibling_path) and not sibling_path.samefile(image_root / subpath)
    return file_name if is_other_file else subpath
