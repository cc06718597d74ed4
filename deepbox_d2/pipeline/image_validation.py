"""Checking that every image of a dataset can be read, before a long run depends on it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..annotations import Annotations
from ..distributed import get_usable_cpu_count
from ..errors import InputError
from ..files import compute_digest, get_file_signature
from ..images import read_image_size
from ..proposals.types import ImageRef, check_image_size
from .cache_keys import get_key_directory

_MAX_REPORTED_FAILURES = 20


def check_images_are_readable(dataset: Annotations, cache_directory: str | None) -> None:
    """Raise an `InputError` that names the images that are missing, truncated, corrupt or not of their listed size.

    Success is recorded in the cache directory, so the images are decoded again only after a file changes.

    Args:
        dataset: The images.
        cache_directory: As in `get_cache_directory`.
    """
    signatures = [get_file_signature(path) if path.exists() else None for path in dataset.image_paths]
    marker_path = get_key_directory(cache_directory) / f"readable-{compute_digest([dataset.images, signatures])}"
    if marker_path.exists():
        return

    with ThreadPoolExecutor(get_usable_cpu_count()) as executor:
        failures = list(filter(None, executor.map(_find_image_error, dataset.image_paths, dataset.images)))
    if failures:
        summary = f"{dataset.source}: failed to read {len(failures)} of {len(dataset.images)} images, including:"
        raise InputError("\n".join([summary, *failures[:_MAX_REPORTED_FAILURES]]))
    with suppress(OSError):  # The cache may be read-only.
        marker_path.parent.mkdir(parents=True, exist_ok=True)
        marker_path.touch()


def _find_image_error(path: Path, image_ref: ImageRef) -> str | None:
    try:
        width, height = read_image_size(path, verify=True)
        check_image_size(path, image_ref, np.empty((height, width, 0)))
    except InputError as error:
        return str(error)
    return None
