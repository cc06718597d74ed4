from torch import nn

from deepbox_d2.models.backbones.timm_backbone import TimmBackbone
from deepbox_d2.training.muon import build_parameter_groups


def test_parameter_groups_scale_backbone_learning_rate():
    backbone, head = TimmBackbone("test_resnet", frozen_stride=8), nn.Linear(4, 4)
    head_group, backbone_group = build_parameter_groups(nn.Sequential(backbone, head), 1.0, backbone_lr_factor=0.25)
    assert (head_group["lr"], backbone_group["lr"]) == (1.0, 0.25)
    assert set(head_group["params"]) == set(head.parameters())
    assert set(backbone_group["params"]) == {
        parameter for parameter in backbone.parameters() if parameter.requires_grad
    }


def test_parameter_groups_keep_order_and_options_of_base_groups():
    head = nn.Linear(4, 4)
    base_groups = [{"params": [head.bias], "lr": 2.0, "weight_decay": 0.0}, {"params": [head.weight]}]
    groups = build_parameter_groups(head, 1.0, 0.25, base_groups)
    assert [(group["lr"], group.get("weight_decay")) for group in groups] == [(2.0, 0.0), (1.0, None)]
