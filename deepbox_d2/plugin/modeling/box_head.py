"""The detectors' box head: VGG-16's fc6 and fc7."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_BOX_HEAD_REGISTRY
from torch import Tensor

from ...models.backbones.vgg import VGG16Head
from ...models.precision import MixedPrecisionModule, autocast_to, resolve_compute_dtype


@ROI_BOX_HEAD_REGISTRY.register()
class VGG16BoxHead(VGG16Head, MixedPrecisionModule):
    """`VGG16Head` with the interface of a Detectron2 box head.

    Args:
        input_shape: The shape (C, S, S) of one box's pooled features.
        width: The output size of fc6 and fc7.
        dropout: The dropout probability after each layer.
        rank: The rank of fc6's factorization; 0 disables it.
        compute_dtype: The dtype of the matrix products.
    """

    @configurable
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        width: int,
        dropout: float,
        rank: int = 0,
        compute_dtype: torch.dtype = torch.float32,
    ) -> None:
        input_size = input_shape.channels * input_shape.height * input_shape.width
        super().__init__(input_size, width, dropout, rank)
        self.output_shape = ShapeSpec(channels=width)
        self.compute_dtype = compute_dtype

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            "input_shape": input_shape,
            "width": cfg.MODEL.ROI_BOX_HEAD.FC_DIM,
            "dropout": cfg.MODEL.VGG.DROPOUT,
            "rank": cfg.MODEL.VGG.FC6_RANK,
            "compute_dtype": resolve_compute_dtype(cfg.MODEL.DEVICE),
        }

    def forward(self, pooled_features: Tensor) -> Tensor:
        """Map pooled features, Tensor[K, C, S, S], to a float32 Tensor[K, width]."""
        with autocast_to(self.compute_dtype, pooled_features.device):
            return super().forward(pooled_features).float()
