"""Readers for NumPy's .npy and .npz files, which never identify their box layout."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from .box_layouts import resolve_layout
from .containers import parse_container
from .raw_proposals import RawProposals, RawProposalSet
from .restricted_unpickler import load_restricted_pickle


def read_npy(path: Path, format: str | None) -> RawProposalSet | RawProposals:
    """Read a .npy file.

    Args:
        path: A file with one image's [N, 4] or [N, 5] array, or other content that `parse_container` accepts.
        format: One of `FORMATS`. None raises `InputError`.

    Returns:
        `RawProposals` for one image, otherwise a set of images identified by position.
    """
    with path.open("rb") as file:
        boxes = _load_array(file)
    return parse_container(boxes, resolve_layout(path, format))


def read_npz(path: Path, format: str | None) -> RawProposalSet | RawProposals:
    """Read a .npz file.

    Args:
        path: A file with `boxes` and optional `scores` and `ids`, or with one array per image, named by its id.
        format: One of `FORMATS`. None raises `InputError`.

    Returns:
        `RawProposals` if `boxes` is one image's array, otherwise a set.
    """
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                arrays[name.removesuffix(".npy")] = _load_array(file)
    has_default_names = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
    return parse_container(list(arrays.values()) if has_default_names else arrays, resolve_layout(path, format))


def _load_array(file: IO[bytes]) -> np.ndarray:
    """Like `np.load`, but object arrays, which are pickles, go through the restricted unpickler."""
    if np.lib.format.read_magic(file) == (1, 0):
        _, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        _, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        return load_restricted_pickle(file)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)
