"""The ground truth of one image, and of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError, find_duplicates, format_truncated_list
from ..proposals.types import ImageRef


class Label(NamedTuple):
    """One annotated instance, before validation."""

    box: Sequence[float]  # XYXY
    category: int  # an index into `Annotations.classes`
    crowd: bool = False
    difficult: bool = False
    area: float | None = None


class GroundTruth(NamedTuple):
    """The N annotated instances of one image."""

    boxes: np.ndarray  # float64[N, 4], XYXY; double precision, so that IoU agrees with pycocotools at the thresholds
    classes: np.ndarray  # int64[N]
    crowd: np.ndarray  # bool[N]
    difficult: np.ndarray  # bool[N]
    areas: np.ndarray  # float64[N]: COCO's segmentation area if there is one, otherwise the box area

    @classmethod
    def from_labels(cls, labels: Sequence[Label], source: object) -> "GroundTruth":
        """Validate the labels of one image, and convert them to arrays.

        Args:
            labels: The image's N labels.
            source: The file or image, for error messages.

        Returns:
            The N instances, in the order of `labels`.
        """
        boxes = np.array([label.box for label in labels], np.float64).reshape(len(labels), 4)
        box_sizes = boxes[:, 2:] - boxes[:, :2]
        box_areas = box_sizes.prod(1)
        areas = np.array([float(label.area or box_area) for label, box_area in zip(labels, box_areas, strict=True)])
        is_valid = (box_sizes >= 0).all(1) & np.isfinite(box_sizes).all(1) & np.isfinite(areas)
        if not is_valid.all():
            invalid_box = boxes[is_valid.argmin()].tolist()
            raise InputError(f"{source}: the box with corners {invalid_box} has a negative or undefined size")
        return cls(
            boxes,
            np.array([label.category for label in labels], np.int64),
            np.array([label.crowd for label in labels], bool),
            np.array([label.difficult for label in labels], bool),
            areas,
        )

    def select_instances(self, keep: np.ndarray) -> "GroundTruth":
        """Select a subset of the instances.

        Args:
            keep: A bool[N] mask, or int[K] indices.

        Returns:
            The selected instances.
        """
        return GroundTruth(*(column[keep] for column in self))


@dataclass(frozen=True, eq=False)
class Annotations:
    """A labeled dataset. Slicing it selects a range of images.

    Attributes:
        source: The annotation file or directory, for error messages.
        image_root: The directory that the images' file names are relative to.
        images: The images, with unique ids. A size is 0 if it is not recorded and the image file is missing.
        ground_truth: One entry per image.
        classes: The class names.
        category_ids: The dataset's id for each class.
        voc_year: The year of the VOC evaluation protocol, or None for COCO's protocol.
        listed_order: For VOC, all images of the split in list order, unaffected by slicing.
            Published proposal files without image ids use this order.
    """

    source: str
    image_root: Path
    images: list[ImageRef]
    ground_truth: list[GroundTruth]
    classes: list[str]
    category_ids: list[int]
    voc_year: int | None = None
    listed_order: list[ImageRef] | None = None

    def __post_init__(self) -> None:
        if not self.images:
            raise InputError(f"{self.source}: lists no images")
        if duplicate_ids := find_duplicates(image.id for image in self.images):
            raise InputError(f"{self.source}: several images have the id {format_truncated_list(duplicate_ids)}")

    @cached_property
    def image_paths(self) -> list[Path]:
        """The path of each image."""
        return [self.image_root / image.file_name for image in self.images]

    def __getitem__(self, image_range: slice) -> "Annotations":
        return replace(self, images=self.images[image_range], ground_truth=self.ground_truth[image_range])
