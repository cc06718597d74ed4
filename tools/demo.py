#!/usr/bin/env python
"""Rerank one image's proposals, then train and evaluate a tiny reranker and detector on a synthetic dataset."""

import argparse
import shutil
from pathlib import Path

import skimage.data
from PIL import Image, ImageDraw

from deepbox_d2 import DeepBox
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.evaluation.results import build_result_tables
from deepbox_d2.plugin.main import prepare
from deepbox_d2.proposers import EdgeBoxes
from deepbox_d2.report.drawing import draw_top_proposals
from deepbox_d2.synthetic_dataset import write_synthetic_dataset

CONFIG_PATH = Path(__file__).resolve().parent.parent / "configs" / "cpu" / "shapes.yaml"
IMAGE_COUNTS = {"TRAIN": 200, "TEST": 50}
DRAWN_BOX_COUNT = 5
TITLE_HEIGHT = 32
TITLE_MARGIN = 4
PANEL_GAP = 8


def draw_before_and_after(output_path: Path) -> None:
    """Draw an image's top proposals before and after reranking, side by side."""
    image = skimage.data.astronaut()  # NASA, public domain; included in scikit-image
    pool = EdgeBoxes()(image)
    panels = {"Edge Boxes": pool, "Reranked and refined by DeepBox+": DeepBox.load("plus").rerank(image, pool.boxes)}
    height, width = image.shape[:2]
    canvas = Image.new("RGB", (2 * width + PANEL_GAP, height + TITLE_HEIGHT), "white")
    for panel_index, (title, proposals) in enumerate(panels.items()):
        left = panel_index * (width + PANEL_GAP)
        canvas.paste(draw_top_proposals(image, proposals.boxes, DRAWN_BOX_COUNT), (left, TITLE_HEIGHT))
        ImageDraw.Draw(canvas).text((left + TITLE_MARGIN, TITLE_MARGIN), title, "black", font_size=20)
    canvas.save(output_path)


def train_on_synthetic_dataset(directory: Path) -> None:
    """Generate a dataset in `directory`, train on it, and print the test metrics."""
    overrides = ["OUTPUT_DIR", str(directory / "run"), "PROPOSALS.CACHE_DIR", str(directory / "cache")]
    for seed, (split, image_count) in enumerate(IMAGE_COUNTS.items()):
        image_directory = directory / split.lower()
        labels_path = write_synthetic_dataset(image_directory, image_count, seed)
        overrides += [f"DATASETS.CUSTOM.{split}_JSON", str(labels_path)]
        overrides += [f"DATASETS.CUSTOM.{split}_IMAGES", str(image_directory)]
    (result,) = prepare(load_config(CONFIG_PATH, overrides)).run()
    recall_table, *_, detection_table = build_result_tables(result)
    print(f"\n{recall_table}\n\n{detection_table}\n")
    print(f"mAP on generated test images: {result['detection']['AP']:.1f} (AP50 {result['detection']['AP50']:.1f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/demo"), help="default: output/demo")
    parser.add_argument("--picture", type=Path, help="only write the before-and-after visualization, to this file")
    arguments = parser.parse_args()
    if arguments.picture:
        draw_before_and_after(arguments.picture)
        return

    arguments.output.mkdir(parents=True, exist_ok=True)
    visualization_path = arguments.output / "before_after.png"
    draw_before_and_after(visualization_path)
    print(f"The top boxes before and after reranking are in {visualization_path}")
    print("Training a reranker and a detector on generated images...", flush=True)
    training_directory = arguments.output / "shapes"
    shutil.rmtree(training_directory, ignore_errors=True)
    train_on_synthetic_dataset(training_directory)


if __name__ == "__main__":
    main()
