import numpy as np
import pytest

from deepbox_d2.metrics.detection import Detections
from deepbox_d2.report.drawing import (
    draw_density,
    draw_detections,
    draw_matches,
    draw_top_proposals,
    select_non_overlapping_boxes,
)

BLACK_IMAGE = np.zeros((200, 400, 3), np.uint8)


def test_draw_top_proposals_skips_near_duplicates():
    boxes = np.float32([[10, 10, 90, 90], [12, 12, 92, 92], [200, 10, 390, 190], [5, 5, 5, 5], [100, 100, 150, 150]])
    assert select_non_overlapping_boxes(boxes, 3) == [0, 2, 3]
    visualization = np.array(draw_top_proposals(BLACK_IMAGE, boxes[:3]))
    assert [visualization[50, x].any() for x in (90, 92, 390)] == [True, False, True]
    assert not BLACK_IMAGE.any()


def test_draw_matches_and_density_scale_boxes_with_image():
    gt_boxes = np.array([[20.0, 20, 100, 100], [200, 20, 300, 100]])
    visualization = draw_matches(BLACK_IMAGE, gt_boxes, [gt_boxes[0] + 10, None], max_size=200)
    assert [np.argmax(visualization.getpixel((x, 30))) for x in (10, 15, 100)] == [1, 2, 0]
    red_channel = np.array(draw_density(BLACK_IMAGE, gt_boxes[[0, 0, 1]], max_size=200))[30, :, 0]
    assert red_channel[30] > red_channel[120] > red_channel[180] == 0


@pytest.mark.parametrize("class_names", [("кот", "пёс"), ("é", "ü")])
def test_draw_detections_distinguishes_non_ascii_labels_at_image_border(class_names):
    for box in ([10, 10, 90, 90], [398, 198, 400, 200]):
        detections = Detections(np.float32([box]), np.float32([0.9]), np.array([0]))
        first_image, second_image = (draw_detections(BLACK_IMAGE, detections, [name]) for name in class_names)
        assert first_image.tobytes() != second_image.tobytes()
