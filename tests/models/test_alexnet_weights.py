import cv2
import numpy as np
import pytest
import torch
import torchvision
from helpers import encode_caffemodel
from torch import nn

from deepbox_d2 import InputError
from deepbox_d2.models.backbones.alexnet import DeepBoxConvNet
from deepbox_d2.models.backbones.alexnet_weights import AlexNetWeights
from deepbox_d2.models.paper.crop_deepbox import CropDeepBox
from deepbox_d2.ops.preprocessing import normalize_images

IMAGE = torch.randint(256, (1, 3, 227, 227), dtype=torch.uint8)
TINY_CAFFENET_SHAPES = {
    "conv1": (8, 3, 11, 11),
    "conv2": (12, 4, 5, 5),
    "conv3": (16, 12, 3, 3),
    "conv4": (16, 8, 3, 3),
    "conv5": (10, 8, 3, 3),
    "fc6": (20, 360),
    "fc7": (20, 20),
}
POOL = 'type: "Pooling" pooling_param { pool: MAX kernel_size: 3 stride: 2 }'
NORM = 'type: "LRN" lrn_param { local_size: 5 alpha: 0.0001 beta: 0.75 }'


def build_prototxt():
    layers = []
    for name, shape in TINY_CAFFENET_SHAPES.items():
        if name.startswith("conv"):
            geometry = "stride: 4" if name == "conv1" else f"pad: {shape[2] // 2} group: {1 if name == 'conv3' else 2}"
            kind = f'"Convolution" convolution_param {{ num_output: {shape[0]} kernel_size: {shape[2]} {geometry} }}'
        else:
            kind = f'"InnerProduct" inner_product_param {{ num_output: {shape[0]} }}'
        next_layers = {"conv1": [POOL, NORM], "conv2": [POOL, NORM], "conv5": [POOL]}.get(name, [])
        layers += [
            (name, f"type: {kind}"),
            *((f"{name}_{n}", layer) for n, layer in enumerate(['type: "ReLU"', *next_layers])),
        ]
    bottoms = ["data", *(name for name, _ in layers)]
    return 'input: "data"\n' + "\n".join(
        f'layer {{ name: "{name}" bottom: "{bottom}" top: "{name}" {body} }}'
        for (name, body), bottom in zip(layers, bottoms, strict=False)
    )


@pytest.fixture
def caffenet():
    state_dict = {}
    for name, shape in TINY_CAFFENET_SHAPES.items():
        state_dict[f"{name}.weight"] = torch.randn(shape) * (2 / np.prod(shape[1:])) ** 0.5
        state_dict[f"{name}.bias"] = torch.randn(shape[0])
    return state_dict


@torch.no_grad()
def compute_fc7(source):
    weights = AlexNetWeights.read(str(source))
    channels = weights.get_layer_widths("conv1", "conv2", "conv3", "conv4", "conv5")
    network = CropDeepBox("alexnet", channels, *weights.get_layer_widths("fc7"), 227, 16, weights.layout).eval()
    weights.load_into(network.trunk, network.head)
    return network.head(network.trunk.extract_features(normalize_images(IMAGE)))


@pytest.mark.skipif(not hasattr(cv2.dnn, "readNetFromCaffe"), reason="OpenCV 5 has no Caffe importer")
@pytest.mark.parametrize("name", ["new.caffemodel", "old.caffemodel", "converted.pth"])
def test_caffenet_matches_opencv_caffe_importer(caffenet, tmp_path, name):
    (tmp_path / "deploy.prototxt").write_text(build_prototxt())
    (tmp_path / "new.caffemodel").write_bytes(encode_caffemodel(caffenet, (100, 1, 7)))
    (tmp_path / "old.caffemodel").write_bytes(encode_caffemodel(caffenet, (2, 4, 6)))
    torch.save(caffenet, tmp_path / "converted.pth")
    model = tmp_path / (name if name.endswith("caffemodel") else "new.caffemodel")
    reference = cv2.dnn.readNetFromCaffe(str(tmp_path / "deploy.prototxt"), str(model))
    reference.setInput(IMAGE.flip(1).numpy() - np.float32([102.9801, 115.9465, 122.7717])[:, None, None])
    expected = reference.forward()
    assert expected.max() > 1
    np.testing.assert_allclose(compute_fc7(tmp_path / name), expected, rtol=1e-3, atol=1e-3)


def test_torchvision_weights_match_reference_from_file_and_by_name(tmp_path, monkeypatch):
    reference = torchvision.models.alexnet().eval().requires_grad_(False)
    file = tmp_path / "hub/checkpoints" / torchvision.models.AlexNet_Weights.IMAGENET1K_V1.url.rpartition("/")[2]
    file.parent.mkdir(parents=True)
    torch.save(reference.state_dict(), file)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    reference.classifier[-1] = nn.Identity()
    for source in (file, "torchvision"):
        torch.testing.assert_close(compute_fc7(source), reference(normalize_images(IMAGE)))


def test_deepbox_convnet_loads_only_first_two_convolutions(caffenet, tmp_path):
    torch.save(caffenet, tmp_path / "a.pth")
    backbone = DeepBoxConvNet((8, 12))
    AlexNetWeights.read(str(tmp_path / "a.pth")).load_into(backbone, nn.Identity())
    assert backbone.conv2.weight.equal(caffenet["conv2.weight"])


def test_shipped_convolutions_are_rejected_for_alexnet():
    with pytest.raises(InputError, match="convolutions: has no conv3, conv4, conv5"):
        compute_fc7("convolutions")


@pytest.mark.parametrize("name", ["a.caffemodel", "a.pth", "a.safetensors"])
def test_truncated_file_error_names_file(caffenet, tmp_path, name):
    (tmp_path / name).write_bytes(encode_caffemodel(caffenet, (100, 1, 7))[:5000])
    with pytest.raises(InputError, match=name):
        AlexNetWeights.read(str(tmp_path / name))
