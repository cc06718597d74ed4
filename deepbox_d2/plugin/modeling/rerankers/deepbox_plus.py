"""The training specification of DeepBox+."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from detectron2.config import CfgNode

from ....errors import InputError
from ....models.backbones.timm_backbone import TimmBackbone
from ....models.plus.model import DeepBoxPlus
from ....proposers import LearnedProposer
from ....training.plus_criterion import PlusCriterion
from ...data.proposal_pools import Pool
from ...data.reranker_mappers import PlusMapper
from ..reranker_registry import InitialWeights, RerankerSpec, StageSpec, register_reranker_spec

_MIN_DIMENSION = 2  # of each entry in WIDTHS, HIDDEN and TRAIN_SIZES
# A flag in the `__dict__` of the PLUS node. It is not a key, so that a dumped config keeps the user's PRETRAINED.
_HAS_STORED_WEIGHTS = "_has_stored_weights"


def _build_plus_mapper(cfg: CfgNode, pools: Sequence[Pool]) -> PlusMapper:
    return PlusMapper(
        pools=pools,
        pool_size=cfg.PROPOSALS.POOL_SIZE or None,
        min_crop_fraction=cfg.MODEL.DEEPBOX.PLUS.MIN_CROP,
        random_flip=cfg.MODEL.DEEPBOX.PLUS.RANDOM_FLIP,
        color_jitter=cfg.MODEL.DEEPBOX.PLUS.COLOUR_JITTER,
    )


PLUS_STAGE = StageSpec(
    name="PLUS",
    directory_name="stage1_plus",
    default_schedule={
        "ITERS": 90_000,
        "STEPS": (),
        "LR_FACTOR": 2.0,
        "BATCH_FACTOR": 4,
        # These override SOLVER in this stage only, so that a detector in the same run keeps the paper's values.
        "SOLVER": {
            "OPTIMIZER": "MUON",
            "LR_SCHEDULER_NAME": "WarmupCosineLR",
            "WARMUP_ITERS": 100,
            "WEIGHT_DECAY": 0.05,
            "BIAS_LR_FACTOR": 1.0,
        },
    },
    build_mapper=_build_plus_mapper,
    build_criterion=lambda cfg: PlusCriterion(),
    config_keys=("MODEL.DEEPBOX.PLUS.MIN_CROP", "MODEL.DEEPBOX.PLUS.RANDOM_FLIP", "MODEL.DEEPBOX.PLUS.COLOUR_JITTER"),
)


@register_reranker_spec
class DeepBoxPlusSpec(RerankerSpec):
    """Adds the keys below MODEL.DEEPBOX.PLUS, and trains in a single stage."""

    kind = DeepBoxPlus.kind
    stages = (PLUS_STAGE,)
    training_keys = (
        "MODEL.DEEPBOX.PLUS.PRETRAINED",
        "MODEL.DEEPBOX.PLUS.FROZEN_STRIDE",
        "MODEL.DEEPBOX.PLUS.TRUNK_LR_FACTOR",
    )
    replaced_keys: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "MODEL.DEEPBOX.PLUS.TRUNK": ("MODEL.BACKBONE.NAME", "MODEL.DEEPBOX.BACKBONE", "MODEL.DEEPBOX.INIT_TRUNK"),
        "MODEL.DEEPBOX.PLUS.FROZEN_STRIDE": ("MODEL.BACKBONE.FREEZE_AT", "MODEL.DEEPBOX.FREEZE_CONV1"),
        "MODEL.DEEPBOX.PLUS.WIDTHS": ("MODEL.DEEPBOX.CHANNELS",),
        "MODEL.DEEPBOX.PLUS.TRAIN_SIZES": (
            *("INPUT.MIN_SIZE_TRAIN", "INPUT.MIN_SIZE_TRAIN_SAMPLING", "INPUT.MAX_SIZE_TRAIN"),
            *("MODEL.DEEPBOX.TRAIN_SCALES", "MODEL.DEEPBOX.TRAIN_MAX_SIZE", "MODEL.DEEPBOX.SCALE_JITTER"),
        ),
        "MODEL.DEEPBOX.PLUS.TEST_SIZES": (
            *("INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST"),
            *("MODEL.DEEPBOX.TEST_SCALES", "MODEL.DEEPBOX.TEST_MAX_SIZE"),
        ),
        "MODEL.DEEPBOX.PLUS.MIN_CROP": ("INPUT.CROP",),
    }

    def add_config(self, cfg: CfgNode) -> None:
        plus_cfg = cfg.MODEL.DEEPBOX.PLUS = CfgNode()
        plus_cfg.TRUNK = "mobilenetv3_large_100.ra_in1k"
        plus_cfg.PRETRAINED = True
        plus_cfg.FROZEN_STRIDE = 8
        plus_cfg.TRUNK_LR_FACTOR = 0.04
        plus_cfg.WIDTHS = (64, 96, 128)
        plus_cfg.HIDDEN = (192, 256)
        plus_cfg.DENSE_HEAD = False  # for PROPOSALS.PROPOSER learned, which turns it on in a new network
        plus_cfg.RANKING = CfgNode(new_allowed=True)  # the fitted ranking parameters, which a weights file sets
        plus_cfg.TRAIN_SIZES = (224, 256, 288, 320, 352, 384, 416, 448)
        plus_cfg.TEST_SIZES = ()  # (minimum, maximum); empty derives them from TRAIN_SIZES
        plus_cfg.MIN_CROP = 0.6
        plus_cfg.RANDOM_FLIP = True
        plus_cfg.COLOUR_JITTER = 0.3

    def find_config_errors(self, cfg: CfgNode) -> Iterator[str]:
        plus_cfg = cfg.MODEL.DEEPBOX.PLUS
        widths, hidden, train_sizes = plus_cfg.WIDTHS, plus_cfg.HIDDEN, plus_cfg.TRAIN_SIZES
        has_valid_lengths = len(widths) == 3 and len(hidden) == 2 and len(train_sizes) >= 1
        if not has_valid_lengths or min(*widths, *hidden, *train_sizes) < _MIN_DIMENSION:
            yield (
                "MODEL.DEEPBOX.PLUS needs three WIDTHS, two HIDDEN and one or more TRAIN_SIZES, "
                f"each at least {_MIN_DIMENSION}; got {widths}, {hidden} and {train_sizes}"
            )

        test_sizes = plus_cfg.TEST_SIZES
        is_valid_range = len(test_sizes) == 2 and 0 < test_sizes[0] <= test_sizes[1]
        if test_sizes and not is_valid_range:
            yield f"MODEL.DEEPBOX.PLUS.TEST_SIZES must be empty, or a positive (minimum, maximum); got {test_sizes}"

        if not 0 < plus_cfg.MIN_CROP <= 1:
            yield f"MODEL.DEEPBOX.PLUS.MIN_CROP must be above 0 and at most 1; got {plus_cfg.MIN_CROP}"

    def build_network(self, cfg: CfgNode) -> DeepBoxPlus:
        plus_cfg = cfg.MODEL.DEEPBOX.PLUS
        downloads_weights = plus_cfg.PRETRAINED and not vars(plus_cfg).get(_HAS_STORED_WEIGHTS)
        backbone = TimmBackbone(plus_cfg.TRUNK, downloads_weights, plus_cfg.FROZEN_STRIDE)
        network = DeepBoxPlus(
            backbone, plus_cfg.WIDTHS, plus_cfg.HIDDEN, plus_cfg.TRAIN_SIZES, plus_cfg.DENSE_HEAD, plus_cfg.RANKING
        )
        if plus_cfg.TEST_SIZES:
            network.test_sizes = list(plus_cfg.TEST_SIZES)
        return network

    def set_architecture_keys(self, cfg: CfgNode, architecture: Mapping[str, Any]) -> None:
        self.adopt_initial_architecture(cfg, architecture)
        plus_cfg = cfg.MODEL.DEEPBOX.PLUS
        plus_cfg.TRUNK = architecture["trunk"]
        plus_cfg.WIDTHS = tuple(architecture["widths"])
        plus_cfg.HIDDEN = tuple(architecture["hidden"])
        plus_cfg.TRAIN_SIZES = tuple(architecture["sizes"])

    def adopt_initial_architecture(self, cfg: CfgNode, architecture: Mapping[str, Any]) -> None:
        plus_cfg = cfg.MODEL.DEEPBOX.PLUS
        plus_cfg.DENSE_HEAD = architecture.get("dense_head", False)
        plus_cfg.RANKING = CfgNode(architecture.get("ranking", {}), new_allowed=True)

    def resolve_pretrained_weights(self, cfg: CfgNode) -> InitialWeights:
        plus_cfg = cfg.MODEL.DEEPBOX.PLUS
        plus_cfg.DENSE_HEAD |= LearnedProposer.name == cfg.PROPOSALS.PROPOSER
        if plus_cfg.PRETRAINED:
            return InitialWeights({"initialisation": plus_cfg.TRUNK})  # timm loads the weights in `build_network`
        if plus_cfg.FROZEN_STRIDE:
            raise InputError(
                "MODEL.DEEPBOX.PLUS.FROZEN_STRIDE would keep layers random: set it to 0, or set PLUS.PRETRAINED"
            )
        return super().resolve_pretrained_weights(cfg)

    def disable_pretrained_weights(self, cfg: CfgNode) -> None:
        vars(cfg.MODEL.DEEPBOX.PLUS)[_HAS_STORED_WEIGHTS] = True

    def get_backbone_lr_factor(self, cfg: CfgNode) -> float:
        return cfg.MODEL.DEEPBOX.PLUS.TRUNK_LR_FACTOR
