"""deepbox propose"""

from pathlib import Path
from typing import Any

import click

from . import options
from .ranking import build_ranking_job, run_ranking_job


@click.command()
@click.argument("images", metavar="IMAGE_OR_DIR...", nargs=-1, type=options.EXISTING_PATH)
@options.output_option
@click.option("--dataset", metavar="NAME", help="A Detectron2 dataset, instead of images.")
@click.option(
    "--proposer",
    metavar="NAME",
    multiple=True,
    help="learned, edgeboxes, selective-search, sliding-windows or grid. Repeat it to interleave bottom-up ones.  "
    "[default: learned; edgeboxes with --max-size or --edge-model, or if the model has no dense head]",
)
@click.option("--max-size", type=click.IntRange(32), help="A bottom-up proposer's longest image side.  [default: 800]")
@click.option("--edge-model", type=options.EXISTING_FILE, help="OpenCV's structured forest, or a custom edge network.")
@options.ranking_options
def propose(
    images: tuple[Path, ...],
    output: Path,
    dataset: str | None,
    proposer: tuple[str, ...],
    max_size: int | None,
    edge_model: Path | None,
    **ranking_options: Any,
) -> None:
    """Generate ranked object proposals for images."""
    if bool(images) == bool(dataset):
        raise click.UsageError("Specify either images or --dataset.")
    proposer_names = list(dict.fromkeys(name for entry in proposer for name in entry.split(",")))
    if not proposer_names and (edge_model or max_size):
        proposer_names = ["edgeboxes"]
    if edge_model and "edgeboxes" not in proposer_names:
        raise click.UsageError(f"--edge-model requires --proposer edgeboxes; got {', '.join(proposer_names)}.")
    if "learned" in proposer_names and len(proposer_names) > 1:
        raise click.UsageError("--proposer learned runs inside the reranker, so it cannot be combined with others.")
    if "learned" in proposer_names and max_size:
        raise click.UsageError("--max-size is for bottom-up proposers. With --proposer learned, use --size.")

    from ..models.registry import check_proposer_is_supported, get_default_proposer_name
    from ..pipeline.image_discovery import find_images
    from ..pipeline.ranking_inputs import RankingInputs, build_combined_proposer

    job = build_ranking_job(output, **ranking_options)
    proposer_names = proposer_names or [get_default_proposer_name(job.pipeline.network)]
    check_proposer_is_supported(job.pipeline.network, proposer_names[0])
    if dataset:
        from ..plugin.data.datasets import load_dataset

        annotations = load_dataset(dataset)
        image_refs, image_paths = annotations.images, annotations.image_paths
        other_paths = [Path(annotations.source)]
    else:
        image_refs, image_paths = find_images(images, skip=job.visualization_writer.is_output_file)
        other_paths = []
    if edge_model:
        other_paths.append(edge_model)

    combined_proposer = build_combined_proposer(proposer_names, max_size, edge_model)
    run_ranking_job(job, RankingInputs.from_proposer(combined_proposer, image_refs, image_paths, other_paths))
