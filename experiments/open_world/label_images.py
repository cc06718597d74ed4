"""Label images with DETR and SAM 2.1: one .npz file of `TeacherLabels` per image. A rerun skips finished images.

It needs `pip install ".[teachers]"`. Under torchrun the processes share the images, and may share a GPU.
"""

import os
import time
from pathlib import Path

import click
import numpy as np
import torch
from teacher_labels import DETR_NAME, SAM_NAME
from teachers import DetrTeacher, SamTeacher
from tqdm import tqdm

from deepbox_d2.files import write_atomically
from deepbox_d2.images import read_image, read_image_size

_GPU_BATCH_SIZE = 4  # SAM needs about 2 GB per image


@click.command(help=__doc__)
@click.argument("image_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--detr", "detr_name", default=DETR_NAME, help="A model hub name, or a directory.")
@click.option("--sam", "sam_name", default=SAM_NAME, help="A model hub name, or a directory.")
def main(image_directory: Path, output_directory: Path, detr_name: str, sam_name: str) -> None:
    rank, world_size = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
    device = torch.device(f"cuda:{rank % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu")
    batch_size = _GPU_BATCH_SIZE if device.type == "cuda" else 1
    label_paths = {
        path: output_directory / f"{path.relative_to(image_directory)}.npz"
        for path in sorted(image_directory.rglob("*.jpg"))[rank::world_size]
    }
    pending_paths = [path for path, label_path in label_paths.items() if not label_path.exists()]
    pending_paths.sort(key=lambda path: np.divide(*read_image_size(path)))
    detr, sam = DetrTeacher(device, detr_name), SamTeacher(device, sam_name)

    detr_seconds, sam_seconds = [], []
    for start in tqdm(range(0, len(pending_paths), batch_size), unit="batch", mininterval=10, disable=rank > 0):
        paths = pending_paths[start : start + batch_size]
        images = [torch.from_numpy(read_image(path)).to(device).permute(2, 0, 1) for path in paths]
        start_time = time.perf_counter()
        detections = detr.detect_objects(images)
        detr_end_time = time.perf_counter()
        batch_labels = sam.segment_objects(images, detections)
        detr_seconds.append((detr_end_time - start_time) / len(paths))
        sam_seconds.append((time.perf_counter() - detr_end_time) / len(paths))
        for path, labels in zip(paths, batch_labels, strict=True):
            with write_atomically(label_paths[path], fsync=False) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, **labels._asdict())
    if pending_paths:
        print(f"Median seconds per image: DETR {np.median(detr_seconds):.3f}, SAM {np.median(sam_seconds):.3f}")


if __name__ == "__main__":
    main()
