"""Rejecting config values that would be ignored or would give an incorrect result."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from detectron2 import modeling
from detectron2.config import CfgNode

from ...errors import InputError
from ...models.device import select_device
from ...proposers import LearnedProposer
from ..engine.solver import OPTIMIZERS, SCHEDULER_NAMES
from ..modeling.reranker_registry import get_reranker_specs
from .components import has_detector, has_reranker, has_rpn
from .key_usage import list_used_keys
from .keys import flatten_config, matches_key
from .unused_keys import find_inference_key_errors, find_training_key_errors, find_unusable_key_errors

_META_ARCHITECTURES = ("DeepBoxRCNN", "CropRCNN", "DeepBoxProposalNetwork")
_STAGE_PREFIX_PATTERN = re.compile(r"^SOLVER\.STAGES\.\w+\.")
_BOX_LOSS_TYPES = ("smooth_l1", "giou", "diou", "ciou")
# The valid values of the keys that select an implementation. A stage's own SOLVER node has the same ones.
_CHOICES: dict[str, Iterable[str]] = {
    "SOLVER.OPTIMIZER": OPTIMIZERS,
    "SOLVER.LR_SCHEDULER_NAME": SCHEDULER_NAMES,
    "SOLVER.WARMUP_METHOD": ("linear", "constant"),
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ("value", "norm"),
    "INPUT.RANDOM_FLIP": ("horizontal", "vertical", "none"),
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ("choice", "range"),
    "INPUT.CROP.TYPE": ("relative_range", "relative", "absolute", "absolute_range"),
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": ("ROIPool", "ROIAlign", "ROIAlignV2"),
    "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE": _BOX_LOSS_TYPES,
    "MODEL.RPN.BBOX_REG_LOSS_TYPE": _BOX_LOSS_TYPES,
}
_REGISTRIES = {
    "MODEL.BACKBONE.NAME": modeling.BACKBONE_REGISTRY,
    "MODEL.DEEPBOX.BACKBONE": modeling.BACKBONE_REGISTRY,
    "MODEL.ROI_HEADS.NAME": modeling.ROI_HEADS_REGISTRY,
    "MODEL.DEEPBOX.ROI_HEAD": modeling.ROI_HEADS_REGISTRY,
    "MODEL.ROI_BOX_HEAD.NAME": modeling.ROI_BOX_HEAD_REGISTRY,
    "MODEL.RPN.HEAD_NAME": modeling.RPN_HEAD_REGISTRY,
    "MODEL.ANCHOR_GENERATOR.NAME": modeling.ANCHOR_GENERATOR_REGISTRY,
}


def validate_config(cfg: CfgNode) -> None:
    """Raise one `InputError` with a line for each invalid value.

    Args:
        cfg: A config with the keys of `add_deepbox_config`. It is not modified.
    """
    errors = [
        *_find_device_errors(cfg),
        *_find_choice_errors(cfg),
        *_find_data_errors(cfg),
        *_find_meta_architecture_errors(cfg),
        *_find_rpn_errors(cfg),
        *_find_box_count_errors(cfg),
        *_find_detector_errors(cfg),
        *_find_detector_weights_errors(cfg),
        *_find_reranker_errors(cfg),
        *_find_solver_errors(cfg),
    ]
    _raise_errors(errors or [*find_unusable_key_errors(cfg)])  # an invalid value can leave valid keys unused


def check_training_config(cfg: CfgNode) -> None:
    """Raise `InputError` if training would ignore a key that the user set.

    Args:
        cfg: A config from `load_config`, after the reranker's weights have set their architecture keys.
    """
    _raise_errors([*find_training_key_errors(cfg)])


def check_inference_config(cfg: CfgNode, trained_values: Mapping[str, Any] | None = None) -> None:
    """Raise `InputError` if a checkpoint's settings conflict with the user's, or inference would ignore a user's key.

    The keys of the command that trained the weights are accepted.

    Args:
        cfg: A config from `load_config`, after the weights have set their keys.
        trained_values: The config of the checkpoint's run by dotted key: empty if it is unknown, and None without a
            checkpoint.
    """
    _raise_errors(
        [*_find_rpn_errors(cfg), *_find_box_count_errors(cfg), *find_inference_key_errors(cfg, trained_values)]
    )


def _raise_errors(errors: list[str]) -> None:
    if errors:
        unique_errors = dict.fromkeys(errors)  # reranker kinds that share a key report the same error
        raise InputError("\n".join(unique_errors))


def _find_device_errors(cfg: CfgNode) -> Iterator[str]:
    try:
        device = select_device(cfg.MODEL.DEVICE)
    except InputError as error:
        yield str(error)
        return
    if cfg.SOLVER.AMP.ENABLED and device.type != "cuda":
        yield f"SOLVER.AMP.ENABLED needs CUDA, but MODEL.DEVICE is {device}"


def _find_choice_errors(cfg: CfgNode) -> Iterator[str]:
    choices_by_key = {**_CHOICES, **{key: sorted(dict(registry)) for key, registry in _REGISTRIES.items()}}
    choices_by_key["MODEL.PROPOSAL_GENERATOR.NAME"] = [
        "PrecomputedProposals",
        *sorted(dict(modeling.PROPOSAL_GENERATOR_REGISTRY)),
    ]
    checked_keys = ["SOLVER", *list_used_keys(cfg)]
    if cfg.MODEL.ROI_HEADS.NAME == "Res5ROIHeads":  # these have no box head
        del choices_by_key["MODEL.ROI_BOX_HEAD.NAME"]
    for key, value in flatten_config(cfg).items():
        choices = choices_by_key.get(_STAGE_PREFIX_PATTERN.sub("", key))
        if choices and value not in choices and matches_key(key, checked_keys):
            yield f"{key} must be one of {', '.join(choices)}; got {value}"


def _find_data_errors(cfg: CfgNode) -> Iterator[str]:
    if cfg.INPUT.FORMAT != "RGB":
        yield f"INPUT.FORMAT must be RGB; got {cfg.INPUT.FORMAT}"
    for split in ("TRAIN", "TEST"):
        json_file = cfg.DATASETS.CUSTOM[f"{split}_JSON"]
        image_directory = cfg.DATASETS.CUSTOM[f"{split}_IMAGES"]
        if bool(json_file) != bool(image_directory):
            yield (
                f"Set both DATASETS.CUSTOM.{split}_JSON and DATASETS.CUSTOM.{split}_IMAGES; "
                f"got {json_file!r} and {image_directory!r}"
            )


def _find_meta_architecture_errors(cfg: CfgNode) -> Iterator[str]:
    name = cfg.MODEL.META_ARCHITECTURE
    if name not in _META_ARCHITECTURES:
        yield (
            f"MODEL.META_ARCHITECTURE must be one of {', '.join(_META_ARCHITECTURES)}, "
            f"because stock ones do not rerank; got {name}"
        )
    elif has_rpn(cfg) and name != "DeepBoxRCNN":
        yield f"An RPN needs MODEL.META_ARCHITECTURE DeepBoxRCNN; got {name}"
    if not cfg.MODEL.LOAD_PROPOSALS and not has_rpn(cfg):
        yield "MODEL.LOAD_PROPOSALS must be True without an RPN: the pool is always loaded or generated"


def _find_rpn_errors(cfg: CfgNode) -> Iterator[str]:
    if not has_rpn(cfg):
        return
    if cfg.DATASETS.PROPOSAL_FILES_TRAIN or cfg.DATASETS.PROPOSAL_FILES_TEST:
        yield "An RPN generates its own boxes, and would ignore the proposals in DATASETS.PROPOSAL_FILES_*"
    rpn_box_count, top_k = cfg.MODEL.RPN.POST_NMS_TOPK_TEST, cfg.PROPOSALS.TOP_K
    if rpn_box_count < top_k:
        yield f"MODEL.RPN.POST_NMS_TOPK_TEST ({rpn_box_count}) is smaller than PROPOSALS.TOP_K ({top_k})"


def _find_box_count_errors(cfg: CfgNode) -> Iterator[str]:
    pool_size, top_k = cfg.PROPOSALS.POOL_SIZE, cfg.PROPOSALS.TOP_K
    if top_k < 1:
        yield f"PROPOSALS.TOP_K must be positive; got {top_k}"
    if pool_size < 0:
        yield f"PROPOSALS.POOL_SIZE must be positive, or 0 for all boxes; got {pool_size}"
    if has_reranker(cfg) and 0 < pool_size < top_k:
        yield f"PROPOSALS.POOL_SIZE ({pool_size}) is smaller than PROPOSALS.TOP_K ({top_k}), the number kept from it"


def _find_detector_errors(cfg: CfgNode) -> Iterator[str]:
    context, crop_size = cfg.MODEL.RCNN.CONTEXT, cfg.MODEL.RCNN.CROP_SIZE
    if not 0 <= context < crop_size / 2:
        yield f"MODEL.RCNN.CONTEXT must be from 0 to less than half of RCNN.CROP_SIZE ({crop_size}); got {context}"

    fc6_rank, fc_width = cfg.MODEL.VGG.FC6_RANK, cfg.MODEL.ROI_BOX_HEAD.FC_DIM
    if not 0 <= fc6_rank <= fc_width:
        yield f"MODEL.VGG.FC6_RANK must be from 0 to MODEL.ROI_BOX_HEAD.FC_DIM ({fc_width}); got {fc6_rank}"

    hard_example_count, sample_count = cfg.MODEL.ROI_HEADS.HARD_EXAMPLES, cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE
    if not 0 <= hard_example_count <= sample_count:
        yield (
            f"MODEL.ROI_HEADS.HARD_EXAMPLES must be from 0 to ROI_HEADS.BATCH_SIZE_PER_IMAGE ({sample_count}); "
            f"got {hard_example_count}"
        )


def _find_detector_weights_errors(cfg: CfgNode) -> Iterator[str]:
    checkpoint, vgg_weights = cfg.MODEL.INIT_WEIGHTS, cfg.MODEL.VGG.INIT_WEIGHTS
    if not has_detector(cfg):
        return
    backbone_cfg = cfg.MODEL.BACKBONE
    if backbone_cfg.FREEZE_AT and not (vgg_weights or checkpoint):
        yield (
            f"MODEL.BACKBONE.FREEZE_AT ({backbone_cfg.FREEZE_AT}) would keep layers random: "
            "set it to 0, or set MODEL.VGG.INIT_WEIGHTS"
        )
    if vgg_weights and backbone_cfg.NAME != "build_vgg16_backbone":
        yield f'MODEL.VGG.INIT_WEIGHTS must be "" when MODEL.BACKBONE.NAME is {backbone_cfg.NAME}; got {vgg_weights}'


def _find_reranker_errors(cfg: CfgNode) -> Iterator[str]:
    kind, weights = cfg.MODEL.DEEPBOX.KIND, cfg.MODEL.DEEPBOX.WEIGHTS
    if weights and not has_reranker(cfg):
        yield f"MODEL.DEEPBOX.WEIGHTS is set ({weights}), but this config has no reranker"
    if weights and cfg.MODEL.WEIGHTS and not has_detector(cfg):
        yield (
            f"MODEL.WEIGHTS ({cfg.MODEL.WEIGHTS}) and MODEL.DEEPBOX.WEIGHTS ({weights}) "
            "both name this config's only network; set one"
        )
    if LearnedProposer.name == cfg.PROPOSALS.PROPOSER and not has_reranker(cfg):
        yield "PROPOSALS.PROPOSER learned needs a reranker, which generates the pool: DeepBox+ with a dense head"
    if cfg.TEST.UNSEEN_ONLY and not has_reranker(cfg):
        yield "TEST.UNSEEN_ONLY needs a reranker, whose model card lists the classes that it was trained on"

    specs = get_reranker_specs()
    registered_kinds = [spec.kind for spec in specs]
    if kind not in registered_kinds:
        yield f"MODEL.DEEPBOX.KIND must be one of {', '.join(registered_kinds)}; got {kind}"
    for spec in specs:
        yield from spec.find_config_errors(cfg)


def _find_solver_errors(cfg: CfgNode) -> Iterator[str]:
    for key in ("MAX_ITER", "REFERENCE_MAX_ITER"):
        if cfg.SOLVER[key] < 1:
            yield f"SOLVER.{key} must be positive; got {cfg.SOLVER[key]}"
    if cfg.SOLVER.MAX_CHECKPOINTS < 0:
        yield f"SOLVER.MAX_CHECKPOINTS must be positive, or 0 to keep all; got {cfg.SOLVER.MAX_CHECKPOINTS}"
