"""Tables of metrics, for the terminal and for the HTML report."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from ..metrics.protocols import (
    AR_BUDGETS,
    AUTHORS_BOX_COUNTS,
    COCO_AREA_RANGES,
    MAIN_IOUS,
    PAPER_BOX_COUNTS,
    PAPER_HEADLINE_IOU,
    PAPER_IOUS,
    PAPER_SMALL_AREA,
)
from ..metrics.recall import TARGET_RECALL_PERCENTS

Metrics = Mapping[str, Any]
MetricsByName = Mapping[str, Metrics]  # The result of `Recall.compute_metrics()` for each display name.

_PAPER_TITLE = f"Paper's protocol (Dollár: one-to-one, up to {PAPER_BOX_COUNTS[-1]} boxes)"
_AUTHORS_TITLE = f"Authors' COCO protocol (one box may find several objects, up to {AUTHORS_BOX_COUNTS[-1]} boxes)"
_COCO_TITLE = "COCO's protocol (class-blind, IoU 0.5:0.95)"
_AUC_HEADER = [f"AUC {iou}" for iou in MAIN_IOUS]
_CEILING_HEADER = [f"ceiling {iou}" for iou in MAIN_IOUS]
_AR_HEADER = [*(f"AR@{budget}" for budget in AR_BUDGETS), "ceiling"]
_BRIEF_BOX_COUNTS = (1, 10, 100, 500, 1000, 5000)


class Table(NamedTuple):
    """A table of formatted cells. `str(table)` gives the title and a Markdown table."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        alignments = ["left"] + ["right"] * (len(self.header) - 1)
        body = tabulate(self.rows, self.header, "github", disable_numparse=True, colalign=alignments)
        return f"{self.title}\n{body}"


def format_cell(value: float | None, digits: int = 3) -> str:
    """Format a number for a table.

    Args:
        value: The number, or None if it is undefined.
        digits: The number of decimal digits.

    Returns:
        The text; "-" for None.
    """
    return "-" if value is None else f"{value:.{digits}f}"


def build_summary_tables(metrics_by_name: MetricsByName, detailed: bool = False) -> list[Table]:
    """Build the recall tables, with one row per proposal file.

    Args:
        metrics_by_name: The result of `Recall.compute_metrics()` for each display name, all on the same dataset.
        detailed: Whether to include every box count, IoU threshold, object size and protocol.

    Returns:
        The tables, starting with an overview.
    """
    overview_table = _build_overview_table(metrics_by_name)
    average_recall_table = _build_average_recall_table(metrics_by_name, "ar", "average recall")
    if not detailed:
        box_count_table = _build_box_count_table(metrics_by_name, PAPER_HEADLINE_IOU, _BRIEF_BOX_COUNTS)
        return [overview_table, box_count_table, average_recall_table]
    tables = [overview_table]
    tables += [_build_box_count_table(metrics_by_name, iou, PAPER_BOX_COUNTS) for iou in reversed(MAIN_IOUS)]
    tables += [
        _build_iou_table(metrics_by_name),
        _build_small_object_table(metrics_by_name),
        _build_authors_table(metrics_by_name),
        average_recall_table,
    ]
    for size_name in COCO_AREA_RANGES:
        tables.append(_build_average_recall_table(metrics_by_name, f"ar_{size_name}", f"{size_name} objects"))
    return tables


def build_category_tables(metrics_by_name: MetricsByName) -> list[Table]:
    """Build the tables of average recall by category.

    Args:
        metrics_by_name: The result of `Recall.compute_metrics()` for each display name.

    Returns:
        One table per name, with one row per category.
    """
    tables = []
    for name, metrics in metrics_by_name.items():
        rows = []
        for class_name, class_metrics in metrics["categories"].items():
            rows.append([class_name, str(class_metrics["objects"]), *_format_average_recall(class_metrics, "ar")])
        title = f"{_COCO_TITLE}: by category, for {_format_label(name, metrics)}"
        tables.append(Table(title, ["", "objects", *_AR_HEADER], rows))
    return tables


def build_detection_table(metrics: Metrics, top_k: int) -> Table:
    """Build the table of detection AP.

    Args:
        metrics: The result of `compute_average_precision`.
        top_k: The number of proposals per image that the detector received.

    Returns:
        A table with one row.
    """
    ap_keys = [key for key in metrics if key.startswith("AP")]
    title = f"Detection from the top {top_k} boxes, in percent, by the {metrics['protocol']} protocol"
    cells = [format_cell(metrics[key], 2) for key in ap_keys]
    return Table(title, ["", *ap_keys], [["bbox", *cells]])


def _build_table(
    metrics_by_name: MetricsByName, title: str, header: Sequence[object], format_row: Callable[[Metrics], list[str]]
) -> Table:
    rows = [[_format_label(name, metrics), *format_row(metrics)] for name, metrics in metrics_by_name.items()]
    return Table(title, ["", *map(str, header)], rows)


