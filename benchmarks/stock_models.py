"""The baseline of the reranking benchmarks."""

import numpy as np
import torch
import torch.nn.functional as F
from timing import DEVICE
from torch import Tensor, nn
from torchvision.ops import box_area, roi_pool

from deepbox_d2.ops.preprocessing import PIXEL_MEAN, PIXEL_STD

SCALES = (400, 600, 900)  # of an image's shorter side
MAX_SIZE = 1500  # of its longer side
_TARGET_BOX_AREA = 224**2  # a box is pooled at the scale that brings its area closest to this
_FEATURE_STRIDE = 8
_POOLED_SIZE = 6


class StockFastDeepBox(nn.Module):
    """The paper's network, built from stock PyTorch and torchvision modules, with random weights."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 96, 11, 4),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.LocalResponseNorm(5),
            nn.Conv2d(96, 256, 5, padding=2, groups=2),
            nn.ReLU(inplace=True),
        )
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(256 * _POOLED_SIZE**2, 1024),
            nn.ReLU(inplace=True),
            nn.Dropout(),
            nn.Linear(1024, 2),
        )
        self.to(DEVICE)

    def pool_features(self, image: Tensor, boxes: Tensor, scale_factor: float) -> Tensor:
        """Run the backbone at one scale, and pool each box's features.

        Args:
            image: Tensor[3, H, W], RGB, 0-255.
            boxes: Tensor[N, 4], XYXY, in the pixels of `image`.
            scale_factor: the factor that the image is resized by.

        Returns:
            Tensor[N, 256, 6, 6].
        """
        mean, std = torch.tensor([PIXEL_MEAN, PIXEL_STD], device=DEVICE)[:, :, None, None]
        resized_image = F.interpolate(image[None].contiguous().float(), scale_factor=scale_factor, mode="bilinear")
        features = self.backbone((resized_image - mean) / std)
        return roi_pool(features, [boxes * scale_factor], _POOLED_SIZE, 1 / _FEATURE_STRIDE)

    @torch.inference_mode()
    def rerank(self, image_array: np.ndarray, input_boxes: np.ndarray) -> Tensor:
        """Sort boxes by objectness.

        Args:
            image_array: uint8[H, W, 3], RGB.
            input_boxes: float32[N, 4], XYXY.

        Returns:
            Tensor[N, 4] on the CPU, by descending score.
        """
        image = torch.from_numpy(image_array).to(DEVICE).permute(2, 0, 1).contiguous().float()
        boxes = torch.from_numpy(input_boxes).to(DEVICE)
        shorter_side, longer_side = sorted(image_array.shape[:2])
        scale_factors = [min(scale / shorter_side, MAX_SIZE / longer_side) for scale in SCALES]
        scaled_areas = box_area(boxes)[:, None] * boxes.new_tensor(scale_factors) ** 2
        levels = (scaled_areas - _TARGET_BOX_AREA).abs().argmin(1)

        scores = boxes.new_empty(len(boxes))
        for level in levels.unique().tolist():
            pooled_features = self.pool_features(image, boxes[levels == level], scale_factors[level])
            scores[levels == level] = self.head(pooled_features).softmax(1)[:, 1]
        return boxes[scores.argsort(descending=True)].cpu()
