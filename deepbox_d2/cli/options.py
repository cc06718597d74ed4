"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
BoxCount = int | Literal["all"]

NO_MODEL = "none"
EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)
ANNOTATIONS_HELP = "A COCO JSON, a VOC split list, a directory of VOC XML or YOLO labels, or a YOLO data.yaml"
FORMAT_HELP = (
    "For files that do not identify their format: a family (fast-rcnn, wsddn, mcg, edgeboxes, hosang, deepbox, "
    "detectron, ...) or a layout (xyxy0, xyxy1, yxyx1, xywh1, xyxy, xywh, cxcywh, xyxy-normalized, ...)."
)


class BoxCountType(click.ParamType):
    """A positive integer, or "all"."""

    name = "N|all"

    def convert(self, value: Any, parameter: click.Parameter | None, context: click.Context | None) -> BoxCount:
        if value == "all":
            return "all"
        if not str(value).isdecimal() or int(value) == 0:
            self.fail(f"{value!r} is neither a positive integer nor 'all'", parameter, context)
        return int(value)


def combine_options(*options: Decorator) -> Decorator:
    """Return one decorator that adds `options` to a command, in this order."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


output_option = click.option(
    "-o",
    "--output",
    type=OUTPUT_FILE,
    required=True,
    help=".h5 (native), .pkl (Detectron2), .json (COCO results) or .csv.",
)
ids_option = click.option(
    "--ids", type=EXISTING_FILE, multiple=True, help="Image ids in order, for each file that does not name its images."
)
workers_option = click.option(
    "--workers", type=click.IntRange(1), help="Images processed in parallel.  [default: one per core]"
)
source_options = combine_options(
    click.option("--format", "file_format", metavar="NAME", help=FORMAT_HELP),
    ids_option,
    click.option(
        "--annotations",
        type=EXISTING_PATH,
        help=f"{ANNOTATIONS_HELP}, for the images' ids and sizes.",
    ),
)
ranking_options = combine_options(
    click.option("--model", metavar="plus|paper|none|PATH", help="The reranker.  [default: plus]"),
    click.option(
        "--refine/--no-refine", default=True, help="Apply box regression, if the model has it.  [default: refine]"
    ),
    click.option("--top-k", type=BoxCountType(), help="Boxes kept per image.  [default: 500; all with --model none]"),
    click.option(
        "--pool-size",
        type=BoxCountType(),
        help="Boxes reranked; the rest follow with score 0.  [default: all; 2048 of a proposer that ranks its boxes]",
    ),
    click.option(
        "--size",
        type=int,
        metavar="PX",
        help="The input size of DeepBox+, as √(height × width).  [default: the weights']",
    ),
    click.option("--min-score", type=float, help="Drop boxes with a lower score."),
    click.option(
        "--draw", type=OUTPUT_DIRECTORY, help="Write each image with ten top boxes drawn, after NMS, to this directory."
    ),
    click.option("--crops", type=OUTPUT_DIRECTORY, help="Write a crop of every kept box to this directory."),
    click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."),
    workers_option,
)
detector_options = combine_options(
    click.option("--config-file", type=Path, required=True, help="The detector's training config: a path or a name."),
    click.option("--weights", type=EXISTING_FILE, help="A checkpoint.  [default: the config's model_final.pth]"),
    click.option("--set", "overrides", nargs=2, multiple=True, metavar="KEY VALUE", help="Override a config key."),
    workers_option,
)
