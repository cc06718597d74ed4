import sys

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from torchvision.ops import box_iou

from deepbox_d2 import InputError
from deepbox_d2.proposers import EdgeBoxes, InterleavedProposer, SelectiveSearch, SlidingWindows
from deepbox_d2.proposers.edge_thinning import compute_edge_normals, thin_edges

IMAGE = np.ascontiguousarray(skimage.data.astronaut()[::3, ::3])


@pytest.fixture(scope="module")
def edge_boxes():
    return EdgeBoxes()


def create_rectangle_image(scale_factor=1):
    image = np.full((150 * scale_factor, 200 * scale_factor, 3), 200, np.uint8)
    image[30 * scale_factor : 90 * scale_factor, 70 * scale_factor : 170 * scale_factor] = (200, 30, 30)
    return image, torch.tensor([[70.0, 30, 170, 90]]) * scale_factor


@pytest.mark.parametrize("scale_factor", [1, 30])  # 30 gives 27 megapixels.
def test_edge_boxes_returns_original_image_coordinates(edge_boxes, scale_factor):
    image, gt_boxes = create_rectangle_image(scale_factor)
    proposals = edge_boxes(image)
    assert box_iou(torch.from_numpy(proposals.boxes[:1]), gt_boxes) > 0.7
    assert proposals.scores.shape == (len(proposals),)


def test_edge_boxes_are_0_based_and_do_not_depend_on_earlier_images(edge_boxes):
    expected_boxes = edge_boxes(IMAGE).boxes
    edge_boxes(create_rectangle_image()[0])
    np.testing.assert_array_equal(edge_boxes(IMAGE).boxes, expected_boxes)
    unclipped_boxes = edge_boxes.generate_proposals(IMAGE).boxes
    assert (unclipped_boxes.min(), unclipped_boxes.max()) == (0, len(IMAGE))


@pytest.mark.parametrize("shape", [(1, 1), (9, 9), (8, 300), (2, 5000), (64, 64)])
def test_proposers_accept_tiny_and_uniform_images(edge_boxes, shape):
    for proposer in (edge_boxes, SelectiveSearch(), SlidingWindows()):
        boxes = proposer(np.full((*shape, 3), 127, np.uint8)).boxes
        assert boxes.shape[1:] == (4,)
        assert (boxes <= shape[::-1] * 2).all()


@pytest.mark.parametrize("degrees", [0, 30, 90, 135])
def test_thin_edges_reduces_ridge_to_center_line(degrees):
    y, x = np.indices((41, 41)) - 20
    distance = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    ridge = np.exp(-(distance**2) / 8).astype(np.float32)
    normals = compute_edge_normals(ridge)
    assert abs(np.sin(normals[20, 20] - np.radians(degrees))) < 0.03
    edge_mask = thin_edges(ridge, normals)[8:-8, 8:-8] > 0.1
    assert edge_mask.sum() >= 20
    assert np.abs(distance[8:-8, 8:-8][edge_mask]).max() < 0.8


def test_edge_boxes_loads_structured_forest_file(tmp_path):
    """Every tree of this forest is a single leaf that predicts a line in its patch."""
    options = dict(  # noqa: C408
        stride=2, shrinkNumber=2, patchSize=32, patchInnerSize=16, numberOfGradientOrientations=4,
        gradientSmoothingRadius=0, regFeatureSmoothingRadius=2, ssFeatureSmoothingRadius=8,
        gradientNormalizationRadius=4, selfsimilarityGridSize=5, numberOfTrees=2, numberOfTreesToEvaluate=1,
    )  # fmt: skip
    text = "%YAML:1.0\noptions:\n" + "".join(f"  {key}: {value}\n" for key, value in options.items())
    text += "childs: [[0], [0]]\nfeatureIds: [[0], [0]]\nthresholds: [[0.], [0.]]\n"
    text += "edgeBoundaries: [[0], [3, 3]]\nedgeBins: [[1, 2, 3]]\n"
    (tmp_path / "model.yml").write_text(text)
    proposer = EdgeBoxes(edge_model=str(tmp_path / "model.yml"))
    edges, normals = proposer._edge_detector(IMAGE)
    assert edges.shape == normals.shape == IMAGE.shape[:2]
    assert edges.any()
    assert proposer(IMAGE).boxes.shape[1] == 4
    assert "gamma" not in proposer.get_settings()  # OpenCV's default scoring parameters apply.
    truncated_texts = [text.partition(table)[0] for table in ("childs", "thresholds", "edgeBins")]
    for bad_text in ["not a forest", text.replace("stride: 2", "stride: 0"), *truncated_texts]:
        (tmp_path / "bad.yml").write_text(bad_text)
        with pytest.raises(InputError, match="bad.yml"):
            EdgeBoxes(edge_model=str(tmp_path / "bad.yml"))


