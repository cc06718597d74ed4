"""Atomic writes, change detection and directory listing."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError

PathLike = str | os.PathLike[str]
_DIGEST_LENGTH = 16
_READ_CHUNK_BYTES = 2**20
# Created by operating systems and file servers, for thumbnails and deleted files. Some are not readable.
_SYSTEM_DIRECTORY_NAMES = ("$RECYCLE.BIN", "#recycle", "@eaDir", "__MACOSX", "lost+found", "System Volume Information")


@contextmanager
def write_atomically(path: PathLike, fsync: bool = True) -> Iterator[Path]:
    """Write to a temporary file, and rename it to `path` if the block raises no exception.

    Args:
        path: The destination. Missing parent directories are created, and an existing file keeps its permissions.
        fsync: Flush the file to disk before the rename, and delete the temporary files of killed writers of `path`.
            Pass False when writing many small files, where both steps are too slow.

    Yields:
        The temporary path, in the same directory as `path`.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{compute_digest(path.name)}-"
    temporary_path = path.with_name(f"{prefix}{uuid.uuid4().hex}.tmp")
    try:
        if fsync:
            for stale_path in path.parent.glob(f"{prefix}*.tmp"):
                stale_path.unlink(missing_ok=True)
        yield temporary_path
        if fsync:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        with suppress(OSError):  # `path` may not exist, and some file systems have no permissions.
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    except (OSError, RuntimeError) as error:
        # On a full disk, torch.save raises a RuntimeError while handling the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError) or not cause.errno:
            raise
        raise OSError(cause.errno, f"{path}: cannot be written: {os.strerror(cause.errno)}") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write a text file atomically.

    Args:
        path: The destination.
        text: The content, which is encoded as UTF-8.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: PathLike, content: object, indent: int | None = 2) -> None:
    """Write a JSON file atomically.

    Args:
        path: The destination.
        content: A JSON-serializable value without NaN or infinity.
        indent: Spaces per nesting level, or None for a single line.
    """
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def get_file_signature(path: PathLike) -> tuple[str, int, int, int]:
    """Return a value that changes whenever the file changes, for use in cache keys.

    Args:
        path: An existing file.

    Returns:
        The absolute path, the size in bytes, and the mtime and ctime in nanoseconds.
    """
    status = os.stat(path)
    return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def compute_digest(content: object) -> str:
    """Hash a value into a short key.

    Args:
        content: Bytes, or a JSON-serializable value. The order of dict keys does not affect the result.

    Returns:
        The first 16 hexadecimal digits of the SHA-256.
    """
    data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]


def compute_file_digest(path: PathLike) -> str:
    """Return `compute_digest` of the content of a file, which is read in chunks."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(_READ_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()[:_DIGEST_LENGTH]


def list_files_recursively(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """List the files below a directory. Symbolic links are followed; hidden and system entries are skipped.

    An unreadable subdirectory raises `InputError`, because the list would be incomplete.

    Args:
        directory: The root of the search.
        suffixes: The extensions to include, in lower case. Matching is case-insensitive.

    Returns:
        The paths, sorted as strings.
    """

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: the directory cannot be listed: {error.strerror}") from error

    paths = []
    for parent_name, subdirectory_names, file_names in os.walk(directory, onerror=raise_input_error, followlinks=True):
        parent = Path(parent_name)
        # A link to an ancestor would make the traversal cyclic.
        ancestors = {path.resolve() for path in (parent, *parent.parents)}
        subdirectory_names[:] = [
            name
            for name in subdirectory_names
            if name[0] != "." and name not in _SYSTEM_DIRECTORY_NAMES and (parent / name).resolve() not in ancestors
        ]
        paths += [parent / name for name in file_names if name[0] != "." and name.lower().endswith(suffixes)]
    return sorted(paths, key=str)


def check_output_is_not_input(output_path: Path, input_paths: Iterable[Path]) -> None:
    """Raise `InputError` if writing the output would overwrite an input.

    Args:
        output_path: The file to be written.
        input_paths: The files that the command reads.
    """
    if output_path.exists() and any(path.exists() and output_path.samefile(path) for path in input_paths):
        raise InputError(f"{output_path}: is also an input, and would be overwritten; choose another output path")
