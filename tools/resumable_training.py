"""The training loop of the tools that do not use Detectron2's trainer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from deepbox_d2.errors import check_output_suffix
from deepbox_d2.files import write_atomically

CHECKPOINT_PERIOD = 100


def train_resumably(
    network: nn.Module,
    scheduler: torch.optim.lr_scheduler.OneCycleLR,
    compute_loss: Callable[[np.random.Generator], Tensor],
    output_path: Path,
    save_output: Callable[[], None],
) -> None:
    """Train to the end of a schedule, resuming from the checkpoint of an interrupted run if there is one.

    Args:
        network: the module to train.
        scheduler: provides the optimizer and the number of steps.
        compute_loss: samples a batch and returns its scalar loss. Its generator is seeded with the step index, so a
            resumed run samples the same batches.
        output_path: the final weights file. The checkpoint is beside it until that is written.
        save_output: writes `output_path`.
    """
    check_output_suffix(output_path, "the weights are written as safetensors", ".safetensors")
    optimizer = scheduler.optimizer
    checkpointables: dict[str, Any] = {"network": network, "optimizer": optimizer, "schedule": scheduler}
    checkpoint_path = output_path.with_suffix(f".{scheduler.total_steps}.partial")
    if checkpoint_path.exists():
        for name, state_dict in torch.load(checkpoint_path, weights_only=True).items():
            checkpointables[name].load_state_dict(state_dict)

    progress_bar = trange(scheduler.last_epoch, scheduler.total_steps, mininterval=5)
    for step in progress_bar:
        loss = compute_loss(np.random.default_rng(step))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        progress_bar.set_postfix(loss=loss.item(), refresh=False)
        if (step + 1) % CHECKPOINT_PERIOD == 0:
            checkpoint = {name: checkpointable.state_dict() for name, checkpointable in checkpointables.items()}
            with write_atomically(checkpoint_path) as temporary_path:
                torch.save(checkpoint, temporary_path)
    save_output()
    checkpoint_path.unlink(missing_ok=True)
