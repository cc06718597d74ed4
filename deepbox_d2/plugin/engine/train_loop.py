"""Training one stage with Detectron2's trainer."""

from collections.abc import Callable, Sequence

import torch
from detectron2.engine import default_writers, hooks
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ...errors import InputError
from ...files import compute_digest
from ..data.build import build_train_loader
from ..data.proposal_pools import Split
from .checkpoint import Checkpoint, CheckpointMetadata, DeepBoxCheckpointer
from .checkpoint_directory import FINAL_CHECKPOINT_NAME
from .checkpoint_retention import CheckpointRetention, copy_final_checkpoint
from .hooks import BroadcastBuffersHook, CheckpointHook, IntermediateEvalHook
from .solver import build_optimizer
from .stages import Stage
from .trainers import MixedPrecisionTrainer, Trainer

LEARNING_RATE_HINT = "Train again in another OUTPUT_DIR, with a lower SOLVER.BASE_LR or more SOLVER.WARMUP_ITERS."
_SEED_MODULUS = 2**31


def train_stage(
    stage: Stage,
    model: nn.Module,
    splits: Sequence[Split],
    metadata: CheckpointMetadata,
    resume_checkpoint: Checkpoint | None,
    evaluate_model: Callable[[int], object],
    retention: CheckpointRetention,
) -> None:
    """Train `model` until the stage's final checkpoint is written, or raise `InputError` if it diverges.

    Args:
        stage: The schedule and the output directory.
        model: A meta-architecture that returns a dict of losses in training mode.
        splits: The training datasets with their proposal pools.
        metadata: The metadata to store in each checkpoint.
        resume_checkpoint: A checkpoint of this stage to continue from, or None to start at iteration 0.
        evaluate_model: Called with the number of completed iterations every TEST.EVAL_PERIOD iterations, except
            after the last one.
        retention: Deletes surplus checkpoints.
    """
    cfg = stage.cfg
    start_iteration = resume_checkpoint.iteration_count if resume_checkpoint else 0
    if cfg.SEED >= 0:
        # Each stage, rank and restart has its own seed, so that none repeats the batches of another.
        seed_digest = compute_digest([cfg.SEED, stage.name, comm.get_rank(), start_iteration])
        seed_all_rng(int(seed_digest, 16) % _SEED_MODULUS)

    trainer = _build_trainer(stage, model, splits)
    checkpointer = DeepBoxCheckpointer(model, stage.output_directory, metadata=metadata, trainer=trainer)

    def evaluate_current_iteration() -> None:
        evaluate_model(trainer.iter + 1)

    trainer.register_hooks(
        [
            hooks.IterationTimer(),
            hooks.LRScheduler(trainer.optimizer, build_lr_scheduler(cfg, trainer.optimizer)),
            BroadcastBuffersHook(model, cfg.TEST.EVAL_PERIOD),
            # Every evaluation has a checkpoint, so that the best weights can be kept.
            CheckpointHook(checkpointer, [cfg.SOLVER.CHECKPOINT_PERIOD, cfg.TEST.EVAL_PERIOD], retention),
            IntermediateEvalHook(cfg.TEST.EVAL_PERIOD, evaluate_current_iteration),
        ]
    )
    if comm.is_main_process():
        writers = default_writers(str(stage.output_directory), cfg.SOLVER.MAX_ITER)
        trainer.register_hooks([hooks.PeriodicWriter(writers)])

    if resume_checkpoint:  # after the hooks are registered, because the trainer restores the scheduler through its hook
        checkpointer.load(str(resume_checkpoint.path))
        if resume_checkpoint.path.name == FINAL_CHECKPOINT_NAME and comm.is_main_process():
            copy_final_checkpoint(resume_checkpoint)
    try:
        trainer.train(start_iteration, cfg.SOLVER.MAX_ITER)
    except FloatingPointError as error:
        raise InputError(
            f"Stage {stage.name} diverged at iteration {trainer.iter}, with a base learning rate of "
            f"{cfg.SOLVER.BASE_LR:g}: {str(error).rstrip('.')}. {LEARNING_RATE_HINT}"
        ) from None
    comm.synchronize()


def _build_trainer(stage: Stage, model: nn.Module, splits: Sequence[Split]) -> Trainer:
    cfg = stage.cfg
    parallel_model = model
    if comm.get_world_size() > 1:
        # Detectron2's `create_ddp_model` always sets `device_ids`, which PyTorch rejects for a model on the CPU.
        device_ids = [torch.cuda.current_device()] if next(model.parameters()).is_cuda else None
        parallel_model = DistributedDataParallel(model, device_ids=device_ids, broadcast_buffers=False)
    optimizer = build_optimizer(cfg, model)
    data_loader = build_train_loader(cfg, stage.name, splits)

    # Hard example mining casts weights under `no_grad`. Autocast's cache would reuse those casts for the loss, and
    # the weights would get no gradient.
    torch.set_autocast_cache_enabled(not cfg.SOLVER.AMP.ENABLED)
    trainer_class = MixedPrecisionTrainer if cfg.SOLVER.AMP.ENABLED else Trainer
    return trainer_class(parallel_model, data_loader, optimizer)
