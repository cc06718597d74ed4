"""The training specification of Fast DeepBox, which scores boxes on a shared feature map."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, ROI_HEADS_REGISTRY

from ....models.paper.fast_deepbox import FastDeepBox
from ..reranker_registry import register_reranker_spec
from .paper_base import DEFAULT_BACKBONE, PaperRerankerSpec


@register_reranker_spec
class FastDeepBoxSpec(PaperRerankerSpec):
    """Builds the backbone and the RoI head from Detectron2's registries."""

    kind = FastDeepBox.kind
    training_keys = (*PaperRerankerSpec.training_keys, "MODEL.DEEPBOX.SCALE_JITTER")
    replaced_keys: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **PaperRerankerSpec.replaced_keys,
        "MODEL.DEEPBOX.BACKBONE": ("MODEL.BACKBONE.NAME", "MODEL.DEEPBOX.CROP.TRUNK"),
        "MODEL.DEEPBOX.TRAIN_SCALES": ("INPUT.MIN_SIZE_TRAIN", "MODEL.DEEPBOX.PLUS.TRAIN_SIZES"),
        "MODEL.DEEPBOX.TRAIN_MAX_SIZE": ("INPUT.MAX_SIZE_TRAIN",),
        "MODEL.DEEPBOX.TEST_SCALES": ("INPUT.MIN_SIZE_TEST", "MODEL.DEEPBOX.PLUS.TEST_SIZES"),
        "MODEL.DEEPBOX.TEST_MAX_SIZE": ("INPUT.MAX_SIZE_TEST",),
    }

    def get_backbone_name(self, cfg: CfgNode) -> str:
        return "deepbox"

    def add_config(self, cfg: CfgNode) -> None:
        super().add_config(cfg)
        deepbox_cfg = cfg.MODEL.DEEPBOX
        deepbox_cfg.BACKBONE = DEFAULT_BACKBONE
        deepbox_cfg.ROI_HEAD = "DeepBoxROIHead"
        deepbox_cfg.TRAIN_SCALES = (400, 600, 900)
        deepbox_cfg.TRAIN_MAX_SIZE = 1500
        deepbox_cfg.TEST_SCALES = ()  # empty means TRAIN_SCALES
        deepbox_cfg.TEST_MAX_SIZE = 0  # 0 means TRAIN_MAX_SIZE
        deepbox_cfg.SCALE_JITTER = 1.0  # a training scale is multiplied or divided by up to this factor

    def find_config_errors(self, cfg: CfgNode) -> Iterator[str]:
        yield from super().find_config_errors(cfg)
        if cfg.MODEL.DEEPBOX.SCALE_JITTER < 1:
            yield f"MODEL.DEEPBOX.SCALE_JITTER must be at least 1; got {cfg.MODEL.DEEPBOX.SCALE_JITTER}"

    def build_network(self, cfg: CfgNode) -> FastDeepBox:
        deepbox_cfg = cfg.MODEL.DEEPBOX
        backbone = BACKBONE_REGISTRY.get(deepbox_cfg.BACKBONE)(cfg, ShapeSpec(channels=3))
        head = ROI_HEADS_REGISTRY.get(deepbox_cfg.ROI_HEAD)(cfg, backbone.output_shape())
        network = FastDeepBox(backbone, head, deepbox_cfg.TRAIN_SCALES, deepbox_cfg.TRAIN_MAX_SIZE)
        network.scale_jitter = deepbox_cfg.SCALE_JITTER
        network.test_scales = sorted(deepbox_cfg.TEST_SCALES or deepbox_cfg.TRAIN_SCALES)
        network.test_max_size = deepbox_cfg.TEST_MAX_SIZE or deepbox_cfg.TRAIN_MAX_SIZE
        return network

    def set_architecture_keys(self, cfg: CfgNode, architecture: Mapping[str, Any]) -> None:
        super().set_architecture_keys(cfg, architecture)
        cfg.MODEL.DEEPBOX.TRAIN_SCALES = tuple(architecture["scales"])
        cfg.MODEL.DEEPBOX.TRAIN_MAX_SIZE = architecture["max_size"]
