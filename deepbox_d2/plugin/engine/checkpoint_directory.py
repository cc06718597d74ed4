"""The names of the checkpoints in a stage's directory, and finding the latest one."""

import re
from pathlib import Path

from .checkpoint import TAG_FILE_NAME, Checkpoint

FINAL_CHECKPOINT_NAME = "model_final.pth"
_PERIODIC_NAME_PATTERN = re.compile(r"model_\d+\.pth")


def get_periodic_path(directory: Path, iteration_count: int) -> Path:
    """Return the path that Detectron2 gives the checkpoint in `directory` after `iteration_count` iterations."""
    return directory / f"model_{iteration_count - 1:07d}.pth"


def list_periodic_checkpoints(directory: Path) -> list[Path]:
    """Return the paths of the numbered checkpoints in `directory`, by ascending iteration."""
    paths = [path for path in directory.glob("model_*.pth") if _PERIODIC_NAME_PATTERN.fullmatch(path.name)]
    return sorted(paths, key=_parse_iteration)


def _parse_iteration(periodic_path: Path) -> int:
    return int(periodic_path.stem.removeprefix("model_"))


def find_later_checkpoint(final_checkpoint: Checkpoint) -> Path | None:
    """Return the last checkpoint that a resumed run wrote after `final_checkpoint`, or None if there is none."""
    paths = list_periodic_checkpoints(final_checkpoint.path.parent)
    is_outdated = paths and _parse_iteration(paths[-1]) >= final_checkpoint.iteration_count
    return paths[-1] if is_outdated else None


def find_latest_checkpoint(directory: Path) -> Path | None:
    """Return the path of the most recent checkpoint in `directory`, or None if there is none."""
    tag_path = directory / TAG_FILE_NAME
    if tag_path.exists() and (tagged_path := directory / tag_path.read_text().strip()).is_file():
        return tagged_path
    # A run can be terminated between its first checkpoint and the tag file.
    final_path = directory / FINAL_CHECKPOINT_NAME
    if final_path.is_file():
        return find_later_checkpoint(Checkpoint.read(final_path)) or final_path
    return max(list_periodic_checkpoints(directory), key=_parse_iteration, default=None)
