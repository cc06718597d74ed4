"""Fit the ranking and the calibration of the open-world weights to the validation splits."""

import logging
from pathlib import Path

import click
from splits import WILD_DOMAINS, read_splits

from deepbox_d2.pipeline.ranking_refit import refit_ranking

_DATASET_WEIGHTS = {"coco": 1 / 3, "voc": 1 / 3} | dict.fromkeys(WILD_DOMAINS, 1 / 3 / len(WILD_DOMAINS))


@click.command(help=__doc__)
@click.argument("weights_path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("output_path", type=click.Path(dir_okay=False, path_type=Path))
def main(weights_path: Path, output_path: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    datasets = [(dataset, _DATASET_WEIGHTS[name]) for name, dataset in read_splits(is_test=False).items()]
    refit_ranking(weights_path, datasets, output_path, half=True)


if __name__ == "__main__":
    main()
