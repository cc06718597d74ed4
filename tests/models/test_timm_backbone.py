import pytest
import timm
import torch
from torch import nn

from deepbox_d2 import InputError
from deepbox_d2.models.backbones.timm_backbone import TimmBackbone
from deepbox_d2.models.plus.fpn import ConvBatchNorm, FeaturePyramid

IMAGES = torch.randn(2, 3, 64, 96)


@pytest.mark.parametrize("name", ["mobilenetv3_large_100", "resnet18", "tf_efficientnet_b0", "convnext_atto"])
def test_merging_and_folding_norms_preserves_features(name, monkeypatch):
    create_model, expected = timm.create_model, []

    def create_model_with_random_statistics(*arguments, **options):
        network = create_model(*arguments, **options)
        for norm in (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(values, 0.5, 1)
        expected.extend(network.eval()(IMAGES))
        return network

    monkeypatch.setattr(timm, "create_model", create_model_with_random_statistics)
    backbone = TimmBackbone(name).train()
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules())
    torch.testing.assert_close(backbone(IMAGES), expected, atol=1e-3, rtol=1e-3)

    network = nn.Sequential(backbone, FeaturePyramid(backbone.channels, (8, 12, 16)))
    network(IMAGES)  # updates the pyramid's batch norm statistics
    unfolded_features = network.eval()(IMAGES)
    for module in list(network.modules()):
        if isinstance(module, TimmBackbone | ConvBatchNorm):
            module.fold_layers()
    assert [level.shape for level in unfolded_features] == [(2, 8, 8, 12), (2, 12, 4, 6), (2, 16, 2, 3)]
    torch.testing.assert_close(network(IMAGES), unfolded_features, atol=1e-3, rtol=1e-3)


def test_frozen_stride_freezes_early_layers():
    backbone = TimmBackbone("resnet18", frozen_stride=8)
    assert {name.split(".")[1] for name, value in backbone.named_parameters() if value.requires_grad} == {
        "layer3",
        "layer4",
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "absent: cannot be read as a timm model"),
        ("vit_tiny_patch16_224", "strides"),
        ("swin_tiny_patch4_window7_224", "images of any size"),
    ],
)
def test_unsupported_backbone_is_rejected(name, message):
    with pytest.raises(InputError, match=message):
        TimmBackbone(name)


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "convnext_atto", "test_resnet", "hrnet_w18_small"])
def test_frozen_parameters_are_dependencies_of_frozen_levels(name):
    reference = TimmBackbone(name)
    sum(level.sum() for level in reference(IMAGES)[:2]).backward()
    expected = {key for key, parameter in reference.named_parameters() if parameter.grad is not None}
    backbone = TimmBackbone(name, frozen_stride=8)
    assert {key for key, parameter in backbone.named_parameters() if not parameter.requires_grad} == expected
