"""Planning a config's datasets: validating their images and proposal files before any pool is generated."""

import os
from collections.abc import Sequence
from pathlib import Path
from string import Template

from detectron2.config import CfgNode

from ...errors import InputError, format_truncated_list
from ...models.model_card import infer_proposer_name
from ...proposals.reader import to_path_list
from ...proposers import PROPOSERS, EdgeBoxes
from ..config.components import has_detector, has_rpn
from .datasets import load_dataset
from .proposal_pools import Pool, SplitPlan, load_pool_from_files
from .proposers import build_configured_proposer

_RPN_PROPOSER_NAME = "rpn"
_MCG_HINT = (
    " MCG needs MATLAB, so download its boxes: get MCG-COCO-train2014-boxes and MCG-COCO-val2014-boxes (for VOC, "
    "MCG-Pascal-Main_trainvaltest_2007-boxes) from the Berkeley page of Multiscale Combinatorial Grouping, "
    "and list the unpacked directories in DATASETS.PROPOSAL_FILES_TRAIN and DATASETS.PROPOSAL_FILES_TEST."
)


def build_split_plans(cfg: CfgNode, split: str) -> list[SplitPlan]:
    """Validate the training or test datasets and their proposal files. No proposer runs.

    Args:
        cfg: The config.
        split: "TRAIN" or "TEST".

    Returns:
        A plan for each entry of DATASETS.TRAIN or DATASETS.TEST.
    """
    proposer_name = cfg.PROPOSALS.PROPOSER
    source_paths_per_dataset = _resolve_paths_per_dataset(cfg, "PROPOSAL_FILES", split)
    id_paths_per_dataset = _resolve_paths_per_dataset(cfg, "PROPOSAL_IDS", split)
    if not all(source_paths_per_dataset) and proposer_name not in PROPOSERS:
        raise InputError(
            f"PROPOSALS.PROPOSER {proposer_name!r} is not built in ({', '.join(PROPOSERS)}), "
            f"so DATASETS.PROPOSAL_FILES_{split} must name its files.{_get_download_hint(proposer_name)}"
        )

    plans = []
    for name, source_paths, id_paths in zip(
        cfg.DATASETS[split], source_paths_per_dataset, id_paths_per_dataset, strict=True
    ):
        if has_rpn(cfg):
            plans.append(_build_rpn_plan(name))
        elif source_paths:
            required_box_count = cfg.PROPOSALS.TOP_K if has_detector(cfg) else 0
            plans.append(_build_file_plan(cfg, name, source_paths, id_paths, required_box_count))
        else:
            plans.append(_build_proposer_plan(cfg, name, proposer_name))
    return plans


def build_source_plan(cfg: CfgNode, source: str) -> SplitPlan:
    """Plan the config's single test dataset with boxes from another source.

    Args:
        cfg: The config. DATASETS.PROPOSAL_FILES_TEST is ignored.
        source: The name of a built-in proposer, or a proposal file with any number of boxes per image.

    Returns:
        The plan.
    """
    (name,) = cfg.DATASETS.TEST
    if source in PROPOSERS:
        return _build_proposer_plan(cfg, name, source)
    if not Path(source).exists():
        raise InputError(f"{source} is neither a proposal file nor a proposer ({', '.join(PROPOSERS)})")
    (id_paths,) = _resolve_paths_per_dataset(cfg, "PROPOSAL_IDS", "TEST")
    return _build_file_plan(cfg, name, _expand_paths([source]), id_paths, required_box_count=0)


def _build_rpn_plan(name: str) -> SplitPlan:
    empty_pool = Pool([], [], {"proposer": _RPN_PROPOSER_NAME})
    return SplitPlan(name=name, dataset=load_dataset(name), pool_source=empty_pool, proposer_name=_RPN_PROPOSER_NAME)


def _build_proposer_plan(cfg: CfgNode, name: str, proposer_name: str) -> SplitPlan:
    return SplitPlan(
        name=name,
        dataset=load_dataset(name),
        pool_source=build_configured_proposer(cfg, proposer_name),
        proposer_name=proposer_name,
        cache_directory=cfg.PROPOSALS.CACHE_DIR,
    )


def _build_file_plan(
    cfg: CfgNode, name: str, source_paths: list[Path], id_paths: list[Path], required_box_count: int
) -> SplitPlan:
    dataset = load_dataset(name)
    file_format = cfg.DATASETS.PROPOSAL_FORMAT
    pool = load_pool_from_files(dataset, source_paths, id_paths, file_format, cfg.PROPOSALS.CACHE_DIR)
    truncation_limit = pool.origin.get("top_k") or 0
    if 0 < truncation_limit < required_box_count:
        raise InputError(
            f"{format_truncated_list(source_paths)}: was truncated to {truncation_limit} boxes per image, fewer than "
            f"PROPOSALS.TOP_K ({required_box_count}). Reduce that key, or write the file with --top-k all."
        )

    # Files that do not record their proposer are attributed to PROPOSALS.PROPOSER, unless that key has its default.
    configured_name = cfg.PROPOSALS.PROPOSER
    fallback_metadata = {} if configured_name == EdgeBoxes.name else {"proposer": configured_name}
    proposer_name = infer_proposer_name(fallback_metadata | pool.origin, file_format)
    return SplitPlan(name=name, dataset=dataset, pool_source=pool, proposer_name=proposer_name)


def _resolve_paths_per_dataset(cfg: CfgNode, key_prefix: str, split: str) -> list[list[Path]]:
    """Return the existing paths that DATASETS.<key_prefix>_<split> lists for each dataset."""
    key = f"{key_prefix}_{split}"
    dataset_count = len(cfg.DATASETS[split])
    entries = cfg.DATASETS[key] or [""] * dataset_count
    if dataset_count == 1 and all(isinstance(entry, str) for entry in entries):
        entries = [entries]  # a flat list of paths belongs to the only dataset
    if len(entries) != dataset_count:
        raise InputError(f"DATASETS.{key} has {len(entries)} entries, but DATASETS.{split} has {dataset_count}")

    paths_per_dataset, missing_paths = [], []
    for entry in entries:
        paths = _expand_paths([entry] if isinstance(entry, str) else entry)
        paths_per_dataset.append(paths)
        missing_paths += [path for path in paths if not path.exists()]
    if missing_paths:
        hint = _get_download_hint(cfg.PROPOSALS.PROPOSER)
        raise InputError(f"DATASETS.{key} names {format_truncated_list(missing_paths)}, which does not exist.{hint}")
    return paths_per_dataset


def _expand_paths(paths: Sequence[str]) -> list[Path]:
    """Expand ~ and $DETECTRON2_DATASETS, and drop empty strings."""
    dataset_root = os.getenv("DETECTRON2_DATASETS", "datasets")
    substituted_paths = [Template(path).safe_substitute(DETECTRON2_DATASETS=dataset_root) for path in paths if path]
    return to_path_list([os.path.expanduser(path) for path in substituted_paths])


def _get_download_hint(proposer_name: str) -> str:
    return _MCG_HINT if proposer_name == "mcg" else ""
