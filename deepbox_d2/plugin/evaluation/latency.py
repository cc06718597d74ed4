"""Measuring the time that one image takes in each step of detection."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from ...models.precision import get_dtype_name, resolve_compute_dtype

Result = TypeVar("Result")


class Latency(NamedTuple):
    """Seconds per image in each step."""

    proposer: float
    reranker: float
    detector: float


def time_call(device: torch.device, function: Callable[..., Result], *arguments: Any) -> tuple[float, Result]:
    """Time a call, including the kernels that it leaves queued on a GPU.

    Args:
        device: the device to synchronize after the call.
        function: the function to call.
        arguments: its positional arguments.

    Returns:
        The elapsed seconds, and the function's result.
    """
    start_time = time.perf_counter()
    result = function(*arguments)
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter() - start_time, result


def describe_device(device: torch.device) -> str:
    """Return the conditions of a measurement on `device`, such as "cpu, 2 threads, float32"."""
    parts = [str(device)]
    if device.type == "cpu":
        parts.append(f"{torch.get_num_threads()} threads")
    parts.append(get_dtype_name(resolve_compute_dtype(device)))
    return ", ".join(parts)
