"""Pretrained AlexNet layers, from the shipped convolutions, CaffeNet or torchvision."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...errors import InputError, wrap_parse_errors
from ...ops.pooling import flatten_pooled_features
from ...ops.preprocessing import PIXEL_MEAN, PIXEL_STD
from ...weights import load_state_dict_strictly, read_weights, resolve_weights_path
from .alexnet import AlexNetConvNet, DeepBoxConvNet
from .caffe_reader import read_caffemodel

CONVOLUTIONS_KIND = "deepbox-convolutions"

_CAFFE_PIXEL_MEAN = (122.7717, 115.9465, 102.9801)  # RGB, from the DeepBox authors' code
_POOL5_SIZE = 6
_LAYER_NAMES_BY_TORCHVISION_NAME = {
    "features.0": "conv1",
    "features.3": "conv2",
    "features.6": "conv3",
    "features.8": "conv4",
    "features.10": "conv5",
    "classifier.1": "fc6",
    "classifier.4": "fc7",
}


@dataclass(frozen=True)
class AlexNetWeights:
    """Pretrained layers, converted to take the output of `normalize_images`.

    Attributes:
        source: The name or path that they were read from.
        layout: One of `alexnet.LAYOUTS`.
        state_dict: The tensors, by "conv1.weight" and so on.
    """

    source: str
    layout: str
    state_dict: dict[str, Tensor]

    @classmethod
    def read(cls, source: str) -> "AlexNetWeights":
        """Read and convert pretrained layers.

        Args:
            source: "convolutions" (shipped), "torchvision" (downloaded), or a .safetensors, .caffemodel or .pth file.
        """
        with wrap_parse_errors(source, "ImageNet weights of AlexNet"):
            if source == "torchvision":
                from torchvision.models import AlexNet_Weights

                state_dict = AlexNet_Weights.IMAGENET1K_V1.get_state_dict(weights_only=True)
            elif (path := resolve_weights_path(source)).suffix == ".safetensors":
                return cls(source, "caffenet", read_weights(path, CONVOLUTIONS_KIND)[0])
            elif path.suffix == ".caffemodel":
                state_dict = read_caffemodel(path)
            else:
                state_dict = torch.load(path, map_location="cpu", weights_only=True)
            if "features.0.weight" in state_dict:
                return cls(source, "torchvision", _convert_torchvision_weights(state_dict))
            return cls(source, "caffenet", _convert_caffe_weights(state_dict))

    def get_layer_widths(self, *layer_names: str) -> tuple[int, ...]:
        """Return the output channel count of each named layer, such as "conv1" or "fc6"."""
        missing_names = [name for name in layer_names if f"{name}.weight" not in self.state_dict]
        if missing_names:
            raise InputError(f"{self.source}: has no {', '.join(missing_names)}, which the network requires")
        return tuple(len(self.state_dict[f"{name}.weight"]) for name in layer_names)

    def load_into(self, backbone: DeepBoxConvNet, head: nn.Module) -> None:
        """Initialize a network.

        Args:
            backbone: Receives all of its convolutions.
            head: Receives fc6 and fc7 if `backbone` is an `AlexNetConvNet`; otherwise it is not changed.
        """
        layers = dict(backbone.named_children())
        state_dict = dict(self.state_dict)
        if isinstance(backbone, AlexNetConvNet):
            layers |= {name: head.get_submodule(name) for name in ("fc6", "fc7")}
            fc6_weight = state_dict["fc6.weight"]
            fc6_kernels = fc6_weight.reshape(len(fc6_weight), -1, _POOL5_SIZE, _POOL5_SIZE)
            state_dict["fc6.weight"] = flatten_pooled_features(fc6_kernels)
        state_dict = {key: tensor for key, tensor in state_dict.items() if key.partition(".")[0] in layers}
        load_state_dict_strictly(nn.ModuleDict(layers), state_dict, self.source)


def _convert_torchvision_weights(state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
    converted = {}
    for torchvision_name, layer_name in _LAYER_NAMES_BY_TORCHVISION_NAME.items():
        for parameter_name in ("weight", "bias"):
            if (key := f"{torchvision_name}.{parameter_name}") in state_dict:
                converted[f"{layer_name}.{parameter_name}"] = state_dict[key]
    return converted


def _convert_caffe_weights(state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Fold the change from mean-subtracted BGR to normalized RGB into conv1. It is exact, as conv1 has no padding."""
    rgb_weight = state_dict["conv1.weight"].flip(1).float()
    mean, caffe_mean, std = torch.tensor([PIXEL_MEAN, _CAFFE_PIXEL_MEAN, PIXEL_STD])[:, :, None, None]
    bias = state_dict["conv1.bias"] + (rgb_weight * (mean - caffe_mean)).sum((1, 2, 3))
    return {**state_dict, "conv1.weight": rgb_weight * std, "conv1.bias": bias}
