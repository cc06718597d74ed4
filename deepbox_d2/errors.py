"""The exception for invalid user input, and helpers that validate input and format error messages."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """Invalid user input, as opposed to a bug.

    The message names the file or key and the cause. Commands print it without a traceback.
    """


@contextmanager
def wrap_parse_errors(source: object, description: str) -> Iterator[None]:
    """Convert any exception raised in the block into an `InputError`.

    Use it only around code that parses a user's file, so that a bug elsewhere keeps its traceback.

    Args:
        source: The file being parsed. The error message starts with it.
        description: The expected content, such as "COCO annotations".
    """
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{source}: cannot be read as {description}: missing key {error}") from error
    except Exception as error:
        raise InputError(f"{source}: cannot be read as {description}: {error}") from error


def check_version(source: object, format_name: str, version: int, max_version: int) -> None:
    """Raise `InputError` if a file's format version is newer than this release supports.

    Args:
        source: The file, for the error message.
        format_name: The name of its format, for the error message.
        version: The version stored in the file.
        max_version: The newest supported version.
    """
    if version > max_version:
        raise InputError(
            f"{source}: {format_name} version {version} needs a newer deepbox_d2; "
            f"the newest supported version is {max_version}"
        )


def check_output_suffix(path: Path, description: str, *suffixes: str) -> None:
    """Raise `InputError` if the extension of an output names another format than the one that is written.

    Args:
        path: The output file. A name without an extension is accepted.
        description: What is written, such as "--report writes HTML".
        suffixes: The extensions of that format, in lower case.
    """
    if path.suffix and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: {description}, so the extension must be {' or '.join(suffixes)}, not {path.suffix}")


def find_duplicates(keys: Iterable[Hashable]) -> list[Hashable]:
    """Find the keys that occur more than once.

    Args:
        keys: The values to count.

    Returns:
        Each duplicated key once, in order of first occurrence.
    """
    return [key for key, occurrence_count in Counter(keys).items() if occurrence_count > 1]


def format_truncated_list(items: Sequence[object], limit: int = 5) -> str:
    """Format the first items of a list for an error message.

    Args:
        items: The values to format with `str`.
        limit: The maximum number of items to include.

    Returns:
        A string such as "a, b and 3 more".
    """
    text = ", ".join(str(item) for item in items[:limit])
    return text if len(items) <= limit else f"{text} and {len(items) - limit} more"
