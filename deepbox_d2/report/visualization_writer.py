"""The image files that `--draw` and `--crops` write."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Generic, Protocol, TypeVar

import numpy as np
from PIL import Image

from ..distributed import get_usable_cpu_count
from ..errors import InputError
from ..files import write_atomically
from ..images import read_image
from ..metrics.detection import Detections
from ..proposals.types import ImageId, ImageRef, Proposals
from .drawing import draw_top_proposals
from .visualization_names import OUTPUT_NAME_PATTERN, get_source_image_name

Result = TypeVar("Result", bound=Proposals | Detections)
Result_co = TypeVar("Result_co", covariant=True)

_PARENT_DIRECTORY_NAME = "__"  # replaces ".." in an output path
_JPEG_QUALITY = 95


class _IndexedResults(Protocol[Result_co]):
    def __getitem__(self, image_index: int, /) -> Result_co: ...


def _draw_top_boxes(image: np.ndarray, result: Proposals | Detections) -> Image.Image:
    return draw_top_proposals(image, result.boxes)


@dataclass(frozen=True)
class VisualizationWriter(Generic[Result]):
    """Writes a visualization of each image's result, and a crop of each of its boxes.

    Attributes:
        draw_directory: Receives `a/b.png.boxes.jpg` for the image `a/b.png`. None disables visualizations.
        crops_directory: Receives `a/b.png.crop0001.jpg` for the first box, and so on. None disables crops.
        draw_result: Creates the visualization from an RGB image, uint8[H, W, 3], and its result.
    """

    draw_directory: Path | None
    crops_directory: Path | None
    draw_result: Callable[[np.ndarray, Result], Image.Image] = _draw_top_boxes

    def is_output_file(self, path: Path) -> bool:
        """Check whether a file is a possible output of this run or of an earlier run with the same directories.

        Args:
            path: The file.

        Returns:
            True if it is in an output directory and has the suffix of a visualization or a crop.
        """
        if not get_source_image_name(path.name):
            return False
        directories = [directory for directory in (self.draw_directory, self.crops_directory) if directory]
        return any(path.resolve().is_relative_to(directory.resolve()) for directory in directories)

    def check_input_files(self, paths: Sequence[Path]) -> None:
        """Raise `InputError` if an output could overwrite an input image.

        Args:
            paths: The input images.
        """
        for path in paths:
            if self.is_output_file(path):
                raise InputError(
                    f"{path}: is an input, but --draw or --crops could overwrite it; choose another output directory"
                )

    def write_outputs(
        self,
        images: Sequence[ImageRef],
        results: _IndexedResults[Result],
        paths_by_id: Mapping[ImageId, Path],
        worker_count: int | None,
    ) -> None:
        """Write the visualizations and crops of all images, and delete these images' other crops.

        Args:
            images: The images.
            results: `results[i]` is the result of `images[i]`; for example, a `ProposalSet` or a list.
            paths_by_id: The file of each image.
            worker_count: The number of threads; None means one per CPU.
        """
        if not self.draw_directory and not self.crops_directory:
            return

        output_names = [_get_output_name(image_ref) for image_ref in images]

        def write_by_index(image_index: int) -> int:
            result = results[image_index]
            self._write_image_outputs(paths_by_id[images[image_index].id], output_names[image_index], result)
            return len(result.boxes)

        with ThreadPoolExecutor(worker_count or get_usable_cpu_count()) as executor:
            box_counts = list(executor.map(write_by_index, range(len(images))))
        if self.crops_directory:
            _delete_stale_crops([self.crops_directory / name for name in output_names], box_counts)

    def _write_image_outputs(self, path: Path, name: str, result: Result) -> None:
        image = read_image(path)
        if self.draw_directory:
            _save_jpeg(self.draw_result(image, result), self.draw_directory / f"{name}.boxes.jpg")
        if self.crops_directory:
            image_size = np.array(image.shape[1::-1])
            top_left = np.floor(result.boxes[:, :2]).clip(0, image_size - 1).astype(int)
            bottom_right = np.ceil(result.boxes[:, 2:]).clip(top_left + 1, image_size).astype(int)
            for rank, (x1, y1, x2, y2) in enumerate(np.hstack([top_left, bottom_right]), 1):
                _save_jpeg(Image.fromarray(image[y1:y2, x1:x2]), self.crops_directory / f"{name}.crop{rank:04d}.jpg")


def _get_output_name(image_ref: ImageRef) -> str:
    """A dataset's file name can be absolute or contain "..", but outputs must stay inside their directory."""
    parts = PurePosixPath(image_ref.file_name.lstrip("/")).parts
    return "/".join(_PARENT_DIRECTORY_NAME if part == ".." else part for part in parts)


def _delete_stale_crops(base_paths: Sequence[Path], box_counts: Sequence[int]) -> None:
    """Delete each file `<base path>.crop<rank>.jpg` whose rank is above the box count of that base path."""
    box_counts_by_directory: dict[Path, dict[str, int]] = defaultdict(dict)
    for base_path, box_count in zip(base_paths, box_counts, strict=True):
        box_counts_by_directory[base_path.parent][base_path.name] = box_count
    for directory, box_count_by_name in box_counts_by_directory.items():
        for path in directory.glob("*.crop*.jpg"):
            match = OUTPUT_NAME_PATTERN.fullmatch(path.name)
            if match and match["rank"] and int(match["rank"]) > box_count_by_name.get(match["source"], math.inf):
                path.unlink()


def _save_jpeg(image: Image.Image, path: Path) -> None:
    with write_atomically(path, fsync=False) as temporary_path:
        image.save(temporary_path, "JPEG", quality=_JPEG_QUALITY)
