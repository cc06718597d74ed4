"""The job behind `deepbox recall`: from proposal files to recall metrics and a report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..annotations import read_annotations
from ..annotations.categories import select_classes
from ..errors import check_output_suffix
from ..files import check_output_is_not_input, write_json
from ..metrics.recall import measure_recall
from ..proposals.reader import ProposalFiles

RECALL_JSON_VERSION = 1


class RecallSource(NamedTuple):
    """One set of proposals to evaluate."""

    path: Path  # a proposal file, or a directory of them
    file_format: str | None  # for files that do not identify their format
    id_path: Path | None  # a list of image ids, for a file that does not name its images


def run_recall_job(
    sources: Mapping[str, RecallSource],
    annotations_path: Path,
    *,
    categories: str | None,
    exclude_categories: str | None,
    json_path: Path | None,
    report_path: Path | None,
    image_directory: Path | None,
) -> dict[str, dict[str, Any]]:
    """Measure the recall of each source, and write the outputs.

    Args:
        sources: The proposals, by the name that the outputs show.
        annotations_path: A file or directory that `read_annotations` accepts.
        categories: Comma-separated names of the only categories to evaluate. None means all.
        exclude_categories: Comma-separated names of categories not to evaluate, or None.
        json_path: A file for the metrics, or None.
        report_path: A file for the HTML report, or None.
        image_directory: The images, for the report and for unrecorded sizes. None means the dataset's directory.

    Returns:
        The result of `Recall.compute_metrics` for each source, by name.
    """
    dataset = read_annotations(annotations_path, image_directory)
    classes = select_classes(dataset, categories, exclude_categories)
    output_paths = [path for path in (json_path, report_path) if path]
    proposal_sets = {}
    for name, source in sources.items():
        files = ProposalFiles(source.path, source.file_format, source.id_path or (), dataset.listed_order)
        for output_path in output_paths:
            check_output_is_not_input(output_path, [annotations_path, *files.paths])
        proposal_sets[name] = files.select_images(dataset.images, allow_missing=True)
    if json_path:
        check_output_suffix(json_path, "--json writes JSON", ".json")
    if report_path:
        check_output_suffix(report_path, "--report writes HTML", ".html", ".htm")

    recalls = {name: measure_recall(proposals, dataset, classes) for name, proposals in proposal_sets.items()}
    metrics_by_name = {name: recall.compute_metrics() for name, recall in recalls.items()}
    if json_path:
        content = {name: {**metrics, "version": RECALL_JSON_VERSION} for name, metrics in metrics_by_name.items()}
        write_json(json_path, content)
    if report_path:
        from ..report.page import write_report  # imports Matplotlib, which is slow

        write_report(report_path, dataset, proposal_sets, recalls, classes)
    return metrics_by_name
