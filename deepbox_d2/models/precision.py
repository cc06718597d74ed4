"""Selection of the compute dtype, and the conversion of a network for inference."""

import copy
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn

from ..errors import InputError

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_DTYPES_BY_NAME = {"float32": torch.float32, "bfloat16": torch.bfloat16}
_AMPERE_COMPUTE_CAPABILITY = (8, 0)


def resolve_compute_dtype(device: torch.device | str) -> torch.dtype:
    """Return the dtype that the environment variable DEEPBOX_PRECISION selects.

    Args:
        device: The device that the network runs on.

    Returns:
        If the variable is unset or "auto", bfloat16 where `device` has bfloat16 instructions, and float32 elsewhere.
    """
    name = os.getenv("DEEPBOX_PRECISION") or "auto"
    if name == "auto":
        return torch.bfloat16 if _supports_bfloat16(torch.device(device)) else torch.float32
    if name not in _DTYPES_BY_NAME:
        raise InputError(f"DEEPBOX_PRECISION is {name!r}; it must be one of auto, {', '.join(_DTYPES_BY_NAME)}")
    return _DTYPES_BY_NAME[name]


def _supports_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _AMPERE_COMPUTE_CAPABILITY
    has_onednn = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return has_onednn and get_host_cpu_features().get("avx512bf16", False)


def get_dtype_name(dtype: torch.dtype) -> str:
    """Return the name of `dtype` as DEEPBOX_PRECISION spells it, such as "bfloat16"."""
    return str(dtype).removeprefix("torch.")


def autocast_to(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that runs convolutions and linear layers in `dtype`.

    Args:
        dtype: The compute dtype. With float32, the context does nothing, so an outer autocast stays in effect.
        device: The device of the inputs.
    """
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that disables any outer autocast on `device`."""
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False)


class Float32Linear(nn.Linear):
    """A linear layer that computes in float32 under autocast too, for outputs such as logits and box deltas."""

    def forward(self, inputs: Tensor) -> Tensor:
        with disable_autocast(inputs.device):
            return super().forward(inputs.float())


class Float32Conv2d(nn.Conv2d):
    """A convolution for inference that computes in float32 under autocast too."""

    def forward(self, inputs: Tensor) -> Tensor:
        with disable_autocast(inputs.device):
            # Call oneDNN directly: on one thread, PyTorch selects a slower kernel for 1×1 convolutions.
            if inputs.is_cpu and torch.backends.mkldnn.is_available():
                geometry: Any = self.padding, self.stride, self.dilation, self.groups
                return torch.mkldnn_convolution(inputs.float(), self.weight, self.bias, *geometry)
            return super().forward(inputs.float())


class MixedPrecisionModule(nn.Module):
    """Base class of the modules that `optimize_for_inference` converts.

    Attributes:
        compute_dtype: The dtype that a subclass passes to `autocast_to` when it runs its layers.
    """

    compute_dtype: torch.dtype = torch.float32

    def fold_layers(self) -> None:
        """Replace layers by equivalents that are faster but not trainable. By default, there are none."""


def optimize_for_inference(model: ModuleT) -> ModuleT:
    """Convert every `MixedPrecisionModule` in `model`, in place: set its dtype, fold its layers and cast its weights.

    Args:
        model: Any module, with its weights loaded and on its final device. It cannot be trained or saved afterwards.

    Returns:
        `model`, in evaluation mode.
    """
    compute_dtype = resolve_compute_dtype(next(model.parameters()).device)
    for module in list(model.eval().modules()):
        if isinstance(module, MixedPrecisionModule):
            module.compute_dtype = compute_dtype
            module.fold_layers()
            _cast_weights(module, compute_dtype)
    return model.eval()


def create_inference_copy(model: ModuleT) -> ModuleT:
    """Return an optimized copy of `model`, which gives the outputs that its saved weights will give.

    Args:
        model: A module that is being trained. It is not changed.
    """
    return optimize_for_inference(copy.deepcopy(model))


def _cast_weights(module: nn.Module, dtype: torch.dtype) -> None:
    """Cast once the weights that autocast would cast on every call."""
    for layer in module.modules():
        if type(layer) in (nn.Conv2d, nn.Linear):  # excludes subclasses, such as Float32Linear
            for parameter in layer.parameters():
                parameter.data = parameter.data.to(dtype)
