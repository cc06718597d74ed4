import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from deepbox_d2 import InputError
from deepbox_d2.metrics.detection import Detections
from deepbox_d2.pipeline.codecs import DETECTIONS_CODEC
from deepbox_d2.pipeline.runner import process_images


def create_detections(image_index, image):
    """Image i has i detections, so the first image has none."""
    boxes = np.tile(np.float32([1, 2, 30, 40]), (image_index, 1))
    return Detections(boxes, np.full(image_index, 0.5, np.float32), np.arange(image_index))


def test_process_images_resumes_detections_after_exception(synthetic_dataset, tmp_path):
    arguments = (synthetic_dataset.images, synthetic_dataset.image_paths, tmp_path / "a.json")
    with pytest.raises(OSError, match="disk"), process_images(create_detections, *arguments, codec=DETECTIONS_CODEC):
        raise OSError("the disk is full")

    def fail_if_called(image_index, image):
        raise AssertionError(f"image {image_index} was recomputed")

    with process_images(fail_if_called, *arguments, codec=DETECTIONS_CODEC) as results:
        assert results.images == list(synthetic_dataset.images)
        for image_index, (_, actual) in enumerate(results):
            assert isinstance(actual, Detections)
            for actual_field, expected_field in zip(actual, create_detections(image_index, None), strict=True):
                np.testing.assert_array_equal(actual_field, expected_field)
    assert not list(tmp_path.iterdir())


def test_process_images_reports_missing_file_and_keeps_journal(synthetic_dataset, tmp_path):
    image_paths = [tmp_path / "missing.png", *synthetic_dataset.image_paths[1:]]
    arguments = (synthetic_dataset.images, image_paths, tmp_path / "a.json")
    with process_images(create_detections, *arguments, codec=DETECTIONS_CODEC) as results:
        assert [len(detections.boxes) for _, detections in results] == [1, 2, 3, 4, 5]
    with pytest.raises(InputError, match=r"Failed to read 1 of 6 image\(s\):\n.*missing.png"):
        results.raise_for_failures()
    assert (tmp_path / "a.json.partial").exists()


def test_process_images_propagates_unexpected_exception(synthetic_dataset, tmp_path):
    arguments = (synthetic_dataset.images, synthetic_dataset.image_paths, tmp_path / "a.json")
    with pytest.raises(ZeroDivisionError), process_images(lambda *_: 1 / 0, *arguments, codec=DETECTIONS_CODEC):
        pass


def test_process_images_recomputes_only_images_whose_content_changed(synthetic_dataset, tmp_path):
    image_paths = [Path(shutil.copy(path, tmp_path)) for path in synthetic_dataset.image_paths]
    arguments = (synthetic_dataset.images, image_paths, tmp_path / "a.json")
    with pytest.raises(OSError, match="disk"), process_images(create_detections, *arguments, codec=DETECTIONS_CODEC):
        raise OSError("the disk is full")
    for path in image_paths:
        os.utime(path, (1, 1))
    shutil.copy(image_paths[0], image_paths[2])
    with process_images(lambda _, image: create_detections(9, image), *arguments, codec=DETECTIONS_CODEC) as results:
        assert [len(detections.boxes) for _, detections in results] == [0, 1, 9, 3, 4, 5]


def test_process_images_deletes_rollback_file_of_killed_run(synthetic_dataset, tmp_path):
    arguments = (create_detections, synthetic_dataset.images, synthetic_dataset.image_paths)
    (tmp_path / "killed").mkdir()
    with process_images(*arguments, tmp_path / "a.json", codec=DETECTIONS_CODEC):
        for name in ("a.json.partial", "a.json.partial-journal"):  # the state that SIGKILL leaves at this point
            shutil.copy(tmp_path / name, tmp_path / "killed")
    with process_images(*arguments, tmp_path / "killed/a.json", codec=DETECTIONS_CODEC):
        pass
    assert not list((tmp_path / "killed").iterdir())
