"""deepbox recall"""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import click

from . import options

Value = TypeVar("Value")
_CATEGORIES_HELP = "comma-separated names; 'voc' expands to VOC's 20 categories, and 'imagenet' to 36 of COCO's"


@click.command()
@click.argument("sources", metavar="FILE...", nargs=-1, required=True, type=options.EXISTING_PATH)
@click.option("--annotations", type=options.EXISTING_PATH, required=True, help=f"{options.ANNOTATIONS_HELP}.")
@click.option(
    "--format", "formats", metavar="NAME", multiple=True, help=f"{options.FORMAT_HELP} Once, or once per file."
)
@options.ids_option
@click.option("--categories", metavar="LIST", help=f"Evaluate only these categories: {_CATEGORIES_HELP}.")
@click.option("--exclude-categories", metavar="LIST", help="Evaluate all categories except these.")
@click.option("--by-category", is_flag=True, help="Also print each category's average recall.")
@click.option("--json", "json_file", type=options.OUTPUT_FILE, help="A .json file for every metric, as fractions.")
@click.option("--report", type=options.OUTPUT_FILE, help="An .html file for a report with curves and visualizations.")
@click.option("--images", type=options.EXISTING_DIRECTORY, help="The image directory.  [default: the dataset's]")
def recall(
    sources: tuple[Path, ...],
    annotations: Path,
    formats: tuple[str, ...],
    ids: tuple[Path, ...],
    categories: str | None,
    exclude_categories: str | None,
    by_category: bool,
    json_file: Path | None,
    report: Path | None,
    images: Path | None,
) -> None:
    """Measure the recall of each proposal file against ground truth."""
    file_formats = _expand_per_source("--format", formats, len(sources))
    id_paths = _expand_per_source("--ids", ids, len(sources))
    if json_file and report and json_file.resolve() == report.resolve():
        raise click.UsageError(f"--json and --report name the same file: {report}.")
    source_names = _build_source_names(sources)

    from ..pipeline.recall_job import RecallSource, run_recall_job
    from ..report.tables import build_category_tables, build_summary_tables

    recall_sources = {}
    for name, source, file_format, id_path in zip(source_names, sources, file_formats, id_paths, strict=True):
        recall_sources[name] = RecallSource(source, file_format, id_path)
    metrics_by_name = run_recall_job(
        recall_sources,
        annotations,
        categories=categories,
        exclude_categories=exclude_categories,
        json_path=json_file,
        report_path=report,
        image_directory=images,
    )
    tables = build_summary_tables(metrics_by_name, detailed=True)
    if by_category:
        tables += build_category_tables(metrics_by_name)
    click.echo("\n\n".join(map(str, tables)))


def _expand_per_source(option_name: str, values: Sequence[Value], source_count: int) -> Sequence[Value | None]:
    """Return one value per source, from an option that is absent, specified once, or specified once per source."""
    if not values:
        return [None] * source_count
    if len(values) == 1:
        return [values[0]] * source_count
    if len(values) != source_count:
        raise click.UsageError(
            f"Specify {option_name} once, or once for each file; got {len(values)} values for {source_count} file(s)."
        )
    return values


def _build_source_names(sources: Sequence[Path]) -> list[str]:
    """Name each source by its base name, or by its path if the base name is not unique."""
    base_names = [source.absolute().name for source in sources]
    names = []
    for source, base_name in zip(sources, base_names, strict=True):
        name = base_name if base_names.count(base_name) == 1 else str(source)
        if name in names:
            raise click.UsageError(f"{source} is listed twice.")
        names.append(name)
    return names
