"""File signatures for cache keys that change with the content of the files, and not with their other attributes."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from ..distributed import get_usable_cpu_count
from ..files import PathLike, compute_digest, compute_file_digest, get_file_signature, write_json
from ..images import needs_pixel_conversion

_KEY_FORMAT_VERSION = 1
_PIXEL_CONVERSION_REVISION = 2  # Revision 1 dropped the alpha channel, and kept the high byte of 16-bit values.


def get_cache_directory(cache_directory: PathLike | None) -> Path:
    """Return `cache_directory`; if that is empty or None, $DEEPBOX_CACHE, or else the user's cache directory."""
    return Path(cache_directory or os.getenv("DEEPBOX_CACHE") or platformdirs.user_cache_dir("deepbox_d2")).expanduser()


def get_key_directory(cache_directory: PathLike | None) -> Path:
    """Return the subdirectory of `get_cache_directory(cache_directory)` for records about input files."""
    return get_cache_directory(cache_directory) / f".keys-v{_KEY_FORMAT_VERSION}"


def get_image_signature(path: PathLike) -> list[Any]:
    """Return `get_file_signature(path)`, with the revision of the pixel conversion if the image needs that."""
    signature = get_file_signature(path)
    return [*signature, _PIXEL_CONVERSION_REVISION] if needs_pixel_conversion(path) else [*signature]


def get_content_signatures(
    paths: Sequence[Path],
    cache_directory: PathLike | None,
    get_signature: Callable[[Path], Any] = get_file_signature,
) -> list[Any]:
    """Return the signatures that the files had in the first call with their present content.

    The result is therefore unchanged by chmod, touch or restoring a backup. The files are read only if their
    `get_file_signature` values are new.

    Args:
        paths: Existing files.
        cache_directory: As in `get_cache_directory`. It stores the signatures.
        get_signature: Computes the JSON-serializable signature of one file.

    Returns:
        One signature for each of `paths`.
    """
    key_directory = get_key_directory(cache_directory)

    def compute_content_key() -> str:
        file_digests = _map_files(compute_file_digest, paths)
        return compute_digest([[os.path.abspath(path) for path in paths], file_digests])

    status_key = compute_digest([get_file_signature(path) for path in paths])
    content_key = _read_or_compute(key_directory / f"status-{status_key}.json", compute_content_key)
    return _read_or_compute(key_directory / f"content-{content_key}.json", lambda: _map_files(get_signature, paths))


def _map_files(function: Callable[[Path], Any], paths: Sequence[Path]) -> list[Any]:
    with ThreadPoolExecutor(get_usable_cpu_count()) as executor:
        return list(executor.map(function, paths))


def _read_or_compute(path: Path, compute_value: Callable[[], Any]) -> Any:
    with suppress(OSError, ValueError):  # A missing or damaged record is computed again.
        return json.loads(path.read_bytes())
    value = compute_value()
    with suppress(OSError):  # The cache may be read-only.
        write_json(path, value, indent=None)
    return value
