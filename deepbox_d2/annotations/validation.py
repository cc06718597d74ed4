"""Rejecting a dataset whose boxes cannot be learned or scored, because they are in other units or another layout."""

import numpy as np

from ..errors import InputError
from .types import Annotations

# In normalized units, a coordinate is at most 2: x + width in COCO's layout.
_MAX_NORMALIZED_COORDINATE = 2
_MAX_NORMALIZED_FRACTION = 0.1
_MAX_EMPTY_FRACTION = 0.5
_MIN_VISIBLE_AREA_FRACTION = 0.5  # A box with less of its area in the image counts as outside.
_MAX_OUTSIDE_FRACTION = 0.5

# XYWH boxes count as XYXY if there are enough to tell, all are valid as XYXY, and many exceed the image as XYWH.
_MIN_LAYOUT_BOX_COUNT = 10
_MAX_OVERFLOW_FRACTION = 0.1
_BOUNDS_TOLERANCE_PIXELS = 2


def check_labels_are_usable(dataset: Annotations, is_xywh: bool = False) -> None:
    """Raise `InputError` if the boxes are normalized to 0-1, mostly empty, or mostly outside their images.

    Args:
        dataset: A complete dataset. The checks that need an image's size skip images of unknown size.
        is_xywh: Whether the file stores x, y, width and height. Boxes that are stored as corners are then rejected.
    """
    boxes = np.concatenate([gt_instances.boxes for gt_instances in dataset.ground_truth])
    if not len(boxes):
        return
    box_counts = [len(gt_instances.boxes) for gt_instances in dataset.ground_truth]
    image_indices = np.repeat(np.arange(len(box_counts)), box_counts)
    image_sizes = np.array([(image.width, image.height) for image in dataset.images], np.float64)[image_indices]
    image_sizes[image_sizes == 0] = np.inf

    def check_fraction(is_invalid: np.ndarray, max_fraction: float, cause: str) -> None:
        if is_invalid.mean() > max_fraction:
            box_index = is_invalid.argmax()
            image = dataset.images[image_indices[box_index]]
            size_text = f" ({image.width}×{image.height})" if image.width else ""
            raise InputError(
                f"{dataset.source}: {is_invalid.sum()} of {len(boxes)} boxes {cause}. "
                f"The first has the corners {boxes[box_index].round(3).tolist()}, in image {image}{size_text}."
            )

    box_sizes = boxes[:, 2:] - boxes[:, :2]
    areas = box_sizes.prod(1)
    is_normalized = (np.abs(boxes) <= _MAX_NORMALIZED_COORDINATE).all(1) & (boxes % 1 != 0).any(1)
    check_fraction(is_normalized, _MAX_NORMALIZED_FRACTION, "are normalized to 0-1; coordinates must be in pixels")
    check_fraction(areas == 0, _MAX_EMPTY_FRACTION, "have a width or height of 0")

    if is_xywh and len(boxes) >= _MIN_LAYOUT_BOX_COUNT:
        bounds = image_sizes + _BOUNDS_TOLERANCE_PIXELS
        if ((boxes[:, :2] <= box_sizes) & (box_sizes <= bounds)).all():
            cause = "exceed their images, and all would fit as [x1, y1, x2, y2]; a bbox must be [x, y, width, height]"
            check_fraction((boxes[:, 2:] > bounds).any(1), _MAX_OVERFLOW_FRACTION, cause)

    visible_areas = (boxes[:, 2:].clip(0, image_sizes) - boxes[:, :2].clip(0, image_sizes)).prod(1)
    cause = "are mostly outside their images, as if the images were resized after labeling"
    check_fraction(visible_areas < _MIN_VISIBLE_AREA_FRACTION * areas, _MAX_OUTSIDE_FRACTION, cause)
