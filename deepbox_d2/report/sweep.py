"""The table and the plots of `deepbox sweep`."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from matplotlib.figure import Figure

from .plots import GRID_ALPHA, add_legend
from .tables import Table, format_cell

_AP_KEYS = ("AP50", "AP")
_PLOT_SIZE = (9.2, 7)  # In inches.


def _format_source_name(row: Mapping[str, Any]) -> str:
    name = row["boxes"] if row["model"] == "none" else f"{row['boxes']} + {row['model']}"
    return name if row["seconds"]["proposer"] is not None else f"{name} (generation not timed)"


def _compute_total_milliseconds(row: Mapping[str, Any]) -> float:
    return 1000 * sum(seconds for seconds in row["seconds"].values() if seconds is not None)


def build_sweep_table(results: Mapping[str, Any]) -> Table:
    """Tabulate AP and latency for each proposal source and budget.

    Args:
        results: The sweep's results, as in its JSON file.

    Returns:
        The table.
    """
    title = (
        f"{results['dataset']}: AP in percent on {results['images']} images, by the {results['rows'][0]['protocol']} "
        f"protocol; ms per image on {results['timed_images']} of them ({results['device']})"
    )
    table_rows = []
    for row in results["rows"]:
        cells = [_format_source_name(row), str(row["budget"]), format_cell(row["mean_boxes"], 0)]
        cells += [format_cell(row[key], 1) for key in _AP_KEYS]
        for seconds in row["seconds"].values():
            cells.append(format_cell(None if seconds is None else 1000 * seconds, 0))
        cells.append(format_cell(_compute_total_milliseconds(row), 0))
        table_rows.append(cells)
    return Table(title, ["", "budget", "boxes", *_AP_KEYS, "proposer", "reranker", "detector", "all"], table_rows)


def plot_sweep(results: Mapping[str, Any]) -> Figure:
    """Plot AP50 (top) and AP (bottom) against the box count (left) and the latency (right).

    Args:
        results: The sweep's results, as in its JSON file.

    Returns:
        The plot, with one curve per proposal source.
    """
    figure = Figure(_PLOT_SIZE, layout="constrained")
    axes_grid = figure.subplots(2, 2, sharex="col", sharey="row")
    rows_by_source = {name: list(rows) for name, rows in groupby(results["rows"], _format_source_name)}
    for (box_count_axes, latency_axes), key in zip(axes_grid, _AP_KEYS, strict=True):
        for rows in rows_by_source.values():
            ap_values = [row[key] for row in rows]
            box_count_axes.plot([row["mean_boxes"] for row in rows], ap_values, marker=".")
            latency_axes.plot([_compute_total_milliseconds(row) for row in rows], ap_values, marker=".")
        box_count_axes.set(ylabel=key, xscale="log")
    for axes in axes_grid.flat:
        axes.grid(alpha=GRID_ALPHA)
    axes_grid[1, 0].set(xlabel="boxes per image")
    axes_grid[1, 1].set(xlabel="ms per image", xlim=(0, None))
    add_legend(axes_grid[0, 0], axes_grid[0, 0].get_lines(), list(rows_by_source))
    return figure
