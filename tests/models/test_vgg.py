from types import SimpleNamespace

import pytest
import safetensors.torch
import timm
import torch

from deepbox_d2 import InputError
from deepbox_d2.models.backbones.vgg import VGG16ConvNet, VGG16Head, load_imagenet_weights


@torch.no_grad()
def test_activations_match_timm(tmp_path):
    reference, path = timm.create_model("vgg16").eval(), tmp_path / "vgg16.safetensors"
    for name, value in reference.named_parameters():
        if name.endswith("bias"):
            value.normal_(std=0.01)
    safetensors.torch.save_file(reference.state_dict(), path)
    backbone, head = VGG16ConvNet().eval(), VGG16Head().eval()
    load_imagenet_weights(backbone, head, str(path))
    with pytest.raises(InputError, match="shapes differ in features.0.weight"):
        load_imagenet_weights(VGG16ConvNet((8, 8, 8, 8, 8)), head, str(path))
    path.unlink()

    images = torch.randn(1, 3, 224, 224)
    conv5_3 = reference.features[:-1](images)
    torch.testing.assert_close(backbone(images), conv5_3)
    pool5 = reference.features[-1](conv5_3)
    torch.testing.assert_close(head(pool5), reference.pre_logits(pool5).flatten(1))


@torch.no_grad()
def test_truncated_fc6_is_best_low_rank_approximation(monkeypatch):
    backbone, full_head, factorized_head = VGG16ConvNet((4,) * 5), VGG16Head(196, 24), VGG16Head(196, 24, rank=6)
    state_dict = {f"pre_logits.fc{n}.bias": torch.randn(24) for n in (1, 2)} | backbone.state_dict()
    state_dict |= {
        "pre_logits.fc1.weight": torch.randn(24, 4, 7, 7),
        "pre_logits.fc2.weight": torch.randn(24, 24, 1, 1),
    }
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: SimpleNamespace(state_dict=lambda: state_dict))
    for head in (full_head, factorized_head):
        load_imagenet_weights(backbone, head, "tiny")
    left_vectors, singular_values, right_vectors = torch.linalg.svd(full_head.fc6.weight, full_matrices=False)
    full_head.fc6.weight[:] = left_vectors[:, :6] * singular_values[:6] @ right_vectors[:6]
    pooled = torch.randn(5, 4, 7, 7)
    torch.testing.assert_close(factorized_head.eval()(pooled), full_head.eval()(pooled), atol=1e-2, rtol=1e-3)


def test_first_two_blocks_are_frozen():
    frozen = [not layer.weight.requires_grad for layer in VGG16ConvNet((8,) * 5).features if hasattr(layer, "weight")]
    assert frozen == [True] * 4 + [False] * 9
