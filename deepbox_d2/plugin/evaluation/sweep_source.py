"""One `--source` of `deepbox sweep`: a pool of boxes and an optional reranker."""

from dataclasses import replace
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from ...files import get_file_signature
from ...models.model_card import ModelCard
from ...models.plus.model import MAX_LEARNED_POOL_SIZE
from ...models.registry import check_proposer_is_supported, get_proposer_mismatch_warning
from ...pipeline.deepbox import DeepBox
from ...pipeline.pool_sources import StoredPoolSource
from ...pipeline.ranking import ProposalPipeline
from ...proposals.types import Proposals
from ...weights import resolve_weights_path
from ..data.proposal_pools import Pool, SplitPlan
from ..data.split_plans import build_source_plan

NO_RERANKER = "none"


class SweepSource:
    """Ranks the pool of each test image. Call `precompute_pool` before the other methods.

    Args:
        boxes_name: a built-in proposer's name, or the path of a proposal file.
        model_name: the name or path of reranker weights, or "none".
        plan: the test dataset, with the pool that `boxes_name` selects.
        pipeline: ranks the pool. Its `top_k` is replaced by each budget.
        card: the reranker's model card, or None without a reranker.
    """

    _pool: Pool

    def __init__(
        self, boxes_name: str, model_name: str, plan: SplitPlan, pipeline: ProposalPipeline, card: ModelCard | None
    ) -> None:
        self.boxes_name = boxes_name
        self.model_name = model_name
        self.plan = plan
        self._pipeline = pipeline
        self._card = card

    def precompute_pool(self) -> str | None:
        """Generate the pool unless it is cached.

        Returns:
            A warning if the reranker was trained on another proposer's boxes, otherwise None.
        """
        split = self.plan.precompute_pool()
        self._pool = split.pool
        if self._card is None:
            return None
        return get_proposer_mismatch_warning(self._card, split.proposer_name)

    def get_cache_key(self) -> list[Any]:
        """Return the file signatures of the pool and of the reranker's weights."""
        pool_signatures = [get_file_signature(path) for path in self._pool.store_paths]
        if self.model_name == NO_RERANKER:
            return [*pool_signatures, None]
        return [*pool_signatures, get_file_signature(resolve_weights_path(self.model_name))]

    def compute_mean_box_count(self, budget: int) -> float:
        """Return the mean number of proposals per image at `budget`, which a pool may be too small to fill."""
        if self._pool.is_learned:
            return float(min(budget, self._pipeline.pool_size or budget, MAX_LEARNED_POOL_SIZE))
        image_count = len(self.plan.dataset.images)
        return float(np.mean([min(len(self._pool[index]), budget) for index in range(image_count)]))

    def propose(self, image_index: int, image: np.ndarray, budget: int) -> Proposals:
        """Return an image's top proposals.

        Args:
            image_index: an index into the test dataset.
            image: uint8[H, W, 3], RGB.
            budget: the maximum number of proposals.
        """
        return replace(self._pipeline, top_k=budget).propose(StoredPoolSource(self._pool), image, image_index)


def build_sweep_source(cfg: CfgNode, boxes_name: str, model_name: str) -> SweepSource:
    """Validate a source and load its reranker, without generating its pool.

    Args:
        cfg: the detector's config, with one dataset in DATASETS.TEST.
        boxes_name: a built-in proposer's name, or the path of a proposal file.
        model_name: the name or path of reranker weights, or "none".
    """
    plan = build_source_plan(cfg, boxes_name)
    reranker = None if model_name == NO_RERANKER else DeepBox.load(model_name, cfg.MODEL.DEVICE)
    check_proposer_is_supported(reranker.network if reranker else None, boxes_name)
    if reranker is None:
        return SweepSource(boxes_name, model_name, plan, ProposalPipeline(), card=None)
    pipeline = ProposalPipeline(
        network=reranker.network, pool_size=cfg.PROPOSALS.POOL_SIZE or None, refine=cfg.PROPOSALS.REFINE
    )
    return SweepSource(boxes_name, model_name, plan, pipeline, reranker.card)
