"""The job behind `deepbox detect`: from images to COCO results and visualizations."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np
from PIL import Image

from ..files import check_output_is_not_input, write_json
from ..metrics.detection import Detections, build_coco_results
from ..proposers import Proposer
from ..report.drawing import DEFAULT_MIN_DRAW_SCORE
from ..report.visualization_writer import VisualizationWriter
from .codecs import DETECTIONS_CODEC
from .image_discovery import find_images
from .runner import ImageResults, process_images


class ImageDetector(Protocol):
    """The part of `deepbox_d2.Detector` that this module uses. That class needs Detectron2, so it is not imported."""

    classes: list[str]
    category_ids: list[int]

    @property
    def proposer(self) -> Proposer | None: ...

    def __call__(self, image: np.ndarray, /) -> Detections: ...

    def draw(self, image: np.ndarray, detections: Detections, min_score: float, /) -> Image.Image: ...

    def get_cache_key(self) -> object: ...


def run_detection_job(
    detector: ImageDetector,
    paths: Sequence[Path],
    *,
    config_path: Path,
    output_path: Path | None,
    draw_directory: Path | None,
    min_draw_score: float | None,
    workers: int | None,
) -> tuple[list[dict[str, Any]], ImageResults[Detections]]:
    """Detect objects in images, and write the outputs.

    Args:
        detector: Is called once per image, from several threads.
        paths: Image files and directories.
        config_path: The detector's config file, which the output must not overwrite.
        output_path: A JSON file for the COCO results. If None, none is written and the run is not resumable.
        draw_directory: A directory for visualizations, or None.
        min_draw_score: Detections with a lower score are not drawn. None means `DEFAULT_MIN_DRAW_SCORE`.
        workers: The number of threads. None means one per CPU.

    Returns:
        The COCO results, each with "file_name" and "category" added; and the run's `images` and `failures`.
    """
    min_score = DEFAULT_MIN_DRAW_SCORE if min_draw_score is None else min_draw_score
    visualization_writer: VisualizationWriter[Detections] = VisualizationWriter(
        draw_directory, None, lambda image, detections: detector.draw(image, detections, min_score)
    )
    images, image_paths = find_images(paths, skip=visualization_writer.is_output_file)
    visualization_writer.check_input_files(image_paths)
    if output_path:
        check_output_is_not_input(output_path, [config_path, *image_paths])

    with (
        TemporaryDirectory() as temporary_directory,
        process_images(
            lambda _, image: detector(image),
            images,
            image_paths,
            output_path or Path(temporary_directory, "detections"),
            codec=DETECTIONS_CODEC,
            metadata=detector.proposer.get_metadata() if detector.proposer else None,
            cache_key=detector.get_cache_key(),
            workers=workers,
        ) as results,
    ):
        entries = _build_entries(results, detector)
        if output_path and results.images:
            write_json(output_path, entries, indent=None)
        paths_by_id = {image.id: path for image, path in zip(images, image_paths, strict=True)}
        visualization_writer.write_outputs(results.images, results, paths_by_id, workers)
    return entries, results


def _build_entries(results: ImageResults[Detections], detector: ImageDetector) -> list[dict[str, Any]]:
    entries = []
    for image, detections in results:
        coco_results = build_coco_results([image.id], [detections], detector.category_ids)
        for coco_result, class_index in zip(coco_results, detections.classes, strict=True):
            entries.append({**coco_result, "file_name": image.file_name, "category": detector.classes[class_index]})
    return entries
