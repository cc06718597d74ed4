"""Copy the training images into one directory, at a size that decodes quickly, with their human-labeled boxes.

These are VOC 2007 trainval less its last 300 images, COCO's train2017, and any directories of unlabeled images.
"""

from pathlib import Path

import click
import numpy as np
from PIL import Image
from tqdm import tqdm

from deepbox_d2.annotations import read_coco, read_voc
from deepbox_d2.files import write_atomically, write_json
from deepbox_d2.images import downscale_image, read_image
from deepbox_d2.pipeline.image_discovery import list_directory_images

HUMAN_LABELS_FILE = "human_labels.json"
_HELD_OUT_VOC_COUNT = 300
_MAX_SIDE = 640
_JPEG_QUALITY = 80


def copy_image(source_path: Path, output_path: Path) -> None:
    """Write a JPEG whose longer side is at most _MAX_SIDE, unless it exists."""
    if not output_path.exists():
        with write_atomically(output_path, fsync=False) as temporary_path:
            image = Image.fromarray(downscale_image(read_image(source_path), _MAX_SIDE))
            image.save(temporary_path, "JPEG", quality=_JPEG_QUALITY, optimize=True)


@click.command(help=__doc__)
@click.argument("datasets_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.argument("unlabeled_directories", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(datasets_directory: Path, output_directory: Path, unlabeled_directories: tuple[Path, ...]) -> None:
    coco_directory = datasets_directory / "coco"
    datasets = {
        "voc_2007_trainval": read_voc(datasets_directory / "VOC2007/ImageSets/Main/trainval.txt")[
            :-_HELD_OUT_VOC_COUNT
        ],
        "coco_2017_train": read_coco(
            coco_directory / "annotations/instances_train2017.json", coco_directory / "train2017"
        ),
    }
    human_labels = {}
    for name, dataset in datasets.items():
        for image, path, gt_instances in tqdm(
            zip(dataset.images, dataset.image_paths, dataset.ground_truth, strict=True), name
        ):
            file_name = f"{name}/{path.stem}.jpg"
            copy_image(path, output_directory / file_name)
            fractional_boxes = np.round(gt_instances.boxes / ([image.width, image.height] * 2), 5)
            human_labels[file_name] = {
                "boxes": fractional_boxes[~gt_instances.crowd].tolist(),
                "crowd_boxes": fractional_boxes[gt_instances.crowd].tolist(),
            }
    for directory in unlabeled_directories:
        for image in tqdm(list_directory_images(directory), directory.name):
            copy_image(directory / image.file_name, output_directory / directory.name / f"{image.id}.jpg")
    classes = sorted({name for dataset in datasets.values() for name in dataset.classes})
    write_json(output_directory / HUMAN_LABELS_FILE, {"classes": classes, "images": human_labels}, indent=None)


if __name__ == "__main__":
    main()
