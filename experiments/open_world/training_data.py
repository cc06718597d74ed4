"""The open-world training set: human and teacher labels merged, and an endless stream of augmented batches."""

import json
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import torch
from prepare_images import HUMAN_LABELS_FILE
from teacher_labels import UNKNOWN_CATEGORY, TeacherLabels, merge_labels
from torch.utils.data import IterableDataset

from deepbox_d2.images import read_image
from deepbox_d2.models.plus.model import compute_input_size
from deepbox_d2.training.augmentation import (
    LabeledImage,
    build_mosaic,
    flip_horizontally,
    jitter_color,
    rotate_quarter_turns,
    sample_log_uniform,
)
from deepbox_d2.training.pasting import Cutout, generate_shape, paste_cutout
from deepbox_d2.training.plus_targets import PlusTargets

Key = TypeVar("Key")
_ASPECT_RATIOS = (4 / 3, 4 / 3, 1, 3 / 4)
_MOSAIC_GRID_WEIGHTS = {(1, 1): 0.4, (2, 2): 0.45, (2, 3): 0.15}  # (rows, columns) of a landscape input
_MAX_ZOOM = 2.0
_COCO_SAMPLING_WEIGHT = 3  # its labels are complete, and its scenes are the most cluttered
_ROTATION_PROBABILITY = 0.08
_COLOR_JITTER = 0.3
_CHANNEL_SHUFFLE_PROBABILITY = 0.08
_BLUR_PROBABILITY = 0.08

_PASTE_PROBABILITY = 0.5
_EMPTY_BACKGROUND_PROBABILITY = 0.06
_MAX_PASTED_OBJECT_COUNT = 6
_CUTOUT_SOURCE_WEIGHTS = {"detr": 0.6, "sam": 0.15, "shape": 0.25}
_PASTED_SIZE_RANGE = (14, 150)  # √(width × height), in pixels
_UPRIGHT_DEGREES = 12  # the deviation of the angle of most of DETR's objects; all others take any angle
_UPRIGHT_PROBABILITY = 0.75
_CLUSTER_PROBABILITY = 0.2  # that an object is pasted several times, close together
_MAX_CLUSTER_SIZE = 8

_MAX_LABEL_COUNT = 128
_MIN_LABEL_SIDE = 3  # pixels


