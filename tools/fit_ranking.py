#!/usr/bin/env python3
"""Refit the ranking and the score calibration of DeepBox+ weights to labeled images that they were not trained on."""

import logging
from dataclasses import replace
from pathlib import Path

import click

from deepbox_d2 import InputError
from deepbox_d2.annotations import read_annotations
from deepbox_d2.files import check_output_is_not_input
from deepbox_d2.pipeline.ranking_refit import refit_ranking
from deepbox_d2.weights import resolve_weights_path


@click.command(help=__doc__)
@click.argument("weights")
@click.option("--annotations", type=click.Path(exists=True, path_type=Path), required=True, help="As for `recall`.")
@click.option("--images", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Their directory.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="A .safetensors.")
def main(weights: str, annotations: Path, images: Path | None, output: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        if output.suffix != ".safetensors":
            raise InputError(f"{output}: the extension of a weights file must be .safetensors")
        check_output_is_not_input(output, [resolve_weights_path(weights)])
        dataset = read_annotations(annotations)
        refit_ranking(weights, [(replace(dataset, image_root=images or dataset.image_root), 1.0)], output)
    except (InputError, OSError) as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"Wrote {output}")


if __name__ == "__main__":
    main()