@pytest.mark.parametrize(
    ("proposer_class", "name", "value"),
    [
        (EdgeBoxes, "alpha", 1.0),
        (EdgeBoxes, "beta", 75),
        (EdgeBoxes, "max_boxes", 0),
        (SelectiveSearch, "max_size", 0),
        (SlidingWindows, "alpha", 1.5),
        (SlidingWindows, "aspect_ratios", ()),
    ],
)
def test_proposer_rejects_invalid_setting(proposer_class, name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        proposer_class(**{name: value})


def test_proposer_reports_opencv_without_contrib(monkeypatch):
    monkeypatch.delattr(cv2, "ximgproc")
    with pytest.raises(InputError, match="pip install opencv-contrib-python"):
        SelectiveSearch()


def test_proposer_reports_missing_opencv(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(InputError, match="need OpenCV"):
        EdgeBoxes()


def test_selective_search_is_seeded_and_puts_large_regions_first():
    first_boxes, repeated_boxes, other_seed_boxes = (SelectiveSearch(seed=seed)(IMAGE).boxes for seed in (0, 0, 1))
    np.testing.assert_array_equal(first_boxes, repeated_boxes)
    assert first_boxes.tolist() != other_seed_boxes.tolist()
    assert sorted(first_boxes.tolist()) == sorted(other_seed_boxes.tolist())
    areas = (first_boxes[:, 2:] - first_boxes[:, :2]).prod(1)
    assert np.median(areas[:30]) > 3 * np.median(areas[-30:])


@pytest.mark.parametrize(("size", "expected_count"), [((375, 500), 57_594), ((480, 640), 98_452)])
def test_sliding_windows_follow_the_edge_boxes_grid(size, expected_count):
    assert len(SlidingWindows()(np.zeros((*size, 3), np.uint8))) == expected_count


def test_sliding_windows_have_five_aspect_ratios_and_neighbor_iou_alpha():
    boxes = torch.from_numpy(SlidingWindows()(np.zeros((600, 600, 3), np.uint8)).boxes)
    corner_mask = (boxes[:, :2].sum(1) == 0) & (boxes[:, 2:].amax(1) < 400) & (boxes[:, 2:].amin(1) > 60)
    ratios = boxes[corner_mask, 2] / boxes[corner_mask, 3]
    errors = (ratios[:, None] / torch.tensor([1, 2 / 3, 1 / 3, 3 / 2, 3])).log().abs()
    assert errors.amin(1).max() < 0.02
    assert errors.amin(0).max() < 0.02
    neighbor_iou = box_iou(boxes[corner_mask], boxes[corner_mask.roll(1)]).diagonal()
    assert ((neighbor_iou >= 0.649) & (neighbor_iou < 0.68)).all()


def test_interleaved_proposer_alternates_and_removes_duplicates(edge_boxes):
    interleaved_boxes = InterleavedProposer(proposers=(edge_boxes, SelectiveSearch(), edge_boxes))(IMAGE).boxes.tolist()
    first_boxes, second_boxes = edge_boxes(IMAGE).boxes.tolist(), SelectiveSearch()(IMAGE).boxes.tolist()
    assert interleaved_boxes[:3] == [first_boxes[0], second_boxes[0], first_boxes[1]]
    assert sorted(map(tuple, interleaved_boxes)) == sorted(set(map(tuple, first_boxes + second_boxes)))
