import numpy as np
import pytest

from deepbox_d2.training.augmentation import (
    LabeledImage,
    build_mosaic,
    crop_and_resize,
    flip_horizontally,
    rotate_quarter_turns,
)
from deepbox_d2.training.pasting import Cutout, generate_shape, paste_cutout

NO_BOXES = np.zeros((0, 4), np.float32)
WHITE = np.full((60, 60, 3), 255, np.uint8)
TRIANGLE = Cutout(WHITE, np.array([[5, 5], [55, 10], [20, 50]], np.float32), (1.0, 1.0))


@pytest.fixture(autouse=True)
def seed_numpy():
    np.random.seed(0)


def build_sample():
    """Return a black image with one white, labeled rectangle."""
    image = np.zeros((90, 120, 3), np.uint8)
    image[30:50, 40:90] = 255
    return LabeledImage(image, np.array([[40, 30, 90, 50]], np.float32), np.ones((1, 2), np.float32), NO_BOXES)


def build_empty_sample():
    return LabeledImage(np.zeros((90, 120, 3), np.uint8), NO_BOXES, np.zeros((0, 2), np.float32), NO_BOXES)


def find_white_box(image):
    rows, columns = np.nonzero(image[..., 0] > 127)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("turn_count", range(4))
def test_flips_and_rotations_move_boxes_with_pixels(turn_count):
    sample = rotate_quarter_turns(flip_horizontally(build_sample()), turn_count)
    np.testing.assert_array_equal(sample.image, np.rot90(build_sample().image[:, ::-1], -turn_count))
    assert sample.boxes.tolist() == [find_white_box(sample.image)]


def test_crop_keeps_an_object_or_ignores_its_remainder():
    crops = [crop_and_resize(build_sample(), (64, 96), max_zoom=4) for _ in range(200)]
    visible_crops = [crop for crop in crops if (crop.image > 127).any()]
    for crop in visible_crops:
        (box,) = np.concatenate([crop.boxes, crop.ignored_boxes])
        np.testing.assert_allclose(box, find_white_box(crop.image), atol=1)
    assert {len(crop.boxes) for crop in visible_crops} == {0, 1}


def test_mosaic_labels_cover_exactly_the_objects():
    mosaic = build_mosaic([build_sample()] * 6, column_count=3, output_size=(200, 400), max_zoom=1)
    expected = np.zeros((200, 400), bool)
    for left, top, right, bottom in mosaic.boxes.round().astype(int):
        expected[top:bottom, left:right] = True
    assert len(mosaic.boxes) == 6
    assert ((mosaic.image[..., 0] > 127) != expected).sum() < 0.02 * expected.sum()


@pytest.mark.parametrize("center", [(60, 45), (112, 80)], ids=["inside", "truncated"])
@pytest.mark.parametrize("angle_degrees", [0, 37, 200])
def test_pasted_label_encloses_the_pasted_pixels(center, angle_degrees):
    sample = paste_cutout(build_empty_sample(), TRIANGLE, np.array(center), 24, angle_degrees)
    np.testing.assert_allclose(sample.boxes, [find_white_box(sample.image)], atol=2.5)


def test_pasting_removes_hidden_labels_and_skips_cutouts_outside():
    covered = paste_cutout(build_sample(), generate_shape(WHITE), np.array([65, 40]), 95, 0)
    assert covered.confidences.tolist() == [[0, 1]]
    unchanged = paste_cutout(build_empty_sample(), TRIANGLE, np.array([-30, 40]), 24, 0)
    assert not len(unchanged.boxes) and not unchanged.image.any()
