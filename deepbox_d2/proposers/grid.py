"""Boxes that depend only on the image size, as input for a reranker that refines boxes."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from ..proposals.types import Proposals
from .base import Proposer

_SCALES = tuple(2 ** (-step / 2) for step in range(9))  # √(box area / image area)
_ASPECT_RATIOS = (1.0, 0.45, 2.2)  # width / height
_STRIDE_EXPONENT = -0.35  # Small boxes get larger strides relative to their size; otherwise they exhaust `max_boxes`.
_STRIDE_FACTORS = np.geomspace(0.02, 20, 400)  # The candidate grids, from the densest to the sparsest.


@dataclass(frozen=True, kw_only=True)
class Grid(Proposer):
    """Evenly spaced boxes of nine scales and three aspect ratios, in order of decreasing scale.

    Attributes:
        max_boxes: The maximum number of boxes per image.
    """

    name = "grid"
    max_boxes: int = 2048

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_setting("max_boxes", self.max_boxes >= 1, "positive")

    @property
    def default_pool_size(self) -> int:
        return self.max_boxes

    def __call__(self, image: np.ndarray) -> Proposals:
        return self.generate_proposals(image)  # No pixel is read, so the image is not resized.

    def generate_proposals(self, image: np.ndarray) -> Proposals:
        height, width = image.shape[:2]
        return Proposals.create_sorted(_generate_grid_boxes(width, height, self.max_boxes).copy())


@lru_cache(maxsize=64)
def _generate_grid_boxes(width: int, height: int, max_boxes: int) -> np.ndarray:
    scales, aspect_ratios = np.array(list(product(_SCALES, _ASPECT_RATIOS))).T
    image_size = np.array([width, height])
    box_sizes = math.sqrt(width * height) * scales[:, None] * aspect_ratios[:, None] ** [0.5, -0.5]
    box_sizes = np.minimum(box_sizes, image_size)
    strides = box_sizes * scales[:, None] ** _STRIDE_EXPONENT
    grid_shapes = _select_grid_shapes(image_size - box_sizes, strides, max_boxes)

    # Clipping to the image can make several box sizes equal; the dict keeps one grid for them.
    grid_shape_by_box_size = dict(zip(map(tuple, box_sizes), grid_shapes, strict=True))
    grids = []
    for (box_width, box_height), (column_count, row_count) in grid_shape_by_box_size.items():
        x_starts = np.linspace(0, width - box_width, column_count)
        y_starts = np.linspace(0, height - box_height, row_count)
        x, y = np.meshgrid(x_starts, y_starts)
        grids.append(np.stack([x, y, x + box_width, y + box_height], 2).reshape(-1, 4))
    return np.concatenate(grids)[:max_boxes].astype(np.float32)


def _select_grid_shapes(max_offsets: np.ndarray, strides: np.ndarray, max_boxes: int) -> np.ndarray:
    """Return [S, 2], the columns and rows per box size, of the densest candidate within `max_boxes` or the sparsest."""
    candidate_shapes = np.ceil(max_offsets / (strides * _STRIDE_FACTORS[:, None, None])).astype(int) + 1
    box_counts = candidate_shapes.prod(2).sum(1)
    is_within_limit = box_counts <= max(max_boxes, box_counts[-1])
    return candidate_shapes[np.argmax(is_within_limit)]
