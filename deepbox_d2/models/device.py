"""Device selection, and the batch size and lock for inference on a device."""

import logging
import shutil
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from ..errors import InputError

logger = logging.getLogger(__name__)

_DEVICE_TYPES = ("cpu", "cuda")
_GPU_BATCH_SIZE = 32
_GPU_LOCK = threading.Lock()


def select_device(name: str | torch.device = "auto") -> torch.device:
    """Parse a device name, and check that the device exists.

    Args:
        name: "cpu", "cuda", "cuda:N", or "auto" for CUDA where it is available and the CPU elsewhere.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu" and shutil.which("nvidia-smi"):
            logger.warning("An NVIDIA driver is installed, but this PyTorch build detects no GPU; using the CPU.")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f"{name!r} is not a device; expected auto, cpu, cuda or cuda:N") from None
    if device.type not in _DEVICE_TYPES:
        raise InputError(f"Device {name} is not supported; expected auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"Device {name} is not available: PyTorch {torch.__version__} detects no GPU")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"Device {name} is not available: PyTorch detects {torch.cuda.device_count()} GPU(s)")
    return device


def get_inference_batch_size(device: torch.device) -> int:
    """Return the number of images to rerank in one call. Batches are not faster on a CPU."""
    return _GPU_BATCH_SIZE if device.type == "cuda" else 1


def get_device_lock(device: torch.device) -> AbstractContextManager[Any]:
    """Return a lock that serializes inference on a CUDA device, to bound GPU memory; elsewhere, a null context."""
    return _GPU_LOCK if device.type == "cuda" else nullcontext()
