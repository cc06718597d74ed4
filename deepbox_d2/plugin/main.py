"""The entry point of tools/train_net.py and `deepbox train`."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import default_argument_parser
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.logger import setup_logger

from ..distributed import check_gpu_assignment, get_local_cpu_count, initialize_process_group
from ..errors import InputError
from ..ops.threads import set_cpu_limit
from .config.load import dump_config, load_config
from .engine.evaluation_run import EvaluationRun, prepare_evaluation_run
from .engine.launch import keep_freed_memory, launch_ranks, resolve_dist_url
from .engine.output_directory import lock_output_directory, save_config
from .engine.training_run import TrainingRun, prepare_training_run
from .evaluation.results import read_results

logger = logging.getLogger(__name__)


def prepare(
    cfg: CfgNode, eval_only: bool = False, resume: bool = False, world_size: int = 1
) -> TrainingRun | EvaluationRun:
    """Validate a run, build its model, and then precompute any missing proposal pools.

    Args:
        cfg: The result of `load_config`. It is not modified.
        eval_only: Whether to evaluate trained weights instead of training.
        resume: Whether to continue from the latest checkpoint in OUTPUT_DIR.
        world_size: The number of processes that will train.

    Returns:
        An object whose `run()` trains or evaluates, and whose `cfg` is the resolved, frozen config.
    """
    read_results(Path(cfg.OUTPUT_DIR))  # raises InputError if results.json is another program's file
    seed_all_rng(None if cfg.SEED < 0 else cfg.SEED + comm.get_rank())
    if eval_only:
        return prepare_evaluation_run(cfg)
    return prepare_training_run(cfg, resume, world_size)


def main(argv: Sequence[str] | None = None) -> None:
    """Train or evaluate, and exit with a message instead of a traceback on invalid input.

    Args:
        argv: The arguments of Detectron2's `default_argument_parser`. None reads `sys.argv`.
    """
    parser = default_argument_parser(
        epilog="docs/training.md describes the stages, and docs/configuration.md the config keys."
    )
    arguments = parser.parse_args(argv)
    if not arguments.config_file:
        parser.error("--config-file is required")
    if arguments.num_gpus < 1 or not 0 <= arguments.machine_rank < arguments.num_machines:
        parser.error("--num-gpus must be positive, and --machine-rank from 0 to less than --num-machines")

    if arguments.num_gpus * arguments.num_machines == 1:  # also the case of each process that torchrun starts
        _run_rank(arguments, "env://")
    else:
        _run_local_ranks(arguments)


@contextmanager
def _exit_on_input_error() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")


def _lock_for_training(cfg: CfgNode, arguments: Namespace, is_lock_owner: bool) -> AbstractContextManager[None]:
    """Lock OUTPUT_DIR in one process of a run. --eval-only overwrites nothing, so it may run during training."""
    if arguments.eval_only or not is_lock_owner:
        return nullcontext()
    return lock_output_directory(Path(cfg.OUTPUT_DIR))


def _run_rank(arguments: Namespace, dist_url: str, is_locked_by_parent: bool = False) -> None:
    with _exit_on_input_error():
        cfg = load_config(arguments.config_file, arguments.opts)
        with (
            initialize_process_group(torch.device(cfg.MODEL.DEVICE), dist_url, training=True),
            _lock_for_training(cfg, arguments, is_lock_owner=comm.is_main_process() and not is_locked_by_parent),
        ):
            _set_up_process(cfg, arguments)
            job = prepare(cfg, arguments.eval_only, arguments.resume, comm.get_world_size())
            comm.synchronize()  # every rank must search OUTPUT_DIR for checkpoints before any rank writes one
            if comm.is_main_process() and not arguments.eval_only:
                config_path = save_config(Path(cfg.OUTPUT_DIR), dump_config(job.cfg))
                logger.info("The complete config is in %s", config_path)
            job.run()


def _set_up_process(cfg: CfgNode, arguments: Namespace) -> None:
    for name in ("detectron2", "deepbox_d2"):
        setup_logger(cfg.OUTPUT_DIR, comm.get_rank(), name=name, color=sys.stdout.isatty())
    logger.info("%s on %s, with %d worker(s)", arguments.config_file, cfg.MODEL.DEVICE, comm.get_world_size())
    set_cpu_limit(get_local_cpu_count())
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    if cfg.MODEL.DEVICE == "cpu" and not arguments.eval_only:
        keep_freed_memory()


def _run_local_ranks(arguments: Namespace) -> None:
    with _exit_on_input_error():
        dist_url = resolve_dist_url(arguments.dist_url, arguments.num_machines)
        cfg = load_config(arguments.config_file, arguments.opts)
        check_gpu_assignment(torch.device(cfg.MODEL.DEVICE), arguments.num_gpus)

        with _lock_for_training(cfg, arguments, is_lock_owner=arguments.machine_rank == 0):
            # Preparing in the parent process reports input errors once, and generates the pools with all CPU cores.
            cfg.MODEL.DEVICE = "cpu"
            prepare(cfg, arguments.eval_only, arguments.resume, arguments.num_gpus * arguments.num_machines)

            run_rank = partial(_run_rank, arguments, dist_url, is_locked_by_parent=True)
            launch_ranks(run_rank, arguments.num_gpus, arguments.num_machines, arguments.machine_rank)
