"""A self-contained HTML report that compares the recall of proposal files."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from ..annotations import Annotations
from ..files import write_atomically
from ..images import read_image
from ..metrics.protocols import (
    MAIN_IOUS,
    PAPER_BOX_COUNTS,
    PAPER_HEADLINE_IOU,
    compute_match_ranks,
    select_evaluated_gt,
)
from ..metrics.recall import Recall
from ..proposals.types import ProposalSet, check_image_size
from .drawing import draw_density, draw_matches
from .plots import plot_category_gain, plot_recall_by_box_count, plot_recall_by_iou
from .tables import build_category_tables, build_summary_tables

_EXAMPLE_COUNT = 6
_EXAMPLE_MAX_SIZE = 440
_JPEG_QUALITY = 85
_IOU_PLOT_BUDGET = 1000
_MATCH_BUDGET = 500
_DENSITY_BUDGET = 100


class _Example(NamedTuple):
    """The visualizations of one image, as data URIs, with one entry per proposal file."""

    name: str
    matches: list[str]
    density: list[str]


def write_report(
    path: Path,
    annotations: Annotations,
    proposals: Mapping[str, ProposalSet],
    recalls: Mapping[str, Recall],
    classes: Sequence[int] | None = None,
) -> None:
    """Write the report. A comparison at a fixed budget uses no more boxes than the most truncated file has.

    Args:
        path: The output file.
        annotations: The dataset.
        proposals: The proposals by display name, each in the order of `annotations.images`.
        recalls: The recall of each entry of `proposals`, by the same names.
        classes: The class indices that were evaluated; None means all.
    """
    max_budget = min(recall.truncation_limit or PAPER_BOX_COUNTS[-1] for recall in recalls.values())
    match_budget = min(max_budget, _MATCH_BUDGET)
    metrics_by_name = {name: recall.compute_metrics() for name, recall in recalls.items()}
    recall_plots = [plot_recall_by_box_count(recalls, iou) for iou in MAIN_IOUS]
    recall_plots.append(plot_recall_by_iou(recalls, min(max_budget, _IOU_PLOT_BUDGET)))

    template = Environment(loader=PackageLoader(__package__, ""), autoescape=True).get_template("page.html.jinja")
    html = template.render(
        source=Path(annotations.source).name,
        names=list(recalls),
        class_names=None if classes is None else [annotations.classes[index] for index in classes],
        tables=build_summary_tables(metrics_by_name, detailed=True),
        category_tables=build_category_tables(metrics_by_name),
        recall_plots=[_encode_plot(plot) for plot in recall_plots],
        category_plot=_encode_plot(plot_category_gain(recalls, max_budget)),
        match_budget=match_budget,
        match_iou=PAPER_HEADLINE_IOU,
        density_budget=min(max_budget, _DENSITY_BUDGET),
        examples=_draw_examples(annotations, list(proposals.values()), classes, match_budget),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")


def _draw_examples(
    annotations: Annotations, proposal_sets: Sequence[ProposalSet], classes: Sequence[int] | None, budget: int
) -> list[_Example]:
    """Draw images that are evenly spaced in the dataset, so that the selection does not depend on the results."""
    gt_per_image = [select_evaluated_gt(gt_instances, classes) for gt_instances in annotations.ground_truth]
    candidate_indices = []
    for image_index, image_path in enumerate(annotations.image_paths):
        if len(gt_per_image[image_index].boxes) and image_path.is_file():
            candidate_indices.append(image_index)
    step = max(1, len(candidate_indices) // _EXAMPLE_COUNT)

    examples = []
    for image_index in candidate_indices[::step][:_EXAMPLE_COUNT]:
        image_path, image_ref = annotations.image_paths[image_index], annotations.images[image_index]
        gt_instances = gt_per_image[image_index]
        image = read_image(image_path)
        check_image_size(image_path, image_ref, image)
        example = _Example(str(image_ref), matches=[], density=[])
        for proposal_set in proposal_sets:
            boxes = proposal_set[image_index].boxes[:budget]
            ranks = compute_match_ranks(boxes, gt_instances).get_paper_ranks(PAPER_HEADLINE_IOU)
            matched_boxes = [boxes[rank] if rank < budget else None for rank in ranks]
            match_visualization = draw_matches(image, gt_instances.boxes, matched_boxes, _EXAMPLE_MAX_SIZE)
            example.matches.append(_encode_image(match_visualization))
            example.density.append(_encode_image(draw_density(image, boxes[:_DENSITY_BUDGET], _EXAMPLE_MAX_SIZE)))
        examples.append(example)
    return examples


def _format_data_uri(media_type: str, buffer: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _encode_plot(plot: Figure) -> str:
    buffer = io.BytesIO()
    plot.savefig(buffer, format="svg", metadata={"Date": None})
    return _format_data_uri("image/svg+xml", buffer)


def _encode_image(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return _format_data_uri("image/jpeg", buffer)