def _build_overview_table(metrics_by_name: MetricsByName) -> Table:
    def format_row(metrics: Metrics) -> list[str]:
        cells = [format_cell(metrics["boxes_per_image"], 0)]
        cells += _format_aucs(metrics, "auc", PAPER_BOX_COUNTS[-1])
        for percent in TARGET_RECALL_PERCENTS:
            cells.append(format_cell(metrics[f"boxes_for_{percent}@{PAPER_HEADLINE_IOU}"], 0))
        return cells + _format_ceilings(metrics, "ceiling")

    first_metrics = next(iter(metrics_by_name.values()))
    title = (
        f"{_PAPER_TITLE}: {first_metrics['images']} images, {first_metrics['objects']} objects, "
        "without difficult ones and crowds"
    )
    target_header = [f"{percent}%" for percent in TARGET_RECALL_PERCENTS]
    target_header[0] += f" at {PAPER_HEADLINE_IOU}"
    header = ["boxes/image", *_AUC_HEADER, *target_header, *_CEILING_HEADER]
    return _build_table(metrics_by_name, title, header, format_row)


def _build_box_count_table(metrics_by_name: MetricsByName, iou: float, box_counts: Sequence[int]) -> Table:
    def format_row(metrics: Metrics) -> list[str]:
        cells = [format_cell(metrics[f"recall@{iou}"][str(box_count)]) for box_count in box_counts]
        return [*cells, format_cell(metrics[f"ceiling@{iou}"])]

    title = f"{_PAPER_TITLE}: recall at IoU {iou}, by number of boxes"
    return _build_table(metrics_by_name, title, [*box_counts, "ceiling"], format_row)


def _build_iou_table(metrics_by_name: MetricsByName) -> Table:
    def format_row(metrics: Metrics) -> list[str]:
        truncation_limit = metrics["cut"] or AR_BUDGETS[-1]
        max_budget = max((budget for budget in AR_BUDGETS if budget <= truncation_limit), default=AR_BUDGETS[0])
        recalls = metrics["recall_by_iou"][str(max_budget)].values()
        return [str(max_budget), *map(format_cell, recalls), format_cell(metrics["ceiling@0.5"])]

    header = ["boxes", *PAPER_IOUS, "ceiling 0.5"]
    return _build_table(metrics_by_name, f"{_PAPER_TITLE}: recall by IoU", header, format_row)


def _build_small_object_table(metrics_by_name: MetricsByName) -> Table:
    def format_row(metrics: Metrics) -> list[str]:
        return _format_aucs(metrics, "small_auc", PAPER_BOX_COUNTS[-1])

    small_object_count = next(iter(metrics_by_name.values()))["small_objects"]
    title = f"{_PAPER_TITLE}: {small_object_count} small objects, with boxes under {PAPER_SMALL_AREA} pixels"
    return _build_table(metrics_by_name, title, _AUC_HEADER, format_row)


def _build_authors_table(metrics_by_name: MetricsByName) -> Table:
    def format_row(metrics: Metrics) -> list[str]:
        auc_cells = _format_aucs(metrics, "authors_auc", AUTHORS_BOX_COUNTS[-1])
        return auc_cells + _format_ceilings(metrics, "authors_ceiling")

    return _build_table(metrics_by_name, _AUTHORS_TITLE, _AUC_HEADER + _CEILING_HEADER, format_row)


def _build_average_recall_table(metrics_by_name: MetricsByName, key_prefix: str, subtitle: str) -> Table:
    def format_row(metrics: Metrics) -> list[str]:
        return _format_average_recall(metrics, key_prefix)

    return _build_table(metrics_by_name, f"{_COCO_TITLE}: {subtitle}", _AR_HEADER, format_row)


def _format_label(name: str, metrics: Metrics) -> str:
    """Append to `name` how the proposals were truncated, if they were."""
    limits = []
    if metrics["cut"]:
        limits.append(f"to {metrics['cut']}")
    if metrics["min_score"] is not None:
        limits.append(f"at score {metrics['min_score']}")
    return f"{name} (cut {', '.join(limits)})" if limits else name


def _format_aucs(metrics: Metrics, key_prefix: str, max_box_count: int) -> list[str]:
    """Format the AUC at each of `MAIN_IOUS`. That of truncated proposals is a lower bound, marked "≥"."""
    is_lower_bound = metrics["min_score"] is not None or (metrics["cut"] or max_box_count) < max_box_count
    cells = []
    for iou in MAIN_IOUS:
        auc = metrics[f"{key_prefix}@{iou}"]
        marker = "≥" if is_lower_bound and auc is not None else ""
        cells.append(marker + format_cell(auc))
    return cells


def _format_ceilings(metrics: Metrics, key_prefix: str) -> list[str]:
    return [format_cell(metrics[f"{key_prefix}@{iou}"]) for iou in MAIN_IOUS]


def _format_average_recall(metrics: Metrics, key_prefix: str) -> list[str]:
    cells = [format_cell(metrics[f"{key_prefix}@{budget}"]) for budget in AR_BUDGETS]
    return [*cells, format_cell(metrics[f"{key_prefix}_ceiling"])]
