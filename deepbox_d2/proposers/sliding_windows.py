"""The paper's sliding windows (section 3.3.2), on the grid that Edge Boxes searches."""

import math
from dataclasses import dataclass

import numpy as np

from ..proposals.types import Proposals
from .base import Proposer

_MIN_STRIDE = 2


@dataclass(frozen=True, kw_only=True)
class SlidingWindows(Proposer):
    """Dense windows at every scale, in order of decreasing scale.

    Attributes:
        alpha: The IoU of neighboring windows, in position and in scale.
        aspect_ratios: The ratios of width to height.
        min_box_area: The area of the smallest windows, in pixels.
    """

    name = "sliding-windows"
    alpha: float = 0.65
    aspect_ratios: tuple[float, ...] = (1.0, 2 / 3, 1 / 3, 3 / 2, 3.0)
    min_box_area: float = 1000.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_setting("alpha", 0 < self.alpha < 1, "above 0 and below 1")
        self._check_setting("aspect_ratios", min(self.aspect_ratios, default=0) > 0, "one or more positive numbers")
        self._check_setting("min_box_area", self.min_box_area >= 1, "at least 1")

    def generate_proposals(self, image: np.ndarray) -> Proposals:
        height, width = image.shape[:2]
        min_size = math.sqrt(self.min_box_area)
        scale_step = math.sqrt(1 / self.alpha)
        scale_count = math.ceil(math.log(max(width, height) / min_size, scale_step))
        grids = [np.empty((0, 4), np.float32)]
        for scale_index in reversed(range(scale_count)):
            size = min_size * scale_step**scale_index
            for aspect_ratio in self.aspect_ratios:
                x_intervals = self._compute_intervals(int(size * math.sqrt(aspect_ratio)), width)
                y_intervals = self._compute_intervals(int(size / math.sqrt(aspect_ratio)), height)
                grid = np.empty((len(y_intervals), len(x_intervals), 4), np.float32)
                grid[:, :, 0::2] = x_intervals
                grid[:, :, 1::2] = y_intervals[:, None]
                grids.append(grid.reshape(-1, 4))
        return Proposals.create_sorted(np.concatenate(grids))

    def _compute_intervals(self, window_length: int, image_length: int) -> np.ndarray:
        """Return [K, 2], the start and end of each window along one axis, clipped to the image."""
        stride = max(_MIN_STRIDE, int(window_length * (1 - self.alpha) / (1 + self.alpha)))
        starts = np.arange(0, image_length - window_length + stride, stride)
        return np.column_stack([starts, np.minimum(starts + window_length, image_length)])
