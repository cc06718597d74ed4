"""The proposer interface."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from ..errors import InputError
from ..images import DEFAULT_MAX_SIZE, downscale_image
from ..proposals.types import Proposals

RANKED_POOL_SIZE = 2048  # the number of boxes to rerank if their proposer has sorted them by quality


@dataclass(frozen=True, kw_only=True)
class Proposer(ABC):
    """Generates ranked boxes from an image. A subclass implements `generate_proposals`; its fields are its settings.

    Attributes:
        name: The name in configs, on the command line and in proposal metadata.
        revision: Increment it when the same settings give different boxes, to invalidate cached proposals.
        max_size: An image with a longer side is downscaled to this size before boxes are generated.
    """

    name: ClassVar[str]
    revision: ClassVar[int] = 1
    max_size: int = DEFAULT_MAX_SIZE

    def __post_init__(self) -> None:
        self._check_setting("max_size", self.max_size >= 1, "positive")

    @property
    def default_pool_size(self) -> int | None:
        """The number of leading boxes to rerank by default. None, for all, unless the best boxes come first."""
        return None

    def __call__(self, image: np.ndarray) -> Proposals:
        """Generate proposals for an image of any size.

        Args:
            image: uint8[H, W, 3], RGB.

        Returns:
            Proposals in the coordinates of `image`, clipped to it.
        """
        resized_image = downscale_image(image, self.max_size)
        proposals = self.generate_proposals(resized_image)
        original_size = np.tile(image.shape[1::-1], 2)  # W, H, W, H
        resized_size = np.tile(resized_image.shape[1::-1], 2)
        boxes = (proposals.boxes * original_size / resized_size).clip(0, original_size)
        return Proposals(boxes.astype(np.float32), proposals.scores)

    @abstractmethod
    def generate_proposals(self, image: np.ndarray) -> Proposals:
        """Generate proposals without resizing the image. Must be thread-safe.

        Args:
            image: uint8[H, W, 3], RGB, where H and W are at most `max_size`.

        Returns:
            Proposals in the coordinates of `image`.
        """

    def get_settings(self) -> dict[str, Any]:
        """Return every value besides the image that the proposals depend on. Cache keys include it."""
        return {**asdict(self), "revision": self.revision}

    def get_metadata(self) -> dict[str, Any]:
        """Return the `proposer` and `settings` entries of a proposal file's metadata."""
        return {"proposer": self.name, "settings": self.get_settings()}

    def _check_setting(self, field_name: str, is_valid: bool, requirement: str) -> None:
        if not is_valid:
            raise InputError(f"{self.name}: {field_name} must be {requirement}; got {getattr(self, field_name)}")


def import_ximgproc() -> ModuleType:
    """Import `cv2.ximgproc`, which contains Edge Boxes and Selective Search.

    Returns:
        The module.

    Raises:
        InputError: If OpenCV is missing or is not a contrib build.
    """
    if not find_spec("cv2"):
        raise InputError("Edge Boxes and Selective Search need OpenCV: pip install opencv-contrib-python-headless")
    import cv2

    if not hasattr(cv2, "ximgproc") or not hasattr(cv2.ximgproc, "createEdgeBoxes"):
        raise InputError(
            "The installed OpenCV has no ximgproc module, which Edge Boxes and Selective Search need. OpenCV's "
            "packages overwrite one another, so replace it: pip uninstall opencv-python opencv-python-headless "
            "opencv-contrib-python opencv-contrib-python-headless, then pip install opencv-contrib-python "
            "(or opencv-contrib-python-headless)."
        )
    return cv2.ximgproc
