"""deepbox convert"""

from pathlib import Path
from typing import Literal

import click

from . import options


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=options.EXISTING_PATH)
@options.output_option
@options.source_options
@click.option(
    "--images", type=options.EXISTING_DIRECTORY, help="The image directory, for checking boxes against image sizes."
)
@click.option(
    "--match-by",
    type=click.Choice(["id", "name"]),
    help="For image ids that can be read both ways: are they the ids in --annotations, or file names?",
)
def convert(
    sources: tuple[Path, ...],
    output: Path,
    file_format: str | None,
    ids: tuple[Path, ...],
    annotations: Path | None,
    images: Path | None,
    match_by: Literal["id", "name"] | None,
) -> None:
    """Merge proposal files or directories into one file, in any output format."""
    from ..files import check_output_is_not_input
    from ..pipeline.proposal_inputs import open_proposal_inputs
    from ..proposals.formats.registry import get_writer

    if match_by and annotations is None:
        raise click.UsageError("--match-by requires --annotations.")
    write_output = get_writer(output)
    proposals, input_paths = open_proposal_inputs(sources, file_format, ids, annotations, images, match_by=match_by)
    check_output_is_not_input(output, input_paths)
    write_output(output, proposals)
    click.echo(f"Wrote the boxes of {len(proposals)} image(s) to {output}")
