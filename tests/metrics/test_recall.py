import contextlib
import io
import math

import numpy as np
import pytest
from helpers import build_proposal_set, generate_random_boxes, write_coco, write_voc
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from deepbox_d2.annotations import read_annotations
from deepbox_d2.metrics.protocols import PAPER_BOX_COUNTS
from deepbox_d2.metrics.recall import compute_auc, compute_required_box_count, measure_recall
from deepbox_d2.proposals.formats.coco_results import convert_xyxy_to_xywh
from deepbox_d2.report.tables import build_summary_tables

UNMATCHED_BOX = [90, 70, 99, 79]


def compute_recall_metrics(path, boxes, classes=None, **metadata):
    dataset = read_annotations(path)
    return measure_recall(build_proposal_set(dataset.images, boxes, **metadata), dataset, classes).compute_metrics()


def generate_boxes_near_gt(rng, dataset, max_box_count):
    """Yield a random box_count of integer boxes per image, so that some IoUs tie or equal a threshold."""
    for image, gt_instances in zip(dataset.images, dataset.ground_truth, strict=True):
        box_count = rng.integers(max_box_count)
        boxes = generate_random_boxes(rng, box_count, image.width, image.height)
        if len(gt_instances.boxes):
            near_gt_boxes = gt_instances.boxes[rng.integers(len(gt_instances.boxes), size=box_count)]
            near_gt_boxes += rng.normal(0, 0.2, near_gt_boxes.shape) * np.tile(
                near_gt_boxes[:, 2:] - near_gt_boxes[:, :2], 2
            )
            boxes = np.where(rng.random((box_count, 1)) < 0.5, boxes, near_gt_boxes)
        yield np.sort(boxes.round().reshape(-1, 2, 2), 1).reshape(-1, 4)


