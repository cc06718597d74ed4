"""deepbox sweep"""

from itertools import chain
from pathlib import Path

import click

from . import options

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@click.command()
@options.detector_options
@click.option("-o", "--output", type=options.OUTPUT_FILE, required=True, help="A .json file for the metrics.")
@click.option("--plot", type=options.OUTPUT_FILE, help="A .png, .svg or .pdf of AP against box count and time.")
@click.option("--dataset", metavar="NAME", help="Overrides the config's test dataset.")
@click.option(
    "--source",
    "sources",
    nargs=2,
    multiple=True,
    default=[("edgeboxes", model) for model in ("none", "paper", "plus")],
    metavar="BOXES MODEL",
    help="A proposer or a proposal file, and its reranker or none. Repeat it.  [default: edgeboxes with each model]",
)
@click.option(
    "--budget",
    "budgets",
    type=click.IntRange(1),
    multiple=True,
    default=[10, 50, 100, 500, 2000],
    show_default=True,
    help="Boxes per image. Repeat it.",
)
@click.option(
    "--timed-images", type=click.IntRange(1), default=20, show_default=True, help="Images used to measure time."
)
def sweep(
    config_file: Path,
    weights: Path | None,
    overrides: tuple[tuple[str, str], ...],
    workers: int | None,
    output: Path,
    plot: Path | None,
    dataset: str | None,
    sources: tuple[tuple[str, str], ...],
    budgets: tuple[int, ...],
    timed_images: int,
) -> None:
    """Measure a detector's AP and time for several proposal sources and box budgets."""
    if output.suffix.lower() != ".json":
        raise click.UsageError(f"--output must be a .json file; got {output}.")
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise click.UsageError(f"--plot must be a .png, .svg or .pdf file; got {plot}.")

    from ..files import check_output_is_not_input, write_atomically, write_json
    from ..plugin.config.load import load_config
    from ..plugin.evaluation.sweep import build_sweep
    from ..report.sweep import build_sweep_table, plot_sweep

    cfg = load_config(config_file, list(chain(*overrides)), weights)
    job = build_sweep(cfg, sources, budgets, dataset_name=dataset)
    input_paths = [Path(job.dataset.source), *job.dataset.image_paths, *(Path(boxes) for boxes, _ in sources)]
    check_output_is_not_input(output, input_paths)
    if plot:
        check_output_is_not_input(plot, input_paths)
    for warning in job.precompute_pools():
        click.echo(f"Warning: {warning}", err=True)

    with job.run(output, timed_images, workers) as results:
        write_json(output, results)
        click.echo(build_sweep_table(results))
        if plot:
            with write_atomically(plot) as temporary_path:
                plot_sweep(results).savefig(temporary_path, format=plot.suffix[1:].lower())
