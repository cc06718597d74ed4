"""Boxes that exceed their image, and boxes in normalized coordinates."""

import numpy as np
import pytest

from deepbox_d2 import InputError, read_proposals
from deepbox_d2.proposals.reader import ProposalFiles
from deepbox_d2.proposals.types import ImageRef, check_boxes_in_bounds


def read_box(tmp_path, box, layout):
    np.save(tmp_path / "a.npy", [box])
    return ProposalFiles(tmp_path / "a.npy", layout).select_images([ImageRef("a", "a.jpg", 400, 300)])[0].boxes[0]


@pytest.mark.parametrize(
    ("box", "layout", "expected"),
    [
        ([-40, -30, 200, 100], "xyxy", [0, 0, 200, 100]),
        ([200, 100, 300, 220], "xywh", [200, 100, 400, 300]),
        ([0, 0, 1, 1], "xyxy", [0, 0, 1, 1]),
        ([100, 150, 120, 60], "cxcywh", [40, 120, 160, 180]),
        ([0.1, 0.4, 1.1, 0.6], "xyxy-normalized", [40, 120, 400, 180]),
        ([0.4, 0.1, 0.6, 0.4], "yxyx-normalized", [40, 120, 160, 180]),
        ([0.1, 0.4, 0.3, 0.2], "xywh-normalized", [40, 120, 160, 180]),
        ([0.25, 0.5, 0.3, 0.2], "cxcywh-normalized", [40, 120, 160, 180]),
    ],
)
def test_select_images_returns_clipped_pixel_box(tmp_path, box, layout, expected):
    np.testing.assert_allclose(read_box(tmp_path, box, layout), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("box", "layout", "message"),
    [
        ([0, 0, 300, 400], "xyxy", "out of bounds"),  # x and y are swapped.
        ([395, 10, 430, 40], "xyxy", "out of bounds"),  # The center is outside the image.
        ([10, 20, 60, 70], "xyxy-normalized", "out of bounds"),
        ([0.1, 0.2, 0.6, 0.7], "xyxy", "normalized to .*xyxy-normalized"),
        ([0.1, 0.2, 0.6, 1.05], "xyxy0", "normalized to .*xyxy-normalized"),
    ],
)
def test_select_images_rejects_box_in_other_coordinates(tmp_path, box, layout, message):
    with pytest.raises(InputError, match=f"a.npy.*{message}"):
        read_box(tmp_path, box, layout)


def test_read_proposals_rejects_normalized_boxes_without_image_size(tmp_path):
    (tmp_path / "a.csv").write_text("image_id,x1,y1,x2,y2,score\na,0.1,0.2,0.6,0.7,1\n")
    with pytest.raises(InputError, match="a.csv.*need the image size"):
        read_proposals(tmp_path / "a.csv")[0]


def test_check_boxes_in_bounds_rejects_normalized_boxes():
    with pytest.raises(InputError, match="must be in pixels"):
        check_boxes_in_bounds(np.array([[0.1, 0.2, 0.6, 0.7]]), 400, 300)
