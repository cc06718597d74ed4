"""Train DeepBox+ with a dense head on the results of prepare_images.py and label_images.py. A rerun resumes."""

import math
import time
from collections import Counter
from pathlib import Path

import click
import torch
from teacher_labels import DETR_NAME, SAM_NAME
from torch.utils.data import DataLoader
from training_data import OpenWorldDataset

from deepbox_d2.distributed import get_usable_cpu_count
from deepbox_d2.files import write_atomically
from deepbox_d2.models.backbones.timm_backbone import TimmBackbone
from deepbox_d2.models.device import select_device
from deepbox_d2.models.plus.model import DeepBoxPlus
from deepbox_d2.models.precision import autocast_to, resolve_compute_dtype
from deepbox_d2.training.muon import Muon, build_parameter_groups
from deepbox_d2.training.plus_criterion import PlusCriterion
from deepbox_d2.training.plus_targets import PlusTargets
from deepbox_d2.weights import save_weights

_BACKBONE = "mobilenetv3_large_100.ra_in1k"
_FROZEN_STRIDE = 4
_WIDTHS = (64, 96, 128)
_HIDDEN_SIZES = (192, 256)
_TRAIN_SIZES = (448, 512, 576, 640)
# There is no pool, and an image has many objects, so the coarse head needs more generated boxes than by default.
_CRITERION = PlusCriterion(
    coarse_random_count=128, coarse_union_count=16, coarse_perturbed_gt_count=64, coarse_gammas=(0.5, 0.35, 0.2)
)
_WEIGHT_DECAY = 0.05
_WARMUP_STEP_COUNT = 100
_MAX_GRADIENT_NORM = 10.0
_LOG_PERIOD = 100
_CHECKPOINT_PERIOD = 500


def compute_lr_factor(step: int, step_count: int) -> float:
    """Linear warm-up, then cosine decay to 0."""
    return min(1, (step + 1) / _WARMUP_STEP_COUNT) * (1 + math.cos(math.pi * step / step_count)) / 2


@click.command(help=__doc__)
@click.argument("image_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("label_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_path", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--steps", "step_count", default=8000, show_default=True)
@click.option("--batch-size", default=64, show_default=True)
@click.option("--learning-rate", default=0.002, show_default=True)
@click.option("--backbone-lr-factor", default=0.1, show_default=True)
@click.option("--workers", "worker_count", default=max(1, get_usable_cpu_count() - 2), help="Data loader processes.")
def main(
    image_directory: Path,
    label_directory: Path,
    output_path: Path,
    step_count: int,
    batch_size: int,
    learning_rate: float,
    backbone_lr_factor: float,
    worker_count: int,
) -> None:
    dataset = OpenWorldDataset(image_directory, label_directory, _TRAIN_SIZES, batch_size)
    device = select_device()
    torch.set_float32_matmul_precision("high")
    torch.manual_seed(0)
    backbone = TimmBackbone(_BACKBONE, pretrained=True, frozen_stride=_FROZEN_STRIDE)
    network = DeepBoxPlus(backbone, _WIDTHS, _HIDDEN_SIZES, _TRAIN_SIZES, dense_head=True).to(device).train()
    parameter_groups = build_parameter_groups(network, learning_rate, backbone_lr_factor)
    optimizer = Muon(parameter_groups, weight_decay=_WEIGHT_DECAY, foreach=True)
    base_learning_rates = [group["lr"] for group in optimizer.param_groups]
    compute_dtype = resolve_compute_dtype(device)

    first_step, checkpoint_path = 0, output_path.with_suffix(".pth")
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location="cpu", weights_only=True)
        network.load_state_dict(checkpoint["network"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        first_step = checkpoint["step_count"]
    torch.manual_seed(first_step)  # also seeds the loader's processes, so that a resumed run sees new batches
    loader = DataLoader(dataset, batch_size=None, num_workers=worker_count, pin_memory=device.type == "cuda")

    start_time = time.perf_counter()
    for step, (images, targets) in zip(range(first_step, step_count), loader, strict=False):
        for group, base_learning_rate in zip(optimizer.param_groups, base_learning_rates, strict=True):
            group["lr"] = base_learning_rate * compute_lr_factor(step, step_count)
        images = images.to(device, non_blocking=True).permute(0, 3, 1, 2)
        targets = PlusTargets(*(field.to(device, non_blocking=True) for field in targets))
        with autocast_to(compute_dtype, device):
            losses = _CRITERION.compute_losses(network, images, targets)
        optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
        optimizer.step()

        if (step + 1) % _LOG_PERIOD == 0:
            loss_text = "  ".join(f"{name} {loss.item():.3f}" for name, loss in losses.items())
            print(f"step {step + 1}  {time.perf_counter() - start_time:.1f} s  {loss_text}", flush=True)
        if (step + 1) % _CHECKPOINT_PERIOD == 0:
            checkpoint = {"network": network.state_dict(), "optimizer": optimizer.state_dict(), "step_count": step + 1}
            with write_atomically(checkpoint_path) as temporary_path, temporary_path.open("wb") as file:
                torch.save(checkpoint, file)

    card = {
        "kind": network.kind,
        "architecture": network.get_architecture(),
        "data": Counter(file_name.partition("/")[0] for file_name in dataset.file_names),
        "classes": dataset.classes,
        "proposer": "learned",
        "initialisation": _BACKBONE,
        "teachers": [DETR_NAME, SAM_NAME],
        "earlier_classes": None,  # the teachers have seen objects of every kind, so no class counts as unseen
        "recipe": [f"{step_count} steps of {batch_size} images, MUON at {learning_rate:g}, cosine decay"],
    }
    save_weights(output_path, network.state_dict(), card, half=True)


if __name__ == "__main__":
    main()
