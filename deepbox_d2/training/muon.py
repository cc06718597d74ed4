"""The Muon optimizer, and parameter groups with a separate learning rate for a pretrained backbone."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..models.backbones.timm_backbone import TimmBackbone

_MIN_MATRIX_SIDE = 32  # AdamW updates smaller weights, such as depthwise kernels and output layers
_BLOCK_ROW_COUNT = 256  # rows that are orthogonalized together; the cost grows with this count
_MOMENTUM = 0.9
_UPDATE_RMS = 0.4  # the approximate root mean square of an update, in units of the learning rate
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # as published with Muon
_NEWTON_SCHULZ_STEP_COUNT = 5
_NORM_EPSILON = 1e-12


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for weight matrices, and AdamW for the other parameters. It takes AdamW's arguments.

    The implementations in PyTorch and timm compute in bfloat16, which is a hundred times slower on a CPU without
    bfloat16 instructions.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and _is_large_matrix(weight):
                    self._update_matrix(weight, weight.grad, group["lr"], group["weight_decay"])
                    weight.grad = None  # so that AdamW skips it
        super().step(closure)

    def _update_matrix(self, weight: Tensor, gradient: Tensor, learning_rate: float, weight_decay: float) -> None:
        state = self.state[weight]
        if not state:  # AdamW loads a state only if it has "step"
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        nesterov_gradient = gradient.lerp_(state["momentum"], _MOMENTUM)
        update = orthogonalize_matrix(nesterov_gradient.flatten(1))
        weight.mul_(1 - learning_rate * weight_decay)
        weight.add_(update.reshape(weight.shape), alpha=-learning_rate * _UPDATE_RMS * max(update.shape) ** 0.5)


def _is_large_matrix(weight: Tensor) -> bool:
    return weight.ndim >= 2 and min(len(weight), weight[0].numel()) >= _MIN_MATRIX_SIDE


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, by Newton–Schulz iterations on the smaller Gram matrix.

    Args:
        matrix: Tensor[M, N]. If both sides are large, blocks along the shorter side are orthogonalized separately.

    Returns:
        Tensor[M, N].
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    if len(matrix) > _BLOCK_ROW_COUNT:
        return torch.cat([orthogonalize_matrix(block) for block in matrix.split(_BLOCK_ROW_COUNT)])

    constant, linear, quadratic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + _NORM_EPSILON)
    gram = matrix @ matrix.T
    factors: list[Tensor] = []
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factor = torch.addmm(gram, gram, gram, beta=linear, alpha=quadratic)
        factor.diagonal().add_(constant)
        factors.append(factor)
    return torch.linalg.multi_dot([*reversed(factors), matrix])


def build_parameter_groups(
    model: nn.Module,
    learning_rate: float,
    backbone_lr_factor: float,
    base_groups: Sequence[Mapping[str, Any]] | None = None,
) -> list[dict[str, Any]]:
    """Build optimizer parameter groups in which timm backbones have a scaled learning rate.

    Args:
        model: Any module.
        learning_rate: The learning rate of a base group that has no "lr".
        backbone_lr_factor: The factor for the learning rate of the parameters inside a `TimmBackbone`.
        base_groups: The groups to split, with their options. The default is one group of all trainable parameters.

    Returns:
        For each base group, its other parameters and then its backbone parameters, without empty groups. Optimizer
        states in checkpoints depend on this order.
    """
    if base_groups is None:
        base_groups = [{"params": [parameter for parameter in model.parameters() if parameter.requires_grad]}]
    backbone_parameters: set[nn.Parameter] = set()
    for module in model.modules():
        if isinstance(module, TimmBackbone):
            backbone_parameters.update(module.parameters())

    groups = []
    for base_group in base_groups:
        base_lr = base_group.get("lr", learning_rate)
        outside_backbone = [parameter for parameter in base_group["params"] if parameter not in backbone_parameters]
        inside_backbone = [parameter for parameter in base_group["params"] if parameter in backbone_parameters]
        groups.append({**base_group, "params": outside_backbone, "lr": base_lr})
        groups.append({**base_group, "params": inside_backbone, "lr": base_lr * backbone_lr_factor})
    return [group for group in groups if group["params"]]
