import copy

import pytest
import torch
from detectron2.modeling import build_model
from helpers import NO_DETECTOR, TINY_PLUS_OVERRIDES

from deepbox_d2 import InputError
from deepbox_d2.plugin.engine.solver import build_optimizer
from deepbox_d2.plugin.main import prepare


def test_sgd_matches_unfused_sgd_on_channels_last_weights(build_config, tmp_path):
    cfg = build_config(tmp_path, "SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 0.1)
    actual = torch.nn.Conv2d(3, 4, 3, bias=False).to(memory_format=torch.channels_last)
    expected = copy.deepcopy(actual)
    images = torch.randn(2, 3, 8, 8)
    unfused = torch.optim.SGD(expected.parameters(), 0.1, cfg.SOLVER.MOMENTUM, weight_decay=cfg.SOLVER.WEIGHT_DECAY)
    for layer, optimizer in [(actual, build_optimizer(cfg, actual)), (expected, unfused)] * 3:
        optimizer.zero_grad()
        layer(images).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(actual.weight, expected.weight)


def test_build_optimizer_scales_backbone_learning_rate(build_config, tmp_path):
    cfg = build_config(tmp_path, *TINY_PLUS_OVERRIDES, *NO_DETECTOR, "SOLVER.BIAS_LR_FACTOR", 1.0)
    model = build_model(cfg)
    learning_rates = {
        parameter: group["lr"] for group in build_optimizer(cfg, model).param_groups for parameter in group["params"]
    }
    for name, parameter in model.proposal_generator.network.named_parameters():
        factor = cfg.MODEL.DEEPBOX.PLUS.TRUNK_LR_FACTOR if name.startswith("trunk.") else 1
        assert learning_rates[parameter] == cfg.SOLVER.BASE_LR * factor, name


def test_residual_branches_of_randomly_initialized_resnet_train(build_config, tmp_path):
    cfg = build_config(tmp_path, *TINY_PLUS_OVERRIDES, *NO_DETECTOR)
    backbone = build_model(cfg).proposal_generator.network.trunk
    optimizer = torch.optim.SGD(backbone.parameters(), 0.1)
    for _ in range(2):  # the first step makes the last layer of each branch nonzero
        optimizer.zero_grad()
        sum(level.square().mean() for level in backbone(torch.randn(2, 3, 64, 64))).backward()
        optimizer.step()
    assert [name for name, parameter in backbone.named_parameters() if not parameter.grad.any()] == []


def test_training_rejects_frozen_random_backbone_layers(build_config, tmp_path):
    with pytest.raises(InputError, match="FROZEN_STRIDE would keep layers random"):
        prepare(build_config(tmp_path, *TINY_PLUS_OVERRIDES, "MODEL.DEEPBOX.PLUS.FROZEN_STRIDE", 8))
