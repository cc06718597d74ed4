"""Restoring the settings that a checkpoint was trained with, for inference."""

import logging
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode

from ...errors import InputError
from ...proposers import LearnedProposer
from ..config.components import has_detector, has_reranker
from ..config.keys import matches_key, set_config_value
from ..config.unused_keys import mark_keys_as_used
from .checkpoint import Checkpoint
from .trained_config import DETECTOR_TEST_KEYS, RERANKER_TEST_KEYS, TrainedConfig

logger = logging.getLogger(__name__)

_GENERATOR_KEY = "MODEL.PROPOSAL_GENERATOR.NAME"
_RERANKER_WEIGHTS_KEY = "MODEL.DEEPBOX.WEIGHTS"
# Keys that define the function which the weights compute. The model card has the reranker's other ones.
_RERANKER_ARCHITECTURE_KEYS = ("MODEL.DEEPBOX.BACKBONE", "MODEL.DEEPBOX.ROI_HEAD")
_RPN_ARCHITECTURE_KEYS = (
    "MODEL.ANCHOR_GENERATOR",
    "MODEL.RPN.HEAD_NAME",
    "MODEL.RPN.IN_FEATURES",
    "MODEL.RPN.CONV_DIMS",
    "MODEL.RPN.BBOX_REG_WEIGHTS",
)
_DETECTOR_ARCHITECTURE_KEYS = (
    "MODEL.PIXEL_MEAN",
    "MODEL.PIXEL_STD",
    "MODEL.BACKBONE.NAME",
    "MODEL.VGG.CHANNELS",
    "MODEL.VGG.FC6_RANK",
    "MODEL.RESNETS",
    "MODEL.FPN",
    "MODEL.RCNN",
    "MODEL.ROI_HEADS.NAME",
    "MODEL.ROI_HEADS.IN_FEATURES",
    "MODEL.ROI_BOX_HEAD",
    "MODEL.ROI_BOX_CASCADE_HEAD",
)
# The keys below those that only the losses read.
_LOSS_KEYS = (
    "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT",
    "MODEL.ROI_BOX_HEAD.SMOOTH_L1_BETA",
    "MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES",
)
# Further keys that are restored unless the user sets them. `Checkpoint.load_detector` rejects another architecture.
_DETECTOR_OPTION_KEYS = (
    "MODEL.META_ARCHITECTURE",
    "MODEL.PROPOSAL_GENERATOR.MIN_SIZE",
    "MODEL.RPN.NMS_THRESH",
    "MODEL.ROI_HEADS.IOU_THRESHOLDS",  # Cascade R-CNN requires that it agrees with ROI_BOX_CASCADE_HEAD.IOUS
    "MODEL.ROI_HEADS.IOU_LABELS",
)


def restore_trained_settings(cfg: CfgNode, checkpoint: Checkpoint) -> dict[str, Any]:
    """Write a checkpoint's settings into `cfg`, except for the test-time keys that the user set on purpose.

    Setting an architecture key to another value on purpose raises `InputError`.

    Args:
        cfg: A config from `load_config` that is not frozen yet.
        checkpoint: The checkpoint whose weights will be loaded.

    Returns:
        All values of the training run by dotted key, or an empty dict if they are unknown.
    """
    trained_config = checkpoint.read_trained_config()
    if trained_config is None:
        return {}

    architecture_keys: list[str] = []
    option_keys = ["PROPOSALS"]
    if _is_reranker_overridden_in_training(cfg, trained_config):
        logger.info("Using the reranker of %s, whose training run overrode %s", checkpoint.path, _RERANKER_WEIGHTS_KEY)
        cfg.MODEL.DEEPBOX.WEIGHTS = ""
        mark_keys_as_used(cfg, [_RERANKER_WEIGHTS_KEY])
    replaces_reranker = bool(cfg.MODEL.DEEPBOX.WEIGHTS)
    if has_detector(cfg) and checkpoint.has_detector:
        architecture_keys += _DETECTOR_ARCHITECTURE_KEYS
        option_keys += [*_DETECTOR_OPTION_KEYS, *DETECTOR_TEST_KEYS]
        if not replaces_reranker:
            _restore_values(cfg, checkpoint, trained_config, [], [_GENERATOR_KEY])
        if trained_config.values.get(_GENERATOR_KEY) == "RPN":
            architecture_keys += _RPN_ARCHITECTURE_KEYS
    uses_trained_reranker = has_reranker(cfg) and not replaces_reranker
    if uses_trained_reranker:
        architecture_keys += _RERANKER_ARCHITECTURE_KEYS
        option_keys += RERANKER_TEST_KEYS

    configured_proposer = cfg.PROPOSALS.PROPOSER
    _restore_values(cfg, checkpoint, trained_config, architecture_keys, option_keys)
    if LearnedProposer.name == cfg.PROPOSALS.PROPOSER and not uses_trained_reranker:
        cfg.PROPOSALS.PROPOSER = configured_proposer  # the reranker that generated the training pool is not loaded
    return trained_config.values


def _is_reranker_overridden_in_training(cfg: CfgNode, trained_config: TrainedConfig) -> bool:
    """Return whether the config file names a reranker that the training run's command line replaced or removed."""
    weights_name = cfg.MODEL.DEEPBOX.WEIGHTS
    if not weights_name or trained_config.file_values is None:
        return False
    is_changed = weights_name != trained_config.values[_RERANKER_WEIGHTS_KEY]
    return is_changed and not trained_config.is_set_on_purpose(cfg, _RERANKER_WEIGHTS_KEY, weights_name)


def _restore_values(
    cfg: CfgNode,
    checkpoint: Checkpoint,
    trained_config: TrainedConfig,
    architecture_keys: Sequence[str],
    option_keys: Sequence[str],
) -> None:
    conflicts = []
    for key, value in trained_config.find_changed_values(cfg).items():
        is_architecture_key = matches_key(key, architecture_keys) and key not in _LOSS_KEYS
        if not is_architecture_key and not matches_key(key, option_keys):
            continue
        if not trained_config.is_set_on_purpose(cfg, key, value):
            logger.info("Using %s %s from %s", key, trained_config.values[key], checkpoint.path)
            set_config_value(cfg, key, trained_config.values[key])
        elif is_architecture_key:
            conflicts.append(trained_config.format_change(key, value))
    if conflicts:
        raise InputError(
            f"The weights in {checkpoint.path} depend on keys that the config changes: {'; '.join(conflicts)}. "
            "Leave these keys unset."
        )
