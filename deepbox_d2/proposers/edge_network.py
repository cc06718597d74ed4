"""A small boundary detection network that replaces the structured forest of Edge Boxes."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import wrap_parse_errors
from ..files import PathLike
from ..images import downscale_image
from ..ops.preprocessing import normalize_images
from ..ops.threads import use_single_thread
from ..weights import load_state_dict_strictly, read_weights

EDGE_NETWORK_KIND = "edge-network"
_MAX_STRIDE = 16


class EdgeNetwork(nn.Module):
    """A timm backbone up to stride 16, fused top-down to stride 2, where each cell predicts its four pixels.

    The argument names are model card keys, and the submodule names are state dict keys.

    Args:
        trunk: The timm name of the backbone.
        width: The channel count of the top-down pathway.
        pretrained: Whether to download timm's weights for the backbone.
    """

    def __init__(self, trunk: str = "mobilenetv3_large_100.ra_in1k", width: int = 24, pretrained: bool = False) -> None:
        import timm  # Slow to import, and not needed for reranking.

        super().__init__()
        self.architecture = {"trunk": trunk, "width": width}
        backbone: Any = timm.create_model(trunk, pretrained=pretrained, features_only=True, out_indices=(0, 1, 2, 3))
        backbone.blocks = backbone.blocks[: backbone.feature_info.get("stage", 3)]  # timm keeps the unused blocks.
        channel_counts = backbone.feature_info.channels()
        self.trunk = backbone
        self.laterals = nn.ModuleList(nn.Conv2d(channel_count, width, 1) for channel_count in channel_counts)
        self.fusers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in channel_counts)
        self.predictor = nn.Conv2d(width, 4, 3, padding=1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def load(cls, name: PathLike) -> "EdgeNetwork":
        """Load an edge network from a weights file.

        Args:
            name: The name of shipped weights, or the path of a `.safetensors` file.

        Returns:
            The network, in eval mode.
        """
        state_dict, card = read_weights(name, EDGE_NETWORK_KIND)
        with wrap_parse_errors(name, "an edge network"):
            network = cls(**card["architecture"])
        load_state_dict_strictly(network, state_dict, name)
        return network.eval()

    def forward(self, images: Tensor) -> Tensor:
        """Predict an edge logit for each pixel.

        Args:
            images: Tensor[N, 3, H, W], RGB, in [0, 255], where H and W are multiples of 16.

        Returns:
            Tensor[N, H, W].
        """
        levels = list(zip(self.trunk(normalize_images(images)), self.laterals, self.fusers, strict=True))
        top_down_features = None
        for features, lateral_conv, fusion_conv in reversed(levels):
            merged_features = lateral_conv(features)
            if top_down_features is not None:
                merged_features = merged_features + F.interpolate(top_down_features, scale_factor=2, mode="bilinear")
            top_down_features = fusion_conv(merged_features).relu_()
        return F.pixel_shuffle(self.predictor(top_down_features), 2)[:, 0]

    @torch.inference_mode()
    @use_single_thread()  # A rounding difference in the edges changes the result of the box search.
    def detect_edges(self, image: np.ndarray) -> np.ndarray:
        """Compute the mean edge strength at full and half resolution. The latter responds less to texture.

        Args:
            image: uint8[H, W, 3], RGB.

        Returns:
            float32[H, W], in [0, 1].
        """
        coarse_edges = self._predict_edge_strength(downscale_image(image, max(image.shape[:2]) // 2))
        coarse_edges = F.interpolate(coarse_edges[None, None], image.shape[:2], mode="bicubic")[0, 0].clamp_(0, 1)
        return ((self._predict_edge_strength(image) + coarse_edges) / 2).numpy()

    def _predict_edge_strength(self, image: np.ndarray) -> Tensor:
        height, width = image.shape[:2]
        margin = _MAX_STRIDE // 2
        padding = [(margin, margin + -side % _MAX_STRIDE) for side in (height, width)]
        # Symmetric padding, so that the image border is not detected as an edge.
        padded_image = torch.from_numpy(np.pad(image, [*padding, (0, 0)], mode="symmetric"))
        logits = self(padded_image[None].permute(0, 3, 1, 2))[0]
        return logits[margin : margin + height, margin : margin + width].sigmoid()
