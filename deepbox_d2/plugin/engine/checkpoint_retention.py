"""Limiting the number of checkpoints that a run keeps, over all of its stages."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ...errors import InputError
from ...files import write_atomically
from ..evaluation.results import read_results
from .checkpoint import Checkpoint
from .checkpoint_directory import FINAL_CHECKPOINT_NAME, get_periodic_path, list_periodic_checkpoints
from .stages import Stage

logger = logging.getLogger(__name__)

_MIN_PRUNABLE_VERSION = 2  # the releases that wrote version 1 kept every checkpoint
_DETECTOR_METRIC = "AP"
_RERANKER_METRIC = "auc@0.7"


@dataclass(frozen=True, kw_only=True)
class CheckpointRetention:
    """Deletes the least useful checkpoints. It keeps no state, so it also covers those from before a resume.

    The priority is: the latest checkpoint, the best one, the final one of each stage, and then the most recent ones.
    Checkpoints of version 1 and unreadable files are neither counted nor deleted. None is an input of the run, because
    `plan_training` rejects such inputs.

    Attributes:
        max_count: The number of checkpoints to keep, or 0 for all.
        directories: The directory of each stage, in training order. The last is OUTPUT_DIR.
        validation_dataset: The entry of DATASETS.TEST whose results select the best checkpoint, or None.
    """

    max_count: int
    directories: Sequence[Path]
    validation_dataset: str | None

    @classmethod
    def from_config(cls, cfg: CfgNode, stages: Sequence[Stage]) -> "CheckpointRetention":
        """Build the policy of a run from its config and all of its stages, including completed ones."""
        return cls(
            max_count=cfg.SOLVER.MAX_CHECKPOINTS,
            directories=[stage.output_directory for stage in stages],
            validation_dataset=next(iter(cfg.DATASETS.TEST), None),
        )

    def prune_checkpoints(self, latest_path: Path) -> None:
        """Delete the checkpoints beyond `max_count`. `latest_path` is the one that has just been written."""
        if not self.max_count:
            return
        final_paths: list[Path] = []
        periodic_paths: list[Path] = []
        for directory in reversed(self.directories):
            final_paths += directory.glob(FINAL_CHECKPOINT_NAME)
            periodic_paths += reversed(list_periodic_checkpoints(directory))
        best_paths = self._rank_evaluated_checkpoints()[:1]
        paths_by_priority = dict.fromkeys([latest_path, *best_paths, *final_paths, *periodic_paths])
        prunable_paths = [path for path in paths_by_priority if _is_prunable(path)]
        for path in prunable_paths[self.max_count :]:
            logger.info("Deleting %s, because SOLVER.MAX_CHECKPOINTS is %d", path, self.max_count)
            path.unlink()

    def _rank_evaluated_checkpoints(self) -> list[Path]:
        """Return the numbered checkpoints whose weights were evaluated during training, by descending score."""
        output_directory = self.directories[-1]
        final_path = (output_directory / FINAL_CHECKPOINT_NAME).resolve()
        scores = {}
        for result in read_results(output_directory):
            score = _get_score(result)
            if score is None or result["dataset"] != self.validation_dataset or not result["iteration"]:
                continue
            if result["checkpoint"] is None or Path(result["checkpoint"]).resolve() == final_path:
                scores[get_periodic_path(output_directory, result["iteration"])] = score
        return sorted(filter(Path.exists, scores), key=scores.__getitem__, reverse=True)


def copy_final_checkpoint(checkpoint: Checkpoint) -> None:
    """Copy a final checkpoint to a numbered one before its stage is extended, because it may remain the best."""
    with write_atomically(get_periodic_path(checkpoint.path.parent, checkpoint.iteration_count)) as temporary_path:
        shutil.copyfile(checkpoint.path, temporary_path)


def _is_prunable(path: Path) -> bool:
    try:
        return Checkpoint.read(path).metadata.version >= _MIN_PRUNABLE_VERSION
    except InputError:  # another program's file, or a newer format
        return False


def _get_score(result: Mapping[str, Any]) -> float | None:
    if "detection" in result:
        return result["detection"][_DETECTOR_METRIC]
    return result.get("recall", {}).get("after", {}).get(_RERANKER_METRIC)
