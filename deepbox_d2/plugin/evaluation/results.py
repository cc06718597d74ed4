"""An evaluation's output directory, its entry in results.json and its tables."""

import json
import logging
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...errors import InputError, check_version, wrap_parse_errors
from ...files import write_json
from ...report.tables import Table, build_detection_table, build_summary_tables

logger = logging.getLogger(__name__)

RESULTS_VERSION = 1
_RESULTS_FILE_NAME = "results.json"


def get_inference_directory(output_directory: Path, dataset_name: str, start_time: datetime) -> Path:
    """Return the directory for one evaluation's files, without creating it.

    Args:
        output_directory: OUTPUT_DIR.
        dataset_name: an entry of DATASETS.TEST, which may end in a slice.
        start_time: distinguishes repeated evaluations of one dataset.
    """
    directory_name = re.sub(r"[^\w.-]+", "_", dataset_name)
    return output_directory / "inference" / directory_name / f"{start_time:%Y%m%d-%H%M%S-%f}"


def read_results(output_directory: Path) -> list[dict[str, Any]]:
    """Read results.json, and raise `InputError` if appending to it would fail or lose its content.

    Args:
        output_directory: OUTPUT_DIR, which need not exist. Nothing is written.

    Returns:
        The file's entries, or an empty list if there is no file.
    """
    path = output_directory / _RESULTS_FILE_NAME
    if not path.exists():
        return []
    try:
        with wrap_parse_errors(path, "evaluation results"):
            content = json.loads(path.read_bytes())
            evaluations = content.get("evaluations") if isinstance(content, dict) else None
            if not isinstance(evaluations, list) or not all(isinstance(entry, dict) for entry in evaluations):
                raise ValueError('expected a JSON object whose "evaluations" is a list of objects')
            check_version(path, "results", content.get("version", RESULTS_VERSION), RESULTS_VERSION)
            if unknown_keys := sorted(content.keys() - {"version", "evaluations"}):
                raise ValueError(f"unknown key {unknown_keys[0]!r}")
            json.dumps(content, allow_nan=False)  # raises for a value that `write_json` would reject
    except InputError as error:
        raise InputError(f"{error}. Move the file, or set another OUTPUT_DIR.") from error
    return evaluations


def append_result(output_directory: Path, result: Mapping[str, Any]) -> None:
    """Append an entry to results.json, under a file lock because runs may share the directory.

    Args:
        output_directory: OUTPUT_DIR.
        result: the new entry.
    """
    with FileLock(output_directory / ".results.lock"):
        evaluations = [*read_results(output_directory), result]
        write_json(output_directory / _RESULTS_FILE_NAME, {"version": RESULTS_VERSION, "evaluations": evaluations})


def build_result_tables(result: Mapping[str, Any]) -> list[Table]:
    """Build the tables of one evaluation.

    Args:
        result: an entry of results.json that has "recall".

    Returns:
        The recall tables, followed by the AP table if the model has a detector.
    """
    tables = build_summary_tables({f"{name} reranking": metrics for name, metrics in result["recall"].items()})
    if "detection" in result:
        tables.append(build_detection_table(result["detection"], result["proposals"]["top_k"]))
    return tables


def log_result(result: Mapping[str, Any]) -> None:
    """Log the tables of one evaluation, or the location of its predictions if it has no metrics.

    Args:
        result: an entry of results.json.
    """
    if "recall" not in result:
        logger.info("%s has no labels to evaluate on. The predictions are in %s", result["dataset"], result["outputs"])
        return
    scope = ", with recall of unseen classes only" if result["unseen_only"] else ""
    tables = "\n\n".join(map(str, build_result_tables(result)))
    logger.info("Results on %s%s:\n\n%s\n", result["dataset"], scope, tables)
