"""Augmentation of labeled images: crops at a random scale, mosaics and color changes."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np

MIN_VISIBLE_FRACTION = 0.3  # an object of which a crop keeps less is neither foreground nor background
_MAX_ASPECT_DISTORTION = 1.25
_MOSAIC_JITTER = 0.3  # how far a cell's border moves, as a fraction of the cell
_AREA_INTERPOLATION_BELOW = 0.6  # a scale factor; bilinear interpolation would alias
_SATURATION_GAIN = 2
_TINT_DIVISOR = 3
_BRIGHTNESS_GAIN = 100  # in 8-bit intensity levels; it is also the level that a contrast change preserves


class LabeledImage(NamedTuple):
    """An image with its ground truth. Boxes are XYXY."""

    image: np.ndarray  # uint8[H, W, 3], RGB
    boxes: np.ndarray  # float32[N, 4]
    confidences: np.ndarray  # float32[N, 2], from 0 to 1: that it is a labeled object, and that it is any object
    ignored_boxes: np.ndarray  # float32[M, 4]: regions that must not be learned as background


def crop_and_resize(sample: LabeledImage, output_size: Sequence[int], max_zoom: float) -> LabeledImage:
    """Take a random crop of about the output's aspect ratio, and resize it.

    Args:
        sample: the source.
        output_size: (H, W).
        max_zoom: the largest scale, relative to the one at which the image just covers the output.

    Returns:
        The crop. Objects that it truncates below MIN_VISIBLE_FRACTION become ignored boxes.
    """
    source_sides, output_sides = np.array(sample.image.shape[1::-1]), np.array(output_size[::-1])
    zoom = max_zoom ** (np.random.rand() ** 2)  # mostly near 1, which keeps whole objects
    distortion = _MAX_ASPECT_DISTORTION ** (np.random.uniform(-0.5, 0.5) * np.array([1, -1]))
    crop_sides = output_sides * (source_sides / output_sides).min() * distortion / zoom
    crop_sides = crop_sides.round().astype(int).clip(1, source_sides)
    left, top = np.random.randint(source_sides - crop_sides + 1)
    image = resize_array(sample.image[top : top + crop_sides[1], left : left + crop_sides[0]], output_sides)

    offsets, scales = np.tile([left, top], 2), np.tile(output_sides / crop_sides, 2)
    boxes, ignored_boxes = (sample.boxes - offsets) * scales, (sample.ignored_boxes - offsets) * scales
    limits = np.tile(output_sides, 2)
    is_visible = compute_areas(boxes.clip(0, limits)) > MIN_VISIBLE_FRACTION * compute_areas(boxes)
    is_truncated_object = ~is_visible & (sample.confidences[:, 0] > 0.5)
    ignored_boxes = np.concatenate([ignored_boxes, boxes[is_truncated_object]]).clip(0, limits)
    return LabeledImage(
        image,
        boxes[is_visible].clip(0, limits).astype(np.float32),
        sample.confidences[is_visible],
        ignored_boxes[compute_areas(ignored_boxes) > 0].astype(np.float32),
    )


def flip_horizontally(sample: LabeledImage) -> LabeledImage:
    """Mirror the image and its boxes."""
    width = sample.image.shape[1]
    return _map_boxes(
        sample, cv2.flip(sample.image, 1), lambda boxes: [width, 0] * 2 + boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1]
    )


def rotate_quarter_turns(sample: LabeledImage, turn_count: int) -> LabeledImage:
    """Rotate the image and its boxes clockwise by `turn_count` × 90°."""
    for _ in range(turn_count):
        transposed = _map_boxes(sample, cv2.transpose(sample.image), lambda boxes: boxes[:, [1, 0, 3, 2]])
        sample = flip_horizontally(transposed)
    return sample


def build_mosaic(
    samples: Sequence[LabeledImage], column_count: int, output_size: Sequence[int], max_zoom: float
) -> LabeledImage:
    """Put a crop of each sample into a cell of a grid, which makes their objects smaller.

    Args:
        samples: one per cell, row by row.
        column_count: a divisor of their number.
        output_size: (H, W).
        max_zoom: as for `crop_and_resize`.

    Returns:
        The mosaic, with all labels.
    """
    row_edges = _sample_cell_edges(output_size[0], len(samples) // column_count)
    column_edges = _sample_cell_edges(output_size[1], column_count)
    image = np.empty((*output_size, 3), np.uint8)
    boxes, confidences, ignored_boxes = [], [], []
    cells = product(pairwise(row_edges), pairwise(column_edges))
    for sample, ((top, bottom), (left, right)) in zip(samples, cells, strict=True):
        crop = crop_and_resize(sample, (bottom - top, right - left), max_zoom)
        image[top:bottom, left:right] = crop.image
        offsets = np.array([left, top, left, top], np.float32)
        boxes.append(crop.boxes + offsets)
        confidences.append(crop.confidences)
        ignored_boxes.append(crop.ignored_boxes + offsets)
    return LabeledImage(image, np.concatenate(boxes), np.concatenate(confidences), np.concatenate(ignored_boxes))


def jitter_color(image: np.ndarray, strength: float) -> np.ndarray:
    """Change saturation, contrast, tint and brightness at random.

    Args:
        image: uint8[H, W, 3].
        strength: the largest relative change of contrast.

    Returns:
        uint8[H, W, 3].
    """
    saturation, contrast, brightness, *tint = np.random.uniform(-strength, strength, 6)
    chroma_projection = np.eye(3) - 1 / 3
    linear_part = np.eye(3) + _SATURATION_GAIN * saturation * chroma_projection
    linear_part *= (1 + contrast) * (1 + np.array(tint)[:, None] / _TINT_DIVISOR)
    offset = np.full(3, _BRIGHTNESS_GAIN * (brightness - contrast))
    return cv2.transform(image, np.column_stack([linear_part, offset]))


def resize_array(image: np.ndarray, output_sides: np.ndarray) -> np.ndarray:
    """Resize uint8[H, W, 3] to `output_sides`, (width, height), without aliasing."""
    is_much_smaller = output_sides[0] < _AREA_INTERPOLATION_BELOW * image.shape[1]
    interpolation = cv2.INTER_AREA if is_much_smaller else cv2.INTER_LINEAR
    return cv2.resize(image, output_sides.tolist(), interpolation=interpolation)


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """[N, 4] boxes, XYXY, to [N] areas; 0 for an inverted box."""
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)


def sample_log_uniform(low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return math.exp(np.random.uniform(math.log(low), math.log(high)))


def _sample_cell_edges(length: int, cell_count: int) -> list[int]:
    inner_edges = np.arange(1, cell_count) + np.random.uniform(-_MOSAIC_JITTER, _MOSAIC_JITTER, cell_count - 1)
    return [0, *(inner_edges * length / cell_count).astype(int).tolist(), length]


def _map_boxes(sample: LabeledImage, image: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> LabeledImage:
    boxes, ignored_boxes = (function(boxes).astype(np.float32) for boxes in (sample.boxes, sample.ignored_boxes))
    return LabeledImage(image, boxes, sample.confidences, ignored_boxes)
