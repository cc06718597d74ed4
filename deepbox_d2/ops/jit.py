"""Just-in-time compilation of CPU kernels with Numba."""

from collections.abc import Callable
from typing import Any

import numba


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Create a decorator that compiles a function on its first call.

    The kernel releases the GIL and starts no threads, so it is safe in data loader workers. Numba caches it
    next to the source file or, if that directory is read-only, in the user's cache directory.

    Args:
        **options: Additional options for `numba.njit`.

    Returns:
        The decorator.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # Neither cache directory is writable.
            return numba.njit(nogil=True, **options)(function)

    return compile_lazily
