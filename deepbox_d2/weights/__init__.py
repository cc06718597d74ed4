"""Weights files: safetensors with a model card in their metadata. The shipped files are in this directory."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ..errors import InputError, check_version, format_truncated_list, wrap_parse_errors
from ..files import PathLike, compute_digest, write_atomically

WEIGHTS_VERSION = 2  # adds the optional keys "dense_head" and "ranking" to the architecture of DeepBox+
WEIGHTS_FILE_DESCRIPTION = "DeepBox weights (.safetensors)"

_SHIPPED_WEIGHTS_DIRECTORY = Path(__file__).parent
_CARD_METADATA_KEY = "deepbox"
_MAX_REPORTED_KEYS = 3


def resolve_weights_path(name: PathLike) -> Path:
    """Return the path of an existing weights file.

    Args:
        name: The name of shipped weights, such as "paper", or a path.
    """
    shipped_paths = {path.stem: path for path in _SHIPPED_WEIGHTS_DIRECTORY.glob("*.safetensors")}
    path = shipped_paths.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"{name}: no such weights file, and no shipped weights of that name")
    return path


def save_weights(path: PathLike, state_dict: Mapping[str, Tensor], card: Mapping[str, Any], half: bool = False) -> None:
    """Write a weights file atomically.

    Args:
        path: The output .safetensors file.
        state_dict: The tensors.
        card: The model card, as JSON values. It must have a "kind".
        half: Whether to store floating-point tensors as float16.
    """
    tensors = {}
    for key, tensor in state_dict.items():
        if half and tensor.is_floating_point():
            tensor = tensor.half()
        tensors[key] = tensor.detach().cpu().contiguous()
    metadata = {_CARD_METADATA_KEY: json.dumps({**card, "version": WEIGHTS_VERSION})}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(tensors, metadata))


def read_weights(name: PathLike, *kinds: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read a weights file.

    Args:
        name: As in `resolve_weights_path`.
        kinds: The accepted values of the card's "kind".

    Returns:
        The state dict, and the model card as it is stored.
    """
    path = resolve_weights_path(name)
    with wrap_parse_errors(path, WEIGHTS_FILE_DESCRIPTION), safetensors.safe_open(path, "pt") as file:
        card = json.loads((file.metadata() or {})[_CARD_METADATA_KEY])
        check_version(path, "weights", card["version"], WEIGHTS_VERSION)
        if card["kind"] not in kinds:
            expected_kinds = " or ".join(map(repr, kinds))
            raise InputError(f"{path}: holds a network of kind {card['kind']!r}; expected {expected_kinds}")
        return {key: file.get_tensor(key) for key in file.keys()}, card  # noqa: SIM118


def fingerprint_weights(weights: PathLike | Mapping[str, Tensor]) -> str | list[str]:
    """Hash the content of weights, for cache keys and proposal metadata.

    Args:
        weights: A weights file, as in `resolve_weights_path`, or the state dict of an unoptimized network.

    Returns:
        The digest of the file, or the digest of each tensor.
    """
    if isinstance(weights, Mapping):
        return [compute_digest(tensor.cpu().numpy().tobytes()) for tensor in weights.values()]
    return compute_digest(resolve_weights_path(weights).read_bytes())


def load_state_dict_strictly(model: nn.Module, state_dict: Mapping[str, Tensor], source: object) -> None:
    """Load `state_dict`, or raise `InputError` and leave `model` unchanged.

    Args:
        model: The module to load into.
        state_dict: Finite tensors with exactly the keys and shapes of `model.state_dict()`.
        source: The file that they come from, for the error message.
    """
    expected = model.state_dict()
    keys_by_error = {
        "missing keys": [key for key in expected if key not in state_dict],
        "unexpected keys": [key for key in state_dict if key not in expected],
        "shapes differ in": [
            f"{key} {list(state_dict[key].shape)} (the model has {list(tensor.shape)})"
            for key, tensor in expected.items()
            if key in state_dict and state_dict[key].shape != tensor.shape
        ],
        "values are not finite in": [key for key, tensor in state_dict.items() if not torch.isfinite(tensor).all()],
    }
    errors = [
        f"{error} {format_truncated_list(keys, _MAX_REPORTED_KEYS)}" for error, keys in keys_by_error.items() if keys
    ]
    if errors:
        raise InputError(f"{source} would leave parameters untrained or unused: {'; '.join(errors)}")
    model.load_state_dict(state_dict)
