"""The benchmarks' inputs: VOC 2007 test images, which nothing was tuned on, with their Edge Boxes."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from deepbox_d2.annotations import Annotations, read_voc
from deepbox_d2.images import read_image
from deepbox_d2.proposers import EdgeBoxes

VOC_TEST_PATH = Path(os.getenv("DETECTRON2_DATASETS", "datasets"), "VOC2007/ImageSets/Main/test.txt").absolute()
SAMPLE_COUNT = 8
BOXES_PER_SAMPLE = 2000
_MAX_SHRINK_FRACTION = 0.25  # of a box's width or height, per edge


class Sample(NamedTuple):
    """An image and its pool."""

    image: np.ndarray  # uint8[H, W, 3]
    boxes: np.ndarray  # float32[N, 4], XYXY

    def resize_to_12_megapixels(self) -> "Sample":
        """Return the sample with its image and boxes upscaled."""
        height, width = self.image.shape[:2]
        scale_factor = (12e6 / height / width) ** 0.5
        image = Image.fromarray(self.image).resize((round(width * scale_factor), round(height * scale_factor)))
        return Sample(np.array(image), self.boxes * np.float32(scale_factor))

    def resize_pool(self, box_count: int) -> "Sample":
        """Return the sample with `box_count` boxes: its first ones, padded with randomly shrunk copies."""
        boxes = np.resize(self.boxes, (box_count, 4))
        copies = boxes[len(self.boxes) :]
        opposite_edge_offsets = copies[:, [2, 3, 0, 1]] - copies
        copies += np.random.default_rng(0).random(copies.shape) * opposite_edge_offsets * _MAX_SHRINK_FRACTION
        return self._replace(boxes=boxes)


@cache
def load_voc_test() -> Annotations:
    """Read VOC 2007 test from $DETECTRON2_DATASETS."""
    return read_voc(VOC_TEST_PATH)


@cache
def load_samples() -> list[Sample]:
    """Return the first `SAMPLE_COUNT` images that have at least `BOXES_PER_SAMPLE` Edge Boxes."""
    proposer = EdgeBoxes()
    samples = []
    for path in load_voc_test().image_paths:
        image = read_image(path)
        boxes = proposer(image).boxes
        if len(boxes) >= BOXES_PER_SAMPLE:
            samples.append(Sample(image, boxes[:BOXES_PER_SAMPLE]))
        if len(samples) == SAMPLE_COUNT:
            break
    return samples


def build_task(function: Callable[[np.ndarray, np.ndarray], object], samples: Sequence[Sample]) -> Callable[[], None]:
    """Return a task for `measure_task` that calls `function(image, boxes)` on each of `samples`."""

    def run_task() -> None:
        for image, boxes in samples:
            function(image, boxes)

    return run_task
