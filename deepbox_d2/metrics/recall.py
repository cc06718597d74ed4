"""Proposal recall over a dataset, aggregated from per-image match ranks. docs/metrics.md defines the metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..annotations import Annotations
from ..annotations.categories import build_unique_class_names
from ..errors import InputError
from ..proposals.types import ProposalSet
from .matching import UNMATCHED_RANK
from .protocols import (
    AR_BUDGETS,
    AUTHORS_BOX_COUNTS,
    COCO_AREA_RANGES,
    MAIN_IOUS,
    PAPER_BOX_COUNTS,
    PAPER_IOUS,
    MatchRanks,
    compute_match_ranks,
    select_evaluated_gt,
)

TARGET_RECALL_PERCENTS = (25, 50, 75)

# A file without a recorded `top_k` counts as truncated if its largest box count is a round number
# (a multiple of _ROUND_BOX_COUNT, or a larger power of two) that at least one in _TRUNCATED_IMAGE_RATIO images has.
_ROUND_BOX_COUNT = 50
_TRUNCATED_IMAGE_RATIO = 20


def compute_auc(box_counts: Sequence[int], recalls: np.ndarray) -> float:
    """Compute the trapezoidal area under recall against log(box count), normalized so that a constant r gives r.

    Args:
        box_counts: K increasing box counts, starting at 1.
        recalls: [K], the recall at each box count.

    Returns:
        The area, in [0, 1].
    """
    positions = np.log(box_counts) / math.log(box_counts[-1])
    return float(np.diff(positions) @ (recalls[1:] + recalls[:-1]) / 2)


def compute_required_box_count(box_counts: Sequence[int], recalls: np.ndarray, target_recall: float) -> int | None:
    """Compute the box count at which recall reaches `target_recall`, interpolated in log(box count).

    Args:
        box_counts: K increasing box counts.
        recalls: [K], the recall at each box count.
        target_recall: A fraction in [0, 1].

    Returns:
        The box count, or None if recall stays below `target_recall`.
    """
    if recalls[-1] < target_recall:
        return None
    upper_index = int(np.argmax(recalls >= target_recall))
    segment = slice(max(upper_index - 1, 0), upper_index + 1)
    return round(math.exp(np.interp(target_recall, recalls[segment], np.log(box_counts[segment]))))


def _compute_recall(ranks: np.ndarray, budget: int) -> float | None:
    return float((ranks < budget).mean()) if ranks.size else None


def _compute_recall_ceiling(ranks: np.ndarray) -> float | None:
    """Return the recall of all boxes, which no reordering can exceed."""
    return _compute_recall(ranks, UNMATCHED_RANK)


def _compute_recall_curve(ranks: np.ndarray, box_counts: Sequence[int]) -> np.ndarray:
    return (ranks[:, None] < box_counts).mean(0)


def _compute_auc_from_ranks(ranks: np.ndarray, box_counts: Sequence[int]) -> float | None:
    return compute_auc(box_counts, _compute_recall_curve(ranks, box_counts)) if ranks.size else None


@dataclass(frozen=True, eq=False)
class Recall:
    """The recall of one set of proposals over a dataset.

    Attributes:
        match_ranks: The match ranks of all evaluated instances in the dataset.
        classes: The class names of the dataset.
        metadata: The `ProposalSet.info` of the proposals; `top_k` and `min_score` are used.
    """

    match_ranks: MatchRanks
    classes: Sequence[str]
    metadata: Mapping[str, Any]

    @classmethod
    def aggregate_matches(
        cls, per_image_ranks: Sequence[MatchRanks], classes: Sequence[str], metadata: Mapping[str, Any]
    ) -> "Recall":
        """Concatenate the match ranks of a dataset's images.

        Args:
            per_image_ranks: The result of `compute_match_ranks` for each image.
            classes: The class names of the dataset.
            metadata: The `ProposalSet.info` of the proposals.

        Returns:
            The recall over all images.
        """
        fields = [np.concatenate(per_image_values) for per_image_values in zip(*per_image_ranks, strict=True)]
        return cls(MatchRanks(*fields), classes, metadata)

    @cached_property
    def truncation_limit(self) -> int | None:
        """The box count to which the proposals were truncated, as recorded or inferred; None if they are complete."""
        box_counts = self.match_ranks.box_counts
        max_count = int(box_counts.max())
        if "top_k" in self.metadata and self.metadata["top_k"] in (None, max_count):
            return self.metadata["top_k"]
        is_round = max_count >= _ROUND_BOX_COUNT and (max_count % _ROUND_BOX_COUNT == 0 or max_count.bit_count() == 1)
        min_image_count = min(np.count_nonzero(box_counts), max(2, len(box_counts) / _TRUNCATED_IMAGE_RATIO))
        is_frequent = (box_counts == max_count).sum() >= min_image_count
        return max_count if is_round and is_frequent else None

    def compute_recall_by_box_count(self, iou: float, class_index: int | None = None) -> np.ndarray:
        """Compute recall at each of `PAPER_BOX_COUNTS`, under the paper's protocol.

        Args:
            iou: One of `PAPER_IOUS`.
            class_index: The class to evaluate; None evaluates all.

        Returns:
            float64[len(PAPER_BOX_COUNTS)].
        """
        ranks = self.match_ranks.get_paper_ranks(iou)
        if class_index is not None:
            ranks = ranks[self.match_ranks.classes == class_index]
        return _compute_recall_curve(ranks, PAPER_BOX_COUNTS)

    def compute_recall_by_iou(self, budget: int) -> np.ndarray:
        """Compute recall at each of `PAPER_IOUS`, under the paper's protocol.

        Args:
            budget: The number of boxes per image.

        Returns:
            float64[len(PAPER_IOUS)].
        """
        return (self.match_ranks.paper < budget).mean(0)

    def compute_metrics(self) -> dict[str, Any]:
        """Compute every recall metric.

        Returns:
            The JSON-serializable metrics, with recalls as fractions. A metric is None if it has no instances,
            or if it needs more boxes than `truncation_limit`.
        """
        match_ranks = self.match_ranks
        metrics: dict[str, Any] = {
            "images": len(match_ranks.box_counts),
            "images_without_boxes": int((match_ranks.box_counts == 0).sum()),
            "objects": len(match_ranks.classes),
            "small_objects": int(match_ranks.is_small.sum()),
            "boxes_per_image": float(match_ranks.box_counts.mean()),
            "cut": self.truncation_limit,
            "min_score": self.metadata.get("min_score"),
        }
        for iou in MAIN_IOUS:
            metrics |= self._compute_metrics_at_iou(iou)
        metrics["recall_by_iou"] = {}
        for budget in AR_BUDGETS:
            metrics["recall_by_iou"][str(budget)] = {
                str(iou): self._compute_recall_within_limit(match_ranks.get_paper_ranks(iou), budget)
                for iou in PAPER_IOUS
            }
        metrics |= self._compute_average_recall("ar", match_ranks.coco)
        for size_index, size_name in enumerate(COCO_AREA_RANGES):
            size_ranks = match_ranks.coco_by_size[match_ranks.size_masks[:, size_index], size_index]
            metrics |= self._compute_average_recall(f"ar_{size_name}", size_ranks)
        metrics["categories"] = {}
        for class_index, class_name in build_unique_class_names(self.classes, np.unique(match_ranks.classes)).items():
            metrics["categories"][class_name] = self._compute_class_metrics(class_index)
        return metrics

    def _compute_metrics_at_iou(self, iou: float) -> dict[str, Any]:
        """Return the metrics of the paper's and the authors' protocols at one of `MAIN_IOUS`."""
        paper_ranks = self.match_ranks.get_paper_ranks(iou)
        authors_ranks = self.match_ranks.authors[:, MAIN_IOUS.index(iou)]
        recalls = self.compute_recall_by_box_count(iou)
        metrics: dict[str, Any] = {f"auc@{iou}": compute_auc(PAPER_BOX_COUNTS, recalls)}
        for percent in TARGET_RECALL_PERCENTS:
            metrics[f"boxes_for_{percent}@{iou}"] = compute_required_box_count(PAPER_BOX_COUNTS, recalls, percent / 100)
        metrics[f"recall@{iou}"] = {
            str(box_count): self._compute_recall_within_limit(paper_ranks, box_count) for box_count in PAPER_BOX_COUNTS
        }
        metrics[f"ceiling@{iou}"] = _compute_recall_ceiling(paper_ranks)
        metrics[f"small_auc@{iou}"] = _compute_auc_from_ranks(paper_ranks[self.match_ranks.is_small], PAPER_BOX_COUNTS)
        metrics[f"authors_auc@{iou}"] = _compute_auc_from_ranks(authors_ranks, AUTHORS_BOX_COUNTS)
        metrics[f"authors_ceiling@{iou}"] = _compute_recall_ceiling(authors_ranks)
        return metrics

    def _compute_class_metrics(self, class_index: int) -> dict[str, Any]:
        class_mask = self.match_ranks.classes == class_index
        metrics: dict[str, Any] = {"objects": int(class_mask.sum())}
        for iou in MAIN_IOUS:
            metrics[f"auc@{iou}"] = compute_auc(PAPER_BOX_COUNTS, self.compute_recall_by_box_count(iou, class_index))
        return metrics | self._compute_average_recall("ar", self.match_ranks.coco[class_mask])

    def _compute_average_recall(self, key_prefix: str, ranks: np.ndarray) -> dict[str, float | None]:
        metrics = {f"{key_prefix}@{budget}": self._compute_recall_within_limit(ranks, budget) for budget in AR_BUDGETS}
        metrics[f"{key_prefix}_ceiling"] = _compute_recall_ceiling(ranks)
        return metrics

    def _compute_recall_within_limit(self, ranks: np.ndarray, budget: int) -> float | None:
        if self.truncation_limit is not None and budget > self.truncation_limit:
            return None
        return _compute_recall(ranks, budget)


def measure_recall(proposals: ProposalSet, annotations: Annotations, classes: Sequence[int] | None = None) -> Recall:
    """Match the proposals of every image to its ground truth.

    Args:
        proposals: The proposals, in the order of `annotations.images`.
        annotations: The dataset.
        classes: The class indices to evaluate; instances of other classes count as unlabeled. None evaluates all.

    Returns:
        The recall over the dataset.
    """
    per_image_ranks = []
    for (_, image_proposals), gt_instances in zip(proposals, annotations.ground_truth, strict=True):
        per_image_ranks.append(compute_match_ranks(image_proposals.boxes, select_evaluated_gt(gt_instances, classes)))
    if not any(len(match_ranks.classes) for match_ranks in per_image_ranks):
        raise InputError(
            f"{annotations.source}: has no objects to evaluate; crowds, difficult objects and excluded categories "
            "are ignored"
        )
    return Recall.aggregate_matches(per_image_ranks, annotations.classes, proposals.info)
