"""The public functions that read and write proposal files."""

from pathlib import Path

from ..files import PathLike
from .formats.registry import get_writer
from .reader import Paths, ProposalFiles
from .types import ProposalSet


def read_proposals(sources: Paths, format: str | None = None, ids: Paths = ()) -> ProposalSet:
    """Open proposal files. Each image's boxes are validated when they are accessed.

    Args:
        sources: One or more files or directories.
        format: A format family or box layout from docs/formats.md, for files that do not identify their layout.
        ids: One image id list for each file that identifies its images only by position.

    Returns:
        The proposals of all images in the files. Iteration yields (image, proposals) pairs.
    """
    return ProposalFiles(sources, format, ids).select_all_images()


def write_proposals(path: PathLike, proposals: ProposalSet) -> None:
    """Write a proposal file atomically.

    Args:
        path: The destination. Its extension selects the format: .h5, .pkl, .json or .csv.
        proposals: The proposals to write.
    """
    write_file = get_writer(path)
    write_file(Path(path), proposals)
