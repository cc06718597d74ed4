"""Fitting DeepBox+'s ranking parameters and score calibration to labeled images that it was not trained on."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..metrics.matching import find_overlapping_boxes, match_one_to_one
from ..metrics.protocols import COCO_IOUS
from ..models.plus.scoring import Predictions, RankingParameters, compute_candidates, concatenate_predictions
from ..ops.soft_nms import SoftNMSOutput, apply_soft_nms

logger = logging.getLogger(__name__)

_BUDGET_WEIGHTS = {1: 0.1, 10: 0.25, 100: 0.65}  # the objective is this weighted mean of average recalls
_MIN_IMPROVEMENT = 1e-4
# Each fitted parameter's first step, minimum and maximum.
_SEARCH_SPACE = {
    "prior_generic_weight": (0.3, 0.0, 3.0),
    "prior_bias": (1.0, -8.0, 4.0),
    "prior_iou_weight": (0.5, 0.0, 4.0),
    "prior_rank_weight": (0.25, 0.0, 2.0),
    "original_prior_weight": (0.4, 0.0, 2.0),
    "refined_prior_weight": (0.3, 0.05, 2.0),
    "objectness_weight": (0.3, 0.1, 3.0),
    "iou_weight": (0.5, 0.0, 4.0),
    "score_bias": (1.0, -8.0, 4.0),
    "fine_head_weight": (0.15, 0.1, 1.0),
    "soft_nms_start_iou": (0.1, 0.1, 0.75),
    "soft_nms_stop_iou": (0.1, 0.8, 1.4),
    "soft_nms_compounding": (0.25, 0.0, 1.0),
}
_STEP_SCALES = (1.0, 1.0, 0.5)  # one pass over the parameters for each

_CALIBRATION_IOU = 0.7
_CALIBRATION_BOX_COUNT = 500
_CALIBRATION_BIN_COUNT = 12
_CALIBRATION_FIRST_ROW = (1e-20, -70.0)
_MIN_LOGIT_INCREMENT = 0.05  # keeps the table strictly increasing, so that calibration creates no ties


class FitDataset(NamedTuple):
    """The predictions on a dataset, with its ground truth."""

    predictions: Sequence[Predictions]  # for each image, on the CPU, with a batch size of 1
    gt_boxes: Sequence[np.ndarray]  # for each image, float64[G, 4], XYXY
    weight: float  # of the dataset in the objective


class _Batch(NamedTuple):
    predictions: Predictions
    gt_boxes: list[np.ndarray]
    object_weight: float


def fit_ranking(datasets: Sequence[FitDataset], initial: RankingParameters) -> RankingParameters:
    """Maximize average recall by coordinate search, and then calibrate the scores.

    Args:
        datasets: Each has at least one object.
        initial: The starting point. The predictions were made with it, so their shortlists stay fixed.

    Returns:
        Parameters whose objective is at least that of `initial`.
    """
    batches = [batch for dataset in datasets for batch in _build_batches(dataset)]
    best_parameters, best_objective = initial, _compute_objective(batches, initial)
    logger.info("Initial objective: %.4f", best_objective)
    for step_scale in _STEP_SCALES:
        for name, (step, minimum, maximum) in _SEARCH_SPACE.items():
            start_value = getattr(best_parameters, name)
            for direction in (1, -1):
                while True:
                    value = round(
                        min(max(getattr(best_parameters, name) + direction * step * step_scale, minimum), maximum), 4
                    )
                    candidate = replace(best_parameters, **{name: value})
                    objective = _compute_objective(batches, candidate)
                    if objective < best_objective + _MIN_IMPROVEMENT:
                        break
                    best_parameters, best_objective = candidate, objective
                if getattr(best_parameters, name) != start_value:
                    break
        logger.info("Objective: %.4f", best_objective)
    return replace(best_parameters, calibration_table=_fit_calibration_table(batches, best_parameters))


def _build_batches(dataset: FitDataset) -> Iterator[_Batch]:
    """Concatenate the images that have the same pool size, which makes each evaluation several times faster."""
    object_weight = dataset.weight / max(1, sum(map(len, dataset.gt_boxes)))
    indices_by_pool_size = defaultdict(list)
    for index, predictions in enumerate(dataset.predictions):
        indices_by_pool_size[predictions.original_boxes.shape[1]].append(index)
    for indices in indices_by_pool_size.values():
        predictions = concatenate_predictions([dataset.predictions[index] for index in indices])
        yield _Batch(predictions, [dataset.gt_boxes[index] for index in indices], object_weight)


def _rank_batch(batch: _Batch, parameters: RankingParameters, box_count: int) -> SoftNMSOutput:
    return apply_soft_nms(*compute_candidates(batch.predictions, parameters), box_count, parameters.soft_nms)


def _match_objects(boxes: np.ndarray, gt_boxes: np.ndarray, ious: np.ndarray) -> np.ndarray:
    """Return int[G, T], the rank at which each object is matched at each IoU threshold."""
    return match_one_to_one(*find_overlapping_boxes(boxes, gt_boxes, ious[0], 0.0), ious, np.ones(len(gt_boxes), bool))


def _compute_objective(batches: Sequence[_Batch], parameters: RankingParameters) -> float:
    objective = 0.0
    for batch in batches:
        boxes = _rank_batch(batch, parameters, max(_BUDGET_WEIGHTS)).boxes.numpy()
        ranks = np.concatenate([_match_objects(*pair, COCO_IOUS) for pair in zip(boxes, batch.gt_boxes, strict=True)])
        for budget, budget_weight in _BUDGET_WEIGHTS.items():
            objective += budget_weight * batch.object_weight * (ranks < budget).mean(1).sum()
    return objective


def _fit_calibration_table(batches: Sequence[_Batch], parameters: RankingParameters) -> tuple[tuple[float, float], ...]:
    """Bin the boxes by score, in bins that grow geometrically, and measure how often each bin's boxes match."""
    scores, matches = [], []
    for batch in batches:
        output = _rank_batch(batch, parameters, _CALIBRATION_BOX_COUNT)
        for boxes, image_scores, gt_boxes in zip(
            output.boxes.numpy(), output.scores.numpy(), batch.gt_boxes, strict=True
        ):
            scores.append(image_scores)
            matches.append(
                np.isin(np.arange(len(boxes)), _match_objects(boxes, gt_boxes, np.array([_CALIBRATION_IOU])))
            )
    all_scores, is_match = np.concatenate(scores).astype(np.float64), np.concatenate(matches)
    order = np.argsort(-all_scores)
    bin_ends = np.unique(np.geomspace(max(1, len(scores) / 5), len(order), _CALIBRATION_BIN_COUNT).astype(int))

    table = [_CALIBRATION_FIRST_ROW]
    for indices in reversed(np.split(order, bin_ends[:-1])):
        score = float(f"{np.median(all_scores[indices]):.4g}")
        match_count = is_match[indices].sum()
        logit = np.log((match_count + 0.5) / (len(indices) - match_count + 0.5))
        if score > table[-1][0]:
            table.append((score, round(float(max(logit, table[-1][1] + _MIN_LOGIT_INCREMENT)), 3)))
    # No score reaches this, so that the boxes of the best bin keep distinct logits too.
    score_limit = 1.01 + max(parameters.original_prior_weight, parameters.refined_prior_weight)
    return (*table, (round(score_limit, 4), round(table[-1][1] + 1, 3)))