def assert_equals_pycocotools(path, max_box_count, seed):
    dataset = read_annotations(path)
    boxes = list(generate_boxes_near_gt(np.random.default_rng(seed), dataset, max_box_count))
    proposals = build_proposal_set(dataset.images, boxes, top_k=None)
    results = [
        {"image_id": image.id, "category_id": 1, "bbox": box, "score": score}
        for image, image_proposals in proposals
        for box, score in zip(convert_xyxy_to_xywh(image_proposals.boxes), image_proposals.scores.tolist(), strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        coco_gt = COCO(path)
        coco_gt.dataset.setdefault("info", {})
        evaluation = COCOeval(coco_gt, coco_gt.loadRes(results), "bbox")
        evaluation.params.useCats, evaluation.params.maxDets = 0, [10, 100, 500, 1000]
        evaluation.evaluate()
        evaluation.accumulate()
    actual = measure_recall(proposals, dataset).compute_metrics()
    for size_index, name in enumerate(["ar", "ar_small", "ar_medium", "ar_large"]):
        for index, budget in enumerate(evaluation.params.maxDets):
            expected = evaluation.eval["recall"][:, 0, size_index, index].mean()
            assert actual[f"{name}@{budget}"] == (None if expected < 0 else pytest.approx(expected, abs=1e-9))


@pytest.mark.parametrize("seed", range(6))
def test_ar_equals_pycocotools_in_crowded_scenes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    labels = [
        (
            image_id,
            (rng.integers((0, 0, 1, 1), (4, 4, 9, 9)) * 16).tolist(),
            {"category_id": int(rng.integers(1, 4)), "iscrowd": int(rng.random() < 0.1)},
        )
        for image_id in range(1, 9)
        for _ in range(rng.integers(25))
    ]
    images = [(image_id, f"{image_id}.jpg", 200, 200) for image_id in range(1, 10)]
    path = write_coco(tmp_path / "a.json", images, labels, "abc")
    assert_equals_pycocotools(path, 200, seed)


def test_ar_equals_pycocotools_on_the_coco_sample(samples_directory):
    assert_equals_pycocotools(samples_directory / "datasets/coco/annotations/instances_val2017.json", 1200, 0)


def test_auc_and_required_box_count_have_known_values():
    assert compute_auc(PAPER_BOX_COUNTS, np.full(12, 0.4)) == pytest.approx(0.4)
    linear_recalls = np.log(PAPER_BOX_COUNTS) / math.log(5000)
    assert compute_auc(PAPER_BOX_COUNTS, linear_recalls) == pytest.approx(0.5)
    assert compute_required_box_count(PAPER_BOX_COUNTS, linear_recalls, 0.75) == round(5000**0.75)
    assert compute_required_box_count(PAPER_BOX_COUNTS, linear_recalls / 2, 0.75) is None
    assert compute_required_box_count(PAPER_BOX_COUNTS, np.ones(12), 0.75) == 1


def test_paper_protocol_matches_one_to_one_unlike_authors_protocol(tmp_path):
    path = write_voc(tmp_path, {"a": [("cat", (1, 1, 50, 50), False), ("dog", (1, 1, 50, 52), False)]})
    metrics = compute_recall_metrics(path, [[[0, 0, 50, 51]]])
    assert (metrics["auc@0.7"], metrics["authors_auc@0.7"]) == pytest.approx((0.5, 1))


def test_paper_protocol_widths_are_one_pixel_less_than_coco(tmp_path):
    metrics = compute_recall_metrics(write_voc(tmp_path, {"a": [("cat", (1, 1, 10, 10), False)]}), [[[0, 0, 7, 10]]])
    assert (metrics["ceiling@0.7"], metrics["authors_ceiling@0.7"]) == (0, 1)  # The IoUs are 6/9 and 7/10.


def test_recall_ignores_difficult_instances_but_counts_their_boxes(tmp_path):
    path = write_voc(tmp_path, {"a": [("cat", (1, 1, 30, 30), True), ("cat", (41, 1, 70, 30), False)]})
    metrics = compute_recall_metrics(path, [[[0, 0, 30, 30], [40, 0, 70, 30]]])
    assert (metrics["objects"], metrics["recall@0.7"]["1"], metrics["recall@0.7"]["2"]) == (1, 0, 1)


def test_recall_includes_images_without_boxes(tmp_path):
    path = write_voc(tmp_path, {image_id: [("cat", (1, 1, 30, 30), False)] for image_id in ("1", "12")})
    metrics = compute_recall_metrics(path, [[[0, 0, 30, 30]], []])
    assert (metrics["ar@100"], metrics["images_without_boxes"]) == (0.5, 1)


def test_recall_is_reported_per_category_and_filtered_by_class(tmp_path):
    path = write_voc(tmp_path, {"a": [("cat", (1, 1, 30, 30), False), ("dog", (41, 1, 70, 30), False)]})
    boxes = [[UNMATCHED_BOX] * 10 + [[40, 0, 70, 30]]]
    categories = compute_recall_metrics(path, boxes)["categories"]
    assert [categories[name][metric] for name in ("cat", "dog") for metric in ("ar@10", "ar@100")] == [0, 0, 0, 1]
    assert compute_recall_metrics(path, boxes, classes=[1])["ar@100"] == 1


@pytest.mark.parametrize(
    ("box_counts", "metadata", "expected_limit"),
    [
        ((500, 500, 320), {}, 500),
        ((500, 321, 320), {"top_k": 500}, 500),
        ((500, 321, 320), {}, None),
        ((500, 500, 500), {"top_k": None}, None),
        ((300, 300, 300), {"top_k": 500}, 300),
        ((7, 7, 7), {}, None),
    ],
)
def test_truncated_proposals_are_marked_and_have_no_ar_beyond_limit(tmp_path, box_counts, metadata, expected_limit):
    path = write_voc(tmp_path, {image_id: [("cat", (1, 1, 30, 30), False)] for image_id in "abc"})
    metrics = compute_recall_metrics(path, [[[0, 0, 30, 30]] * box_count for box_count in box_counts], **metadata)
    assert (metrics["cut"], metrics["ar@100"], metrics["ar@1000"]) == (expected_limit, 1, None if expected_limit else 1)
    table = str(build_summary_tables({"file": metrics})[0])
    assert (f"file (cut to {expected_limit})" in table) == ("≥" in table) == bool(expected_limit)


def test_paper_small_objects_have_box_area_below_2000(tmp_path):
    labels = [(1, [0, 0, 40, 49], {}), (1, [50, 0, 40, 50], {"area": 10})]
    metrics = compute_recall_metrics(
        write_coco(tmp_path / "a.json", [(1, "a.jpg", 100, 80)], labels), [[[0, 0, 40, 49]]]
    )
    assert metrics["small_objects"] == 1
    assert (metrics["small_auc@0.7"], metrics["auc@0.7"]) == pytest.approx((1, 0.5))
