"""Unpickling without code execution: only arrays, numbers, strings and plain containers can be constructed."""

import pickle
from collections import OrderedDict, defaultdict
from typing import IO, Any

import numpy as np


def _build_array(shape: Any, dtype: Any, buffer: Any) -> np.ndarray:
    # Unlike np.ndarray, np.frombuffer rejects object dtypes, which would interpret the bytes as pointers.
    return np.frombuffer(buffer, dtype).reshape(shape)


def _build_ordered_array(buffer: Any, dtype: Any, shape: Any, order: Any) -> np.ndarray:
    return _build_array(-1, dtype, buffer).reshape(shape, order=order)


def _build_scalar(dtype: Any, data: bytes | str) -> Any:
    buffer = data.encode("latin1") if isinstance(data, str) else data
    return _build_array((), dtype, buffer)[()]


# The globals that a pickle may reference, and the callable that is used for each.
_ALLOWED_GLOBALS = {
    "numpy.dtype": np.dtype,
    "numpy.ndarray": _build_array,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": _build_scalar,
    "numpy.core.numeric._frombuffer": _build_ordered_array,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.bytearray": lambda data=b"": data,
    "builtins.bytes": lambda: b"",
    "builtins.list": list,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    "detectron2.structures.boxes.BoxMode": int,
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # NumPy 2 and Python 2 use other module names.
        qualified_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if qualified_name not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(
                f"it would call {module}.{name}, but only plain data and NumPy arrays are allowed"
            )
        return _ALLOWED_GLOBALS[qualified_name]


def load_restricted_pickle(file: IO[bytes]) -> Any:
    """Load a Python 2 or 3 pickle, and raise `pickle.UnpicklingError` if it references a disallowed global.

    Args:
        file: A binary stream, positioned at the start of the pickle.

    Returns:
        The unpickled value.
    """
    return _RestrictedUnpickler(file, encoding="latin1").load()
