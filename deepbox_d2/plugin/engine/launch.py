"""Creating and configuring training processes."""

import ctypes
import os
import platform
import socket
from collections.abc import Callable

import torch

from ...errors import InputError

# The parameter numbers of `mallopt`, from malloc.h, and the largest value that it accepts.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_INT_MAX = 2**31 - 1


def resolve_dist_url(dist_url: str, machine_count: int) -> str:
    """Validate the options of a multi-process launch, and return the URL of its process group.

    Args:
        dist_url: The value of --dist-url. "auto" selects a free port on the loopback interface.
        machine_count: The value of --num-machines.

    Returns:
        An `init_method` for `torch.distributed.init_process_group`.
    """
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("--num-gpus and --num-machines must be omitted under torchrun, which starts the processes")
    if dist_url != "auto":
        return dist_url
    if machine_count > 1:
        raise InputError(
            f"--num-machines {machine_count} requires an explicit --dist-url, such as tcp://FIRST_MACHINE:29500"
        )
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
    return f"tcp://127.0.0.1:{port}"


def launch_ranks(run_rank: Callable[[], None], local_world_size: int, machine_count: int, machine_rank: int) -> None:
    """Start this machine's ranks and wait for them. Unlike Detectron2's `launch`, this also works without GPUs.

    Args:
        run_rank: A picklable function. Each process calls it with the environment variables that torchrun would set.
        local_world_size: The number of processes on each machine.
        machine_count: The number of machines.
        machine_rank: The index of this machine.
    """
    spawn_arguments = (run_rank, local_world_size, machine_count, machine_rank)
    try:
        torch.multiprocessing.spawn(_start_rank, spawn_arguments, local_world_size)
    except torch.multiprocessing.ProcessExitedException as error:
        # The rank printed its own error or received a signal. An uncaught exception has another type and propagates.
        raise ChildProcessError(str(error)) from None


def _start_rank(
    local_rank: int, run_rank: Callable[[], None], local_world_size: int, machine_count: int, machine_rank: int
) -> None:
    os.environ.update(
        LOCAL_RANK=str(local_rank),
        LOCAL_WORLD_SIZE=str(local_world_size),
        RANK=str(machine_rank * local_world_size + local_rank),
        WORLD_SIZE=str(machine_count * local_world_size),
    )
    run_rank()


def keep_freed_memory() -> None:
    """Make glibc's allocator reuse large freed blocks instead of returning them to the operating system.

    By default, page faults on newly allocated tensors take about 20% of a training step on the CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _INT_MAX)
