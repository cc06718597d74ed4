"""The --eval-only run."""

from dataclasses import dataclass
from typing import Any, cast

from detectron2.config import CfgNode
from torch import nn

from ...errors import InputError
from ...models.reranker import Reranker
from ..config.components import has_detector, has_reranker
from ..data.proposal_pools import Split
from ..data.split_plans import build_split_plans
from ..evaluation.class_mapping import build_class_mapping, select_recall_classes
from ..evaluation.runner import build_evaluation_runner
from ..evaluation.weights_metadata import WeightsMetadata
from .collapse_check import check_reranker_scores
from .trained_model import load_trained_model


@dataclass(frozen=True)
class EvaluationRun:
    """A trained model, its resolved config, and the test datasets with their proposal pools."""

    cfg: CfgNode
    model: nn.Module
    weights_metadata: WeightsMetadata
    test_splits: list[Split]

    def run(self) -> list[dict[str, Any]]:
        """Evaluate the model.

        Returns:
            On the main process, the new entries of results.json, one for each test dataset.
        """
        return build_evaluation_runner(self.cfg, self.test_splits).run(self.model, self.weights_metadata)


def prepare_evaluation_run(cfg: CfgNode) -> EvaluationRun:
    """Load the weights and validate the test datasets, and only then precompute missing proposal pools.

    Args:
        cfg: The result of `load_config`. It is not modified.
    """
    if not cfg.DATASETS.TEST:
        raise InputError("DATASETS.TEST is empty (for a custom dataset, set DATASETS.CUSTOM.TEST_JSON and TEST_IMAGES)")
    cfg, model, weights_metadata = load_trained_model(cfg)

    test_plans = build_split_plans(cfg, "TEST")
    for plan in test_plans:  # both calls raise InputError for a dataset that these weights cannot be evaluated on
        select_recall_classes(plan.dataset, weights_metadata.reranker_card, cfg.TEST.UNSEEN_ONLY)
        if has_detector(cfg):
            build_class_mapping(weights_metadata.classes or [], plan.dataset)
    if has_reranker(cfg):
        network = cast(Reranker, model.get_submodule("proposal_generator.network"))
        check_reranker_scores(network, [plan.dataset for plan in test_plans], weights_metadata.reranker_source)

    test_splits = [plan.precompute_pool() for plan in test_plans]
    return EvaluationRun(cfg, model, weights_metadata, test_splits)
