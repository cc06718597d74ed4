#!/usr/bin/env python
"""Pretrain DeepBox's two convolutions to predict an ImageNet network's features. Run it again to resume.

The dataset's labels are not used.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from resumable_training import train_resumably
from torch import Tensor, nn

from deepbox_d2.images import read_image
from deepbox_d2.models.backbones.alexnet import DeepBoxConvNet
from deepbox_d2.models.backbones.alexnet_weights import CONVOLUTIONS_KIND
from deepbox_d2.ops.preprocessing import normalize_images, resize_image
from deepbox_d2.plugin.data.datasets import load_dataset
from deepbox_d2.training.muon import Muon
from deepbox_d2.weights import save_weights

TEACHER_CROP_SIZE = 192
TEACHER_OFFSET = 9  # conv2's first cell is centered on this pixel, and the teacher's on pixel 0
TEACHER_FEATURE_INDICES = (2, 3)  # strides 8 and 16
CROP_SIZE = TEACHER_CROP_SIZE + 2 * TEACHER_OFFSET + 1
CROP_FRACTION_RANGE = (0.4, 1.0)  # of an image's shorter side
FLIP_PROBABILITY = 0.5
BATCH_SIZE = 8
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
WARMUP_FRACTION = 0.05


class Student(nn.Module):
    """The backbone, with a temporary readout head for each of the teacher's two feature maps."""

    def __init__(self, teacher_channels: Sequence[int]) -> None:
        super().__init__()
        self.trunk = DeepBoxConvNet()  # the attribute name is a checkpoint key
        channel_count = self.trunk.conv2.out_channels
        stride_8_readout = nn.Conv2d(channel_count, teacher_channels[0], 1)
        stride_16_readout = nn.Sequential(
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(channel_count, channel_count, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(channel_count, teacher_channels[1], 1),
        )
        self.readouts = nn.ModuleList([stride_8_readout, stride_16_readout])

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.trunk.extract_features(images)
        return [readout(features) for readout in self.readouts]


def compute_distillation_loss(predictions: Sequence[Tensor], teacher_features: Sequence[Tensor]) -> Tensor:
    """Return the mean squared error against the teacher's features, standardized per channel."""
    losses = []
    for prediction, features in zip(predictions, teacher_features, strict=True):
        height, width = features.shape[2:]
        target = F.batch_norm(features, None, None, training=True)
        losses.append(F.mse_loss(prediction[:, :, :height, :width], target))
    return torch.stack(losses).mean()


def sample_batch(image_paths: Sequence[Path], rng: np.random.Generator) -> Tensor:
    """Return normalized random square crops, Tensor[BATCH_SIZE, 3, CROP_SIZE, CROP_SIZE]."""
    crops = []
    for index in rng.integers(len(image_paths), size=BATCH_SIZE):
        image = torch.from_numpy(read_image(image_paths[index])).permute(2, 0, 1)
        height, width = image.shape[1:]
        side_length = round(min(height, width) * rng.uniform(*CROP_FRACTION_RANGE))
        top = rng.integers(height - side_length + 1)
        left = rng.integers(width - side_length + 1)
        crop = resize_image(image[:, top : top + side_length, left : left + side_length], (CROP_SIZE, CROP_SIZE))
        crops.append(crop.flip(3) if rng.random() < FLIP_PROBABILITY else crop)
    return normalize_images(torch.cat(crops)).contiguous(memory_format=torch.channels_last)


def pretrain_convolutions(dataset_name: str, output_path: Path, teacher_name: str, step_count: int) -> None:
    image_paths = load_dataset(dataset_name).image_paths
    torch.manual_seed(0)
    teacher = timm.create_model(teacher_name, pretrained=True, features_only=True, out_indices=TEACHER_FEATURE_INDICES)
    teacher.eval()
    student = Student(teacher.feature_info.channels())  # type: ignore[union-attr, operator]
    nn.ModuleList([teacher, student]).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = Muon(student.parameters(), weight_decay=WEIGHT_DECAY)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, step_count, pct_start=WARMUP_FRACTION)

    def compute_loss(rng: np.random.Generator) -> Tensor:
        images = sample_batch(image_paths, rng)
        teacher_region = slice(TEACHER_OFFSET, TEACHER_OFFSET + TEACHER_CROP_SIZE)
        with torch.no_grad():
            teacher_features = teacher(images[:, :, teacher_region, teacher_region])
        return compute_distillation_loss(student(images), teacher_features)

    def save_output() -> None:
        schedule = f"{step_count} steps of {BATCH_SIZE} crops of {CROP_SIZE} px, Muon, one cycle"
        card = {
            "kind": CONVOLUTIONS_KIND,
            "data": {dataset_name: len(image_paths)},
            "initialisation": f"distilled from timm's {teacher_name}, without labels",
            "recipe": f"tools/pretrain_convolutions.py: {schedule}",
        }
        save_weights(output_path, student.trunk.state_dict(), card, half=True)

    train_resumably(student, scheduler, compute_loss, output_path, save_output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a registered dataset, such as voc_2007_trainval")
    parser.add_argument("output", type=Path, help="a .safetensors file")
    parser.add_argument("--teacher", default="mobilenetv3_large_100.ra_in1k", help="a timm model name")
    parser.add_argument("--steps", type=int, default=2400)
    arguments = parser.parse_args()
    pretrain_convolutions(arguments.dataset, arguments.output, arguments.teacher, arguments.steps)


if __name__ == "__main__":
    main()
