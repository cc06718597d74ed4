"""Detection average precision (AP), in percent, under COCO's or VOC's protocol."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..annotations import Annotations
from ..annotations.categories import build_unique_class_names
from ..proposals.formats.coco_results import convert_xyxy_to_xywh
from ..proposals.types import ImageId
from .matching import find_overlapping_boxes
from .protocols import COCO_IOUS

_UNDEFINED_AP = -1.0  # pycocotools' value for a class or size without ground truth.
_AP50_INDEX, _AP75_INDEX = 0, 5  # Indices into COCO_IOUS.
_VOC07_RECALL_THRESHOLDS = np.arange(0.0, 1.1, 0.1)


class Detections(NamedTuple):
    """The detections of one image.

    Attributes:
        boxes: [N, 4], XYXY.
        scores: [N].
        classes: int[N], indices into the class names, such as `Annotations.classes`.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    def select(self, mask_or_indices: np.ndarray) -> "Detections":
        """Select a subset of the detections.

        Args:
            mask_or_indices: bool[N] or int[K].

        Returns:
            The selected detections.
        """
        return Detections(self.boxes[mask_or_indices], self.scores[mask_or_indices], self.classes[mask_or_indices])

    def map_classes(self, class_mapping: np.ndarray) -> "Detections":
        """Convert the class indices to those of another class list.

        Args:
            class_mapping: int[C], the new index of each class, or -1 to drop its detections.

        Returns:
            The remaining detections, with the new indices.
        """
        classes = class_mapping[self.classes]
        return self._replace(classes=classes).select(classes >= 0)


def build_coco_results(
    image_ids: Sequence[ImageId], detections: Sequence[Detections], category_ids: Sequence[int]
) -> list[dict[str, Any]]:
    """Convert detections to COCO's results format.

    Args:
        image_ids: The id of each image.
        detections: The detections of each image.
        category_ids: The category id of each class index.

    Returns:
        One dict per detection, with `image_id`, `category_id`, `bbox` (XYWH) and `score`.
    """
    results = []
    for image_id, (boxes, scores, classes) in zip(image_ids, detections, strict=True):
        for box, score, class_index in zip(convert_xyxy_to_xywh(boxes), scores.tolist(), classes, strict=True):
            category_id = category_ids[class_index]
            results.append({"image_id": image_id, "category_id": category_id, "bbox": box, "score": score})
    return results


def compute_average_precision(detections: Sequence[Detections], annotations: Annotations) -> dict[str, Any]:
    """Compute AP under VOC's protocol if `annotations.voc_year` is set, and otherwise under COCO's.

    Args:
        detections: The detections of each image in `annotations`. All count; the detector limits their number.
        annotations: The dataset.

    Returns:
        `protocol`, `AP`, `AP50`, `AP75` and `categories` (`AP` and `AP50` by class name); for COCO, also `APs`,
        `APm` and `APl`. Values are in percent, or None where there is no ground truth.
    """
    if annotations.voc_year:
        return _compute_voc_ap(detections, annotations)
    return _compute_coco_ap(detections, annotations)


def _compute_mean_percent(values: np.ndarray) -> float | None:
    """Return the mean of the values that are not `_UNDEFINED_AP`, in percent."""
    defined_values = values[values >= 0]
    return 100 * float(defined_values.mean()) if defined_values.size else None


