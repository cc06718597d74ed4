"""Planning a training run: validating its inputs and resolving its config. Nothing is generated or written here."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from detectron2.config import CfgNode

from ...errors import InputError
from ...models.model_card import ModelCard
from ...proposers import LearnedProposer
from ..config.components import has_detector, has_reranker
from ..config.keys import flatten_config
from ..config.load import set_class_count
from ..config.validate import check_training_config
from ..data.build import get_reranker_class_indices
from ..data.proposal_pools import Pool, Split, SplitPlan
from ..data.split_plans import build_split_plans
from ..evaluation.class_mapping import build_class_mapping, select_recall_classes
from ..modeling.reranker_registry import InitialWeights, list_stage_directory_names
from .checkpoint import TAG_FILE_NAME, Checkpoint, CheckpointMetadata
from .checkpoint_directory import FINAL_CHECKPOINT_NAME, find_latest_checkpoint, list_periodic_checkpoints
from .initial_weights import recover_initial_weights, resolve_initial_weights
from .reranker_weights import RERANKER_FILE_NAME, RerankerWeights
from .resume_check import build_trained_config, check_resume
from .stages import Stage, plan_stages
from .training_data import compute_data_digests, precompute_checked_pools, reorder_classes

logger = logging.getLogger(__name__)

_STAGE_FILE_NAMES = (FINAL_CHECKPOINT_NAME, TAG_FILE_NAME, "metrics.json")  # besides the periodic checkpoints


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The validated inputs of a training run.

    Attributes:
        cfg: The resolved, frozen config.
        stages: Every stage of the run, including those that were completed before it was resumed.
        remaining_stages: The stages from that of `resume_checkpoint` on, or all of them in a new run.
        resume_checkpoint: The latest checkpoint in OUTPUT_DIR, or None in a new run.
        initial_checkpoint: MODEL.INIT_WEIGHTS, or None if it is not set or `resume_checkpoint` has a detector.
        reranker_weights: The reranker of `resume_checkpoint`, or else of MODEL.DEEPBOX.WEIGHTS, or else None.
        initial_weights: What the reranker's training starts, or started, from.
        reranker_classes: The sorted names of the classes whose labels train the reranker.
        train_plans: The training datasets, whose proposal pools may not exist yet. With a detector, their classes are
            in the order of its outputs.
        test_plans: The test datasets, whose proposal pools may not exist yet.
        data_digests: The result of `compute_data_digests` for `train_plans`.
    """

    cfg: CfgNode
    stages: list[Stage]
    remaining_stages: list[Stage]
    resume_checkpoint: Checkpoint | None
    initial_checkpoint: Checkpoint | None
    reranker_weights: RerankerWeights | None
    initial_weights: InitialWeights
    reranker_classes: list[str]
    train_plans: list[SplitPlan]
    test_plans: list[SplitPlan]
    data_digests: dict[str, str]

    @property
    def trained_reranker_card(self) -> ModelCard | None:
        """The reranker's model card if only the detector remains to be trained, and otherwise None."""
        if self.reranker_weights and self.remaining_stages[0].is_detector:
            return self.reranker_weights.card
        return None

    def precompute_pools(self) -> tuple[list[Split], list[Split]]:
        """Generate the missing pools, check all images and pools, and return the training and the test splits."""
        trains_on_pools = any(stage.proposer_name is None for stage in self.remaining_stages)
        needs_cache = LearnedProposer.name != self.cfg.PROPOSALS.PROPOSER  # a learned pool is never stored
        marker_directory = self.cfg.PROPOSALS.CACHE_DIR if needs_cache else self.cfg.OUTPUT_DIR
        return precompute_checked_pools(self.train_plans, self.test_plans, trains_on_pools, marker_directory)

    def build_checkpoint_metadata(self, stage: Stage, reranker_card: ModelCard | None) -> CheckpointMetadata:
        """Build the metadata of a stage's checkpoints.

        Args:
            stage: One of `remaining_stages`.
            reranker_card: The reranker's model card, or None without a reranker.
        """
        first_dataset = self.train_plans[0].dataset
        return CheckpointMetadata(
            classes=first_dataset.classes,
            category_ids=first_dataset.category_ids,
            reranker_card=reranker_card,
            detector=self.cfg.MODEL.META_ARCHITECTURE if has_detector(self.cfg) else None,
            stage=stage.name,
            images_per_batch=stage.cfg.SOLVER.IMS_PER_BATCH,
            config=build_trained_config(self.cfg, self.resume_checkpoint),
            data_digests=self.data_digests,
        )


