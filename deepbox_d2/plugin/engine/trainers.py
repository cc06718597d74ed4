"""Detectron2's trainers, with divergence reported as an input error on every rank."""

import logging
import math
from collections.abc import Mapping
from statistics import fmean

from detectron2.engine import AMPTrainer, SimpleTrainer, TrainerBase
from detectron2.utils import comm
from torch import Tensor

from ...distributed import all_gather_objects
from ...errors import InputError

# `TrainerBase.train` logs each exception with its traceback before it reraises it. These are reported in one line.
_REPORTED_ERRORS = (FloatingPointError, InputError, OSError)


class Trainer(SimpleTrainer):
    """A `SimpleTrainer` that raises `FloatingPointError` on every rank, instead of rank 0 only, when it diverges."""

    def train(self, start_iter: int, max_iter: int) -> None:
        base_logger = logging.getLogger(TrainerBase.__module__)
        base_logger.addFilter(_is_unreported)
        try:
            super().train(start_iter, max_iter)
        finally:
            base_logger.removeFilter(_is_unreported)

    def _write_metrics(self, loss_dict: Mapping[str, Tensor], data_time: float) -> None:
        local_losses = {name: loss.item() for name, loss in loss_dict.items()}
        rank_losses, data_times = zip(*all_gather_objects((local_losses, data_time)), strict=True)
        for losses in rank_losses:
            for name, loss in losses.items():
                if not math.isfinite(loss):
                    raise FloatingPointError(f"{name} is {loss}")
        if not comm.is_main_process():
            return
        mean_losses = {name: fmean(losses[name] for losses in rank_losses) for name in local_losses}
        self.storage.put_scalar("data_time", max(data_times))
        self.storage.put_scalar("total_loss", sum(mean_losses.values()))
        if len(mean_losses) > 1:
            self.storage.put_scalars(**mean_losses)


class MixedPrecisionTrainer(Trainer, AMPTrainer):
    """A `Trainer` with the step of `AMPTrainer`."""


def _is_unreported(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], _REPORTED_ERRORS))
