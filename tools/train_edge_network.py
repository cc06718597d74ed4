#!/usr/bin/env python
"""Train the edge network of the Edge Boxes proposer on BSDS500. Run it again to resume."""

import argparse
from pathlib import Path

import numpy as np
import scipy.io
import torch
import torch.nn.functional as F
from resumable_training import train_resumably
from torch import Tensor

from deepbox_d2.images import read_image
from deepbox_d2.proposers.edge_network import EDGE_NETWORK_KIND, EdgeNetwork
from deepbox_d2.weights import save_weights

CROP_SIZE = 192
CROP_SCALE_RANGE = (0.9, 1.65)  # a crop's side before resizing, as a multiple of CROP_SIZE
BRIGHTNESS_RANGE = (0.5, 1.25)
FLIP_PROBABILITY = 0.5
ROTATION_PROBABILITY = 0.25
BATCH_SIZE = 8
LEARNING_RATE = 4e-3
BACKBONE_LR_FACTOR = 0.25
WARMUP_FRACTION = 0.1
INITIAL_EDGE_LOGIT = -2.5
EDGE_WEIGHT = 4.0  # raises confident edges to the magnitude that the default thresholds of Edge Boxes assume


def load_bsds_samples(bsds_directory: Path) -> list[Tensor]:
    """Return a uint8 Tensor[4, H, W] per image: RGB, then the fraction of annotators who marked a boundary, 0-255."""
    samples = []
    for image_path in sorted(bsds_directory.glob("images/*/*.jpg")):
        labels_path = bsds_directory / "groundTruth" / image_path.parent.name / f"{image_path.stem}.mat"
        annotations = scipy.io.loadmat(labels_path)["groundTruth"].ravel()
        boundary_fraction = np.mean([annotation["Boundaries"][0, 0] for annotation in annotations], axis=0)
        sample = np.dstack([read_image(image_path), np.uint8(boundary_fraction * 255)])
        samples.append(torch.from_numpy(sample).permute(2, 0, 1))
    if not samples:
        raise SystemExit(
            f"{bsds_directory}: no images/*/*.jpg. Pass the directory that contains BSDS500's images and groundTruth."
        )
    return samples


def sample_crop(sample: Tensor, rng: np.random.Generator) -> Tensor:
    """Return a randomly augmented crop of a sample, as a float Tensor[4, CROP_SIZE, CROP_SIZE]."""
    height, width = sample.shape[1:]
    side_length = int(CROP_SIZE * rng.uniform(*CROP_SCALE_RANGE))
    top = rng.integers(height - side_length + 1)
    left = rng.integers(width - side_length + 1)
    crop = sample[None, :, top : top + side_length, left : left + side_length].float()
    crop = F.interpolate(crop, (CROP_SIZE, CROP_SIZE), mode="bilinear", antialias=True)[0]
    crop[3] = (crop[3] * side_length / CROP_SIZE).clamp(max=255)  # preserves a boundary's sum per unit of length
    if rng.random() < FLIP_PROBABILITY:
        crop = crop.flip(2)
    if rng.random() < ROTATION_PROBABILITY:
        crop = crop.rot90(int(rng.integers(4)), (1, 2))
    crop[:3] = (crop[:3] * rng.uniform(*BRIGHTNESS_RANGE)).clamp(max=255)
    return crop


def train_edge_network(bsds_directory: Path, output_path: Path, step_count: int) -> None:
    samples = load_bsds_samples(bsds_directory)
    torch.manual_seed(0)
    network = EdgeNetwork(pretrained=True)
    torch.nn.init.constant_(network.predictor.bias, INITIAL_EDGE_LOGIT)  # type: ignore[arg-type]
    decoder_parameters = [parameter for name, parameter in network.named_parameters() if not name.startswith("trunk.")]
    optimizer = torch.optim.AdamW([{"params": network.trunk.parameters()}, {"params": decoder_parameters}])
    learning_rates = [LEARNING_RATE * BACKBONE_LR_FACTOR, LEARNING_RATE]
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rates, step_count, pct_start=WARMUP_FRACTION)

    def compute_loss(rng: np.random.Generator) -> Tensor:
        sample_indices = rng.integers(len(samples), size=BATCH_SIZE)
        batch = torch.stack([sample_crop(samples[index], rng) for index in sample_indices])
        images = batch[:, :3].contiguous(memory_format=torch.channels_last)
        gt_edges = batch[:, 3] / 255
        return F.binary_cross_entropy_with_logits(network(images), gt_edges, pos_weight=torch.tensor(EDGE_WEIGHT))

    def save_output() -> None:
        schedule = f"{step_count} steps of {BATCH_SIZE} crops of {CROP_SIZE} px, AdamW, one cycle"
        card = {
            "kind": EDGE_NETWORK_KIND,
            "architecture": network.architecture,
            "data": f"BSDS500 (Arbeláez et al.), {len(samples)} images, from timm's ImageNet weights",
            "recipe": f"tools/train_edge_network.py: {schedule}",
        }
        save_weights(output_path, network.state_dict(), card, half=True)

    train_resumably(network, scheduler, compute_loss, output_path, save_output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bsds", type=Path, help="the directory that contains images/ and groundTruth/")
    parser.add_argument("output", type=Path, help="a .safetensors file")
    parser.add_argument("--steps", type=int, default=2400)
    arguments = parser.parse_args()
    train_edge_network(arguments.bsds, arguments.output, arguments.steps)


if __name__ == "__main__":
    main()
