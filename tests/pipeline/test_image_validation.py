import shutil
from dataclasses import replace

import pytest
from PIL import Image

from deepbox_d2 import InputError
from deepbox_d2.pipeline import image_validation


@pytest.fixture
def dataset(synthetic_dataset, tmp_path):
    return replace(synthetic_dataset, image_root=shutil.copytree(synthetic_dataset.image_root, tmp_path / "images"))


def test_check_images_are_readable_names_each_invalid_image(dataset, tmp_path):
    paths = dataset.image_paths
    image_validation.check_images_are_readable(dataset, str(tmp_path / "cache"))
    for path in (paths[0], paths[4]):
        Image.open(path).save(path, "JPEG")
    for path in paths[:2]:
        path.write_bytes(path.read_bytes()[:-200])
    paths[2].unlink()
    Image.new("RGB", (5, 5)).save(paths[3])
    with pytest.raises(InputError, match="4 of 6 images") as error:
        image_validation.check_images_are_readable(dataset, str(tmp_path / "cache"))
    assert [path.name in str(error.value) for path in paths] == [True] * 4 + [False] * 2


def test_check_images_are_readable_decodes_unchanged_images_once(dataset, tmp_path, monkeypatch):
    image_validation.check_images_are_readable(dataset, str(tmp_path / "cache"))
    monkeypatch.delattr(image_validation, "read_image_size")
    image_validation.check_images_are_readable(dataset, str(tmp_path / "cache"))
