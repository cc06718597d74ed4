import hashlib
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from deepbox_d2 import InputError
from deepbox_d2.pipeline.cache import generate_cached_pool
from deepbox_d2.proposers import Grid


@pytest.fixture
def dataset(synthetic_dataset, tmp_path):
    """A copy with uncompressed images, whose file size is independent of their content."""
    (tmp_path / "images").mkdir()
    for path in synthetic_dataset.image_paths:
        Image.open(path).save(tmp_path / "images" / path.name, "BMP")
    return replace(synthetic_dataset, image_root=tmp_path / "images")


@pytest.fixture
def generate_pool(dataset, tmp_path, monkeypatch):
    """A function that returns the path of the dataset's pool, and the number of images that were processed for it."""
    calls = []
    original_method = Grid.generate_proposals
    monkeypatch.setattr(Grid, "generate_proposals", lambda *arguments: calls.append(1) or original_method(*arguments))

    def generate_and_count():
        calls.clear()
        return generate_cached_pool(Grid(), dataset, str(tmp_path / "cache")), len(calls)

    return generate_and_count


def compute_v040_digest(content):
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def create_v040_pool(dataset, cache_directory):
    """Create an empty file with the name that version 0.4.0 gave to the grid pool of `dataset`."""
    signatures = []
    for path in dataset.image_paths:
        status = path.stat()
        signatures.append([str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    metadata = {"proposer": "grid", "settings": {"max_size": 800, "max_boxes": 2048, "revision": 1}}
    digest = compute_v040_digest([1, [metadata, compute_v040_digest([dataset.images, signatures])]])
    cache_directory.mkdir()
    (cache_directory / f"grid-{digest}.h5").touch()
    return cache_directory / f"grid-{digest}.h5"


def replace_with_copy(path):
    os.replace(shutil.copy(path, f"{path}.copy"), path)


@pytest.mark.parametrize(
    "change_status", [lambda path: path.chmod(0o600), lambda path: os.utime(path, (1, 1)), replace_with_copy]
)
def test_cached_pool_is_reused_after_status_change(dataset, generate_pool, change_status):
    store_path, _ = generate_pool()
    change_status(dataset.image_paths[0])
    assert generate_pool() == (store_path, 0)


def test_cached_pool_is_regenerated_after_content_change_with_same_size_and_mtime(dataset, generate_pool):
    store_path, _ = generate_pool()
    path = dataset.image_paths[0]
    status = path.stat()
    shutil.copyfile(dataset.image_paths[1], path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert generate_pool()[0] != store_path


def test_v040_pool_is_reused_before_and_after_chmod(dataset, generate_pool, tmp_path):
    Image.open(dataset.image_paths[1]).convert("RGBA").save(dataset.image_paths[1])
    store_path = create_v040_pool(dataset, tmp_path / "cache")
    assert generate_pool() == (store_path, 0)
    dataset.image_paths[0].chmod(0o600)
    assert generate_pool() == (store_path, 0)


def test_v040_pool_of_misread_image_is_regenerated(dataset, generate_pool, tmp_path):
    path = dataset.image_paths[0]
    Image.fromarray(np.asarray(Image.open(path).convert("L")).astype(np.uint16) * 4).save(path)
    create_v040_pool(dataset, tmp_path / "cache")
    assert generate_pool()[1] == len(dataset.images)


def test_pool_generation_resumes_after_corrupt_image_is_replaced(dataset, generate_pool, tmp_path):
    path = dataset.image_paths[0]
    content = path.read_bytes()
    path.write_bytes(content[:100])
    with pytest.raises(InputError, match="Failed to read 1 of 6"):
        generate_pool()
    path.write_bytes(content)
    assert generate_pool()[1] == 1
    assert not list(tmp_path.rglob("*.partial*"))


def test_journal_of_completed_pool_is_deleted(generate_pool, tmp_path):
    store_path, _ = generate_pool()
    for suffix in (".partial", ".partial-journal"):
        store_path.with_name(store_path.name + suffix).touch()
    assert generate_pool() == (store_path, 0)
    assert not list(tmp_path.rglob("*.partial*"))
