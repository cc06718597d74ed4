"""One detector's AP and latency for several proposal sources and budgets (proposals per image)."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import detector_postprocess
from detectron2.structures import ImageList
from torch import Tensor

from ...errors import InputError
from ...images import read_image
from ...metrics.detection import Detections, compute_average_precision
from ...models.device import get_device_lock
from ...pipeline.codecs import DETECTIONS_CODEC, JournalRecord, ResultCodec
from ...pipeline.runner import process_images
from ...proposals.types import Proposals
from ..config.unused_keys import mark_keys_as_used
from ..data.dataset_mappers import convert_to_instances
from ..engine.predictor import Detector
from ..modeling import FastRCNNROIHeads
from ..modeling.meta_arch import resize_proposals
from .class_mapping import build_class_mapping
from .evaluators import convert_to_detections
from .latency import Latency, describe_device, time_call
from .sweep_source import SweepSource, build_sweep_source

SWEEP_VERSION = 1

BackboneOutput = tuple[ImageList, Mapping[str, Tensor]]


class Sweep:
    """Evaluates every pair of a source and a budget. Each pair is a row of the results.

    Args:
        detector: a Fast R-CNN without a reranker of its own.
        sources: proposal sources for one test dataset.
        budgets: numbers of proposals per image.
    """

    def __init__(self, detector: Detector, sources: Sequence[SweepSource], budgets: Sequence[int]) -> None:
        if not isinstance(detector.model.roi_heads, FastRCNNROIHeads):
            raise InputError(
                "MODEL.ROI_HEADS.NAME must be FastRCNNROIHeads, which shares computation between budgets; "
                f"got {type(detector.model.roi_heads).__name__}"
            )
        self.dataset = sources[0].plan.dataset
        if not any(len(gt_instances.boxes) for gt_instances in self.dataset.ground_truth):
            raise InputError(f"{self.dataset.source} has no labels to evaluate on")
        self._class_mapping = build_class_mapping(detector.classes, self.dataset)
        self._detector = detector
        self._device = detector.model.device
        self._sources = sources
        self._budgets = sorted(set(budgets))
        self._rows = list(product(sources, self._budgets))

    def precompute_pools(self) -> list[str]:
        """Generate the pools that are not cached. Call it before `run`.

        Returns:
            A warning for each reranker that was trained on another proposer than its source's.
        """
        warnings = []
        for source in self._sources:
            if warning := source.precompute_pool():
                warnings.append(warning)
        return warnings

    @contextmanager
    def run(self, output_path: Path, timed_image_count: int, workers: int | None) -> Iterator[dict[str, Any]]:
        """Detect objects in every image for every row, then measure each row's latency.

        Args:
            output_path: the file that the caller writes inside the `with` block. Until the block ends, a journal
                beside it keeps the completed images, so that an interrupted sweep resumes.
            timed_image_count: the number of evenly spaced images that latency is averaged over.
            workers: the number of images processed in parallel, or None for one per CPU.

        Yields:
            The content of the JSON file that docs/detection.md describes.
        """
        image_count = len(self.dataset.images)
        timed_indices = np.linspace(0, image_count - 1, min(timed_image_count, image_count)).astype(int).tolist()
        source_keys = [source.get_cache_key() for source in self._sources]
        with process_images(
            self._detect_all_rows,
            self.dataset.images,
            self.dataset.image_paths,
            output_path,
            codec=ResultCodec(self._encode_rows, self._decode_rows),
            cache_key=[self._detector.get_cache_key(), self._budgets, source_keys],
            workers=workers,
        ) as image_results:
            image_results.raise_for_failures()
            detections_by_image = [detections_by_row for _, detections_by_row in image_results]
            latencies = self._measure_mean_latencies(timed_indices)

            rows = []
            for row_index, (source, budget) in enumerate(self._rows):
                detections = [detections_by_row[row_index] for detections_by_row in detections_by_image]
                rows.append(self._evaluate_row(source, budget, detections, latencies[row_index]))
            yield {
                "version": SWEEP_VERSION,
                "dataset": self._sources[0].plan.name,
                "images": image_count,
                "timed_images": len(timed_indices),
                "device": describe_device(self._device),
                "rows": rows,
            }

    def _evaluate_row(
        self, source: SweepSource, budget: int, detections: Sequence[Detections], latency: Latency
    ) -> dict[str, Any]:
        seconds: dict[str, float | None] = latency._asdict()
        if source.plan.proposer is None:  # the time that generating a proposal file took is unknown
            seconds["proposer"] = None
        mapped_detections = [image_detections.map_classes(self._class_mapping) for image_detections in detections]
        return {
            "boxes": source.boxes_name,
            "model": source.model_name,
            "budget": budget,
            "mean_boxes": source.compute_mean_box_count(budget),
            "seconds": seconds,
            **compute_average_precision(mapped_detections, self.dataset),
        }

    @torch.inference_mode()
    def _detect_all_rows(self, image_index: int, image: np.ndarray) -> list[Detections]:
        """Return an image's detections for each row, with one ranking per source and one backbone pass."""
        proposal_sets: list[Proposals] = []
        for source in self._sources:
            proposals = source.propose(image_index, image, max(self._budgets))
            proposal_sets.extend(proposals[:budget] for budget in self._budgets)
        with get_device_lock(self._device):
            return self._run_roi_heads(image, self._run_backbone(image), proposal_sets)

    def _run_backbone(self, image: np.ndarray) -> BackboneOutput:
        return self._detector.model.extract_features(self._detector.build_inputs(image))

    def _run_roi_heads(
        self, image: np.ndarray, backbone_output: BackboneOutput, proposal_sets: Sequence[Proposals]
    ) -> list[Detections]:
        resized_images, features = backbone_output
        resized_sets = []
        for proposals in proposal_sets:
            instances = convert_to_instances(proposals, image).to(self._device)
            resized_sets.append(resize_proposals(instances, resized_images.image_sizes[0]))
        predictions = self._detector.model.roi_heads.detect_proposal_sets(features, resized_sets)
        height, width = image.shape[:2]
        return [convert_to_detections(detector_postprocess(instances, height, width)) for instances in predictions]

    def _encode_rows(self, detections_by_row: list[Detections]) -> JournalRecord:
        """Concatenate the rows into one journal record, with the label `row_index * class_count + class_index`."""
        class_count = len(self._detector.classes)
        boxes = np.concatenate([detections.boxes for detections in detections_by_row])
        scores = np.concatenate([detections.scores for detections in detections_by_row])
        labels = [row_index * class_count + row.classes for row_index, row in enumerate(detections_by_row)]
        return DETECTIONS_CODEC.encode(Detections(boxes, scores, np.concatenate(labels)))

    def _decode_rows(self, record: JournalRecord) -> list[Detections]:
        boxes, scores, labels = DETECTIONS_CODEC.decode(record)
        row_indices, class_indices = np.divmod(labels, len(self._detector.classes))
        detections = Detections(boxes, scores, class_indices)
        return [detections.select(row_indices == row_index) for row_index in range(len(self._rows))]

    def _measure_mean_latencies(self, image_indices: Sequence[int]) -> list[Latency]:
        self._measure_latencies(image_indices[0])  # warm-up: the first calls load and compile kernels
        mean_seconds = np.mean([self._measure_latencies(index) for index in image_indices], axis=0)
        return [Latency(*row_seconds) for row_seconds in mean_seconds.tolist()]

    @torch.inference_mode()
    def _measure_latencies(self, image_index: int) -> list[Latency]:
        """Return each row's latency on one image, as if it shared no computation with other rows."""
        image = read_image(self.dataset.image_paths[image_index])
        backbone_seconds, backbone_output = time_call(self._device, self._run_backbone, image)
        latencies = []
        for source in self._sources:
            proposer_seconds = 0.0
            if source.plan.proposer is not None:
                proposer_seconds, _ = time_call(self._device, source.plan.proposer, image)
            for budget in self._budgets:
                reranker_seconds, proposals = time_call(self._device, source.propose, image_index, image, budget)
                head_seconds, _ = time_call(self._device, self._run_roi_heads, image, backbone_output, [proposals])
                latencies.append(Latency(proposer_seconds, reranker_seconds, backbone_seconds + head_seconds))
        return latencies


