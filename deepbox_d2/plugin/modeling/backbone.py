"""Detectron2 backbones: Fast DeepBox's two convolutions, and the detectors' VGG-16."""

import numpy as np
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ...errors import InputError
from ...models.backbones.alexnet import FEATURE_STRIDE, DeepBoxConvNet
from ...models.backbones.vgg import VGG16ConvNet
from ...models.precision import MixedPrecisionModule, autocast_to, resolve_compute_dtype
from ...ops.preprocessing import PIXEL_MEAN, PIXEL_STD

_VGG16_STRIDE = 16


class DeepBoxBackbone(DeepBoxConvNet, Backbone):
    """`DeepBoxConvNet` with Detectron2's `Backbone` interface. Its only output is "conv2"."""

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"conv2": self.extract_features(images)}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"conv2": ShapeSpec(channels=self.conv2.out_channels, stride=FEATURE_STRIDE)}


@BACKBONE_REGISTRY.register()
def build_deepbox_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> DeepBoxBackbone:
    """Build Fast DeepBox's backbone from the keys below MODEL.DEEPBOX."""
    backbone = DeepBoxBackbone(cfg.MODEL.DEEPBOX.CHANNELS, cfg.MODEL.DEEPBOX.LAYOUT)
    if cfg.MODEL.DEEPBOX.FREEZE_CONV1:
        freeze_first_convolution(backbone)
    return backbone


def freeze_first_convolution(network: nn.Module) -> None:
    """Disable the gradients of the first `nn.Conv2d` in `network`."""
    first_convolution = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    first_convolution.requires_grad_(False)


class VGG16Backbone(VGG16ConvNet, MixedPrecisionModule, Backbone):
    """`VGG16ConvNet` with Detectron2's `Backbone` interface. Its only output is "conv5_3", in float32."""

    def forward(self, images: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        with autocast_to(self.compute_dtype, images.device):
            return {"conv5_3": super().forward(images).float()}

    def output_shape(self) -> dict[str, ShapeSpec]:
        last_convolution = self.features[-2]
        return {"conv5_3": ShapeSpec(channels=last_convolution.out_channels, stride=_VGG16_STRIDE)}


@BACKBONE_REGISTRY.register()
def build_vgg16_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> VGG16Backbone:
    """Build the VGG-16 backbone from the keys below MODEL.VGG. It requires ImageNet's RGB normalization."""
    mean, std = cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD
    if cfg.INPUT.FORMAT != "RGB" or not np.allclose([mean, std], [PIXEL_MEAN, PIXEL_STD], rtol=1e-3):
        raise InputError(
            f"VGG-16 needs INPUT.FORMAT RGB, MODEL.PIXEL_MEAN {list(PIXEL_MEAN)} and MODEL.PIXEL_STD "
            f"{list(PIXEL_STD)}; got {cfg.INPUT.FORMAT}, {mean} and {std}"
        )
    backbone = VGG16Backbone(cfg.MODEL.VGG.CHANNELS, cfg.MODEL.BACKBONE.FREEZE_AT)
    backbone.compute_dtype = resolve_compute_dtype(cfg.MODEL.DEVICE)
    return backbone
