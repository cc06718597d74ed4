"""A training run: the reranker's stages, then the detector on the reranker's top proposals, then evaluation."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils import comm
from torch import nn

from ...models.backbones.vgg import load_imagenet_weights
from ...models.model_card import ModelCard
from ...models.precision import create_inference_copy
from ...weights import save_weights
from ..config.components import has_detector, has_reranker
from ..data.proposal_pools import Split
from ..evaluation.runner import build_evaluation_runner, warn_on_proposer_mismatch
from ..evaluation.weights_metadata import WeightsMetadata
from ..modeling import DeepBoxProposalNetwork
from .checkpoint import Checkpoint
from .checkpoint_directory import FINAL_CHECKPOINT_NAME
from .checkpoint_retention import CheckpointRetention
from .collapse_check import check_reranker_scores
from .precompute_proposals import precompute_top_proposals
from .reranker_weights import RERANKER_FILE_NAME
from .stages import Stage
from .train_loop import train_stage
from .training_plan import TrainingPlan, plan_training

logger = logging.getLogger(__name__)


def prepare_training_run(cfg: CfgNode, resume: bool, world_size: int) -> "TrainingRun":
    """Plan a run and load its weights, and only then precompute missing proposal pools, which can take hours.

    Args:
        cfg: The result of `load_config`. It is not modified.
        resume: Whether to continue from the latest checkpoint in OUTPUT_DIR.
        world_size: The number of processes that will train.
    """
    # Planning may construct a proposer's network. The initial weights must depend on SEED only, not on the proposer.
    with torch.random.fork_rng(devices=[]):
        plan = plan_training(cfg, resume, world_size)
    model = _build_initial_model(plan)
    if plan.reranker_weights and plan.remaining_stages[0].is_detector:
        _check_reranker(model, plan, plan.reranker_weights.source)
    train_splits, test_splits = plan.precompute_pools()
    return TrainingRun(plan, model, train_splits, test_splits)


def _build_initial_model(plan: TrainingPlan) -> Any:
    cfg = plan.cfg
    model = build_model(cfg)

    if plan.reranker_weights:
        plan.reranker_weights.load_into(model)
    elif has_reranker(cfg):
        plan.initial_weights.load_into(model.proposal_generator.network)

    if plan.resume_checkpoint and plan.remaining_stages[0].is_detector:
        plan.resume_checkpoint.load_detector(model, cfg)
    elif plan.initial_checkpoint:
        plan.initial_checkpoint.load_detector(model, cfg)
    elif has_detector(cfg) and cfg.MODEL.VGG.INIT_WEIGHTS:
        load_imagenet_weights(model.backbone, model.roi_heads.box_head, cfg.MODEL.VGG.INIT_WEIGHTS)
    return model


def _check_reranker(model: Any, plan: TrainingPlan, source: object) -> None:
    network = create_inference_copy(model.proposal_generator.network)
    check_reranker_scores(network, [split_plan.dataset for split_plan in plan.train_plans], source)


@dataclass(frozen=True)
class TrainingRun:
    """A training plan, its initialized meta-architecture, and its datasets with their proposal pools."""

    plan: TrainingPlan
    model: Any
    train_splits: list[Split]
    test_splits: list[Split]

    @property
    def cfg(self) -> CfgNode:
        return self.plan.cfg

    def run(self) -> list[dict[str, Any]]:
        """Train the remaining stages, then evaluate.

        Returns:
            On the main process, the final entries of results.json, one for each test dataset.
        """
        self._log_plan()
        stages = self.plan.remaining_stages
        for stage in stages:
            resume_checkpoint = self.plan.resume_checkpoint if stage is stages[0] else None
            iteration_count = resume_checkpoint.iteration_count if resume_checkpoint else 0
            if iteration_count < stage.cfg.SOLVER.MAX_ITER:
                logger.info("Training %s", stage)
                if stage.is_detector:
                    self._train_detector(stage, resume_checkpoint)
                else:
                    self._train_reranker(stage, resume_checkpoint)
                iteration_count = stage.cfg.SOLVER.MAX_ITER
            if not stage.is_detector:
                _check_reranker(self.model, self.plan, stage.output_directory / FINAL_CHECKPOINT_NAME)
                if comm.is_main_process():
                    self._export_reranker()
        return self._evaluate_model(iteration_count, stages[-1].output_directory / FINAL_CHECKPOINT_NAME)

    def _log_plan(self) -> None:
        logger.info("Stages:\n  %s", "\n  ".join(str(stage) for stage in self.plan.remaining_stages))
        if self.plan.initial_weights.card_fields:
            logger.info("The reranker's initial weights: %s", self.plan.initial_weights.card_fields["initialisation"])
        if self.plan.trained_reranker_card is not None:
            warn_on_proposer_mismatch(self.plan.trained_reranker_card, self.train_splits)

    def _train_reranker(self, stage: Stage, resume_checkpoint: Checkpoint | None) -> None:
        if not has_detector(self.cfg):
            self._train_model(stage, self.model, self.train_splits, resume_checkpoint)
            return
        # A detector's own reranker is frozen, so a separate model is trained and its weights are copied back.
        reranker_model = DeepBoxProposalNetwork(stage.cfg).to(self.cfg.MODEL.DEVICE)
        reranker_model.proposal_generator.load_state_dict(self.model.proposal_generator.state_dict())
        self._train_model(stage, reranker_model, self.train_splits, resume_checkpoint)
        self.model.proposal_generator.load_state_dict(reranker_model.proposal_generator.state_dict())

    def _train_detector(self, stage: Stage, resume_checkpoint: Checkpoint | None) -> None:
        splits = self.train_splits
        if has_reranker(self.cfg):
            generator = self.model.proposal_generator
            top_k = self.cfg.PROPOSALS.TOP_K
            splits = [precompute_top_proposals(generator, split, top_k, self.cfg.OUTPUT_DIR) for split in splits]
        self._train_model(stage, self.model, splits, resume_checkpoint)

    def _train_model(
        self, stage: Stage, model: nn.Module, splits: list[Split], resume_checkpoint: Checkpoint | None
    ) -> None:
        metadata = self.plan.build_checkpoint_metadata(stage, self._reranker_card)
        retention = CheckpointRetention.from_config(self.cfg, self.plan.stages)
        train_stage(stage, model, splits, metadata, resume_checkpoint, self._evaluate_model, retention)

    def _export_reranker(self) -> None:
        assert self._reranker_card is not None
        state_dict = self.model.proposal_generator.network.state_dict()
        save_weights(Path(self.cfg.OUTPUT_DIR, RERANKER_FILE_NAME), state_dict, self._reranker_card)

    def _evaluate_model(self, iteration_count: int, checkpoint_path: Path | None = None) -> list[dict[str, Any]]:
        if not self.test_splits:
            return []
        reranker_source = None
        if has_reranker(self.cfg):
            reranker_source = self.cfg.MODEL.DEEPBOX.WEIGHTS or checkpoint_path
        first_dataset = self.train_splits[0].dataset
        weights_metadata = WeightsMetadata(
            checkpoint_path=checkpoint_path,
            iteration_count=iteration_count,
            reranker_source=reranker_source,
            reranker_card=self._reranker_card,
            classes=first_dataset.classes,
            category_ids=first_dataset.category_ids,
        )
        # The optimized copy gives the results of --eval-only, and leaves the model itself trainable.
        inference_model = create_inference_copy(self.model)
        return build_evaluation_runner(self.cfg, self.test_splits).run(inference_model, weights_metadata)

    @cached_property
    def _reranker_card(self) -> ModelCard | None:
        """The model card for checkpoints and for the exported reranker, or None without a reranker."""
        if not has_reranker(self.cfg):
            return None
        if self.plan.trained_reranker_card is not None:
            return self.plan.trained_reranker_card
        reranker_stages = [stage for stage in self.plan.stages if not stage.is_detector]
        return ModelCard.from_dict(
            {
                "kind": self.cfg.MODEL.DEEPBOX.KIND,
                "architecture": self.model.proposal_generator.network.get_architecture(),
                "data": {split.name: len(split.dataset.images) for split in self.train_splits},
                "classes": self.plan.reranker_classes,
                "proposer": reranker_stages[-1].proposer_name or self.train_splits[0].proposer_name,
                **self.plan.initial_weights.card_fields,
                "recipe": [str(stage) for stage in reranker_stages],
            }
        )
