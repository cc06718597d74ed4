"""Pasting segmented objects and generated shapes into images, at any size and angle."""

from typing import NamedTuple

import cv2
import numpy as np

from .augmentation import LabeledImage, compute_areas, resize_array, sample_log_uniform

_MIN_VISIBLE_FRACTION = 0.5  # of a pasted object's box, inside the image
_MAX_COVERED_FRACTION = 0.75  # of an earlier label's box; one that a pasted object's box covers further is removed
_SUBPIXEL_BITS = 4  # of the polygons that OpenCV fills
_SHAPE_SIDE = 128  # pixels of a generated shape's texture
_SHAPE_POINT_COUNT = 64


class Cutout(NamedTuple):
    """A polygonal region of an image."""

    image: np.ndarray  # uint8[H, W, 3], RGB
    outline: np.ndarray  # float32[P, 2]: x and y
    confidences: tuple[float, float]  # its row of `LabeledImage.confidences`


def paste_cutout(
    sample: LabeledImage, cutout: Cutout, center: np.ndarray, size: float, angle_degrees: float
) -> LabeledImage:
    """Draw `cutout` into `sample.image`, in place.

    Args:
        sample: the destination.
        cutout: the object.
        center: its (x, y) in the destination.
        size: √(width × height) of its box in the destination, before the rotation.
        angle_degrees: the rotation.

    Returns:
        The sample with the new label, and without those that it hides. A cutout that would lie mostly outside the
        image is not pasted.
    """
    texture, outline = _rescale_cutout(cutout, size)
    texture_center = np.array(texture.shape[1::-1]) / 2
    matrix: np.ndarray = cv2.getRotationMatrix2D(texture_center.tolist(), angle_degrees, 1.0)
    matrix[:, 2] += center - texture_center
    outline = outline @ matrix[:, :2].T + matrix[:, 2]
    full_box = np.concatenate([outline.min(0), outline.max(0)])[None]
    box = full_box.clip(0, sample.image.shape[1::-1] * 2)
    if compute_areas(box)[0] <= _MIN_VISIBLE_FRACTION * compute_areas(full_box)[0]:
        return sample

    left, top = np.floor(box[0, :2]).astype(int)
    right, bottom = np.ceil(box[0, 2:]).astype(int)
    region = sample.image[top:bottom, left:right]
    # OpenCV puts a pixel's center at its integer coordinates, where boxes put its corner.
    matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5 - (left, top)
    foreground = cv2.warpAffine(texture, matrix, region.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    opacity = _draw_opacity(outline - 0.5 - (left, top), region.shape[:2])
    if (box != full_box).any():  # the part inside the image may be smaller than the clipped box
        x, y, width, height = cv2.boundingRect((opacity > 0.5).astype(np.uint8))
        if not width:
            return sample
        box = np.array([[left + x, top + y, left + x + width, top + y + height]])
    region[:] = cv2.blendLinear(foreground, region, opacity, 1 - opacity)

    overlaps = np.concatenate(
        [np.maximum(sample.boxes[:, :2], box[:, :2]), np.minimum(sample.boxes[:, 2:], box[:, 2:])], 1
    )
    is_visible = compute_areas(overlaps) <= _MAX_COVERED_FRACTION * compute_areas(sample.boxes)
    return sample._replace(
        boxes=np.concatenate([sample.boxes[is_visible], box], dtype=np.float32),
        confidences=np.concatenate([sample.confidences[is_visible], [cutout.confidences]], dtype=np.float32),
    )


def generate_shape(texture_image: np.ndarray) -> Cutout:
    """Make an object of no class: an ellipse, a rounded rectangle, a blob or a polygon, seen in perspective.

    Args:
        texture_image: uint8[H, W, 3]. A random patch of it is blended with a plain color to fill the shape.

    Returns:
        A cutout that counts as an object, but not as a labeled one.
    """
    outline = _generate_outline()
    outline *= sample_log_uniform(1 / 3, 3) ** np.array([0.5, -0.5])
    outline /= 1 + outline @ np.random.uniform(-0.12, 0.12, (2, 1))
    outline -= outline.min(0)
    outline *= _SHAPE_SIDE / outline.max()

    source_sides = np.array(texture_image.shape[1::-1])
    patch_side = max(1, int(source_sides.min() * sample_log_uniform(0.05, 0.6)))
    left, top = np.random.randint(source_sides - patch_side + 1)
    patch = resize_array(texture_image[top : top + patch_side, left : left + patch_side], np.full(2, _SHAPE_SIDE))
    texture_weight = np.random.rand()
    color = np.random.uniform(0, 255) + np.random.normal(0, 40, 3)
    texture = cv2.transform(patch, np.column_stack([np.eye(3) * texture_weight, color * (1 - texture_weight)]))
    return Cutout(texture, outline.astype(np.float32), (0.0, 1.0))


def _generate_outline() -> np.ndarray:
    """Return [P, 2] points around the origin, at a distance of about 1."""
    kind = np.random.choice(["ellipse", "rectangle", "blob", "polygon"])
    point_count = np.random.randint(3, 9) if kind == "polygon" else _SHAPE_POINT_COUNT
    angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    radii = np.ones(point_count)
    if kind == "rectangle":
        radii /= np.linalg.norm(directions, sample_log_uniform(6, 60), axis=1)
    elif kind == "blob":
        for frequency in range(2, 6):
            radii += np.random.uniform(0, 0.35 / frequency) * np.cos(
                frequency * angles + np.random.uniform(0, 2 * np.pi)
            )
    elif kind == "polygon":
        radii *= np.random.uniform(0.6, 1.2, point_count)
    return directions * radii[:, None]


def _rescale_cutout(cutout: Cutout, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the image inside the outline's box, and the outline, resized so that √(width × height) is `size`."""
    start, stop = np.floor(cutout.outline.min(0)).astype(int), np.ceil(cutout.outline.max(0)).astype(int)
    texture = cutout.image[start[1] : stop[1], start[0] : stop[0]]
    source_sides = np.array(texture.shape[1::-1])
    output_sides = (source_sides * size / np.sqrt(source_sides.prod())).round().astype(int).clip(2)
    return resize_array(texture, output_sides), (cutout.outline - start) * output_sides / source_sides


def _draw_opacity(outline: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return float32[H, W], 1 inside the outline. The edge's softness varies, so that it does not identify a paste."""
    mask = np.zeros(size, np.uint8)
    points = (outline * 2**_SUBPIXEL_BITS).round().astype(np.int32)
    cv2.fillPoly(mask, [points], (255,), cv2.LINE_8, _SUBPIXEL_BITS)
    return cv2.GaussianBlur(mask, (5, 5), np.random.uniform(0.4, 1.3)).astype(np.float32) / 255