def plan_training(cfg: CfgNode, resume: bool, world_size: int) -> TrainingPlan:
    """Validate a training run, and resolve its config from its weights and datasets.

    Args:
        cfg: The result of `load_config`. It is not modified.
        resume: Whether to continue from the latest checkpoint in OUTPUT_DIR. If False, a checkpoint is an error.
        world_size: The number of processes that will train.
    """
    if cfg.MODEL.WEIGHTS:
        raise InputError(
            "MODEL.WEIGHTS names a checkpoint for --eval-only. Training starts from MODEL.INIT_WEIGHTS "
            "and MODEL.DEEPBOX.INIT_WEIGHTS, or takes a trained reranker from MODEL.DEEPBOX.WEIGHTS."
        )
    if not cfg.DATASETS.TRAIN:
        raise InputError("DATASETS.TRAIN is empty")
    configured_stages = plan_stages(cfg, world_size)
    _check_inputs_are_not_outputs(_list_configured_paths(cfg), configured_stages)
    resume_checkpoint = _read_resume_checkpoint(configured_stages, resume)

    cfg = cfg.clone()
    cfg.defrost()
    reranker_weights, initial_weights = _resolve_reranker(cfg, resume_checkpoint)
    check_training_config(cfg)
    train_plans = build_split_plans(cfg, "TRAIN")
    test_plans = build_split_plans(cfg, "TEST")
    _check_inputs_are_not_outputs(_list_dataset_paths([*train_plans, *test_plans]), configured_stages)
    data_digests = compute_data_digests(train_plans)
    if resume_checkpoint:
        check_resume(cfg, plan_stages(cfg, world_size), data_digests, resume_checkpoint)

    initial_checkpoint = None
    if cfg.MODEL.INIT_WEIGHTS and not (resume_checkpoint and resume_checkpoint.has_detector):
        initial_checkpoint = Checkpoint.read(cfg.MODEL.INIT_WEIGHTS)
    if has_detector(cfg):
        train_plans = _match_detector_classes(train_plans, test_plans, initial_checkpoint or resume_checkpoint)
        first_dataset = train_plans[0].dataset
        set_class_count(cfg, len(first_dataset.classes), first_dataset.source)
    cfg.freeze()

    stages = plan_stages(cfg, world_size)
    stage_names = [stage.name for stage in stages]
    first_stage_index = stage_names.index(resume_checkpoint.metadata.stage) if resume_checkpoint else 0
    plan = TrainingPlan(
        cfg=cfg,
        stages=stages,
        remaining_stages=stages[first_stage_index:],
        resume_checkpoint=resume_checkpoint,
        initial_checkpoint=initial_checkpoint,
        reranker_weights=reranker_weights,
        initial_weights=initial_weights,
        reranker_classes=_list_reranker_classes(train_plans, cfg.MODEL.DEEPBOX.TRAIN_CATEGORIES),
        train_plans=train_plans,
        test_plans=test_plans,
        data_digests=data_digests,
    )
    _check_recall_classes(plan)
    return plan


def _list_configured_paths(cfg: CfgNode) -> Iterator[tuple[str, str]]:
    """Yield each key with a string value, since any of them may name a file, and that value."""
    return ((key, value) for key, value in flatten_config(cfg).items() if isinstance(value, str))


def _list_dataset_paths(plans: Sequence[SplitPlan]) -> Iterator[tuple[str, str]]:
    for plan in plans:
        yield f"the annotations of {plan.name}", plan.dataset.source
        if isinstance(plan.pool_source, Pool):
            yield from ((f"the proposals of {plan.name}", path) for path in plan.pool_source.origin.get("files", ()))


