"""The training hooks that differ from Detectron2's."""

from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.engine import HookBase, hooks
from detectron2.utils import comm
from torch import nn

from .checkpoint import DeepBoxCheckpointer
from .checkpoint_directory import FINAL_CHECKPOINT_NAME, get_periodic_path
from .checkpoint_retention import CheckpointRetention


class CheckpointHook(HookBase):
    """Writes a checkpoint periodically and after the last iteration, and then deletes surplus ones.

    At the last iteration, Detectron2's `PeriodicCheckpointer` may write a numbered checkpoint before the final one.
    A run that is terminated between the two would have no iteration to resume and no final checkpoint.

    Args:
        checkpointer: Writes the checkpoints.
        periods: A checkpoint is written after every multiple of each of these iteration counts, except of 0.
        retention: Deletes the checkpoints.
    """

    def __init__(
        self, checkpointer: DeepBoxCheckpointer, periods: Sequence[int], retention: CheckpointRetention
    ) -> None:
        self._checkpointer = checkpointer
        self._periods = [period for period in periods if period > 0]
        self._retention = retention

    def after_step(self) -> None:
        iteration_count = self.trainer.iter + 1
        directory = Path(self._checkpointer.save_dir)
        if iteration_count == self.trainer.max_iter:
            self._save_checkpoint(directory / FINAL_CHECKPOINT_NAME)
        elif any(iteration_count % period == 0 for period in self._periods):
            self._save_checkpoint(get_periodic_path(directory, iteration_count))

    def _save_checkpoint(self, path: Path) -> None:
        # The loss was computed before the last update, so it does not show whether that update overflowed.
        for name, parameter in self._checkpointer.model.named_parameters():
            if not parameter.isfinite().all():
                raise FloatingPointError(f"{name} is not finite")
        if comm.is_main_process():
            self._checkpointer.save(path.stem, iteration=self.trainer.iter)
            self._retention.prune_checkpoints(path)


class IntermediateEvalHook(hooks.EvalHook):
    """An `EvalHook` that does not evaluate after the last iteration. `TrainingRun` does, once all stages are done."""

    def after_train(self) -> None:
        del self._func  # as in the base class: the function refers to the trainer, which is a reference cycle


class BroadcastBuffersHook(HookBase):
    """Copies the buffers of rank 0 to all ranks before each evaluation and after the last iteration.

    Each rank accumulates its own batch normalization statistics, and checkpoints store those of rank 0.

    Args:
        model: The model whose buffers are copied.
        eval_period: The number of iterations between evaluations, or 0 for none.
    """

    def __init__(self, model: nn.Module, eval_period: int) -> None:
        self._model = model
        self._eval_period = eval_period

    def after_step(self) -> None:
        iteration_count = self.trainer.iter + 1
        is_last = iteration_count == self.trainer.max_iter
        will_evaluate = self._eval_period > 0 and iteration_count % self._eval_period == 0
        if comm.get_world_size() > 1 and (is_last or will_evaluate):
            for buffer in self._model.buffers():
                torch.distributed.broadcast(buffer, 0)
