import os
from pathlib import Path

import pytest
import torch

from deepbox_d2.annotations import read_coco
from deepbox_d2.synthetic_dataset import write_synthetic_dataset

# Without this variable, Detectron2 reads built-in datasets from ./datasets in each test's working directory.
os.environ.pop("DETECTRON2_DATASETS", None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("CUDA is not available")


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEEPBOX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def samples_directory():
    """The directory of real samples: datasets/ (COCO and VOC2007) and proposal-files/."""
    if "DEEPBOX_SAMPLES" not in os.environ:
        pytest.skip("DEEPBOX_SAMPLES is not set")
    return Path(os.environ["DEEPBOX_SAMPLES"])


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    """The `Annotations` of six generated images."""
    image_directory = tmp_path_factory.mktemp("shapes") / "images"
    return read_coco(write_synthetic_dataset(image_directory, image_count=6, seed=5), image_directory)
