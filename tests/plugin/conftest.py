import pytest
import torch
from helpers import CONFIGS, build_overrides

from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.main import prepare


@pytest.fixture(scope="session")
def build_config(synthetic_dataset):
    """A function that builds a config for tiny networks on six synthetic images, with a few iterations per stage."""
    json_file, image_directory = synthetic_dataset.source, str(synthetic_dataset.image_root)
    dataset_overrides = build_overrides(
        "DATASETS.CUSTOM",
        TRAIN_JSON=json_file,
        TRAIN_IMAGES=image_directory,
        TEST_JSON=json_file,
        TEST_IMAGES=image_directory,
    )

    def load_tiny_config(output_directory, *overrides):
        run_overrides = ["SOLVER.MAX_ITER", 12, "MODEL.DEVICE", "cpu", "OUTPUT_DIR", str(output_directory)]
        return load_config(CONFIGS / "cpu/shapes.yaml", [*dataset_overrides, *run_overrides, *overrides])

    return load_tiny_config


@pytest.fixture
def cfg(build_config, tmp_path):
    return build_config(tmp_path / "run")


@pytest.fixture(scope="session")
def trained_directory(build_config, tmp_path_factory):
    """The OUTPUT_DIR of a finished run with a checkpoint at every iteration. Tests must not modify it."""
    output_directory = tmp_path_factory.mktemp("trained")
    prepare(build_config(output_directory, "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.MAX_CHECKPOINTS", 0)).run()
    return output_directory


@pytest.fixture(scope="session")
def convert_to_version_1():
    """A function that rewrites a checkpoint file in the format of release 0.4.0."""

    def rewrite_checkpoint(path):
        content = torch.load(path)
        metadata = {key: value for key, value in content["deepbox"].items() if key not in ("config", "data_digests")}
        torch.save({**content, "deepbox": {**metadata, "version": 1}}, path)

    return rewrite_checkpoint
