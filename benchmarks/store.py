"""Opening a proposal store the size of COCO's training set. It temporarily needs 10 GB of disk space."""

import sys

import numpy as np
from timing import create_temporary_directory, measure_command

from deepbox_d2 import Proposals, write_proposals
from deepbox_d2.proposals.types import ImageRef, ProposalSet

IMAGE_COUNT = 118_000
BOX_COUNT = 2000
WIDTH, HEIGHT = 640, 480
READ_LAST_IMAGE_SCRIPT = (
    f"import deepbox_d2, sys; assert deepbox_d2.read_proposals(sys.argv[1])[{IMAGE_COUNT - 1}].boxes.sum() > 0"
)


def main() -> None:
    corners = np.random.default_rng(0).random((BOX_COUNT, 2, 2)) * HEIGHT
    proposals = Proposals.create_sorted(np.sort(corners, axis=1).reshape(-1, 4))
    images = [ImageRef(image_id, f"{image_id:012d}.jpg", WIDTH, HEIGHT) for image_id in range(IMAGE_COUNT)]
    with create_temporary_directory() as directory:
        path = directory / "large.h5"
        write_proposals(path, ProposalSet(images, lambda _: proposals))
        measurement = measure_command([sys.executable, "-c", READ_LAST_IMAGE_SCRIPT, path], repeat_count=3)
        gigabytes = path.stat().st_size / 1e9
        print(f"Opening {IMAGE_COUNT} × {BOX_COUNT} boxes ({gigabytes:.1f} GB), with start-up: {measurement}")


if __name__ == "__main__":
    main()
