"""The modules that the plugin registers in Detectron2. The networks themselves are in `deepbox_d2.models`."""

from . import rerankers  # noqa: F401
from .backbone import DeepBoxBackbone, VGG16Backbone, build_deepbox_backbone, build_vgg16_backbone
from .box_head import VGG16BoxHead
from .meta_arch import CropRCNN, DeepBoxProposalNetwork, DeepBoxRCNN
from .poolers import CropPooler, MaxPooler
from .proposal_generator import DeepBoxProposalGenerator
from .roi_heads import DeepBoxROIHead, FastRCNNROIHeads

__all__ = [
    "CropPooler",
    "CropRCNN",
    "DeepBoxBackbone",
    "DeepBoxProposalGenerator",
    "DeepBoxProposalNetwork",
    "DeepBoxRCNN",
    "DeepBoxROIHead",
    "FastRCNNROIHeads",
    "MaxPooler",
    "VGG16Backbone",
    "VGG16BoxHead",
    "build_deepbox_backbone",
    "build_vgg16_backbone",
]
