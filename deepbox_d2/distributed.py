"""Process-group setup and communication, configured by torchrun's environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .errors import InputError

Value = TypeVar("Value")

# 7 days, because ranks wait for each other during proposal generation and evaluation.
# A terminated rank is detected without this timeout.
_PROCESS_GROUP_TIMEOUT = timedelta(days=7)


def get_usable_cpu_count() -> int:
    """Return the number of CPUs in this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_local_cpu_count() -> int:
    """Return the number of CPUs per rank on this machine, at least 1."""
    return max(1, get_usable_cpu_count() // _get_local_world_size())


def get_world_size() -> int:
    """Return the number of ranks, or 1 without a process group."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    """Return this process's global rank, or 0 without a process group."""
    return dist.get_rank() if get_world_size() > 1 else 0


def _get_local_world_size() -> int:
    return int(os.getenv("LOCAL_WORLD_SIZE", "1"))


def check_gpu_assignment(device: torch.device, process_count: int) -> None:
    """Raise `InputError` if `device` is a CUDA device and the processes cannot each use a separate GPU.

    Args:
        device: The requested device.
        process_count: The number of processes on this machine.
    """
    if device.type != "cuda":
        return
    if process_count > 1 and device.index is not None:
        raise InputError(f"All {process_count} processes would run on {device}: set the device to cuda, with no index")
    gpu_count = torch.cuda.device_count()
    if process_count > gpu_count:
        raise InputError(f"{process_count} processes need a GPU each, but the GPU count is {gpu_count}")


@contextmanager
def initialize_process_group(device: torch.device, url: str = "env://", training: bool = False) -> Iterator[None]:
    """Run the block in a process group, with this rank's GPU and thread count set. A no-op for a single process.

    Args:
        device: The device to compute on. "cuda" without an index selects the GPU `LOCAL_RANK`.
        url: The `init_method` of `torch.distributed.init_process_group`.
        training: Use the NCCL backend on CUDA devices. Otherwise the backend is Gloo.
    """
    # Cluster schedulers set WORLD_SIZE for any job, so it applies only together with torchrun's LOCAL_RANK.
    world_size = int(os.getenv("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1
    if world_size == 1:
        yield
        return
    check_gpu_assignment(device, _get_local_world_size())
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) if device.index is None else device)
    torch.set_num_threads(get_local_cpu_count())
    backend = "nccl" if training and device.type == "cuda" else "gloo"
    dist.init_process_group(backend, url, _PROCESS_GROUP_TIMEOUT, world_size, int(os.environ["RANK"]))
    yield
    # A rank that exits immediately after sending can abort, and torchrun then terminates the other ranks.
    dist.barrier()
    _create_gloo_group.cache_clear()
    dist.destroy_process_group()


@cache
def _create_gloo_group() -> dist.ProcessGroup:
    return dist.new_group(backend="gloo", timeout=_PROCESS_GROUP_TIMEOUT)


def _get_object_group() -> dist.ProcessGroup | None:
    """Return a Gloo group of all ranks for pickled values, or None if the default group is one.

    The group that Detectron2's `comm` creates under NCCL has PyTorch's default timeout of 30 minutes.
    """
    return None if dist.get_backend() == "gloo" else _create_gloo_group()


def broadcast_object(value: Value) -> Value:
    """Send a value from rank 0 to all ranks. Every rank must call this function.

    Args:
        value: A picklable value. Ignored on ranks other than 0.

    Returns:
        Rank 0's `value`.
    """
    if get_world_size() == 1:
        return value
    buffer = [value]
    dist.broadcast_object_list(buffer, group=_get_object_group())
    return buffer[0]


def gather_objects(value: Value) -> list[Value]:
    """Collect one value per rank on rank 0. Every rank must call this function.

    Args:
        value: A picklable value.

    Returns:
        On rank 0, the values in rank order. On other ranks, an empty list.
    """
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size() if get_rank() == 0 else []
    dist.gather_object(value, values or None, group=_get_object_group())
    return values


def all_gather_objects(value: Value) -> list[Value]:
    """Collect one value per rank on every rank. Every rank must call this function.

    Args:
        value: A picklable value.

    Returns:
        The values in rank order.
    """
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size()
    dist.all_gather_object(values, value, group=_get_object_group())
    return values
