"""Measuring time and peak memory. It needs Linux."""

import ctypes
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from deepbox_d2.models.device import select_device
from deepbox_d2.models.precision import get_dtype_name, resolve_compute_dtype

DEVICE = select_device(os.getenv("DEVICE", "auto"))
DEEPBOX_COMMAND = [sys.executable, "-m", "deepbox_d2"]

_RESET_PEAK_RSS = "5"  # the code for /proc/self/clear_refs

# A child process inherits its parent's peak memory, so commands are started from this small intermediate process.
_MEASURE_COMMAND_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


class Measurement(NamedTuple):
    """The time and the peak memory of a task."""

    seconds: float
    megabytes: float

    def __str__(self) -> str:
        duration = f"{self.seconds:.2f} s" if self.seconds >= 1 else f"{1000 * self.seconds:.1f} ms"
        return f"{duration}, {self.megabytes:.0f} MB"

    def format_with_speedup(self, baseline: "Measurement") -> str:
        """Return this measurement as text, followed by its speedup over `baseline`."""
        return f"{self}, {baseline.seconds / self.seconds:.1f}×"


def measure_task(task: Callable[[], object], repeat_count: int = 3, item_count: int = 1) -> Measurement:
    """Measure a function in this process, after one warm-up call.

    Args:
        task: the function to measure.
        repeat_count: the number of timed calls.
        item_count: the number of items, such as images, that one call processes.

    Returns:
        The median time per item, and the peak memory that the calls add on `DEVICE`.
    """
    is_cuda = DEVICE.type == "cuda"
    task()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text(_RESET_PEAK_RSS)
    if is_cuda:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    initial_megabytes = torch.cuda.memory_allocated() / 1e6 if is_cuda else _read_process_megabytes("VmRSS")

    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        task()
        torch.get_device_module(DEVICE).synchronize()
        durations.append(time.perf_counter() - start_time)

    peak_megabytes = torch.cuda.max_memory_allocated() / 1e6 if is_cuda else _read_process_megabytes("VmHWM")
    return Measurement(statistics.median(durations) / item_count, peak_megabytes - initial_megabytes)


def _read_process_megabytes(field_name: str) -> float:
    (kilobytes,) = re.findall(rf"{field_name}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1000


def measure_command(command: Sequence[object], repeat_count: int = 1) -> Measurement:
    """Measure a command in a new process. If it fails, exit with its output.

    Args:
        command: the program and its arguments, which are converted to strings.
        repeat_count: the number of runs.

    Returns:
        The time, including start-up, and the process's peak memory, of the run with the median time.
    """
    measurements = []
    for _ in range(repeat_count):
        arguments = [sys.executable, "-c", _MEASURE_COMMAND_SCRIPT, *map(str, command)]
        process = subprocess.run(arguments, capture_output=True, text=True)
        if process.returncode:
            sys.exit(process.stderr)
        measurements.append(Measurement(*map(float, process.stdout.split())))
    return sorted(measurements)[repeat_count // 2]


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield the absolute path of a temporary directory in $RUNS."""
    parent_directory = Path(os.getenv("RUNS", "output/runs"))
    parent_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        yield Path(directory).absolute()


def iterate_precisions() -> Iterator[str]:
    """Set DEEPBOX_PRECISION to the device's default and then to float32, and yield each name.

    A model reads the variable when it is built or loaded, so do that inside the loop.
    """
    default_precision = get_dtype_name(resolve_compute_dtype(DEVICE))
    for precision in dict.fromkeys([default_precision, "float32"]):
        os.environ["DEEPBOX_PRECISION"] = precision
        yield precision
    os.environ["DEEPBOX_PRECISION"] = default_precision


def format_flop_utilization(task: Callable[[], object], measurement: Measurement, item_count: int = 1) -> str:
    """Compare the FLOP/s of a task's convolutions and matrix products with the device's peak.

    Args:
        task: a measured function. It is called once more, to count its operations.
        measurement: the result of `measure_task`.
        item_count: the value that `measure_task` was called with.

    Returns:
        Text such as "120 of 200 GFLOP/s (60%)".
    """
    with FlopCounterMode(display=False) as counter:
        task()
    flop_rate = counter.get_total_flops() / item_count / measurement.seconds
    peak_flop_rate = _measure_peak_flop_rate(resolve_compute_dtype(DEVICE))
    return f"{flop_rate / 1e9:.0f} of {peak_flop_rate / 1e9:.0f} GFLOP/s ({flop_rate / peak_flop_rate:.0%})"


@cache
def _measure_peak_flop_rate(dtype: torch.dtype) -> float:
    """Return the FLOP/s of a large matrix product, as a linear layer or as a 1×1 convolution, whichever is faster."""
    channel_count = 2048
    inputs = torch.randn(2 * 64 * 64, channel_count, device=DEVICE).to(dtype)
    weight = torch.randn(channel_count, channel_count, device=DEVICE).to(dtype)
    feature_maps = inputs.view(2, 64, 64, channel_count).permute(0, 3, 1, 2)
    kernels = weight[:, :, None, None]
    linear_seconds = measure_task(lambda: inputs @ weight.T).seconds
    convolution_seconds = measure_task(lambda: torch.conv2d(feature_maps, kernels)).seconds
    return 2 * inputs.numel() * channel_count / min(linear_seconds, convolution_seconds)
