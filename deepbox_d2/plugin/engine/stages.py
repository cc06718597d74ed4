"""The stages of a training run, and the schedule of each stage."""

from dataclasses import dataclass
from pathlib import Path

from detectron2.config import CfgNode

from ...errors import InputError
from ..config.components import has_detector, has_reranker
from ..config.defaults import DETECTOR_STAGE
from ..modeling.reranker_registry import StageSpec, get_reranker_spec

# A learning rate that is scaled up for more workers warms up for 1/20 of the stage, and at most 500 iterations.
_SCALED_WARMUP_DIVISOR = 20
_MAX_SCALED_WARMUP_ITERS = 500


@dataclass(frozen=True)
class Stage:
    """One stage of a training run.

    Attributes:
        name: A key of SOLVER.STAGES.
        cfg: A frozen copy of the run's config, with this stage's schedule in Detectron2's own SOLVER keys.
        output_directory: The directory for the stage's checkpoints and metrics.
        proposer_name: The source of the training boxes, if that is not the dataset's proposal pool.
    """

    name: str
    cfg: CfgNode
    output_directory: Path
    proposer_name: str | None = None

    @property
    def is_detector(self) -> bool:
        return self.name == DETECTOR_STAGE

    def __str__(self) -> str:
        """Describe the schedule, for the log and for the "recipe" key of the model card."""
        solver = self.cfg.SOLVER
        duration = f"{solver.MAX_ITER} iterations of {solver.IMS_PER_BATCH} images"
        optimizer = f"{solver.OPTIMIZER} at {solver.BASE_LR:g}"
        decay = "cosine decay" if "Cosine" in solver.LR_SCHEDULER_NAME else f"decay at {list(solver.STEPS)}"
        return f"{self.name}: {duration}, {optimizer}, {decay}"


def plan_stages(cfg: CfgNode, world_size: int) -> list[Stage]:
    """List the stages that `cfg` trains: those of the reranker, then the detector's.

    Args:
        cfg: The run's config. It is not modified.
        world_size: The number of processes, which scales the schedules.

    Returns:
        At least one stage. The last one writes to OUTPUT_DIR, and the others to subdirectories of it.
    """
    stage_specs = _select_reranker_stages(cfg)
    if not stage_specs and not has_detector(cfg):
        raise InputError(
            "MODEL.DEEPBOX.WEIGHTS names a trained reranker and there is no detector, so there is nothing to train. "
            "Add --eval-only, or use MODEL.DEEPBOX.INIT_WEIGHTS to fine-tune the reranker."
        )

    output_directory = Path(cfg.OUTPUT_DIR)
    stages = []
    for spec in stage_specs:
        is_last = spec is stage_specs[-1] and not has_detector(cfg)
        stage_cfg = _build_stage_config(cfg, spec.name, is_last, world_size)
        stage_directory = output_directory if is_last else output_directory / spec.directory_name
        stages.append(Stage(spec.name, stage_cfg, stage_directory, spec.proposer_name))
    if has_detector(cfg):
        stage_cfg = _build_stage_config(cfg, DETECTOR_STAGE, is_last=True, world_size=world_size)
        stages.append(Stage(DETECTOR_STAGE, stage_cfg, output_directory))
    return stages


def _select_reranker_stages(cfg: CfgNode) -> list[StageSpec]:
    if not has_reranker(cfg) or cfg.MODEL.DEEPBOX.WEIGHTS:
        return []
    reranker_spec = get_reranker_spec(cfg.MODEL.DEEPBOX.KIND)
    enabled_specs = reranker_spec.select_enabled_stages(cfg)
    if not enabled_specs:
        stage_names = ", ".join(spec.name for spec in reranker_spec.stages)
        raise InputError(
            f"The reranker's stages ({stage_names}) have 0 ITERS in SOLVER.STAGES. "
            "Set MODEL.DEEPBOX.WEIGHTS to use a trained reranker."
        )
    return enabled_specs


def _build_stage_config(run_cfg: CfgNode, stage_name: str, is_last: bool, world_size: int) -> CfgNode:
    cfg = run_cfg.clone()
    cfg.defrost()
    solver = cfg.SOLVER
    stage_solver_cfg = solver.STAGES[stage_name]
    solver.update(stage_solver_cfg.get("SOLVER", {}))

    # SOLVER.STAGES is written for REFERENCE_MAX_ITER. Another MAX_ITER scales every stage in proportion.
    iteration_scale = solver.MAX_ITER / solver.REFERENCE_MAX_ITER
    # The linear scaling rule: n times the workers use n times the batch size and learning rate, for 1/n of the steps.
    world_size_ratio = world_size / (solver.REFERENCE_WORLD_SIZE or world_size)

    reference_iterations = stage_solver_cfg.get("ITERS", solver.REFERENCE_MAX_ITER)
    solver.MAX_ITER = max(1, round(reference_iterations * iteration_scale / world_size_ratio))

    if is_last and solver.STEPS:
        decay_steps = solver.STEPS
    else:
        decay_steps = [step * iteration_scale for step in stage_solver_cfg.STEPS]
    scaled_steps = {round(step / world_size_ratio) for step in decay_steps}
    solver.STEPS = tuple(sorted(step for step in scaled_steps if 0 < step < solver.MAX_ITER))

    solver.IMS_PER_BATCH = round(solver.IMS_PER_BATCH * world_size_ratio) * stage_solver_cfg.get("BATCH_FACTOR", 1)
    if not solver.IMS_PER_BATCH or solver.IMS_PER_BATCH % world_size:
        raise InputError(
            f"SOLVER.IMS_PER_BATCH gives stage {stage_name} a batch of {solver.IMS_PER_BATCH} images, "
            f"which cannot be divided among {world_size} workers"
        )

    solver.BASE_LR *= stage_solver_cfg.LR_FACTOR * world_size_ratio
    solver.WARMUP_ITERS = round(solver.WARMUP_ITERS * iteration_scale / world_size_ratio)
    if world_size_ratio > 1:
        min_warmup_iters = min(_MAX_SCALED_WARMUP_ITERS, solver.MAX_ITER // _SCALED_WARMUP_DIVISOR)
        solver.WARMUP_ITERS = max(solver.WARMUP_ITERS, min_warmup_iters)

    solver.CHECKPOINT_PERIOD = max(1, round(solver.CHECKPOINT_PERIOD / world_size_ratio))
    if is_last and cfg.TEST.EVAL_PERIOD:
        cfg.TEST.EVAL_PERIOD = max(1, round(cfg.TEST.EVAL_PERIOD / world_size_ratio))
    else:
        cfg.TEST.EVAL_PERIOD = 0
    cfg.freeze()
    return cfg
