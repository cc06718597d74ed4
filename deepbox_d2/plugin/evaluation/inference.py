"""Running a model on a test dataset."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.evaluation import DatasetEvaluator, inference_context
from detectron2.utils import comm
from torch import nn
from tqdm import tqdm

from ...distributed import get_local_cpu_count
from ...models.device import get_device_lock
from ...ops.threads import map_in_thread_pool

_PROGRESS_INTERVAL_SECONDS = 5


def run_inference(
    model: nn.Module,
    model_inputs: Sequence[dict[str, Any]],
    evaluator: DatasetEvaluator,
    batch_size: int,
    description: str,
) -> dict[str, Any]:
    """Run a model on every image and evaluate its outputs. Every rank must call it.

    Unlike Detectron2's `inference_on_dataset`, it runs batches in parallel, each on one CPU thread, so the results do
    not depend on the number of CPUs or ranks.

    Args:
        model: it runs in eval mode, and its previous mode is restored afterwards.
        model_inputs: the model's input for each image index, such as the `dataset` of a test loader.
        evaluator: its `process` is called from several threads.
        batch_size: the number of images per forward pass.
        description: the label of the progress bar.

    Returns:
        The evaluator's results on the main process, and an empty dict on other ranks.
    """
    device = next(model.parameters()).device

    def process_batch(image_indices: range) -> None:
        inputs = [model_inputs[index] for index in image_indices]
        with torch.no_grad(), get_device_lock(device):
            outputs = model(inputs)
        evaluator.process(inputs, outputs)

    all_indices = range(len(model_inputs))
    batches = [all_indices[start : start + batch_size] for start in all_indices[::batch_size]]
    local_batches = batches[comm.get_rank() :: comm.get_world_size()]

    evaluator.reset()
    with inference_context(model), map_in_thread_pool(process_batch, local_batches, get_local_cpu_count()) as completed:
        progress_bar = tqdm(
            completed,
            desc=description,
            total=len(local_batches),
            mininterval=_PROGRESS_INTERVAL_SECONDS,
            disable=not comm.is_main_process(),
        )
        for _ in progress_bar:
            pass
    return evaluator.evaluate() or {}
