"""Loading MAT files, v5 or v7.3, as plain Python values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np


def load_mat(path: Path, variable_names: Sequence[str]) -> dict[str, Any]:
    """Load variables from a MAT file.

    Args:
        path: A v5 or v7.3 file.
        variable_names: The variables to load. Names that the file lacks are skipped.

    Returns:
        The values by name: an array for a matrix, a string for text, a sequence for a cell and a dict for a struct.
    """
    if h5py.is_hdf5(path):
        file = h5py.File(path, locking=False)  # It stays open while a _LazyCell references it.
        return {name: _convert_hdf5_node(file[name]) for name in variable_names if name in file}
    import scipy.io  # slow to import

    variables = scipy.io.loadmat(path, variable_names=variable_names)
    return {name: _convert_scipy_value(variables[name]) for name in variable_names if name in variables}


def list_mat_variables(path: Path) -> list[str]:
    """Return the names of the variables in a v5 or v7.3 MAT file, without loading their values."""
    if h5py.is_hdf5(path):
        with h5py.File(path, locking=False) as file:
            return [name for name in file if not name.startswith("#")]
    import scipy.io  # slow to import

    return [name for name, _, _ in scipy.io.whosmat(path)]


def _convert_scipy_value(value: np.ndarray) -> Any:
    if value.dtype.names:
        return {name: _convert_scipy_value(value[name].item()) for name in value.dtype.names}
    if value.dtype == object:
        return [_convert_scipy_value(entry) for entry in value.ravel("F")]
    if value.dtype.kind == "U" and value.size > 1:  # The rows of a character matrix are padded with spaces.
        return [row.rstrip() for row in value.ravel().tolist()]
    return value.item() if value.dtype.kind == "U" and value.size == 1 else value


def _convert_hdf5_node(node: h5py.Group | h5py.Dataset) -> Any:
    if isinstance(node, h5py.Group):
        return {name: _convert_hdf5_node(child) for name, child in node.items()}
    if node.attrs.get("MATLAB_empty"):  # The dataset then contains the shape, not values.
        return np.empty((0, 0))
    if h5py.check_ref_dtype(node.dtype):
        return _LazyCell(node)
    if node.attrs.get("MATLAB_class") in (b"char", "char"):
        return node[()].astype("<u2").tobytes().decode("utf-16-le")
    return node[()].T


class _LazyCell(Sequence[Any]):
    """A v7.3 cell array that reads each entry on access, because a cell for all of COCO takes gigabytes."""

    def __init__(self, node: h5py.Dataset) -> None:
        self._file = node.file
        self._references = node[()].ravel()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # An HDF5 handle cannot be pickled.

    def __len__(self) -> int:
        return len(self._references)

    def __getitem__(self, index: Any) -> Any:
        return _convert_hdf5_node(self._file[self._references[index]])
