"""deepbox detect"""

import json
from itertools import chain
from pathlib import Path

import click

from . import options


@click.command()
@click.argument("images", metavar="IMAGE_OR_DIR...", nargs=-1, required=True, type=options.EXISTING_PATH)
@options.detector_options
@click.option("-o", "--output", type=options.OUTPUT_FILE, help="A .json file.  [default: standard output]")
@click.option("--proposer", metavar="NAME", help="Overrides the checkpoint's proposer.")
@click.option("--model", metavar="plus|paper|none|PATH", help="Overrides the checkpoint's reranker.")
@click.option("--top-k", type=click.IntRange(1), help="Overrides the checkpoint's number of boxes.")
@click.option("--min-score", type=click.FloatRange(0, 1), help="[default: the checkpoint's; 0.5 for drawing]")
@click.option(
    "--draw", type=options.OUTPUT_DIRECTORY, help="Write each image with its detections drawn to this directory."
)
def detect(
    images: tuple[Path, ...],
    config_file: Path,
    weights: Path | None,
    overrides: tuple[tuple[str, str], ...],
    workers: int | None,
    output: Path | None,
    proposer: str | None,
    model: str | None,
    top_k: int | None,
    min_score: float | None,
    draw: Path | None,
) -> None:
    """Detect objects in images, and output COCO results."""
    if output and output.suffix.lower() != ".json":
        raise click.UsageError(f"--output must be a .json file; got {output}.")

    from ..pipeline.detection_job import run_detection_job
    from ..plugin.engine.predictor import Detector

    option_overrides = _build_option_overrides(proposer, model, top_k, min_score)
    detector = Detector.load(config_file, weights, list(chain(*overrides, *option_overrides)))
    if proposer and not detector.proposer:
        raise click.UsageError(
            f"--proposer {proposer}: Faster R-CNN has its own proposer, the RPN. Add --model to replace it."
        )

    entries, results = run_detection_job(
        detector,
        images,
        config_path=config_file,
        output_path=output,
        draw_directory=draw,
        min_draw_score=min_score,
        workers=workers,
    )
    if not output:
        click.echo(json.dumps(entries))
    elif results.images:
        click.echo(f"Wrote {len(entries)} detection(s) in {len(results)} image(s) to {output}")
    results.raise_for_failures()


def _build_option_overrides(
    proposer: str | None, model: str | None, top_k: int | None, min_score: float | None
) -> list[tuple[str, object]]:
    """Translate the options that are set into (config key, value) pairs."""
    values = {"PROPOSALS.PROPOSER": proposer, "PROPOSALS.TOP_K": top_k, "MODEL.ROI_HEADS.SCORE_THRESH_TEST": min_score}
    if model == options.NO_MODEL:
        values["MODEL.PROPOSAL_GENERATOR.NAME"] = "PrecomputedProposals"
        values["MODEL.DEEPBOX.WEIGHTS"] = ""
    elif model:
        values["MODEL.PROPOSAL_GENERATOR.NAME"] = "DeepBoxProposalGenerator"
        values["MODEL.DEEPBOX.WEIGHTS"] = model
    return [(key, value) for key, value in values.items() if value is not None]