def build_sweep(
    cfg: CfgNode, sources: Sequence[tuple[str, str]], budgets: Sequence[int], dataset_name: str | None = None
) -> Sweep:
    """Validate a sweep's inputs and load its weights, without generating pools.

    Args:
        cfg: the detector's config. It is not modified.
        sources: pairs of a proposer name or proposal file, and reranker weights or "none".
        budgets: numbers of proposals per image.
        dataset_name: a registered dataset that replaces DATASETS.TEST.
    """
    cfg = cfg.clone()
    mark_keys_as_used(cfg, ["PROPOSALS", "DATASETS", "MODEL.DEEPBOX"])
    cfg.defrost()
    cfg.MODEL.PROPOSAL_GENERATOR.NAME = "PrecomputedProposals"  # the sources replace the config's reranker or RPN
    if dataset_name:
        cfg.DATASETS.TEST = (dataset_name,)
    cfg.freeze()
    if len(cfg.DATASETS.TEST) != 1:
        raise InputError(f"DATASETS.TEST must name one dataset for a sweep; got {len(cfg.DATASETS.TEST)}")

    detector = Detector(cfg)
    unique_sources = [
        build_sweep_source(detector.cfg, boxes_name, model_name) for boxes_name, model_name in dict.fromkeys(sources)
    ]
    return Sweep(detector, unique_sources, budgets)
