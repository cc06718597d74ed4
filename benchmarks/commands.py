"""End-to-end commands: the detector's on a few images, and the others on 1 and 10 copies of VOC 2007 test."""

import json
import sys
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from sample_images import load_voc_test
from timing import DEEPBOX_COMMAND, DEVICE, create_temporary_directory, measure_command

from deepbox_d2.proposals.formats.coco_results import convert_xyxy_to_xywh

TRAIN_NET_PATH = Path(__file__).parent.parent / "tools/train_net.py"
DETECTOR_CONFIG = "voc/deepbox_edgebox.yaml"
RERANKER_CONFIG = "reranker/voc_edgebox.yaml"


def build_train_net_command(config: str, overrides: Mapping[str, object], eval_only: bool = False) -> list[object]:
    flags = ["--eval-only"] if eval_only else []
    return [sys.executable, TRAIN_NET_PATH, "--config-file", config, *flags, *chain(*overrides.items())]


def benchmark_detector_commands(directory: Path) -> None:
    """Time Fast R-CNN at 600 px on DeepBox+'s top 50 Edge Boxes. Each time includes generating the pools."""
    overrides = {
        "OUTPUT_DIR": directory,
        "MODEL.DEVICE": DEVICE,
        "MODEL.DEEPBOX.WEIGHTS": "plus",
        "PROPOSALS.TOP_K": 50,
        "PROPOSALS.CACHE_DIR": directory,
        "SOLVER.MAX_ITER": 10,
        "DATASETS.TRAIN": ("voc_2007_trainval[:20]",),
    }
    detect_command: list[object] = [*DEEPBOX_COMMAND, "detect", "--config-file", DETECTOR_CONFIG]
    for key, value in overrides.items():
        detect_command += ["--set", key, value]
    image_paths = load_voc_test().image_paths

    commands = {
        "train_net.py, 10 steps": build_train_net_command(DETECTOR_CONFIG, {**overrides, "DATASETS.TEST": ()}),
        "--eval-only, 40 images": build_train_net_command(
            DETECTOR_CONFIG, {**overrides, "DATASETS.TEST": ("voc_2007_test[:40]",)}, eval_only=True
        ),
        "deepbox detect, 40 images": [*detect_command, *image_paths[:40]],
        "deepbox detect, one image": [*detect_command, image_paths[0]],
    }
    for name, command in commands.items():
        print(f"Fast R-CNN, {name}: {measure_command(command)}")


def write_replicated_dataset(image_directory: Path, labels_path: Path, copy_count: int) -> int:
    """Write copies of VOC 2007 test as one COCO dataset of symbolic links, and return its number of images."""
    dataset = load_voc_test()
    images: list[object] = []
    annotations = []
    image_directory.mkdir()
    for copy_index in range(copy_count):
        for image, gt_instances, path in zip(dataset.images, dataset.ground_truth, dataset.image_paths, strict=True):
            image_id = len(images)
            file_name = f"{copy_index}-{path.name}"
            (image_directory / file_name).symlink_to(path)
            images.append({**image._asdict(), "id": image_id, "file_name": file_name})
            for box in convert_xyxy_to_xywh(gt_instances.boxes):
                annotations.append({"image_id": image_id, "category_id": 1, "bbox": box})
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "object"}]}
    labels_path.write_text(json.dumps(content))
    return len(images)


def benchmark_dataset_commands(directory: Path, copy_count: int) -> None:
    """Time the commands whose cost grows with the dataset. Later ones read the pool that the first writes."""
    image_directory = directory / "images"
    labels_path = directory / "labels.json"
    pool_path = directory / "boxes.h5"
    image_count = write_replicated_dataset(image_directory, labels_path, copy_count)

    def build_overrides(split: str) -> dict[str, object]:
        return {
            f"DATASETS.CUSTOM.{split}_JSON": labels_path,
            f"DATASETS.CUSTOM.{split}_IMAGES": image_directory,
            f"DATASETS.PROPOSAL_FILES_{split}": (str(pool_path),),
            "OUTPUT_DIR": directory / "run",
            "MODEL.DEVICE": DEVICE,
        }

    propose_command = [*DEEPBOX_COMMAND, "propose", image_directory, "-o", pool_path]
    commands: dict[str, list[object]] = {
        "propose, the grid without a model": [*propose_command, "--proposer", "grid", "--model", "none"],
        "recall": [*DEEPBOX_COMMAND, "recall", pool_path, "--annotations", labels_path],
        "train_net.py, a few steps": build_train_net_command(
            RERANKER_CONFIG, {**build_overrides("TRAIN"), "SOLVER.MAX_ITER": 1}
        ),
    }
    if copy_count == 1:
        commands["train_net.py --eval-only, DeepBox+"] = build_train_net_command(
            RERANKER_CONFIG, {**build_overrides("TEST"), "MODEL.DEEPBOX.WEIGHTS": "plus"}, eval_only=True
        )
    for name, command in commands.items():
        print(f"{image_count} images, {name}: {measure_command(command)}")


def main() -> None:
    with create_temporary_directory() as directory:
        benchmark_detector_commands(directory)
    for copy_count in (1, 10):
        with create_temporary_directory() as directory:
            benchmark_dataset_commands(directory, copy_count)


if __name__ == "__main__":
    main()