def _check_inputs_are_not_outputs(named_paths: Iterator[tuple[str, str]], stages: Sequence[Stage]) -> None:
    """Raise `InputError` if the stages would overwrite, append to or prune one of the (description, path) pairs."""
    output_paths = []
    for stage in stages:
        output_paths += [stage.output_directory / name for name in _STAGE_FILE_NAMES]
        output_paths += list_periodic_checkpoints(stage.output_directory)
    if not stages[0].is_detector:
        output_paths.append(stages[-1].output_directory / RERANKER_FILE_NAME)
    existing_output_paths = [path for path in output_paths if path.exists()]

    for description, input_path in named_paths:
        if os.path.isfile(input_path) and any(path.samefile(input_path) for path in existing_output_paths):
            raise InputError(
                f"{input_path} is an input ({description}), and training would overwrite it. "
                "Move it out of OUTPUT_DIR, or set another OUTPUT_DIR."
            )


def _read_resume_checkpoint(stages: Sequence[Stage], resume: bool) -> Checkpoint | None:
    output_directory = stages[-1].output_directory
    directories = [output_directory]
    if not stages[0].is_detector:  # the earlier run may have had other stages
        directories += [output_directory / name for name in reversed(list_stage_directory_names())]
    for directory in directories:
        path = find_latest_checkpoint(directory)
        if path is None:
            continue
        if not resume:
            raise InputError(f"{path} is from an earlier run. Add --resume to continue it, or set another OUTPUT_DIR.")
        return Checkpoint.read(path)
    if resume:
        logger.warning("--resume found no checkpoint in %s, so training starts from iteration 0", output_directory)
    return None


def _resolve_reranker(
    cfg: CfgNode, resume_checkpoint: Checkpoint | None
) -> tuple[RerankerWeights | None, InitialWeights]:
    """Read the reranker's trained or initial weights, and write their architecture into `cfg`."""
    if not has_reranker(cfg):
        return None, InitialWeights({})
    if resume_checkpoint:
        weights = RerankerWeights.extract_from_checkpoint(resume_checkpoint)
        weights.apply_architecture(cfg)
        return weights, recover_initial_weights(weights.card)
    if cfg.MODEL.DEEPBOX.WEIGHTS:
        weights = RerankerWeights.read(cfg.MODEL.DEEPBOX.WEIGHTS)
        weights.apply_architecture(cfg)
        return weights, InitialWeights({})
    return None, resolve_initial_weights(cfg)


def _match_detector_classes(
    train_plans: Sequence[SplitPlan], test_plans: Sequence[SplitPlan], checkpoint: Checkpoint | None
) -> list[SplitPlan]:
    """Return `train_plans` in the class order of the checkpoint that training starts from, or of the first dataset."""
    first_dataset = train_plans[0].dataset
    classes = checkpoint.metadata.classes if checkpoint else first_dataset.classes
    source = checkpoint.path if checkpoint else first_dataset.source
    reordered_plans = [reorder_classes(plan, classes, source) for plan in train_plans]
    for plan in test_plans:
        build_class_mapping(classes, plan.dataset)  # raises InputError if there is no mapping
    return reordered_plans


def _list_reranker_classes(train_plans: Sequence[SplitPlan], train_categories: str) -> list[str]:
    class_names = set()
    for plan in train_plans:
        for class_index in get_reranker_class_indices(plan.dataset, train_categories):
            class_names.add(plan.dataset.classes[class_index])
    return sorted(class_names)


def _check_recall_classes(plan: TrainingPlan) -> None:
    """Raise `InputError` now if TEST.UNSEEN_ONLY would leave a test dataset without objects after training."""
    card = plan.trained_reranker_card
    if card is None:
        card = ModelCard.from_dict({"classes": plan.reranker_classes, **plan.initial_weights.card_fields})
    for test_plan in plan.test_plans:
        select_recall_classes(test_plan.dataset, card, plan.cfg.TEST.UNSEEN_ONLY)
