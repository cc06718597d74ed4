"""The config keys, stages and initial weights that the paper's two reranker kinds share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from detectron2.config import CfgNode

from ....models.backbones.alexnet import LAYOUTS
from ....models.backbones.alexnet_weights import AlexNetWeights
from ....models.backbones.vgg import load_imagenet_weights
from ....models.paper.crop_deepbox import BACKBONE_CHANNEL_COUNTS
from ....models.precision import resolve_compute_dtype
from ....proposers import Proposer, SlidingWindows
from ....training.paper_criterion import ClassificationCriterion, RankingCriterion
from ....training.sampling import WindowSampler
from ...data.proposal_pools import Pool
from ...data.proposers import build_configured_proposer
from ...data.reranker_mappers import ClassificationMapper, RankingMapper
from ..reranker_registry import InitialWeights, RerankerSpec, StageSpec

# The architecture of the shipped "convolutions" weights, which is also the paper's.
DEFAULT_BACKBONE = "build_deepbox_backbone"
_DEFAULT_LAYOUT = "caffenet"
_DEFAULT_CHANNELS = (96, 256)
_PAPER_SCHEDULE = {"ITERS": 120_000, "STEPS": (40_000, 80_000), "LR_FACTOR": 1.0}
_SAMPLER_KEYS = ("MODEL.DEEPBOX.POSITIVE_FRACTION", "MODEL.DEEPBOX.PERTURBATION")
_MAPPER_KEYS = ("MODEL.DEEPBOX.BATCH_SIZE_PER_IMAGE", "MODEL.DEEPBOX.RANDOM_FLIP")


def _build_classification_mapper(
    cfg: CfgNode, pools: Sequence[Pool], sampling_cfg: CfgNode, proposer: Proposer | None
) -> ClassificationMapper:
    deepbox_cfg = cfg.MODEL.DEEPBOX
    sampler = WindowSampler(
        positive_iou=sampling_cfg.POSITIVE_IOU,
        negative_iou=sampling_cfg.NEGATIVE_IOU,
        pool_positives=sampling_cfg.POOL_POSITIVES,
        gamma=deepbox_cfg.PERTURBATION,
        boxes_per_image=deepbox_cfg.BATCH_SIZE_PER_IMAGE,
        positive_fraction=deepbox_cfg.POSITIVE_FRACTION,
    )
    return ClassificationMapper(
        pools=pools,
        pool_size=cfg.PROPOSALS.POOL_SIZE or None,
        proposer=proposer,
        sampler=sampler,
        random_flip=deepbox_cfg.RANDOM_FLIP,
    )


def _build_windows_mapper(cfg: CfgNode, pools: Sequence[Pool]) -> ClassificationMapper:
    sliding_windows = build_configured_proposer(cfg, SlidingWindows.name)
    return _build_classification_mapper(cfg, pools, cfg.MODEL.DEEPBOX.WINDOWS, sliding_windows)


def _build_hard_negatives_mapper(cfg: CfgNode, pools: Sequence[Pool]) -> ClassificationMapper:
    return _build_classification_mapper(cfg, pools, cfg.MODEL.DEEPBOX.HARD_NEGATIVES, proposer=None)


def _build_ranking_mapper(cfg: CfgNode, pools: Sequence[Pool]) -> RankingMapper:
    return RankingMapper(
        pools=pools,
        pool_size=cfg.PROPOSALS.POOL_SIZE or None,
        boxes_per_image=cfg.MODEL.DEEPBOX.BATCH_SIZE_PER_IMAGE,
        random_flip=cfg.MODEL.DEEPBOX.RANDOM_FLIP,
    )


def _build_classification_criterion(cfg: CfgNode) -> ClassificationCriterion:
    return ClassificationCriterion(resolve_compute_dtype(cfg.MODEL.DEVICE))


def _build_ranking_criterion(cfg: CfgNode) -> RankingCriterion:
    return RankingCriterion(resolve_compute_dtype(cfg.MODEL.DEVICE))


WINDOWS_STAGE = StageSpec(
    name="WINDOWS",
    directory_name="stage1_windows",
    default_schedule=_PAPER_SCHEDULE,
    build_mapper=_build_windows_mapper,
    build_criterion=_build_classification_criterion,
    proposer_name=SlidingWindows.name,
    config_keys=(
        *_MAPPER_KEYS,
        *_SAMPLER_KEYS,
        "MODEL.DEEPBOX.WINDOWS",
        "PROPOSALS.SLIDING_WINDOWS",
        "PROPOSALS.MAX_SIZE",
    ),
)
HARD_NEGATIVES_STAGE = StageSpec(
    name="HARD_NEGATIVES",
    directory_name="stage2_hard_negatives",
    default_schedule=_PAPER_SCHEDULE,
    build_mapper=_build_hard_negatives_mapper,
    build_criterion=_build_classification_criterion,
    config_keys=(*_MAPPER_KEYS, *_SAMPLER_KEYS, "MODEL.DEEPBOX.HARD_NEGATIVES"),
)
RANKING_STAGE = StageSpec(
    name="RANKING",
    directory_name="stage3_ranking",
    default_schedule={"ITERS": 0, "STEPS": (), "LR_FACTOR": 1.0},  # disabled by default: it is not in the paper
    build_mapper=_build_ranking_mapper,
    build_criterion=_build_ranking_criterion,
    config_keys=_MAPPER_KEYS,
)


class PaperRerankerSpec(RerankerSpec):
    """The base class of the Fast DeepBox and crop DeepBox specs."""

    stages = (WINDOWS_STAGE, HARD_NEGATIVES_STAGE, RANKING_STAGE)
    training_keys: ClassVar[tuple[str, ...]] = ("MODEL.DEEPBOX.DROPOUT", "MODEL.DEEPBOX.FREEZE_CONV1")
    initialization_keys = ("MODEL.DEEPBOX.INIT_TRUNK",)
    replaced_keys: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "MODEL.DEEPBOX.FREEZE_CONV1": ("MODEL.BACKBONE.FREEZE_AT", "MODEL.DEEPBOX.PLUS.FROZEN_STRIDE"),
        "MODEL.DEEPBOX.INIT_TRUNK": ("MODEL.DEEPBOX.PLUS.TRUNK", "MODEL.DEEPBOX.PLUS.PRETRAINED"),
    }

    @abstractmethod
    def get_backbone_name(self, cfg: CfgNode) -> str:
        """Return the backbone that `cfg` selects, as a key of `BACKBONE_CHANNEL_COUNTS`."""

    def add_config(self, cfg: CfgNode) -> None:
        deepbox_cfg = cfg.MODEL.DEEPBOX
        deepbox_cfg.INIT_TRUNK = "auto"  # the pretrained layers to start from if INIT_WEIGHTS is not set
        deepbox_cfg.CHANNELS = _DEFAULT_CHANNELS
        deepbox_cfg.LAYOUT = _DEFAULT_LAYOUT
        deepbox_cfg.HIDDEN = 1024
        deepbox_cfg.DROPOUT = 0.5
        deepbox_cfg.FREEZE_CONV1 = False
        deepbox_cfg.RANDOM_FLIP = False
        deepbox_cfg.BATCH_SIZE_PER_IMAGE = 64
        deepbox_cfg.POSITIVE_FRACTION = 0.25
        deepbox_cfg.PERTURBATION = 0.2
        deepbox_cfg.WINDOWS = CfgNode({"POSITIVE_IOU": 0.5, "NEGATIVE_IOU": 0.5, "POOL_POSITIVES": False})
        deepbox_cfg.HARD_NEGATIVES = CfgNode({"POSITIVE_IOU": 0.7, "NEGATIVE_IOU": 0.3, "POOL_POSITIVES": True})

    def find_config_errors(self, cfg: CfgNode) -> Iterator[str]:
        deepbox_cfg = cfg.MODEL.DEEPBOX
        if deepbox_cfg.LAYOUT not in LAYOUTS:
            yield f"MODEL.DEEPBOX.LAYOUT must be one of {', '.join(LAYOUTS)}; got {deepbox_cfg.LAYOUT}"

        is_pretrained = _resolve_backbone_source(cfg) or deepbox_cfg.INIT_WEIGHTS or deepbox_cfg.WEIGHTS
        if deepbox_cfg.FREEZE_CONV1 and not is_pretrained:
            yield "MODEL.DEEPBOX.FREEZE_CONV1 would keep conv1 random: set MODEL.DEEPBOX.INIT_TRUNK or INIT_WEIGHTS"

        backbone_name = self.get_backbone_name(cfg)
        expected_count = BACKBONE_CHANNEL_COUNTS.get(backbone_name)  # the subclass reports an unknown backbone
        if self.is_selected(cfg) and expected_count and len(deepbox_cfg.CHANNELS) != expected_count:
            yield (
                f"MODEL.DEEPBOX.CHANNELS must have {expected_count} widths for the backbone {backbone_name}; "
                f"got {deepbox_cfg.CHANNELS}"
            )

    def set_architecture_keys(self, cfg: CfgNode, architecture: Mapping[str, Any]) -> None:
        deepbox_cfg = cfg.MODEL.DEEPBOX
        deepbox_cfg.CHANNELS = tuple(architecture["channels"])
        deepbox_cfg.HIDDEN = architecture["hidden"]
        deepbox_cfg.LAYOUT = architecture.get("layout", _DEFAULT_LAYOUT)  # older model cards have no layout

    def resolve_pretrained_weights(self, cfg: CfgNode) -> InitialWeights:
        """Read MODEL.DEEPBOX.INIT_TRUNK. AlexNet weights write their layout and widths into `cfg`."""
        source = _resolve_backbone_source(cfg)
        if not source:
            return super().resolve_pretrained_weights(cfg)

        card_fields = {"initialisation": Path(source).name, "earlier_classes": []}
        backbone_name = self.get_backbone_name(cfg)
        if backbone_name == "vgg16":
            return InitialWeights(
                card_fields, lambda network: load_imagenet_weights(network.trunk, network.head, source)
            )

        weights = AlexNetWeights.read(source)
        convolution_names = [f"conv{index + 1}" for index in range(BACKBONE_CHANNEL_COUNTS[backbone_name])]
        deepbox_cfg = cfg.MODEL.DEEPBOX
        deepbox_cfg.LAYOUT = weights.layout
        deepbox_cfg.CHANNELS = weights.get_layer_widths(*convolution_names)
        if backbone_name == "alexnet":
            deepbox_cfg.HIDDEN, _ = weights.get_layer_widths("fc6", "fc7")
        return InitialWeights(card_fields, lambda network: weights.load_into(network.trunk, network.head))


def _resolve_backbone_source(cfg: CfgNode) -> str:
    """Return INIT_TRUNK, where "auto" is the shipped convolutions if the architecture matches, and otherwise ""."""
    deepbox_cfg = cfg.MODEL.DEEPBOX
    if deepbox_cfg.INIT_TRUNK != "auto":
        return deepbox_cfg.INIT_TRUNK
    architecture = (deepbox_cfg.BACKBONE, deepbox_cfg.LAYOUT, tuple(deepbox_cfg.CHANNELS))
    return "convolutions" if architecture == (DEFAULT_BACKBONE, _DEFAULT_LAYOUT, _DEFAULT_CHANNELS) else ""
