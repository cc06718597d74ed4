"""Selective Search (Uijlings et al., 2013): OpenCV's regions, ranked as in the original implementation."""

from dataclasses import dataclass

import numpy as np

from ..proposals.types import NO_PROPOSALS, Proposals
from .base import RANKED_POOL_SIZE, Proposer, import_ximgproc

_MIN_IMAGE_SIDE = 2


@dataclass(frozen=True, kw_only=True)
class SelectiveSearch(Proposer):
    """The bounding boxes of the regions in a hierarchical segmentation.

    Attributes:
        quality: Whether to use OpenCV's "quality" mode instead of "fast".
        min_side: Boxes with a shorter side are dropped, as in the original implementation.
        seed: The seed of the randomized ranking.
    """

    name = "selective-search"
    quality: bool = False
    min_side: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        import_ximgproc()

    @property
    def default_pool_size(self) -> int:
        return RANKED_POOL_SIZE

    def generate_proposals(self, image: np.ndarray) -> Proposals:
        if min(image.shape[:2]) < max(self.min_side, _MIN_IMAGE_SIDE):
            return NO_PROPOSALS
        return self.rank_regions(self.extract_regions(image))

    def extract_regions(self, image: np.ndarray) -> np.ndarray:
        """Run OpenCV's Selective Search.

        Args:
            image: uint8[H, W, 3], RGB.

        Returns:
            [N, 4], XYXY, in OpenCV's order, which depends on C's `rand()` and puts small regions first.
        """
        segmentation = import_ximgproc().segmentation.createSelectiveSearchSegmentation()
        segmentation.setBaseImage(np.ascontiguousarray(image[:, :, ::-1]))
        if self.quality:
            segmentation.switchToSelectiveSearchQuality()
        else:
            segmentation.switchToSelectiveSearchFast()
        xywh_boxes = np.reshape(segmentation.process(), (-1, 4))
        return np.hstack([xywh_boxes[:, :2], xywh_boxes[:, :2] + xywh_boxes[:, 2:]])

    def rank_regions(self, region_boxes: np.ndarray) -> Proposals:
        """Sort regions by their area rank times a uniform random number.

        The original implementation uses a region's position in the hierarchy, which OpenCV does not return.

        Args:
            region_boxes: [N, 4], XYXY. Their order does not affect the result.

        Returns:
            The unique boxes whose sides are at least `min_side`.
        """
        min_sides = (region_boxes[:, 2:] - region_boxes[:, :2]).min(1)
        boxes = np.unique(region_boxes[min_sides >= self.min_side], axis=0)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        boxes = boxes[np.argsort(-areas, kind="stable")]
        sort_keys = np.arange(1, len(boxes) + 1) * np.random.default_rng(self.seed).random(len(boxes))
        return Proposals.create_sorted(boxes[np.argsort(sort_keys, kind="stable")])
