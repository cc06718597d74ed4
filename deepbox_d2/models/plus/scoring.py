"""Conversion of the head outputs of DeepBox+ into ranking scores and calibrated logits."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...ops.boxes import sanitize_boxes
from ...ops.soft_nms import SoftNMSParameters, apply_soft_nms
from ..reranker import Ranking
from .box_head import ORIGINAL, REFINED, HeadOutput

PADDING_SCORE = -1  # below every ranking score


@dataclass(frozen=True, kw_only=True)
class RankingParameters:
    """The constants of a ranking. The defaults are those of `plus`, and serve weights files that store none.

    A box's ranking score is `network_score + prior_weight * prior`, where

        network_score = sigmoid(objectness_weight * objectness_logit + iou_weight * iou_logit + score_bias)
        prior = sigmoid(
            prior_iou_weight * iou_logit + prior_generic_weight * generic_logit + prior_bias
            - prior_rank_weight * log(1 + proposer_rank)
        )

    The objectness logit treats objects of unseen classes as background. The prior is class-agnostic: it keeps the boxes
    of generic objects, and the proposer's first boxes, near the top.

    Attributes:
        objectness_weight: The weight of the objectness logit in the network score.
        iou_weight: The weight of the IoU logit in the network score.
        score_bias: The bias of the network score.
        prior_iou_weight: The weight of the IoU logit in the prior.
        prior_generic_weight: The weight of the generic logit in the prior.
        prior_bias: The bias of the prior.
        prior_rank_weight: The rate at which the prior decreases with the logarithm of the proposer's rank.
        original_prior_weight: The `prior_weight` of an original box.
        refined_prior_weight: The `prior_weight` of a refined box.
        shortlist_size: The number of boxes per image that the fine head evaluates.
        fine_head_weight: The fine head's weight in the average of both heads' logits, from 0 to 1.
        coarse_only_score_factor: The factor for the score of a box that is not on the shortlist.
        soft_nms_start_iou: `SoftNMSParameters.start_iou`, for the shortlist and for the final ranking.
        soft_nms_stop_iou: Likewise, `SoftNMSParameters.stop_iou`.
        soft_nms_compounding: Likewise, `SoftNMSParameters.compounding`.
        calibration_table: Pairs of (score after Soft-NMS, output logit), by increasing score. A logit is the log-odds
            that a box matches, at IoU 0.7, an object that no higher-ranked box matches.
    """

    objectness_weight: float = 1.05
    iou_weight: float = 2.0
    score_bias: float = -1.8
    prior_iou_weight: float = 0.5
    prior_generic_weight: float = 0.0
    prior_bias: float = 0.0
    prior_rank_weight: float = 0.7
    original_prior_weight: float = 1.2
    refined_prior_weight: float = 0.6
    shortlist_size: int = 300
    fine_head_weight: float = 0.6
    coarse_only_score_factor: float = 0.05
    soft_nms_start_iou: float = 0.56
    soft_nms_stop_iou: float = 1.15
    soft_nms_compounding: float = 0.4
    calibration_table: tuple[tuple[float, float], ...] = (
        (1e-20, -70.0),
        (0.01, -8.7),
        (0.1, -5.2),
        (0.3, -3.8),
        (0.6, -2.6),
        (1.0, 0.1),
        (2.2, 3.5),
    )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "RankingParameters":
        """Parse the result of `to_dict`. A missing key takes its default."""
        table = stored.get("calibration_table", cls.calibration_table)
        return cls(**{**stored, "calibration_table": tuple((score, logit) for score, logit in table)})

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {**asdict(self), "calibration_table": [list(row) for row in self.calibration_table]}

    @property
    def soft_nms(self) -> SoftNMSParameters:
        return SoftNMSParameters(self.soft_nms_start_iou, self.soft_nms_stop_iou, self.soft_nms_compounding)


class Predictions(NamedTuple):
    """What the heads predict for a batch of B pools, each padded to N boxes. Boxes are XYXY.

    Attributes:
        original_boxes: Tensor[B, N, 4], the pools, in image pixels.
        is_padding: bool Tensor[B or 1, 1, N].
        first_output: The coarse head's output, or for a learned pool the dense head's, in input pixels.
        shortlist_indices: Tensor[B, K], the boxes that the fine head evaluated.
        fine_output: Its output, in input pixels.
        scales: Tensor[B, 1, 4], the factors from image pixels to input pixels.
        image_sizes: Tensor[B, 1, 2], each image's (H, W).
        versions: The versions of a box that may be output: `ORIGINAL`, `REFINED` or both. The last is the one that the
            fine head evaluated.
    """

    original_boxes: Tensor
    is_padding: Tensor
    first_output: HeadOutput
    shortlist_indices: Tensor
    fine_output: HeadOutput
    scales: Tensor
    image_sizes: Tensor
    versions: tuple[int, ...]

    def to_cpu(self) -> "Predictions":
        """Return the predictions with every tensor on the CPU."""
        return concatenate_predictions([self])


def concatenate_predictions(batches: Sequence[Predictions]) -> Predictions:
    """Join predictions that have the same pool size and `versions` into one batch, on the CPU."""

    def concatenate(values: Sequence[Any]) -> Any:
        if isinstance(values[0], HeadOutput):
            return HeadOutput(*map(concatenate, zip(*values, strict=True)))
        return torch.cat(list(values)).cpu() if isinstance(values[0], Tensor) else values[0]

    return Predictions(*map(concatenate, zip(*batches, strict=True)))


def rank_predictions(predictions: Predictions, parameters: RankingParameters, top_k: int) -> Ranking:
    """Score the boxes and order them by Soft-NMS, which outputs each box once, in its version with the higher score.

    Args:
        predictions: The heads' outputs.
        parameters: The constants.
        top_k: The maximum number of boxes per image.

    Returns:
        A padded ranking whose fields have a batch dimension.
    """
    boxes, scores = compute_candidates(predictions, parameters)
    output = apply_soft_nms(boxes, scores, top_k, parameters.soft_nms)
    return Ranking(output.boxes, calibrate_scores(output.scores, parameters), output.indices)


def compute_candidates(predictions: Predictions, parameters: RankingParameters) -> tuple[Tensor, Tensor]:
    """Return the V `predictions.versions` of each box, Tensor[B, V, N, 4], and their scores, Tensor[B, V, N]."""
    indices, fine_version = predictions.shortlist_indices, predictions.versions[-1]
    proposer_ranks = torch.arange(predictions.original_boxes.shape[1], device=indices.device)[None]
    scores = compute_ranking_scores(predictions.first_output, proposer_ranks, parameters)
    combined_output = _combine_head_outputs(predictions, parameters.fine_head_weight)
    shortlist_scores = compute_ranking_scores(combined_output, indices, parameters)
    scores[:, fine_version] *= parameters.coarse_only_score_factor
    scores[:, fine_version].scatter_(1, indices, shortlist_scores[:, fine_version])

    boxes = {ORIGINAL: predictions.original_boxes}
    if fine_version == REFINED:
        fine_boxes = predictions.fine_output.refined_boxes
        refined_boxes = predictions.first_output.refined_boxes.scatter(
            1, indices[..., None].expand_as(fine_boxes), fine_boxes
        )
        boxes[REFINED] = sanitize_boxes(refined_boxes / predictions.scales, predictions.image_sizes)
    version_scores = scores[:, predictions.versions[0] : fine_version + 1]
    version_boxes = torch.stack([boxes[version] for version in predictions.versions], 1)
    return version_boxes, version_scores.masked_fill(predictions.is_padding, PADDING_SCORE)


def compute_ranking_scores(output: HeadOutput, proposer_ranks: Tensor, parameters: RankingParameters) -> Tensor:
    """Compute the scores that `RankingParameters` defines.

    Args:
        output: Predictions whose logits are Tensor[B, K, 2].
        proposer_ranks: Tensor[B or 1, K], the 0-based index of each box in the proposer's order.
        parameters: The weights.

    Returns:
        Tensor[B, 2, K], for the original and the refined boxes.
    """
    objectness_logits = output.objectness_logits.mT
    iou_logits = output.iou_logits.mT
    weighted_logits = parameters.objectness_weight * objectness_logits + parameters.iou_weight * iou_logits
    network_score = (weighted_logits + parameters.score_bias).sigmoid()

    rank_penalty = parameters.prior_rank_weight * proposer_ranks[:, None].log1p()
    generic_term = parameters.prior_generic_weight * output.generic_logits.mT + parameters.prior_bias
    prior = (parameters.prior_iou_weight * iou_logits + generic_term - rank_penalty).sigmoid()
    prior_weights = iou_logits.new_tensor([[parameters.original_prior_weight], [parameters.refined_prior_weight]])
    return network_score + prior * prior_weights


def _combine_head_outputs(predictions: Predictions, fine_head_weight: float) -> HeadOutput:
    """Return the fine head's boxes, with the weighted average of both heads' logits."""
    first_output, fine_output = (
        predictions.first_output.select_boxes(predictions.shortlist_indices),
        predictions.fine_output,
    )
    return HeadOutput(
        fine_output.refined_boxes,
        first_output.objectness_logits.lerp(fine_output.objectness_logits, fine_head_weight),
        first_output.generic_logits.lerp(fine_output.generic_logits, fine_head_weight),
        first_output.iou_logits.lerp(fine_output.iou_logits, fine_head_weight),
    )


def calibrate_scores(scores: Tensor, parameters: RankingParameters) -> Tensor:
    """Interpolate the calibration table, linearly in the logarithm of the score.

    Args:
        scores: Tensor[...], ranking scores after Soft-NMS. Scores outside the table get its first or last logit.
        parameters: Gives the table.

    Returns:
        Tensor[...], float32 logits.
    """
    table_scores, table_logits = torch.tensor(parameters.calibration_table, dtype=torch.float64, device=scores.device).T
    log_scores = scores.double().clamp(min=0).log()
    segment_fractions = (log_scores[..., None] - table_scores[:-1].log()) / table_scores.log().diff()
    logit_increments = segment_fractions.clamp(0, 1) * table_logits.diff()
    return (table_logits[0] + logit_increments.sum(-1)).float()
