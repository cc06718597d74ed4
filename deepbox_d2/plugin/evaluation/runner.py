"""Evaluating a model on a config's test datasets: proposal recall before and after reranking, and detection AP."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, cast

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.utils import comm
from torch import nn

from ...files import write_text
from ...models.device import get_inference_batch_size
from ...models.model_card import ModelCard
from ...models.registry import get_proposer_mismatch_warning
from ...models.reranker import Reranker
from ...proposals.metadata import ProposalMetadata
from ..config.components import has_detector, has_reranker, has_rpn
from ..config.load import dump_config
from ..data.build import build_test_loader
from ..data.proposal_pools import Split
from .class_mapping import select_recall_classes
from .evaluators import DetectionAPEvaluator, ProposalRecallEvaluator, ProposalWriter
from .inference import run_inference
from .results import append_result, get_inference_directory, log_result
from .weights_metadata import WeightsMetadata

logger = logging.getLogger(__name__)


def warn_on_proposer_mismatch(card: ModelCard, splits: Sequence[Split]) -> None:
    """Log a warning for each split whose pool is from a proposer that the reranker was not trained on.

    Args:
        card: the reranker's model card.
        splits: training or test splits.
    """
    for split in splits:
        if warning := get_proposer_mismatch_warning(card, split.proposer_name):
            logger.warning("%s: %s", split.name, warning)


@dataclass(frozen=True, kw_only=True, eq=False)
class EvaluationRunner:
    """Evaluates a model on test splits and records the results. `build_evaluation_runner` builds one from a config."""

    splits: Sequence[Split]
    model_inputs: Sequence[Any]  # for each split, a map-style dataset of the model's inputs
    output_directory: Path
    config_yaml: str  # saved with each evaluation's outputs
    has_detector: bool
    has_reranker: bool
    has_rpn: bool
    pool_size: int | None
    top_k: int
    saved_proposal_count: int  # per image, in proposals.h5
    refine: bool
    unseen_only: bool

    def run(self, model: nn.Module, weights_metadata: WeightsMetadata) -> list[dict[str, Any]]:
        """Evaluate on each split, log the metrics and append them to results.json. Every rank must call it.

        Args:
            model: a model that is optimized for inference.
            weights_metadata: the origin and classes of its weights.

        Returns:
            The new entries of results.json on the main process, and an empty list on other ranks.
        """
        if weights_metadata.reranker_card:
            warn_on_proposer_mismatch(weights_metadata.reranker_card, self.splits)
        device = next(model.parameters()).device
        batch_size = 1 if self.has_detector else get_inference_batch_size(device)

        results = []
        for split, model_inputs in zip(self.splits, self.model_inputs, strict=True):
            start_time = datetime.now(timezone.utc)
            directory = get_inference_directory(self.output_directory, split.name, start_time)
            evaluator = self._build_evaluator(model, split, weights_metadata, directory)
            metrics = run_inference(model, model_inputs, evaluator, batch_size, split.name)
            if comm.is_main_process():
                result = {
                    "time": start_time.isoformat(timespec="seconds"),
                    **self._describe_inputs(model, split, weights_metadata),
                    "outputs": str(directory),
                    **self._arrange_metrics(metrics),
                }
                write_text(directory / "config.yaml", self.config_yaml)
                log_result(result)
                append_result(self.output_directory, result)
                results.append(result)
            comm.synchronize()
        return results

    def _build_evaluator(
        self, model: nn.Module, split: Split, weights: WeightsMetadata, directory: Path
    ) -> DatasetEvaluator:
        dataset, pool = split.dataset, split.pool
        evaluators: list[DatasetEvaluator] = []

        output_metadata = self._build_output_metadata(model, pool.origin, weights)
        if self.has_reranker or self.has_rpn:
            store_path = directory / "proposals.h5"
            evaluators.append(ProposalWriter(dataset, self.saved_proposal_count, output_metadata, store_path))

        if self.has_detector:
            assert weights.classes is not None and weights.category_ids is not None
            detections_path = directory / "coco_instances_results.json"
            evaluators.append(DetectionAPEvaluator(dataset, weights.classes, weights.category_ids, detections_path))

        class_indices = select_recall_classes(dataset, weights.reranker_card, self.unseen_only)
        if self.has_rpn:  # the RPN is the proposer, and its output is not reranked
            evaluators.append(ProposalRecallEvaluator("before", dataset, output_metadata, class_indices))
        elif not pool.is_learned:  # a learned pool exists only inside the reranker
            evaluators.append(ProposalRecallEvaluator("before", dataset, pool.origin, class_indices, pool))
        if self.has_reranker:
            evaluators.append(ProposalRecallEvaluator("after", dataset, pool.origin, class_indices))
        return DatasetEvaluators(evaluators)

    def _refines_boxes(self, model: nn.Module) -> bool:
        reranker = cast(Reranker, model.get_submodule("proposal_generator.network"))
        return self.refine and reranker.refines

    def _build_output_metadata(
        self, model: nn.Module, pool_metadata: Mapping[str, Any], weights: WeightsMetadata
    ) -> ProposalMetadata:
        """Return the metadata of the proposals that the model outputs."""
        metadata = {key: pool_metadata[key] for key in ("proposer", "settings") if key in pool_metadata}
        metadata["top_k"] = self.saved_proposal_count
        if self.has_reranker:
            metadata["model"] = _format_path(weights.reranker_source)
            metadata["refined"] = self._refines_boxes(model) or pool_metadata.get("refined", False)
        return ProposalMetadata.from_dict(metadata)

    def _describe_inputs(self, model: nn.Module, split: Split, weights: WeightsMetadata) -> dict[str, Any]:
        """Return the fields of a results.json entry that identify the dataset, the weights and the proposals."""
        proposals: dict[str, Any] = {"source": split.pool.origin, "pool_size": self.pool_size, "top_k": self.top_k}
        if weights.reranker_card is not None:
            proposals["refined"] = self._refines_boxes(model)
            proposals["reranker_trained_on"] = weights.reranker_card.proposer
        return {
            "dataset": split.name,
            "images": len(split.dataset.images),
            "checkpoint": _format_path(weights.checkpoint_path),
            "iteration": weights.iteration_count,
            "reranker": _format_path(weights.reranker_source),
            "proposals": proposals,
        }

    def _arrange_metrics(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Return the evaluators' results as fields of a results.json entry."""
        if not metrics:  # the dataset has no ground truth
            return {}
        recall = {name: metrics[name] for name in ("before", "after") if name in metrics}
        fields = {"recall": recall, "unseen_only": self.unseen_only}
        if self.has_detector:
            fields["detection"] = metrics["detection"]
        return fields


def _format_path(path: str | Path | None) -> str | None:
    return None if path is None else str(path)


def build_evaluation_runner(cfg: CfgNode, splits: Sequence[Split]) -> EvaluationRunner:
    """Build the runner that evaluates a config's model.

    Args:
        cfg: a resolved config.
        splits: its test splits, with their pools.
    """
    return EvaluationRunner(
        splits=splits,
        model_inputs=[build_test_loader(cfg, split).dataset for split in splits],
        output_directory=Path(cfg.OUTPUT_DIR),
        config_yaml=dump_config(cfg),
        has_detector=has_detector(cfg),
        has_reranker=has_reranker(cfg),
        has_rpn=has_rpn(cfg),
        pool_size=cfg.PROPOSALS.POOL_SIZE or None,
        top_k=cfg.PROPOSALS.TOP_K,
        saved_proposal_count=cfg.MODEL.RPN.POST_NMS_TOPK_TEST if has_rpn(cfg) else cfg.PROPOSALS.TOP_K,
        refine=cfg.PROPOSALS.REFINE,
        unseen_only=cfg.TEST.UNSEEN_ONLY,
    )
