"""Thread-level parallelism with results that do not depend on the thread count."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MIN_CHUNK_SIZE = 32  # With fewer boxes or channels, an additional thread costs more time than it saves.
_cpu_limit: int | None = None


def set_cpu_limit(cpu_count: int | None) -> None:
    """Limit the CPUs that the kernels use, for a process that does not have the machine to itself.

    Args:
        cpu_count: The number of CPUs allocated to this process. None means all CPUs in its affinity mask.
    """
    global _cpu_limit
    _cpu_limit = cpu_count


def _get_cpu_limit() -> int:
    if _cpu_limit is not None:
        return _cpu_limit
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run PyTorch on one thread, because it selects algorithms by thread count and they round differently."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


@contextmanager
def map_in_thread_pool(
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Iterator[Result]]:
    """Apply a function to items in a thread pool, with one PyTorch thread per worker.

    Threads are sufficient because OpenCV, PyTorch and the Numba kernels release the GIL.
    Leaving the context cancels the calls that have not started.

    Args:
        function: The function to call with each item.
        items: The items.
        worker_count: The number of threads.

    Yields:
        An iterator over the results, in the order of `items`.
    """
    with use_single_thread():  # New threads inherit this setting.
        executor = ThreadPoolExecutor(worker_count)
        try:
            yield executor.map(function, items)
        finally:
            executor.shutdown(cancel_futures=True)


def run_parallel_chunks(process_chunk: Callable[[int, int], None], item_count: int) -> None:
    """Split `range(item_count)` into chunks, and process them on at most as many threads as PyTorch uses.

    Args:
        process_chunk: Called as `process_chunk(start, stop)` for each chunk.
        item_count: The number of items.
    """
    # PyTorch's threads busy-wait, so only the CPUs that they do not occupy are available.
    idle_cpu_count = _get_cpu_limit() - torch.get_num_threads()
    thread_count = min(torch.get_num_threads(), 1 + idle_cpu_count, item_count // _MIN_CHUNK_SIZE)
    if thread_count <= 1:
        process_chunk(0, item_count)
        return
    boundaries = np.linspace(0, item_count, thread_count + 1, dtype=int).tolist()
    with ThreadPoolExecutor(thread_count - 1) as executor:
        pending_results = executor.map(process_chunk, boundaries[1:-1], boundaries[2:])
        process_chunk(0, boundaries[1])
        list(pending_results)  # Raises the exception of a failed worker.
