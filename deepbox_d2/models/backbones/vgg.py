"""VGG-16 as Fast R-CNN uses it: thirteen convolutions at stride 16, then fc6 and fc7 on pooled boxes."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ...errors import wrap_parse_errors
from ...ops.pooling import flatten_pooled_features
from ...weights import load_state_dict_strictly

_BLOCK_DEPTHS = (2, 2, 3, 3, 3)
_TIMM_NAMES_BY_LAYER_NAME = {"fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2"}


class VGG16ConvNet(nn.Module):
    """The convolutions of VGG-16, without the last pooling layer.

    Args:
        channels: The channel count of each of the five blocks.
        frozen_block_count: The number of leading blocks that are not trained.
    """

    def __init__(self, channels: Sequence[int] = (64, 128, 256, 512, 512), frozen_block_count: int = 2) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        input_channels = 3
        for block_index, (output_channels, depth) in enumerate(zip(channels, _BLOCK_DEPTHS, strict=True)):
            if block_index > 0:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))  # Caffe rounds up
            for _ in range(depth):
                convolution = nn.Conv2d(input_channels, output_channels, 3, padding=1)
                convolution.requires_grad_(block_index >= frozen_block_count)
                _initialize_layer(convolution)
                layers += [convolution, nn.ReLU(inplace=True)]
                input_channels = output_channels
        self.features = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """Compute conv5_3.

        Args:
            images: Tensor[N, 3, H, W], RGB, with ImageNet's normalization.

        Returns:
            Tensor[N, C, H / 16, W / 16].
        """
        return self.features(images.contiguous(memory_format=torch.channels_last))


class VGG16Head(nn.Module):
    """fc6 and fc7, each with ReLU and dropout.

    Args:
        input_size: The number of pooled features per box.
        width: The output size of both layers.
        dropout: The dropout probability.
        rank: If not 0, fc6 is factorized at this rank, as in Fast R-CNN's truncated SVD.
    """

    def __init__(self, input_size: int = 7 * 7 * 512, width: int = 4096, dropout: float = 0.5, rank: int = 0) -> None:
        super().__init__()
        self.basis = nn.Linear(input_size, rank, bias=False) if rank else nn.Identity()
        self.fc6 = nn.Linear(rank or input_size, width)
        self.fc7 = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)
        _initialize_layer(self.fc6)
        _initialize_layer(self.fc7)

    def forward(self, pooled_features: Tensor) -> Tensor:
        """Compute fc7.

        Args:
            pooled_features: Tensor[K, C, S, S].

        Returns:
            Tensor[K, width].
        """
        features = self.basis(flatten_pooled_features(pooled_features))
        hidden = self.dropout(self.fc6(features).relu_())
        return self.dropout(self.fc7(hidden).relu_())


def _initialize_layer(layer: nn.Conv2d | nn.Linear) -> None:
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]


def load_imagenet_weights(backbone: VGG16ConvNet, head: VGG16Head, source: str) -> None:
    """Initialize VGG-16 from an ImageNet classifier.

    Args:
        backbone: Receives the convolutions.
        head: Receives fc6, factorized if the head has a rank, and fc7.
        source: A timm model name such as "vgg16.tv_in1k", or a file of timm's or torchvision's VGG-16 weights.
    """
    import timm  # slow to import

    head_state_dict = {}
    with wrap_parse_errors(source, "VGG-16 weights (a timm name, which is downloaded, or a file)"):
        if Path(source).is_file():
            classifier = timm.create_model("vgg16", pretrained=True, pretrained_cfg_overlay={"file": source})
        else:
            classifier = timm.create_model(source, pretrained=True)
        state_dict = classifier.state_dict()
        for name, timm_name in _TIMM_NAMES_BY_LAYER_NAME.items():  # timm stores both layers as convolutions
            head_state_dict[f"{name}.weight"] = flatten_pooled_features(state_dict[f"{timm_name}.weight"])
            head_state_dict[f"{name}.bias"] = state_dict[f"{timm_name}.bias"]

    backbone_state_dict = {key: tensor for key, tensor in state_dict.items() if key.startswith("features.")}
    load_state_dict_strictly(backbone, backbone_state_dict, source)
    if isinstance(head.basis, nn.Linear):
        factors = _factorize_matrix(head_state_dict["fc6.weight"], head.basis.out_features)
        head_state_dict["fc6.weight"], head_state_dict["basis.weight"] = factors
    pretrained_layers = nn.ModuleDict({"basis": head.basis, "fc6": head.fc6, "fc7": head.fc7})
    load_state_dict_strictly(pretrained_layers, head_state_dict, source)


def _factorize_matrix(matrix: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return two factors of equal norm whose product is the best approximation of `matrix` at `rank`."""
    eigenvalues, eigenvectors = torch.linalg.eigh(matrix @ matrix.T)
    singular_value_roots = eigenvalues[-rank:] ** 0.25
    singular_vectors = eigenvectors[:, -rank:]
    return singular_vectors * singular_value_roots, (singular_vectors / singular_value_roots).T @ matrix