class OpenWorldDataset(IterableDataset[tuple[torch.Tensor, PlusTargets]]):
    """Yields uint8 Tensor[B, H, W, 3] images with their targets. The decoded images stay in memory, 0.7 MB each."""

    def __init__(self, image_directory: Path, label_directory: Path, sizes: Sequence[int], batch_size: int) -> None:
        self.input_shapes = [compute_input_size(size, ratio) for size in sizes for ratio in _ASPECT_RATIOS]
        self.batch_size = batch_size
        human_labels = json.loads((image_directory / HUMAN_LABELS_FILE).read_text())
        self.classes: list[str] = human_labels["classes"]
        self.file_names = sorted(
            path.relative_to(image_directory).as_posix() for path in image_directory.rglob("*.jpg")
        )
        self.samples: list[LabeledImage] = []
        self.cutouts: dict[int, list[Cutout]] = defaultdict(list)
        with ThreadPoolExecutor() as pool:
            images = list(pool.map(read_image, [image_directory / file_name for file_name in self.file_names]))
        for file_name, image in zip(self.file_names, images, strict=True):
            teacher_labels = TeacherLabels(**np.load(label_directory / f"{file_name}.npz"))
            is_coco = file_name.startswith("coco_")
            sample = merge_labels(image, human_labels["images"].get(file_name), teacher_labels, use_detr=not is_coco)
            self.samples += [sample] * (_COCO_SAMPLING_WEIGHT if is_coco else 1)
            for outline, category in zip(teacher_labels.outlines, teacher_labels.outline_categories, strict=True):
                confidences = float(category != UNKNOWN_CATEGORY), 1.0
                self.cutouts[int(category)].append(Cutout(image, outline.astype(np.float32), confidences))
        # The square root evens out the categories without repeating a rare one's few objects too often.
        self._category_weights = {
            category: len(cutouts) ** 0.5 for category, cutouts in self.cutouts.items() if category != UNKNOWN_CATEGORY
        }

    def __iter__(self) -> Iterator[tuple[torch.Tensor, PlusTargets]]:
        cv2.setNumThreads(1)
        while True:
            input_shape = random.choice(self.input_shapes)
            samples = [self.generate_sample(input_shape) for _ in range(self.batch_size)]
            images = torch.from_numpy(np.stack([sample.image for sample in samples]))
            yield (
                images,
                PlusTargets.from_lists(
                    [torch.from_numpy(sample.boxes) for sample in samples],
                    [torch.from_numpy(sample.ignored_boxes) for sample in samples],
                    [torch.from_numpy(sample.confidences) for sample in samples],
                ),
            )

    def generate_sample(self, input_shape: tuple[int, int]) -> LabeledImage:
        """Return one augmented image of the shape (H, W)."""
        has_empty_background = random.random() < _EMPTY_BACKGROUND_PROBABILITY
        sample = self._generate_background(input_shape) if has_empty_background else self._generate_mosaic(input_shape)
        if has_empty_background or random.random() < _PASTE_PROBABILITY:
            for _ in range(random.randint(1, _MAX_PASTED_OBJECT_COUNT)):
                sample = self._paste_object(sample, size_factor=2 if has_empty_background else 1)

        image = jitter_color(sample.image, _COLOR_JITTER)
        if random.random() < _CHANNEL_SHUFFLE_PROBABILITY:
            image = cv2.transform(image, np.random.permutation(np.eye(3)))
        if random.random() < _BLUR_PROBABILITY:
            image = cv2.GaussianBlur(image, (7, 7), random.uniform(0.6, 2.0))

        is_large = (sample.boxes[:, 2:] - sample.boxes[:, :2]).min(1) >= _MIN_LABEL_SIDE
        order = np.argsort(-sample.confidences.sum(1))
        indices = order[is_large[order]][:_MAX_LABEL_COUNT]
        return LabeledImage(image, sample.boxes[indices], sample.confidences[indices], sample.ignored_boxes)

    def _generate_mosaic(self, input_shape: tuple[int, int]) -> LabeledImage:
        row_count, column_count = _choose_weighted(_MOSAIC_GRID_WEIGHTS)
        if input_shape[0] > input_shape[1]:
            row_count, column_count = column_count, row_count
        samples = []
        for sample in random.choices(self.samples, k=row_count * column_count):
            if random.random() < 0.5:
                sample = flip_horizontally(sample)
            if random.random() < _ROTATION_PROBABILITY:
                sample = rotate_quarter_turns(sample, random.randint(1, 3))
            samples.append(sample)
        return build_mosaic(samples, column_count, input_shape, _MAX_ZOOM)

    def _generate_background(self, input_shape: tuple[int, int]) -> LabeledImage:
        """Enlarge a small patch of an image until it shows no object."""
        source = random.choice(self.samples).image
        side = min(random.randint(2, 16), *source.shape[:2])
        top, left = (random.randint(0, length - side) for length in source.shape[:2])
        image = cv2.resize(source[top : top + side, left : left + side], input_shape[::-1])
        no_boxes = np.zeros((0, 4), np.float32)
        return LabeledImage(image, no_boxes, np.zeros((0, 2), np.float32), no_boxes)

    def _paste_object(self, sample: LabeledImage, size_factor: float) -> LabeledImage:
        source = _choose_weighted(_CUTOUT_SOURCE_WEIGHTS)
        if source == "shape":
            cutout = generate_shape(random.choice(self.samples).image)
        else:
            category = _choose_weighted(self._category_weights) if source == "detr" else UNKNOWN_CATEGORY
            cutout = random.choice(self.cutouts[category])
        is_upright = source == "detr" and random.random() < _UPRIGHT_PROBABILITY
        size = size_factor * sample_log_uniform(*_PASTED_SIZE_RANGE)
        if source != "shape":  # an enlarged cutout would be recognizably blurred
            size = min(size, 1.3 * np.sqrt(np.ptp(cutout.outline, axis=0).prod()))
        center = np.random.rand(2) * sample.image.shape[1::-1]
        for _ in range(random.randint(2, _MAX_CLUSTER_SIZE) if random.random() < _CLUSTER_PROBABILITY else 1):
            angle_degrees = random.gauss(0, _UPRIGHT_DEGREES) if is_upright else random.uniform(0, 360)
            sample = paste_cutout(sample, cutout, center, size * random.uniform(0.85, 1.15), angle_degrees)
            direction = random.uniform(0, 2 * np.pi)
            center = center + size * random.uniform(0.7, 1.6) * np.array([np.cos(direction), np.sin(direction)])
        return sample


def _choose_weighted(weights: dict[Key, float]) -> Key:
    return random.choices(list(weights), list(weights.values()))[0]
