"""A synthetic detection dataset for the demo and the tests: colored shapes in front of gray distractors."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from .files import write_json

_CLASS_COLORS = {"disc": (215, 60, 50), "block": (50, 170, 70), "wedge": (60, 90, 220)}
_COLOR_JITTER = 35

# An image is a grid with at most one instance per cell, so that instances never overlap.
_CELL_SIZE = 64
_GRID_COLUMNS = 3
_GRID_ROWS = 2
_IMAGE_WIDTH = _GRID_COLUMNS * _CELL_SIZE
_IMAGE_HEIGHT = _GRID_ROWS * _CELL_SIZE

_DISTRACTOR_COUNT = 8
# Each range excludes its upper bound.
_BACKGROUND_GRAY_RANGE = (90, 170)
_DISTRACTOR_SIZE_RANGE = (20, 70)
_INSTANCE_COUNT_RANGE = (1, 4)
_INSTANCE_SIZE_RANGE = (32, _CELL_SIZE - 4)


def write_synthetic_dataset(image_directory: Path, image_count: int, seed: int) -> Path:
    """Generate PNG images and their COCO annotations.

    Args:
        image_directory: The output directory for the images. It is created if missing.
        image_count: The number of images.
        seed: The random seed.

    Returns:
        The path of the annotations: `image_directory` with the extension ".json".
    """
    image_directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id in range(1, image_count + 1):
        image = _draw_background(rng)
        instance_count = rng.integers(*_INSTANCE_COUNT_RANGE)
        for cell_index in rng.choice(_GRID_COLUMNS * _GRID_ROWS, instance_count, replace=False).tolist():
            annotation = _draw_instance(image, cell_index, rng)
            annotations.append({**annotation, "image_id": image_id, "id": len(annotations) + 1})
        file_name = f"{image_id:04d}.png"
        image.save(image_directory / file_name)
        images.append({"id": image_id, "file_name": file_name, "width": image.width, "height": image.height})

    categories = [{"id": category_id, "name": name} for category_id, name in enumerate(_CLASS_COLORS, 1)]
    json_path = image_directory.with_suffix(".json")
    write_json(json_path, {"images": images, "annotations": annotations, "categories": categories}, indent=None)
    return json_path


def _draw_background(rng: np.random.Generator) -> Image.Image:
    background_gray = int(rng.integers(*_BACKGROUND_GRAY_RANGE))
    image = Image.new("RGB", (_IMAGE_WIDTH, _IMAGE_HEIGHT), (background_gray,) * 3)
    draw = ImageDraw.Draw(image)
    min_size, max_size = _DISTRACTOR_SIZE_RANGE
    lower_bounds = (0, 0, min_size, min_size)
    upper_bounds = (_IMAGE_WIDTH - min_size, _IMAGE_HEIGHT - min_size, max_size, max_size)
    for _ in range(_DISTRACTOR_COUNT):
        x, y, width, height = rng.integers(lower_bounds, upper_bounds).tolist()
        draw_shape = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        gray = int(rng.integers(256))
        draw_shape((x, y, x + width, y + height), (gray,) * 3)
    return image


def _draw_instance(image: Image.Image, cell_index: int, rng: np.random.Generator) -> dict[str, Any]:
    """Draw a random shape in one grid cell, and return its COCO annotation without ids."""
    width, height = rng.integers(*_INSTANCE_SIZE_RANGE, size=2).tolist()
    cell_origin = _CELL_SIZE * np.array([cell_index % _GRID_COLUMNS, cell_index // _GRID_COLUMNS])
    left, top = (cell_origin + rng.integers((_CELL_SIZE - width, _CELL_SIZE - height))).tolist()
    right = left + width - 1
    bottom = top + height - 1

    class_index = int(rng.integers(len(_CLASS_COLORS)))
    class_name, base_color = list(_CLASS_COLORS.items())[class_index]
    color = tuple((base_color + rng.integers(-_COLOR_JITTER, _COLOR_JITTER, 3)).tolist())

    draw = ImageDraw.Draw(image)
    if class_name == "wedge":
        draw.polygon([(left, bottom), (right, bottom), (left + width // 2, top)], color)
    elif class_name == "disc":
        draw.ellipse((left, top, right, bottom), color)
    else:
        draw.rectangle((left, top, right, bottom), color)
    return {"category_id": class_index + 1, "bbox": [left, top, width, height], "area": width * height, "iscrowd": 0}
