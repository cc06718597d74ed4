"""The training specification of DeepBox on warped crops."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from detectron2.config import CfgNode

from ....models.paper.crop_deepbox import BACKBONE_CHANNEL_COUNTS, CropDeepBox
from ..backbone import freeze_first_convolution
from ..reranker_registry import register_reranker_spec
from .paper_base import PaperRerankerSpec


@register_reranker_spec
class CropDeepBoxSpec(PaperRerankerSpec):
    """Adds the keys below MODEL.DEEPBOX.CROP, which select the backbone and the crop geometry."""

    kind = CropDeepBox.kind
    replaced_keys: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **PaperRerankerSpec.replaced_keys,
        "MODEL.DEEPBOX.CROP.TRUNK": ("MODEL.BACKBONE.NAME", "MODEL.DEEPBOX.BACKBONE"),
        "MODEL.DEEPBOX.CROP.SIZE": (
            *("INPUT.MIN_SIZE_TRAIN", "INPUT.MIN_SIZE_TEST", "MODEL.RCNN.CROP_SIZE"),
            *("MODEL.DEEPBOX.TRAIN_SCALES", "MODEL.DEEPBOX.TEST_SCALES"),
        ),
    }

    def get_backbone_name(self, cfg: CfgNode) -> str:
        return cfg.MODEL.DEEPBOX.CROP.TRUNK

    def add_config(self, cfg: CfgNode) -> None:
        super().add_config(cfg)
        cfg.MODEL.DEEPBOX.CROP = CfgNode({"TRUNK": "deepbox", "SIZE": 140, "CONTEXT": 16})

    def find_config_errors(self, cfg: CfgNode) -> Iterator[str]:
        yield from super().find_config_errors(cfg)
        crop_cfg = cfg.MODEL.DEEPBOX.CROP
        if crop_cfg.TRUNK not in BACKBONE_CHANNEL_COUNTS:
            yield f"MODEL.DEEPBOX.CROP.TRUNK must be one of {', '.join(BACKBONE_CHANNEL_COUNTS)}; got {crop_cfg.TRUNK}"
        if not 0 <= crop_cfg.CONTEXT < crop_cfg.SIZE / 2:
            yield (
                f"MODEL.DEEPBOX.CROP.CONTEXT must be from 0 to less than half of CROP.SIZE ({crop_cfg.SIZE}); "
                f"got {crop_cfg.CONTEXT}"
            )

    def build_network(self, cfg: CfgNode) -> CropDeepBox:
        deepbox_cfg = cfg.MODEL.DEEPBOX
        network = CropDeepBox(
            backbone_name=deepbox_cfg.CROP.TRUNK,
            channels=deepbox_cfg.CHANNELS,
            hidden=deepbox_cfg.HIDDEN,
            size=deepbox_cfg.CROP.SIZE,
            context=deepbox_cfg.CROP.CONTEXT,
            layout=deepbox_cfg.LAYOUT,
            dropout=deepbox_cfg.DROPOUT,
        )
        if deepbox_cfg.FREEZE_CONV1:
            freeze_first_convolution(network)
        return network

    def set_architecture_keys(self, cfg: CfgNode, architecture: Mapping[str, Any]) -> None:
        super().set_architecture_keys(cfg, architecture)
        crop_cfg = cfg.MODEL.DEEPBOX.CROP
        crop_cfg.TRUNK = architecture["trunk"]
        crop_cfg.SIZE = architecture["size"]
        crop_cfg.CONTEXT = architecture["context"]
