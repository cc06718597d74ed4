"""The paper's recall plots, drawn with Matplotlib."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure

from ..metrics.protocols import PAPER_BOX_COUNTS, PAPER_HEADLINE_IOU, PAPER_IOUS
from ..metrics.recall import Recall, compute_auc

GRID_ALPHA = 0.3
_CURVE_PLOT_SIZE = (4.6, 3.8)  # In inches.
_BAR_PLOT_SIZE = (13.8, 4.2)
_BAR_GROUP_WIDTH = 0.8


def _create_plot(title: str, x_label: str, y_label: str, size: tuple[float, float]) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.grid(alpha=GRID_ALPHA)
    return figure, axes


def add_legend(axes: Axes, handles: Sequence[Artist | BarContainer], names: Sequence[str]) -> None:
    """Add a legend that shows names verbatim.

    Args:
        axes: The axes that receive the legend.
        handles: The lines or bars.
        names: The name of each handle.
    """
    # The names are set afterward, because Matplotlib hides a label that starts with "_" and parses "$" as math.
    legend = axes.legend(handles, ["name"] * len(names), fontsize="small")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)


def plot_recall_by_box_count(recalls: Mapping[str, Recall], iou: float) -> Figure:
    """Plot recall against the number of boxes, as in the paper's Figures 2 and 3.

    Args:
        recalls: One curve per display name. A curve ends at its truncation limit.
        iou: One of `PAPER_IOUS`.

    Returns:
        The plot.
    """
    figure, axes = _create_plot(f"IoU {iou}", "boxes per image", "recall", _CURVE_PLOT_SIZE)
    axes.set(xscale="log", xlim=(1, PAPER_BOX_COUNTS[-1]), ylim=(0, 1))
    box_counts = np.array(PAPER_BOX_COUNTS)
    for recall in recalls.values():
        is_within_limit = box_counts <= (recall.truncation_limit or np.inf)
        axes.plot(box_counts[is_within_limit], recall.compute_recall_by_box_count(iou)[is_within_limit], marker=".")
    add_legend(axes, axes.get_lines(), list(recalls))
    return figure


def plot_recall_by_iou(recalls: Mapping[str, Recall], budget: int) -> Figure:
    """Plot recall against the IoU threshold, as in the paper's Figure 4.

    Args:
        recalls: One curve per display name.
        budget: The number of boxes per image.

    Returns:
        The plot.
    """
    figure, axes = _create_plot(f"{budget} boxes", "IoU", "recall", _CURVE_PLOT_SIZE)
    axes.set(xlim=(0.5, 1), ylim=(0, 1))
    for recall in recalls.values():
        axes.plot(PAPER_IOUS, recall.compute_recall_by_iou(budget), marker=".")
    add_legend(axes, axes.get_lines(), list(recalls))
    return figure


def plot_category_gain(recalls: Mapping[str, Recall], budget: int) -> Figure:
    """Plot the gain in AUC over a baseline for each category, as in the paper's Figure 8.

    Args:
        recalls: By display name. The first entry is the baseline; if it is the only one, its AUC is plotted.
        budget: The largest box count that the AUC includes.

    Returns:
        The plot.
    """
    baseline, *compared_recalls = recalls.values()
    class_indices, gt_counts = np.unique(baseline.match_ranks.classes, return_counts=True)
    box_counts = [box_count for box_count in PAPER_BOX_COUNTS if box_count <= max(budget, 2)]  # AUC needs two points.
    baseline_auc = _compute_class_aucs(baseline, class_indices, box_counts)
    if compared_recalls:
        series = [_compute_class_aucs(recall, class_indices, box_counts) - baseline_auc for recall in compared_recalls]
        y_label, first_color_index = "gain in AUC", 1  # Each file has the same color as in the recall curves.
    else:
        series = [baseline_auc]
        y_label, first_color_index = "AUC", 0

    figure, axes = _create_plot(f"IoU {PAPER_HEADLINE_IOU}, up to {box_counts[-1]} boxes", "", y_label, _BAR_PLOT_SIZE)
    order = np.argsort(-series[0], kind="stable")
    positions = np.arange(len(order))
    bar_width = _BAR_GROUP_WIDTH / len(series)
    bars = []
    for series_index, values in enumerate(series):
        centers = positions + (series_index + 0.5) * bar_width - _BAR_GROUP_WIDTH / 2
        bars.append(axes.bar(centers, values[order], bar_width, color=f"C{first_color_index + series_index}"))
    labels = [f"{baseline.classes[class_indices[index]]} ({gt_counts[index]})" for index in order]
    axes.set_xticks(
        positions, labels, rotation=60, ha="right", rotation_mode="anchor", fontsize="small", parse_math=False
    )
    axes.set_xlim(-1, len(order))
    add_legend(axes, bars, list(recalls)[-len(series) :])
    return figure


def _compute_class_aucs(recall: Recall, class_indices: np.ndarray, box_counts: Sequence[int]) -> np.ndarray:
    aucs = []
    for class_index in class_indices:
        recalls = recall.compute_recall_by_box_count(PAPER_HEADLINE_IOU, class_index)
        aucs.append(compute_auc(box_counts, recalls[: len(box_counts)]))
    return np.array(aucs)
