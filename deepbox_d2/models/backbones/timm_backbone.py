"""A timm model as a backbone with four feature levels and frozen batch normalization."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ...errors import InputError, wrap_parse_errors
from ..precision import Float32Conv2d

LEVEL_STRIDES = (4, 8, 16, 32)

_TRACE_IMAGE_SIZE = 64
_CONVOLUTION_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")


class _LayerCall(NamedTuple):
    name: str
    layer: nn.Module
    input: Tensor
    output: Tensor


class _ChannelScale(nn.Module):
    """A parametrization that multiplies each output channel of a convolution's weight by a constant."""

    scale: Tensor

    def __init__(self, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale.view(-1, 1, 1, 1))

    def forward(self, weight: Tensor) -> Tensor:
        return weight * self.scale


class TimmBackbone(nn.Module):
    """A timm feature extractor whose batch norms keep their pretrained statistics.

    A batch norm that directly follows a convolution is merged into it, as a constant scale of the weight and a
    trainable bias. Scaling the weight is faster than scaling the output.

    Args:
        name: A timm model that accepts any image size and has features at `LEVEL_STRIDES`.
        pretrained: Whether to download and load its ImageNet weights.
        frozen_stride: The layers that compute the levels up to this stride are not trained. 0 trains all layers.

    Attributes:
        channels: The channel count of each level.
    """

    def __init__(self, name: str, pretrained: bool = False, frozen_stride: int = 0) -> None:
        import timm  # slow to import

        super().__init__()
        with wrap_parse_errors(name, "a timm model (whose ImageNet weights are downloaded)"):
            self.network = timm.create_model(name, pretrained, features_only=True, out_indices=(-4, -3, -2, -1))
        self.network.eval()
        feature_info: Any = self.network.feature_info
        strides = feature_info.reduction()
        if tuple(strides) != LEVEL_STRIDES:
            raise InputError(f"The backbone {name} has features at strides {strides}; expected {list(LEVEL_STRIDES)}")
        self.name = name
        self.channels: list[int] = feature_info.channels()

        calls = self._trace_layers()
        self._high_resolution_layer_names = {
            call.name for call in calls if call.input.shape[-1] > _TRACE_IMAGE_SIZE // LEVEL_STRIDES[0]
        }
        self._merge_batch_norms(calls)
        if frozen_level_count := sum(stride <= frozen_stride for stride in LEVEL_STRIDES):
            self._freeze_levels(frozen_level_count)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute the feature levels.

        Args:
            images: Tensor[N, 3, H, W], normalized.

        Returns:
            For each of `LEVEL_STRIDES`, a Tensor[N, C, H / stride, W / stride].
        """
        return self.network(images)

    def train(self, mode: bool = True) -> "TimmBackbone":
        """Keep the timm model in evaluation mode, so that unmerged batch norms keep their statistics."""
        super().train(mode)
        self.network.eval()
        return self

    def fold_layers(self) -> None:
        """Multiply the constant scales into the weights, for inference.

        Convolutions on inputs finer than the first level stay in float32: they would cause most of bfloat16's error.
        """
        for name, layer in list(self.network.named_modules()):
            # A subclass of Conv2d has its own forward, so it is kept and applies its scale on each call.
            if isinstance(layer, nn.Conv2d) and parametrize.type_before_parametrizations(layer) is nn.Conv2d:
                layer_class = Float32Conv2d if name in self._high_resolution_layer_names else nn.Conv2d
                self.network.set_submodule(name, _convert_convolution(layer, layer_class))

    def _trace_layers(self) -> list[_LayerCall]:
        """Record the convolution and batch norm calls of a forward pass.

        Module names do not show whether a norm reads a convolution's output: in a pre-activation ResNet, adjacent
        modules have a residual sum between them.
        """
        names = {layer: name for name, layer in self.network.named_modules()}
        calls = []

        def record_call(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            calls.append(_LayerCall(names[layer], layer, inputs[0], output))

        traced_layers = [layer for layer in names if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
        hooks = [layer.register_forward_hook(record_call) for layer in traced_layers]
        try:
            with torch.no_grad():
                self.network(torch.zeros(1, 3, _TRACE_IMAGE_SIZE, _TRACE_IMAGE_SIZE))
        except (AssertionError, RuntimeError, ValueError) as error:  # how timm models reject an input size
            raise InputError(f"The backbone {self.name} must accept images of any size: {error}") from error
        for hook in hooks:
            hook.remove()
        return calls

    @torch.no_grad()
    def _merge_batch_norms(self, calls: Sequence[_LayerCall]) -> None:
        for call, next_call in pairwise(calls):
            convolution, norm = call.layer, next_call.layer
            if not (isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)):
                continue
            if next_call.input is not call.output:
                continue
            assert norm.running_var is not None and norm.running_mean is not None
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            bias = 0 if convolution.bias is None else convolution.bias
            convolution.bias = nn.Parameter(norm.bias + (bias - norm.running_mean) * scale)
            # timm initializes the last norm of a residual branch to zero. A constant zero would block the branch's
            # gradients, so it moves into the trainable weight.
            is_zero_initialized = (scale == 0).all()
            convolution.weight.masked_fill_(is_zero_initialized, 0)
            scale.masked_fill_(is_zero_initialized, 1)
            parametrize.register_parametrization(convolution, "weight", _ChannelScale(scale))
            activation = getattr(norm, "act", nn.Identity())  # timm's BatchNormAct2d includes one
            self.network.set_submodule(next_call.name, activation)

    def _freeze_levels(self, level_count: int) -> None:
        from timm.models import EfficientNetFeatures, FeatureListNet, MobileNetV3Features

        # These classes run their modules in the order of registration.
        if isinstance(self.network, FeatureListNet | EfficientNetFeatures | MobileNetV3Features):
            feature_info: Any = self.network.feature_info
            self._freeze_through_module(feature_info.module_name()[level_count - 1])
        else:
            self._freeze_level_dependencies(level_count)

    def _freeze_through_module(self, module_name: str) -> None:
        """Freeze the named module and all parameters that are registered before it."""
        # timm's feature wrappers flatten some containers, which renames "stages.1" to "stages_1".
        prefix = module_name.replace(".", "_") + "_"
        is_inside_module = False
        for name, module in self.network.named_modules():
            was_inside_module = is_inside_module
            is_inside_module = (name.replace(".", "_") + "_").startswith(prefix)
            if was_inside_module and not is_inside_module:
                return
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    @torch.enable_grad()
    def _freeze_level_dependencies(self, level_count: int) -> None:
        """Freeze what the first levels depend on, where module order does not show it, as in HRNet's branches."""
        levels = self.network(torch.zeros(1, 3, _TRACE_IMAGE_SIZE, _TRACE_IMAGE_SIZE))
        parameters = list(self.parameters())
        gradients = torch.autograd.grad([level.sum() for level in levels[:level_count]], parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)


def _convert_convolution(source: nn.Conv2d, layer_class: type[nn.Conv2d]) -> nn.Conv2d:
    """Return a `layer_class` with the effective weight of `source`.

    `remove_parametrizations` is not used, because it also breaks the module that `source` was deep-copied from.
    """
    layer = layer_class(
        source.in_channels,
        source.out_channels,
        bias=False,
        device="meta",  # skips the random initialization
        **{name: getattr(source, name) for name in _CONVOLUTION_OPTIONS},
    )
    layer.weight = nn.Parameter(source.weight.detach(), requires_grad=False)
    layer.bias = source.bias
    return layer
