"""Checking that a resumed run has the schedule, the config and the training data of its checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from detectron2.config import CfgNode

from ...errors import InputError
from ..config.key_usage import list_used_keys
from ..config.keys import matches_key
from .checkpoint import Checkpoint
from .checkpoint_directory import FINAL_CHECKPOINT_NAME
from .reranker_weights import RerankerWeights
from .stages import Stage
from .trained_config import DETECTOR_TEST_KEYS, RERANKER_TEST_KEYS, TrainedConfig

# Keys that the training data or the checkpoint's weights supersede.
_UNCOMPARED_KEYS = ("MODEL.ROI_HEADS.NUM_CLASSES", "MODEL.DEEPBOX.PLUS.RANKING", "MODEL.DEEPBOX.PLUS.PRETRAINED")
_ADJUSTABLE_KEYS = ("SOLVER.MAX_ITER", *DETECTOR_TEST_KEYS, *RERANKER_TEST_KEYS)  # if the user sets them on purpose


def check_resume(
    cfg: CfgNode, stages: Sequence[Stage], data_digests: Mapping[str, str], checkpoint: Checkpoint
) -> None:
    """Raise `InputError`, naming the keys that differ, unless a run continues the one that wrote a checkpoint.

    Args:
        cfg: The run's config, with the architecture of the checkpoint's reranker.
        stages: Its stages.
        data_digests: The result of `compute_data_digests` for its training datasets.
        checkpoint: The latest checkpoint in OUTPUT_DIR.
    """
    errors = [*_find_schedule_errors(stages, checkpoint), *_find_reranker_errors(cfg, checkpoint)]

    trained_digests = checkpoint.metadata.data_digests
    changed_parts = [name for name, digest in (trained_digests or {}).items() if data_digests.get(name) != digest]
    for name in changed_parts:
        errors.append(f"the {name} of {_get_data_key(cfg, name)} have changed")

    if trained_config := checkpoint.read_trained_config():
        has_same_data = trained_digests is not None and not changed_parts
        used_keys = list_used_keys(cfg)
        for key, value in trained_config.find_changed_values(cfg).items():
            is_moved_data = has_same_data and matches_key(key, ["DATASETS"])
            if is_moved_data or not matches_key(key, used_keys):
                continue
            if not _is_allowed_change(cfg, trained_config, checkpoint, key, value):
                errors.append(trained_config.format_change(key, value))
    if errors:
        raise InputError(
            f"{checkpoint.path} cannot be resumed: {'; '.join(errors)}. "
            "Resume with the original settings, or train in another OUTPUT_DIR."
        )


def _find_schedule_errors(stages: Sequence[Stage], checkpoint: Checkpoint) -> list[str]:
    metadata = checkpoint.metadata
    stage = next((stage for stage in stages if stage.name == metadata.stage), None)
    if stage is None:
        return [f"it is from a stage that this config does not run, {metadata.stage}"]

    errors = []
    solver = stage.cfg.SOLVER
    if metadata.images_per_batch != solver.IMS_PER_BATCH:
        errors.append(
            f"it counts iterations of {metadata.images_per_batch} images, not of {solver.IMS_PER_BATCH}, "
            "so SOLVER.IMS_PER_BATCH or the number of GPUs differs"
        )
    max_iteration_count = solver.MAX_ITER if checkpoint.path.name == FINAL_CHECKPOINT_NAME else solver.MAX_ITER - 1
    if checkpoint.iteration_count > max_iteration_count:
        errors.append(
            f"it is at or past the {solver.MAX_ITER} iterations that SOLVER.MAX_ITER now gives stage {metadata.stage}"
        )
    return errors


def _find_reranker_errors(cfg: CfgNode, checkpoint: Checkpoint) -> list[str]:
    weights_name = cfg.MODEL.DEEPBOX.WEIGHTS
    if not weights_name:
        return []
    if RerankerWeights.read(weights_name).has_same_values(RerankerWeights.extract_from_checkpoint(checkpoint)):
        return []
    return [f"it was trained with another reranker than MODEL.DEEPBOX.WEIGHTS, {weights_name}"]


def _is_allowed_change(
    cfg: CfgNode, trained_config: TrainedConfig, checkpoint: Checkpoint, key: str, value: Any
) -> bool:
    if matches_key(key, _ADJUSTABLE_KEYS):
        return trained_config.is_set_on_purpose(cfg, key, value)
    if key == "MODEL.DEEPBOX.WEIGHTS":  # a moved file, whose tensors are compared
        return bool(value)
    if key == "MODEL.DEEPBOX.INIT_WEIGHTS" or (key == "MODEL.INIT_WEIGHTS" and checkpoint.has_detector):
        return not value  # the checkpoint replaces them, so they may be omitted
    return matches_key(key, _UNCOMPARED_KEYS)


def _get_data_key(cfg: CfgNode, digest_name: str) -> str:
    if digest_name == "proposals":
        return "DATASETS.PROPOSAL_FILES_TRAIN"
    custom_key = "TRAIN_IMAGES" if digest_name == "images" else "TRAIN_JSON"
    return f"DATASETS.CUSTOM.{custom_key}" if cfg.DATASETS.CUSTOM[custom_key] else "DATASETS.TRAIN"


def build_trained_config(cfg: CfgNode, resume_checkpoint: Checkpoint | None) -> TrainedConfig:
    """Return the config to store in a run's checkpoints. A resumed run keeps the record of its first launch.

    Args:
        cfg: The run's resolved config.
        resume_checkpoint: A checkpoint that passed `check_resume`, or None in a new run.
    """
    original_config = resume_checkpoint.metadata.config if resume_checkpoint else None
    if original_config is None:
        return TrainedConfig.from_config(cfg)
    changed_values = original_config.find_changed_values(cfg)
    adjusted_values = {key: value for key, value in changed_values.items() if key in _ADJUSTABLE_KEYS}
    return replace(original_config, values=original_config.values | adjusted_values)
