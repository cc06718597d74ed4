"""Which components the model of a config contains."""

from detectron2.config import CfgNode


def has_reranker(cfg: CfgNode) -> bool:
    """Return whether the proposal generator of `cfg` is a reranker."""
    return cfg.MODEL.PROPOSAL_GENERATOR.NAME not in ("PrecomputedProposals", "RPN")


def has_rpn(cfg: CfgNode) -> bool:
    """Return whether the proposal generator of `cfg` is Faster R-CNN's region proposal network."""
    return cfg.MODEL.PROPOSAL_GENERATOR.NAME == "RPN"


def has_detector(cfg: CfgNode) -> bool:
    """Return whether the model of `cfg` outputs detections, and not only proposals."""
    return cfg.MODEL.META_ARCHITECTURE != "DeepBoxProposalNetwork"
