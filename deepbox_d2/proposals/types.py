"""Image references, the proposals of one image, and lazily read sets of proposals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .metadata import ProposalMetadata

ImageId = int | str
MAX_BOXES_PER_IMAGE = 1_000_000
_IMAGE_SIZE_LIMIT = 2**31

# Any box may exceed the image by the sum of these two, which covers rounding and differing pixel conventions.
_BOUNDS_TOLERANCE_PIXELS = 2
_BOUNDS_TOLERANCE_FRACTION = 0.01
# The limit for a box whose center is in the image, as in a detector's unclipped output.
# It is less than 1/3, the excess of a 4:3 image's boxes when x and y are swapped.
_UNCLIPPED_TOLERANCE_FRACTION = 0.3
_MAX_NORMALIZED_COORDINATE = 1 + _UNCLIPPED_TOLERANCE_FRACTION


class ImageRef(NamedTuple):
    """A reference to an image. `file_name` is relative to the image directory; "" and 0 mean unknown."""

    id: ImageId
    file_name: str = ""
    width: int = 0
    height: int = 0

    @classmethod
    def parse_fields(cls, image_id: Any, file_name: Any, width: Any, height: Any) -> "ImageRef":
        """Validate values read from a file, or raise `ValueError`.

        Args:
            image_id: A value that `parse_image_id` accepts.
            file_name: A string.
            width: A non-negative number of pixels.
            height: A non-negative number of pixels.

        Returns:
            A reference whose fields have built-in Python types.
        """
        if not isinstance(file_name, str):
            raise ValueError(f"image {image_id!r} has the file name {file_name!r}, which is not a string")
        if not (0 <= int(width) < _IMAGE_SIZE_LIMIT and 0 <= int(height) < _IMAGE_SIZE_LIMIT):
            raise ValueError(f"image {image_id!r} has the invalid size {width}×{height}")
        if type(image_id) not in (int, str):
            image_id = parse_image_id(image_id)
        return cls(image_id, file_name, int(width), int(height))

    def __str__(self) -> str:
        return self.file_name or repr(self.id)


def parse_image_id(value: Any) -> ImageId:
    """Convert an image id from its JSON, NumPy, MATLAB or Python 2 representation, or raise `ValueError`.

    Args:
        value: A string, bytes or an integral number, or an array with one such element.

    Returns:
        The id as `int` or `str`.
    """
    value = np.asarray(value).item()
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, str):
        return value
    if int(value) != value:
        raise ValueError(f"an image id must be an integer or a string; got {value}")
    return int(value)


def validate_boxes(boxes: ArrayLike) -> np.ndarray:
    """Convert boxes to an array, and raise `InputError` unless they are finite XYXY boxes.

    Args:
        boxes: [N, 4], or any empty array.

    Returns:
        float32[N, 4].
    """
    array = np.asarray(boxes, dtype=np.float32)
    if not array.size:
        return array.reshape(0, 4)
    if array.ndim != 2 or array.shape[1] != 4:
        raise InputError(f"boxes must have the shape [N, 4], not {list(array.shape)}")
    if len(array) > MAX_BOXES_PER_IMAGE:
        raise InputError(f"{len(array):,} boxes are over the limit of {MAX_BOXES_PER_IMAGE:,} per image")
    if not np.isfinite(array).all():
        raise InputError(f"box {np.isfinite(array).all(1).argmin()} is not finite")
    is_inverted = (array[:, 2] < array[:, 0]) | (array[:, 3] < array[:, 1])
    if is_inverted.any():
        index = is_inverted.argmax()
        raise InputError(f"box {index}, {array[index].tolist()}, has x2 < x1 or y2 < y1; is it x, y, width, height?")
    return array


def has_normalized_coordinates(boxes: np.ndarray) -> bool:
    """Return whether boxes are in fractions of the image size: no value is much above 1, and some are fractional.

    Args:
        boxes: [N, 4], in any layout.
    """
    return bool(boxes.size and np.abs(boxes).max() <= _MAX_NORMALIZED_COORDINATE and (boxes % 1).any())


def clip_boxes_to_image(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """Apply `check_boxes_in_bounds`, and clip the boxes to the image.

    Args:
        boxes: float32[N, 4], XYXY.
        width: The image width in pixels.
        height: The image height in pixels.

    Returns:
        A new float32[N, 4].
    """
    check_boxes_in_bounds(boxes, width, height)
    return boxes.clip(0, np.array([width, height] * 2, np.float32))


def check_boxes_in_bounds(boxes: np.ndarray, width: int, height: int) -> None:
    """Raise `InputError` if boxes are not in the pixel coordinates of an image.

    A box may exceed the image by 2 pixels plus 1% of the image size, or by 30% if its center is in the image.

    Args:
        boxes: [N, 4], XYXY.
        width: The image width in pixels.
        height: The image height in pixels.
    """
    if max(width, height) > _MAX_NORMALIZED_COORDINATE and has_normalized_coordinates(boxes):
        raise InputError(f"the boxes are normalized to [0, 1], but must be in pixels of the {width}×{height} image")
    image_size = np.array([width, height])
    excess = np.maximum(-boxes[:, :2], boxes[:, 2:] - image_size)
    exceeds_rounding = excess > _BOUNDS_TOLERANCE_PIXELS + _BOUNDS_TOLERANCE_FRACTION * image_size
    if not exceeds_rounding.any():
        return
    centers = boxes[:, :2] / 2 + boxes[:, 2:] / 2
    is_unclipped = (centers >= 0) & (centers <= image_size) & (excess <= _UNCLIPPED_TOLERANCE_FRACTION * image_size)
    is_outside = (exceeds_rounding & ~is_unclipped).any(1)
    if is_outside.any():
        index = is_outside.argmax()
        raise InputError(f"box {index}, {boxes[index].tolist()}, is out of bounds for an image of {width}×{height}")


def check_image_size(image_path: object, image_ref: ImageRef, image: np.ndarray) -> None:
    """Raise `InputError` if a decoded image does not have its recorded size.

    Args:
        image_path: The image file, for the error message.
        image_ref: The recorded size. An unknown size (width 0) is not checked.
        image: [H, W, 3].
    """
    height, width = image.shape[:2]
    if image_ref.width and (image_ref.width, image_ref.height) != (width, height):
        raise InputError(
            f"{image_path}: is {width}×{height} after EXIF orientation, "
            f"but is listed as {image_ref.width}×{image_ref.height}"
        )


@dataclass(frozen=True, eq=False)
class Proposals:
    """The boxes of one image, sorted by descending score.

    Attributes:
        boxes: float32[N, 4], XYXY, 0-based and continuous.
        scores: float32[N], non-increasing. Among equal scores, the earlier box ranks higher.
        indices: After reranking, int[N]: the index of the input box that each box equals or was refined from.
    """

    boxes: np.ndarray
    scores: np.ndarray
    indices: np.ndarray | None = None

    @classmethod
    def create_sorted(
        cls, boxes: ArrayLike, scores: ArrayLike | None = None, indices: ArrayLike | None = None
    ) -> "Proposals":
        """Validate boxes and scores, and sort them by descending score. The sort is stable.

        Args:
            boxes: [N, 4], XYXY.
            scores: [N]. If None, the boxes keep their order and get the score 1 / rank.
            indices: [N], reordered together with the boxes.

        Returns:
            The N sorted proposals.
        """
        boxes = validate_boxes(boxes)
        index_array = None if indices is None else np.asarray(indices, dtype=np.int64).reshape(len(boxes))
        if scores is None:
            return cls(boxes, 1 / np.arange(1, len(boxes) + 1, dtype=np.float32), index_array)
        score_array = np.asarray(scores, dtype=np.float64).reshape(-1)
        if len(score_array) != len(boxes):
            raise InputError(f"there are {len(boxes)} boxes but {len(score_array)} scores")
        if not np.isfinite(score_array).all():
            raise InputError(f"the score of box {np.isfinite(score_array).argmin()} is not finite")
        order = np.argsort(-score_array, kind="stable")
        return cls(boxes, score_array.astype(np.float32), index_array)[order]

    def to_array(self) -> np.ndarray:
        """Return little-endian float32[N, 5], with the columns x1, y1, x2, y2 and score."""
        return np.column_stack([self.boxes, self.scores]).astype("<f4", copy=False)

    def get_index_column(self) -> np.ndarray:
        """Return `indices` as little-endian int32[N], or -1 for every box if `indices` is None."""
        return np.full(len(self), -1, "<i4") if self.indices is None else self.indices.astype("<i4")

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: slice | np.ndarray) -> "Proposals":
        return Proposals(self.boxes[index], self.scores[index], None if self.indices is None else self.indices[index])


NO_PROPOSALS = Proposals.create_sorted([])


@dataclass(frozen=True, eq=False)
class ProposalSet:
    """The proposals of many images, read one image at a time. Iteration yields (image, proposals) pairs.

    Attributes:
        images: The images, in order.
        read_image_proposals: Maps an index into `images` to that image's proposals.
        source: The name of the set in error messages.
        info: How the proposals were generated.
    """

    images: Sequence[ImageRef]
    read_image_proposals: Callable[[int], Proposals]
    source: str = "proposals"
    info: ProposalMetadata = field(default_factory=ProposalMetadata)

    def has_indices(self) -> bool:
        """Return whether any image's proposals have `indices`. This may read every image."""
        return any(proposals.indices is not None for _, proposals in self)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Proposals:
        try:
            return self.read_image_proposals(index)
        except InputError as error:
            raise InputError(f"{self.source}, image {self.images[index]}: {error}") from error

    def __iter__(self) -> Iterator[tuple[ImageRef, Proposals]]:
        return ((image, self[index]) for index, image in enumerate(self.images))
