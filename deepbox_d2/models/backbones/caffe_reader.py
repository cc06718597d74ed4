"""A reader of AlexNet's .caffemodel files that needs neither Caffe nor its protobuf schema."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

_KERNEL_SIZES = {"conv1": 11, "conv2": 5, "conv3": 3, "conv4": 3, "conv5": 3}

# Field numbers of caffe.proto. A network lists its layers in field 100 or, in the V1 format, in field 2.
_NAME_AND_BLOB_FIELDS_BY_LAYER_FIELD = {100: (1, 7), 2: (4, 6)}
_BLOB_DATA_FIELD = 5


def read_caffemodel(path: Path) -> dict[str, Tensor]:
    """Read the layers that have a weight and a bias.

    Args:
        path: A .caffemodel file with AlexNet's layer names.

    Returns:
        The tensors by "<layer>.weight" and "<layer>.bias", in PyTorch's shapes.
    """
    state_dict = {}
    for field in _parse_fields(path.read_bytes()):
        if field.field_number not in _NAME_AND_BLOB_FIELDS_BY_LAYER_FIELD:
            continue
        name_field, blob_field = _NAME_AND_BLOB_FIELDS_BY_LAYER_FIELD[field.field_number]
        layer_fields = _parse_fields(field.data)
        (encoded_name,) = _get_field_values(layer_fields, name_field)
        blobs = _get_field_values(layer_fields, blob_field)
        if len(blobs) != 2:
            continue
        name = encoded_name.decode()
        weight, bias = map(_parse_blob, blobs)
        kernel_shape = [_KERNEL_SIZES[name]] * 2 if name in _KERNEL_SIZES else []
        state_dict[f"{name}.weight"] = weight.view(len(bias), -1, *kernel_shape)
        state_dict[f"{name}.bias"] = bias
    return state_dict


def _parse_blob(blob: bytes) -> Tensor:
    data = b"".join(_get_field_values(_parse_fields(blob), _BLOB_DATA_FIELD))
    return torch.tensor(np.frombuffer(data, "<f4"))


def _parse_fields(message: bytes) -> list[Any]:
    from google.protobuf import empty_pb2, unknown_fields

    return list(unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)))


def _get_field_values(fields: list[Any], field_number: int) -> list[bytes]:
    return [field.data for field in fields if field.field_number == field_number]