def _summarize_ap(ap: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Reduce `ap`, [len(COCO_IOUS), len(classes)], to the metrics that both protocols have."""
    # If two classes share a name, the one with ground truth keeps it.
    class_names = build_unique_class_names(classes, np.argsort(ap[0] == _UNDEFINED_AP, kind="stable"))
    class_metrics = {}
    for class_index, class_name in sorted(class_names.items()):
        class_metrics[class_name] = {
            "AP": _compute_mean_percent(ap[:, class_index]),
            "AP50": _compute_mean_percent(ap[_AP50_INDEX, class_index]),
        }
    return {
        "AP": _compute_mean_percent(ap),
        "AP50": _compute_mean_percent(ap[_AP50_INDEX]),
        "AP75": _compute_mean_percent(ap[_AP75_INDEX]),
        "categories": class_metrics,
    }


def _compute_coco_ap(detections: Sequence[Detections], annotations: Annotations) -> dict[str, Any]:
    from pycocotools.cocoeval import COCOeval

    # All ids are renumbered from 1: pycocotools mishandles string ids, and treats the annotation id 0 as unmatched.
    image_ids = range(1, len(annotations.images) + 1)
    category_ids = range(1, len(annotations.classes) + 1)
    gt_entries = _build_coco_gt_entries(annotations, image_ids, category_ids)
    detection_entries = build_coco_results(image_ids, detections, category_ids)
    for entry in detection_entries:
        _, _, width, height = entry["bbox"]
        entry["area"] = width * height

    with contextlib.redirect_stdout(io.StringIO()):
        coco_gt = _build_coco_index(gt_entries, image_ids, category_ids)
        coco_detections = _build_coco_index(detection_entries, image_ids, category_ids)
        evaluation = COCOeval(coco_gt, coco_detections, "bbox")
        evaluation.params.maxDets = [max(len(image_detections.scores) for image_detections in detections)]
        evaluation.evaluate()
        evaluation.accumulate()

    # [IoU, recall, class, area range]. The first area range is "all".
    precision = evaluation.eval["precision"][..., -1]
    metrics = {"protocol": "COCO", **_summarize_ap(precision[..., 0].mean(1), annotations.classes)}
    for area_index, key in enumerate(("APs", "APm", "APl"), 1):
        metrics[key] = _compute_mean_percent(precision[..., area_index])
    return metrics


def _build_coco_gt_entries(
    annotations: Annotations, image_ids: Sequence[int], category_ids: Sequence[int]
) -> list[dict[str, Any]]:
    entries = []
    for image_id, gt_instances in zip(image_ids, annotations.ground_truth, strict=True):
        is_ignored = gt_instances.crowd | gt_instances.difficult
        for index, box in enumerate(convert_xyxy_to_xywh(gt_instances.boxes)):
            entry = {
                "image_id": image_id,
                "category_id": category_ids[gt_instances.classes[index]],
                "bbox": box,
                "area": gt_instances.areas[index],
                "iscrowd": int(is_ignored[index]),
            }
            entries.append(entry)
    return entries


def _build_coco_index(entries: list[dict[str, Any]], image_ids: Sequence[int], category_ids: Sequence[int]) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in image_ids],
        "categories": [{"id": category_id} for category_id in category_ids],
        "annotations": [{**entry, "id": annotation_id} for annotation_id, entry in enumerate(entries, 1)],
    }
    coco.createIndex()
    return coco


def _compute_voc_ap(detections: Sequence[Detections], annotations: Annotations) -> dict[str, Any]:
    scores = np.concatenate([image_detections.scores for image_detections in detections])
    classes = np.concatenate([image_detections.classes for image_detections in detections])
    ground_truth = annotations.ground_truth
    gt_classes = np.concatenate([gt_instances.classes for gt_instances in ground_truth])
    is_gt_ignored = np.concatenate([gt_instances.difficult | gt_instances.crowd for gt_instances in ground_truth])
    max_iou, gt_indices = _match_voc_detections(detections, annotations)
    is_voc07 = annotations.voc_year == 2007

    ap = np.full((len(COCO_IOUS), len(annotations.classes)), _UNDEFINED_AP)
    score_order = np.argsort(-scores, kind="stable")
    for class_index, gt_count in zip(*np.unique(gt_classes[~is_gt_ignored], return_counts=True), strict=True):
        class_order = score_order[classes[score_order] == class_index]
        for iou_index, iou_threshold in enumerate(COCO_IOUS):
            is_true_positive = _find_true_positives(
                max_iou[class_order] > iou_threshold, gt_indices[class_order], is_gt_ignored
            )
            ap[iou_index, class_index] = _compute_interpolated_ap(is_true_positive, int(gt_count), is_voc07)
    return {"protocol": "VOC07" if is_voc07 else "VOC12", **_summarize_ap(ap, annotations.classes)}


def _match_voc_detections(detections: Sequence[Detections], annotations: Annotations) -> tuple[np.ndarray, np.ndarray]:
    """Return each detection's highest IoU with an instance of its class, and that instance's index in the dataset."""
    detection_count = sum(len(image_detections.scores) for image_detections in detections)
    max_iou, gt_indices = np.zeros(detection_count), np.zeros(detection_count, int)
    detection_offset = gt_offset = 0
    for image_detections, gt_instances in zip(detections, annotations.ground_truth, strict=True):
        if len(gt_instances.boxes):
            _, iou = find_overlapping_boxes(image_detections.boxes, gt_instances.boxes, 0.0, 0.0)
            same_class_iou = iou * (image_detections.classes[:, None] == gt_instances.classes)
            image_slice = slice(detection_offset, detection_offset + len(iou))
            max_iou[image_slice] = same_class_iou.max(1)
            gt_indices[image_slice] = gt_offset + same_class_iou.argmax(1)
        detection_offset += len(image_detections.scores)
        gt_offset += len(gt_instances.boxes)
    return max_iou, gt_indices


def _find_true_positives(is_matched: np.ndarray, gt_indices: np.ndarray, is_gt_ignored: np.ndarray) -> np.ndarray:
    """Drop the detections that match an ignored instance; of the others, mark the first match of each instance."""
    keep_mask = ~(is_matched & is_gt_ignored[gt_indices])
    is_matched, gt_indices = is_matched[keep_mask], gt_indices[keep_mask]
    matched_indices = np.flatnonzero(is_matched)
    _, first_occurrences = np.unique(gt_indices[matched_indices], return_index=True)
    is_true_positive = np.zeros(len(is_matched), bool)
    is_true_positive[matched_indices[first_occurrences]] = True
    return is_true_positive


def _compute_interpolated_ap(is_true_positive: np.ndarray, gt_count: int, use_eleven_points: bool) -> float:
    true_positive_counts = np.cumsum(is_true_positive)
    precision = true_positive_counts / np.arange(1, len(is_true_positive) + 1)
    precision_envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if not use_eleven_points:
        return float(precision_envelope[is_true_positive].sum() / gt_count)
    threshold_indices = np.searchsorted(true_positive_counts / gt_count, _VOC07_RECALL_THRESHOLDS)
    return float(np.append(precision_envelope, 0)[threshold_indices].mean())  # An unreached recall has precision 0.
