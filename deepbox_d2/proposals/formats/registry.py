"""The readers and writers of proposal files, by extension. A new format is one module and its entries here."""

from collections.abc import Callable
from pathlib import Path

from ...errors import InputError, wrap_parse_errors
from ...files import PathLike
from ..store import open_store, write_store
from ..types import ProposalSet
from .coco_results import read_json, write_coco_results
from .csv_files import read_csv, write_csv
from .matlab_proposals import read_mat
from .numpy_files import read_npy, read_npz
from .pickle_files import read_pickle, write_pickle
from .raw_proposals import RawProposals, RawProposalSet

# A reader takes the path and the user's `format`. It returns `RawProposals` for a file that contains a single image.
Reader = Callable[[Path, str | None], RawProposalSet | RawProposals]
Writer = Callable[[Path, ProposalSet], None]


def _read_store(path: Path, format: str | None) -> RawProposalSet:
    store = open_store(path)
    return RawProposalSet(store.images, store.read_image_proposals, store.info)


READERS: dict[str, Reader] = {
    ".h5": _read_store,
    ".pkl": read_pickle,
    ".pickle": read_pickle,
    ".json": read_json,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".mat": read_mat,
    ".npy": read_npy,
    ".npz": read_npz,
}
WRITERS: dict[str, Writer] = {
    ".h5": write_store,
    ".pkl": write_pickle,
    ".json": write_coco_results,
    ".csv": write_csv,
}
# In a directory, each file with one of these extensions contains a single image, and is read on access.
SINGLE_IMAGE_SUFFIXES = (".mat", ".npy", ".npz")


def read_proposal_file(path: Path, format: str | None) -> RawProposalSet | RawProposals:
    """Parse a file with the reader for its extension. Parser exceptions become `InputError`.

    Args:
        path: The file.
        format: One of `box_layouts.FORMATS`, or None.

    Returns:
        `RawProposals` if the file contains a single unnamed image, otherwise a `RawProposalSet`.
    """
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path}: the extension of a proposal file must be one of {', '.join(READERS)}")
    with wrap_parse_errors(path, "proposals"):
        return reader(path, format)


def get_writer(path: PathLike) -> Writer:
    """Look up the writer for an output file, or raise `InputError`.

    Args:
        path: The output file. Its extension selects the format.

    Returns:
        A function of the path and a `ProposalSet`.
    """
    writer = WRITERS.get(Path(path).suffix.lower())
    if writer is None:
        raise InputError(f"{path}: the output extension must be one of {', '.join(WRITERS)}")
    return writer
