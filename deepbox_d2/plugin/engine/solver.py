"""Building the optimizer that SOLVER.OPTIMIZER names."""

from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.solver.build import get_default_optimizer_params, maybe_add_gradient_clipping
from torch import nn

from ...training.muon import Muon, build_parameter_groups
from ..modeling.reranker_registry import get_reranker_spec

OPTIMIZERS = {"SGD": torch.optim.SGD, "ADAMW": torch.optim.AdamW, "MUON": Muon}
SCHEDULER_NAMES = ["WarmupMultiStepLR", "WarmupCosineLR"]
if "NUM_DECAYS" in get_cfg().SOLVER:  # Detectron2's main branch has this key and its scheduler; v0.6 has neither
    SCHEDULER_NAMES.append("WarmupStepWithFixedGammaLR")


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """Build an optimizer with Detectron2's parameter groups and gradient clipping.

    Args:
        cfg: The config of a stage.
        model: The module whose trainable parameters are optimized.
    """
    solver = cfg.SOLVER
    default_groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    backbone_lr_factor = get_reranker_spec(cfg.MODEL.DEEPBOX.KIND).get_backbone_lr_factor(cfg)
    parameter_groups = build_parameter_groups(model, solver.BASE_LR, backbone_lr_factor, default_groups)

    # Under AMP, a fused step receives gradients that are still scaled and unchecked, so clipping and Muon would
    # operate on the wrong values.
    fused = not solver.AMP.ENABLED
    options_by_optimizer: dict[str, dict[str, Any]] = {
        "SGD": {"momentum": solver.MOMENTUM, "nesterov": solver.NESTEROV, "fused": fused},
        "ADAMW": {"fused": fused},
        "MUON": {"foreach": True},
    }
    options = options_by_optimizer[solver.OPTIMIZER]
    optimizer_class = maybe_add_gradient_clipping(cfg, OPTIMIZERS[solver.OPTIMIZER])
    return optimizer_class(parameter_groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, **options)
