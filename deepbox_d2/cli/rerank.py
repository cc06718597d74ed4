"""deepbox rerank"""

from pathlib import Path
from typing import Any

import click

from . import options
from .ranking import build_ranking_job, run_ranking_job


@click.command()
@click.argument("sources", metavar="FILE...", nargs=-1, required=True, type=options.EXISTING_PATH)
@click.option("--images", type=options.EXISTING_DIRECTORY, required=True, help="The image directory.")
@options.output_option
@options.source_options
@options.ranking_options
def rerank(
    sources: tuple[Path, ...],
    images: Path,
    output: Path,
    file_format: str | None,
    ids: tuple[Path, ...],
    annotations: Path | None,
    **ranking_options: Any,
) -> None:
    """Rerank the boxes of existing proposal files."""
    from ..pipeline.ranking_inputs import RankingInputs

    job = build_ranking_job(output, **ranking_options)
    run_ranking_job(job, RankingInputs.from_files(sources, file_format, ids, annotations, images))
