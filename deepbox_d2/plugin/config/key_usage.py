"""Which keys the components of a config read. A key that is not declared here or by a reranker kind has no effect."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from detectron2.config import CfgNode

from ...models.registry import RERANKER_CLASSES
from ...proposers import PROPOSERS, LearnedProposer
from ..data.proposers import get_proposer_node_name
from ..modeling.reranker_registry import RerankerSpec, get_reranker_specs
from .components import has_detector, has_reranker, has_rpn
from .defaults import DETECTOR_STAGE

Conditions = Mapping[str, bool]

_GENERATOR_KEY = "MODEL.PROPOSAL_GENERATOR.NAME"
_ARCHITECTURE_KEY = "MODEL.META_ARCHITECTURE"
_STOCK_RESNET = "build_resnet_backbone"
_STOCK_RESNET_FPN = "build_resnet_fpn_backbone"
_STOCK_ROI_HEADS = ("StandardROIHeads", "Res5ROIHeads")
_SOLVER_NAMES = (
    *("OPTIMIZER", "IMS_PER_BATCH", "BASE_LR", "BIAS_LR_FACTOR", "LR_SCHEDULER_NAME", "RESCALE_INTERVAL"),
    *("WEIGHT_DECAY", "WEIGHT_DECAY_BIAS", "WEIGHT_DECAY_NORM", "WARMUP_FACTOR", "WARMUP_ITERS", "WARMUP_METHOD"),
    *("MAX_ITER", "REFERENCE_MAX_ITER", "REFERENCE_WORLD_SIZE", "CHECKPOINT_PERIOD", "MAX_CHECKPOINTS"),
    *("AMP", "CLIP_GRADIENTS.ENABLED"),
)


@dataclass(frozen=True)
class KeyGroup:
    """Keys that are read together.

    Attributes:
        keys: Dotted keys. The name of a node stands for all keys below it.
        conditions: For each key that enables or disables the group, whether its value enables it; general first.
    """

    keys: Sequence[str]
    conditions: Conditions = field(default_factory=dict)

    @property
    def is_used(self) -> bool:
        return all(self.conditions.values())


def list_key_groups(cfg: CfgNode) -> list[KeyGroup]:
    """List the keys that training and evaluation can read, with the conditions that `cfg` meets or does not meet."""
    groups = [*_list_common_groups(cfg), *_list_proposal_groups(cfg), *_list_detector_groups(cfg)]
    for spec in get_reranker_specs():
        groups += _list_reranker_groups(cfg, spec)
    return groups


def list_used_keys(cfg: CfgNode) -> list[str]:
    """List the dotted keys and nodes that take effect when `cfg` is trained and evaluated."""
    return [key for group in list_key_groups(cfg) if group.is_used for key in group.keys]


def _join_keys(node_key: str, *names: str) -> list[str]:
    return [f"{node_key}.{name}" for name in names]


def _list_common_groups(cfg: CfgNode) -> Iterator[KeyGroup]:
    yield KeyGroup(["VERSION", "OUTPUT_DIR", "SEED", "CUDNN_BENCHMARK", "INPUT.FORMAT"])
    yield KeyGroup([_ARCHITECTURE_KEY, _GENERATOR_KEY])
    yield KeyGroup(_join_keys("MODEL", "DEVICE", "LOAD_PROPOSALS", "WEIGHTS", "DEEPBOX.WEIGHTS"))
    yield KeyGroup(_join_keys("DATASETS", "TRAIN", "TEST", "CUSTOM", "PROPOSAL_FILES_TRAIN", "PROPOSAL_FILES_TEST"))
    yield KeyGroup(_join_keys("DATALOADER", "NUM_WORKERS", "ASPECT_RATIO_GROUPING", "FILTER_EMPTY_ANNOTATIONS"))
    yield KeyGroup(_join_keys("TEST", "EVAL_PERIOD", "UNSEEN_ONLY"))


def _list_proposal_groups(cfg: CfgNode) -> Iterator[KeyGroup]:
    yield KeyGroup(_join_keys("PROPOSALS", "TOP_K", "CACHE_DIR"))
    has_pool = {_GENERATOR_KEY: not has_rpn(cfg)}
    yield KeyGroup(["PROPOSALS.PROPOSER"], has_pool)

    generates_pool = False
    for split in ("TRAIN", "TEST"):
        sources = cfg.DATASETS[f"PROPOSAL_FILES_{split}"]
        generates_pool |= not sources or not all(sources)
        has_files = {f"DATASETS.PROPOSAL_FILES_{split}": bool(sources)}
        yield KeyGroup(_join_keys("DATASETS", "PROPOSAL_FORMAT", f"PROPOSAL_IDS_{split}"), has_files)

    has_proposer = {**has_pool, "DATASETS.PROPOSAL_FILES_TRAIN": generates_pool}
    is_bottom_up = {**has_proposer, "PROPOSALS.PROPOSER": LearnedProposer.name != cfg.PROPOSALS.PROPOSER}
    yield KeyGroup(["PROPOSALS.MAX_SIZE"], is_bottom_up)
    for name in PROPOSERS:
        is_selected = {**has_proposer, "PROPOSALS.PROPOSER": name == cfg.PROPOSALS.PROPOSER}
        yield KeyGroup(_join_keys("PROPOSALS", get_proposer_node_name(name)), is_selected)


def _list_reranker_groups(cfg: CfgNode, spec: RerankerSpec) -> Iterator[KeyGroup]:
    is_built = {_GENERATOR_KEY: has_reranker(cfg), "MODEL.DEEPBOX.KIND": spec.is_selected(cfg)}
    yield KeyGroup(["MODEL.DEEPBOX.KIND", "PROPOSALS.POOL_SIZE", *spec.list_network_keys()], is_built)
    if RERANKER_CLASSES[spec.kind].refines:
        yield KeyGroup(["PROPOSALS.REFINE"], is_built)

    is_trained = {**is_built, "MODEL.DEEPBOX.WEIGHTS": not cfg.MODEL.DEEPBOX.WEIGHTS}
    yield KeyGroup([*_join_keys("MODEL.DEEPBOX", "INIT_WEIGHTS", "TRAIN_CATEGORIES"), *spec.training_keys], is_trained)
    is_new = {**is_trained, "MODEL.DEEPBOX.INIT_WEIGHTS": not cfg.MODEL.DEEPBOX.INIT_WEIGHTS}
    yield KeyGroup(spec.initialization_keys, is_new)

    enabled_stages = spec.select_enabled_stages(cfg)
    for stage in spec.stages:
        iterations_key = f"SOLVER.STAGES.{stage.name}.ITERS"
        yield KeyGroup([iterations_key], is_trained)
        is_enabled = {**is_trained, iterations_key: stage in enabled_stages}
        yield KeyGroup(stage.config_keys, is_enabled)
        is_last = stage in enabled_stages[-1:] and not has_detector(cfg)
        yield from _list_solver_groups(cfg, stage.name, is_last, is_enabled)


def _list_solver_groups(cfg: CfgNode, stage_name: str, is_last: bool, is_enabled: Conditions) -> Iterator[KeyGroup]:
    stage_key = f"SOLVER.STAGES.{stage_name}"
    stage_overrides = cfg.SOLVER.STAGES[stage_name].get("SOLVER", {})
    solver = {**cfg.SOLVER, **stage_overrides}

    def resolve_keys(*names: str) -> list[str]:
        return [f"{stage_key}.SOLVER.{name}" if name in stage_overrides else f"SOLVER.{name}" for name in names]

    yield KeyGroup([*resolve_keys(*_SOLVER_NAMES), *_join_keys(stage_key, "LR_FACTOR", "BATCH_FACTOR")], is_enabled)
    optimizer_key, scheduler_key = resolve_keys("OPTIMIZER", "LR_SCHEDULER_NAME")
    yield KeyGroup(resolve_keys("MOMENTUM", "NESTEROV"), {**is_enabled, optimizer_key: solver["OPTIMIZER"] == "SGD"})

    clip_cfg = solver["CLIP_GRADIENTS"]
    is_clipped = {**is_enabled, "SOLVER.CLIP_GRADIENTS.ENABLED": clip_cfg.ENABLED}
    yield KeyGroup(_join_keys("SOLVER.CLIP_GRADIENTS", "CLIP_TYPE", "CLIP_VALUE"), is_clipped)
    is_norm_clipped = {**is_clipped, "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": clip_cfg.CLIP_TYPE == "norm"}
    yield KeyGroup(["SOLVER.CLIP_GRADIENTS.NORM_TYPE"], is_norm_clipped)

    steps_keys = ["SOLVER.STEPS"] if is_last else []
    if not (is_last and solver["STEPS"]):
        steps_keys.append(f"{stage_key}.STEPS")
    keys_by_scheduler = {
        "WarmupMultiStepLR": [*resolve_keys("GAMMA"), *steps_keys],
        "WarmupCosineLR": resolve_keys("BASE_LR_END"),
        "WarmupStepWithFixedGammaLR": resolve_keys("GAMMA", "NUM_DECAYS"),
    }
    for name, keys in keys_by_scheduler.items():
        yield KeyGroup(keys, {**is_enabled, scheduler_key: solver["LR_SCHEDULER_NAME"] == name})


def _list_detector_groups(cfg: CfgNode) -> Iterator[KeyGroup]:
    is_built = {_ARCHITECTURE_KEY: has_detector(cfg)}
    yield KeyGroup(_join_keys("MODEL", "INIT_WEIGHTS", "PIXEL_MEAN", "PIXEL_STD", "BACKBONE"), is_built)
    yield KeyGroup(["TEST.DETECTIONS_PER_IMAGE"], is_built)
    yield KeyGroup(_join_keys("INPUT", "MIN_SIZE_TRAIN", "MIN_SIZE_TRAIN_SAMPLING", "MAX_SIZE_TRAIN"), is_built)
    yield KeyGroup(_join_keys("INPUT", "MIN_SIZE_TEST", "MAX_SIZE_TEST", "RANDOM_FLIP", "CROP.ENABLED"), is_built)
    yield KeyGroup(_join_keys("INPUT.CROP", "TYPE", "SIZE"), {**is_built, "INPUT.CROP.ENABLED": cfg.INPUT.CROP.ENABLED})
    yield KeyGroup(["MODEL.VGG.INIT_WEIGHTS"], {**is_built, "MODEL.INIT_WEIGHTS": not cfg.MODEL.INIT_WEIGHTS})
    yield from _list_solver_groups(cfg, DETECTOR_STAGE, is_last=True, is_enabled=is_built)

    # Each key is excluded for the known modules that do not read it, so a module that the user registered gets all.
    backbone_name = cfg.MODEL.BACKBONE.NAME
    for key, excluded_names in (
        ("MODEL.VGG.CHANNELS", (_STOCK_RESNET, _STOCK_RESNET_FPN)),
        ("MODEL.RESNETS", ("build_vgg16_backbone",)),
        ("MODEL.FPN", ("build_vgg16_backbone", _STOCK_RESNET)),
    ):
        yield KeyGroup([key], {**is_built, "MODEL.BACKBONE.NAME": backbone_name not in excluded_names})

    rpn_keys = [
        *_join_keys("MODEL", "RPN", "PROPOSAL_GENERATOR.MIN_SIZE"),
        *_join_keys("MODEL.ANCHOR_GENERATOR", "NAME", "SIZES", "ASPECT_RATIOS", "OFFSET"),
    ]
    yield KeyGroup(rpn_keys, {**is_built, _GENERATOR_KEY: has_rpn(cfg)})
    yield from _list_roi_heads_groups(cfg, is_built)
    yield from _list_box_head_groups(cfg, is_built)


def _list_roi_heads_groups(cfg: CfgNode, is_built: Conditions) -> Iterator[KeyGroup]:
    names = (
        *("NAME", "NUM_CLASSES", "IN_FEATURES", "SCORE_THRESH_TEST", "NMS_THRESH_TEST"),
        *("IOU_THRESHOLDS", "IOU_LABELS", "BATCH_SIZE_PER_IMAGE", "POSITIVE_FRACTION", "PROPOSAL_APPEND_GT"),
    )
    yield KeyGroup(_join_keys("MODEL.ROI_HEADS", *names), is_built)
    for key, excluded_names in (
        ("MODEL.ROI_HEADS.HARD_EXAMPLES", (*_STOCK_ROI_HEADS, "CascadeROIHeads")),
        ("MODEL.ROI_BOX_CASCADE_HEAD", (*_STOCK_ROI_HEADS, "FastRCNNROIHeads")),
    ):
        yield KeyGroup([key], {**is_built, "MODEL.ROI_HEADS.NAME": cfg.MODEL.ROI_HEADS.NAME not in excluded_names})


def _list_box_head_groups(cfg: CfgNode, is_built: Conditions) -> Iterator[KeyGroup]:
    head_key, head_cfg = "MODEL.ROI_BOX_HEAD", cfg.MODEL.ROI_BOX_HEAD
    names = (
        *("NAME", "FC_DIM", "POOLER_RESOLUTION", "CLS_AGNOSTIC_BBOX_REG", "BBOX_REG_WEIGHTS"),
        *("BBOX_REG_LOSS_TYPE", "BBOX_REG_LOSS_WEIGHT", "USE_SIGMOID_CE"),
    )
    yield KeyGroup(_join_keys(head_key, *names), is_built)
    is_smooth_l1 = {**is_built, f"{head_key}.BBOX_REG_LOSS_TYPE": head_cfg.BBOX_REG_LOSS_TYPE == "smooth_l1"}
    yield KeyGroup([f"{head_key}.SMOOTH_L1_BETA"], is_smooth_l1)
    for keys, excluded_name in (
        (_join_keys("MODEL.VGG", "DROPOUT", "FC6_RANK"), "FastRCNNConvFCHead"),
        (_join_keys(head_key, "NUM_FC", "NUM_CONV", "CONV_DIM", "NORM"), "VGG16BoxHead"),
    ):
        yield KeyGroup(keys, {**is_built, f"{head_key}.NAME": excluded_name != head_cfg.NAME})

    pools_crops = cfg.MODEL.META_ARCHITECTURE == "CropRCNN"
    yield KeyGroup(["MODEL.RCNN"], {_ARCHITECTURE_KEY: pools_crops})
    pools_features = {_ARCHITECTURE_KEY: has_detector(cfg) and not pools_crops}
    yield KeyGroup([f"{head_key}.POOLER_TYPE"], pools_features)
    is_aligned = {**pools_features, f"{head_key}.POOLER_TYPE": head_cfg.POOLER_TYPE != "ROIPool"}
    yield KeyGroup([f"{head_key}.POOLER_SAMPLING_RATIO"], is_aligned)
