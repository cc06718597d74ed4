"""Option handling and console output that `propose` and `rerank` share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from .options import NO_MODEL, BoxCount

if TYPE_CHECKING:
    from ..pipeline.ranking_inputs import RankingInputs
    from ..pipeline.ranking_job import RankingJob


def build_ranking_job(
    output: Path,
    model: str | None,
    refine: bool,
    top_k: BoxCount | None,
    pool_size: BoxCount | None,
    size: int | None,
    min_score: float | None,
    draw: Path | None,
    crops: Path | None,
    device: str,
    workers: int | None,
) -> "RankingJob":
    """Build the job that --output and `options.ranking_options` describe. None means that an option is absent.

    Under torchrun, this also joins the process group until the command ends.
    """
    from ..distributed import initialize_process_group
    from ..models.device import select_device
    from ..pipeline.deepbox import DEFAULT_MODEL, DeepBox
    from ..pipeline.ranking import DEFAULT_TOP_K, ProposalPipeline
    from ..pipeline.ranking_job import RankingJob
    from ..proposals.formats.registry import get_writer
    from ..report.visualization_writer import VisualizationWriter

    get_writer(output)  # Rejects an unknown extension before the model is loaded.
    selected_device = select_device(device)
    click.get_current_context().with_resource(initialize_process_group(selected_device))

    model_name = None if model == NO_MODEL else model or DEFAULT_MODEL
    reranker = DeepBox.load(model_name, selected_device) if model_name else None
    network = reranker.network if reranker else None
    if size is not None:
        if network is None:
            raise click.UsageError(f"--size is the input size of DeepBox+, but --model is {NO_MODEL}.")
        network = network.with_input_size(size)
    pipeline = ProposalPipeline(
        network=network,
        pool_size=_resolve_box_count(pool_size, default=None),
        top_k=_resolve_box_count(top_k, default=DEFAULT_TOP_K if reranker else None),
        refine=refine,
        min_score=min_score,
        keep_pool_indices=True,
    )
    return RankingJob(
        pipeline=pipeline,
        model_name=model_name,
        card=reranker.card if reranker else None,
        output_path=output,
        visualization_writer=VisualizationWriter(draw, crops),
        workers=workers,
        use_default_pool_size=pool_size is None,
    )


def run_ranking_job(job: "RankingJob", inputs: "RankingInputs") -> None:
    """Run `job` on `inputs` and print a summary. Raises an `InputError` at the end if an image was unreadable."""
    from ..distributed import get_rank

    warning = job.get_proposer_warning(inputs)
    if warning and get_rank() == 0:
        click.echo(f"Warning: {warning}", err=True)
    results = job.run(inputs)
    if results.images:
        click.echo(f"Wrote the boxes of {len(results)} image(s) to {job.output_path}")
    results.raise_for_failures()


def _resolve_box_count(value: BoxCount | None, default: int | None) -> int | None:
    """Convert an option's value to the pipeline's convention, in which None means all boxes."""
    if value is None:
        return default
    return None if value == "all" else value
