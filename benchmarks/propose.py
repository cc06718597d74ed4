"""Generating 500 proposals per image, through the API and the command line."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from sample_images import load_samples, load_voc_test
from timing import (
    DEEPBOX_COMMAND,
    DEVICE,
    Measurement,
    create_temporary_directory,
    iterate_precisions,
    measure_command,
    measure_task,
)

from deepbox_d2 import DeepBox
from deepbox_d2.images import read_image
from deepbox_d2.proposers import EdgeBoxes, SelectiveSearch

PROPOSE_COMMAND = [*DEEPBOX_COMMAND, "propose", "--device", str(DEVICE)]
API_IMAGE_COUNT = 50  # the evenly spaced images of a directory that the API is timed on


def measure_per_image(
    propose: Callable[[np.ndarray], object], images: Sequence[np.ndarray], repeat_count: int = 1
) -> Measurement:
    return measure_task(lambda: [propose(image) for image in images], repeat_count, item_count=len(images))


def benchmark_api(case_name: str, images: Sequence[np.ndarray]) -> None:
    selective_search = measure_per_image(SelectiveSearch(), images)
    edge_boxes = measure_per_image(EdgeBoxes(), images)
    print(f"{case_name}: Selective Search {selective_search}; Edge Boxes {edge_boxes}")
    for precision in iterate_precisions():
        propose_from_grid = partial(DeepBox.load(device=DEVICE).propose, proposer="grid")
        grid = measure_per_image(propose_from_grid, images, repeat_count=3)
        speedups = f"{grid.format_with_speedup(selective_search)} and {edge_boxes.seconds / grid.seconds:.1f}×"
        print(f"  The grid and DeepBox+, {precision}: {speedups}")
    print(f"  Edge Boxes and DeepBox+: {measure_per_image(DeepBox.load(device=DEVICE).propose, images)}")


def benchmark_command_on_image(directory: Path, case_name: str, image: np.ndarray) -> None:
    image_path = directory / "image.jpg"
    Image.fromarray(image).save(image_path)
    measurement = measure_command([*PROPOSE_COMMAND, image_path, "-o", directory / "boxes.h5"], repeat_count=3)
    print(f"deepbox propose, one image, {case_name}: {measurement}")


def benchmark_command_with_empty_jit_cache(directory: Path) -> None:
    image_path = load_voc_test().image_paths[0]
    command = ["env", f"NUMBA_CACHE_DIR={directory}", *PROPOSE_COMMAND, image_path, "-o", directory / "boxes.h5"]
    print(f"deepbox propose, one image, the first time, which compiles: {measure_command(command)}")


def benchmark_command_on_directory(directory: Path, proposer: str, image_count: int) -> None:
    """Compare the command's throughput, including start-up, with the API's after a warm-up."""
    image_paths = load_voc_test().image_paths[:image_count]
    image_directory = directory / proposer
    image_directory.mkdir()
    for path in image_paths:
        (image_directory / path.name).symlink_to(path)

    api_images = [read_image(path) for path in image_paths[:: image_count // API_IMAGE_COUNT]]
    api = measure_per_image(partial(DeepBox.load(device=DEVICE).propose, proposer=proposer), api_images)
    command = measure_command([*PROPOSE_COMMAND, image_directory, "--proposer", proposer, "-o", directory / "boxes.h5"])
    command_rate = image_count / command.seconds
    api_rate = 1 / api.seconds
    print(
        f"deepbox propose, {image_count} images, {proposer}: {command}; "
        f"{command_rate:.1f} images a second, the API {api_rate:.1f} ({command_rate / api_rate:.0%})"
    )


def main() -> None:
    samples = load_samples()
    cases = {
        "VOC": [sample.image for sample in samples],
        "12 megapixels": [samples[0].resize_to_12_megapixels().image],
    }
    for case_name, images in cases.items():
        benchmark_api(case_name, images)
    print(f"deepbox --help: {measure_command([*DEEPBOX_COMMAND, '--help'], repeat_count=5)}")
    with create_temporary_directory() as directory:
        for case_name, images in cases.items():
            benchmark_command_on_image(directory, case_name, images[0])
        benchmark_command_with_empty_jit_cache(directory)
        benchmark_command_on_directory(directory, "edgeboxes", image_count=200)
        benchmark_command_on_directory(directory, "grid", image_count=1000)


if __name__ == "__main__":
    main()
