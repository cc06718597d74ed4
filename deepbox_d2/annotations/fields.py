"""Parsers for the values that annotation formats share: flags, polygons and rotated boxes."""

import math
from collections.abc import Sequence

Box = tuple[float, float, float, float]  # XYXY

_FALSE_VALUES = ("", "none", "false", "no", "unspecified")
_TRUE_VALUES = ("true", "yes")


def parse_flag(value: object, name: str) -> bool:
    """Parse a boolean, or raise `ValueError`.

    Args:
        value: A bool, a number, the text of either, or None.
        name: The key or element, for the error message.

    Returns:
        Whether the flag is set.
    """
    text = str(value).strip().lower()
    if text in _FALSE_VALUES + _TRUE_VALUES:
        return text in _TRUE_VALUES
    if not text.removesuffix(".0").isdecimal():
        raise ValueError(f"{name} is {value!r}, not 0 or 1")
    return float(text) > 0


def compute_polygon_box(coordinates: Sequence[float]) -> Box:
    """Compute the bounding box of a polygon, or raise `ValueError`.

    Args:
        coordinates: x1, y1, x2, y2, ... of at least two points.

    Returns:
        XYXY.
    """
    if len(coordinates) < 4 or len(coordinates) % 2 or not all(map(math.isfinite, coordinates)):
        raise ValueError(f"a polygon must have the x and y of at least two points; got {list(coordinates)}")
    x_values, y_values = coordinates[::2], coordinates[1::2]
    return min(x_values), min(y_values), max(x_values), max(y_values)


def compute_rotated_box(box: Box, degrees: float) -> Box:
    """Compute the axis-aligned bounding box of a box that is rotated about its center.

    Args:
        box: XYXY, before the rotation.
        degrees: The angle. Its direction does not affect the result.

    Returns:
        XYXY.
    """
    if degrees % 180 == 0:
        return box
    x1, y1, x2, y2 = box
    cosine = abs(math.cos(math.radians(degrees)))
    sine = abs(math.sin(math.radians(degrees)))
    half_width = ((x2 - x1) * cosine + (y2 - y1) * sine) / 2
    half_height = ((x2 - x1) * sine + (y2 - y1) * cosine) / 2
    center_x, center_y = (x1 + x2) / 2, (y1 + y2) / 2
    return center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height
