import contextlib
import io

import numpy as np
import pytest
from helpers import write_coco, write_voc
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from deepbox_d2.annotations import read_coco, read_voc
from deepbox_d2.metrics.detection import Detections, build_coco_results, compute_average_precision


def generate_noisy_detections(rng, gt_instances):
    gt_indices = rng.integers(len(gt_instances.boxes), size=8)
    boxes = (gt_instances.boxes[gt_indices] + rng.integers(-5, 6, (8, 4))).astype(np.float32)
    return Detections(boxes, rng.random(8), np.where(rng.random(8) < 0.8, gt_instances.classes[gt_indices], 0))


@pytest.mark.parametrize("year", [2007, 2012])
def test_voc_ap_equals_detectron2(tmp_path, year):
    voc_eval = pytest.importorskip("detectron2.evaluation.pascal_voc_evaluation").voc_eval
    rng = np.random.default_rng(year)
    images = {
        f"{image_id:06d}": [
            (rng.choice(["cat", "dog"]), rng.integers((1, 1, 45, 45), (30, 30, 80, 80)), rng.random() < 0.2)
            for _ in range(3)
        ]
        for image_id in range(30)
    }
    image_set_path = write_voc(tmp_path, images)
    dataset = read_voc(image_set_path, year=year)
    detections = [generate_noisy_detections(rng, gt_instances) for gt_instances in dataset.ground_truth]
    actual = compute_average_precision(detections, dataset)
    for class_index, name in enumerate(dataset.classes):
        lines = [
            f"{image.id} {score} {x1 + 1} {y1 + 1} {x2} {y2}"
            for image, image_detections in zip(dataset.images, detections, strict=True)
            for (x1, y1, x2, y2), score, detected_class in zip(*image_detections, strict=True)
            if detected_class == class_index
        ]
        (tmp_path / f"{name}.txt").write_text("\n".join(lines))
        path_arguments = f"{tmp_path}/{{}}.txt", f"{tmp_path}/Annotations/{{}}.xml", str(image_set_path)
        expected_ap = [100 * voc_eval(*path_arguments, name, iou / 100, year == 2007)[2] for iou in range(50, 100, 5)]
        assert actual["categories"][name] == pytest.approx({"AP50": expected_ap[0], "AP": np.mean(expected_ap)})


def test_coco_ap_equals_pycocotools(tmp_path):
    rng = np.random.default_rng(0)
    labels = [
        (
            image_id,
            rng.integers((0, 0, 15, 15), (90, 90, 150, 150)).tolist(),
            {"category_id": 1 + n % 2, "iscrowd": int(n == 4)},
        )
        for image_id in range(10, 30)
        for n in range(5)
    ]
    images = [(image_id, f"{image_id}.jpg", 300, 300) for image_id in range(10, 30)]
    path = write_coco(tmp_path / "a.json", images, labels, "ab")
    dataset = read_coco(path)
    detections = [generate_noisy_detections(rng, gt_instances) for gt_instances in dataset.ground_truth]
    with contextlib.redirect_stdout(io.StringIO()):
        coco_gt = COCO(path)
        coco_gt.dataset["info"] = {}
        evaluation = COCOeval(coco_gt, coco_gt.loadRes(build_coco_results(range(10, 30), detections, [1, 2])), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    actual = compute_average_precision(detections, dataset)
    actual_values = [actual[name] for name in ("AP", "AP50", "AP75", "APs", "APm", "APl")]
    assert actual_values == pytest.approx(100 * evaluation.stats[:6])


def test_coco_ap_handles_string_image_ids_and_annotation_id_0(tmp_path):
    image_ids = ["1", "2", "12"]
    labels = [(image_id, [5, 5, 40, 40], {"id": annotation_id}) for annotation_id, image_id in enumerate(image_ids)]
    images = [(image_id, f"{image_id}.jpg", 99, 99) for image_id in image_ids]
    dataset = read_coco(write_coco(tmp_path / "a.json", images, labels))
    exact_detections = [
        Detections(gt_instances.boxes, np.ones(1), gt_instances.classes) for gt_instances in dataset.ground_truth
    ]
    assert compute_average_precision(exact_detections, dataset)["AP"] == pytest.approx(100)
    empty_detections = [
        Detections(*(column[:0] for column in image_detections)) for image_detections in exact_detections
    ]
    assert compute_average_precision(empty_detections, dataset)["AP"] == 0


def build_exact_detections(dataset):
    return [
        Detections(gt_instances.boxes, np.ones(len(gt_instances.boxes)), gt_instances.classes)
        for gt_instances in dataset.ground_truth
    ]


def test_coco_ap_counts_more_than_100_detections_per_image(tmp_path):
    labels = [(1, [index % 20 * 10, index // 20 * 10, 8, 8], {}) for index in range(262)]
    dataset = read_coco(write_coco(tmp_path / "a.json", [(1, "a.jpg", 200, 200)], labels))
    metrics = compute_average_precision(build_exact_detections(dataset), dataset)
    assert [metrics[key] for key in ("AP", "AP50", "APs")] == pytest.approx([100] * 3)


def test_coco_ap_reports_categories_of_the_same_name_separately(tmp_path):
    labels = [(1, [5, 5, 40, 40], {"category_id": 2}), (1, [50, 50, 40, 40], {"category_id": 3})]
    dataset = read_coco(write_coco(tmp_path / "a.json", [(1, "a.jpg", 99, 99)], labels, ["cell"] * 3))
    detections = [build_exact_detections(dataset)[0].select(np.array([0]))]
    class_metrics = compute_average_precision(detections, dataset)["categories"]
    assert {name: metrics["AP50"] for name, metrics in class_metrics.items()} == {
        "cell": pytest.approx(100),
        "cell (2)": 0,
        "cell (3)": None,
    }
