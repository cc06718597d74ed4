"""`deepbox recall` on 5000 boxes per image, compared with pycocotools."""

import contextlib
import io
import json
import time
from functools import partial
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sample_images import VOC_TEST_PATH, load_voc_test
from timing import DEEPBOX_COMMAND, create_temporary_directory, measure_command

from deepbox_d2 import Proposals, write_proposals
from deepbox_d2.annotations import Annotations
from deepbox_d2.metrics.protocols import AR_BUDGETS, select_evaluated_gt
from deepbox_d2.proposals.formats.coco_results import convert_xyxy_to_xywh
from deepbox_d2.proposals.types import ProposalSet

BOX_COUNT = 5000
SHARD_SIZE = 500  # images per COCOeval, which bounds its memory


def generate_random_proposals(dataset: Annotations, image_index: int) -> Proposals:
    image = dataset.images[image_index]
    corners = np.random.default_rng(image_index).random((BOX_COUNT, 2, 2)) * (image.width, image.height)
    return Proposals.create_sorted(np.sort(corners, axis=1).reshape(-1, 4))


def build_coco_entries(image_id: int, boxes: np.ndarray) -> list[dict[str, Any]]:
    return [{"image_id": image_id, "bbox": box, "area": box[2] * box[3]} for box in convert_xyxy_to_xywh(boxes)]


def build_coco_index(image_ids: range, entries: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in image_ids],
        "categories": [{"id": 1}],
        "annotations": [
            {**entry, "id": entry_id, "category_id": 1, "iscrowd": 0} for entry_id, entry in enumerate(entries, 1)
        ],
    }
    coco.createIndex()
    return coco


def measure_pycocotools(dataset: Annotations, proposals: ProposalSet) -> tuple[float, float]:
    """Return the seconds that `evaluate` and `accumulate` take on the top 1000 boxes, and AR@1000."""
    seconds = 0.0
    recalled_count = 0.0
    gt_count = 0
    for start in range(0, len(proposals), SHARD_SIZE):
        image_indices = range(start, min(start + SHARD_SIZE, len(proposals)))
        gt_entries, proposal_entries = [], []
        for index in image_indices:
            gt_entries += build_coco_entries(index, select_evaluated_gt(dataset.ground_truth[index]).boxes)
            top_proposals = proposals[index][: max(AR_BUDGETS)]
            entries = build_coco_entries(index, top_proposals.boxes)
            for entry, score in zip(entries, top_proposals.scores.tolist(), strict=True):
                proposal_entries.append({**entry, "score": score})

        with contextlib.redirect_stdout(io.StringIO()):
            coco_gt = build_coco_index(image_indices, gt_entries)
            coco_proposals = build_coco_index(image_indices, proposal_entries)
            coco_eval = COCOeval(coco_gt, coco_proposals, "bbox")
            coco_eval.params.useCats = 0
            coco_eval.params.maxDets = list(AR_BUDGETS)
            start_time = time.perf_counter()
            coco_eval.evaluate()
            coco_eval.accumulate()
            seconds += time.perf_counter() - start_time

        recall_by_iou = coco_eval.eval["recall"][:, 0, 0, -1]  # the axes are IoU, class, area range and budget
        recalled_count += recall_by_iou.mean() * len(gt_entries)
        gt_count += len(gt_entries)
    return seconds, recalled_count / gt_count


def main() -> None:
    dataset = load_voc_test()
    proposals = ProposalSet(dataset.images, partial(generate_random_proposals, dataset))
    with create_temporary_directory() as directory:
        store_path = directory / "boxes.h5"
        metrics_path = directory / "recall.json"
        write_proposals(store_path, proposals)
        command = [*DEEPBOX_COMMAND, "recall", store_path, "--annotations", VOC_TEST_PATH, "--json", metrics_path]
        measurement = measure_command(command, repeat_count=3)
        average_recall = json.loads(metrics_path.read_text())[store_path.name]["ar@1000"]
    print(f"deepbox recall, {len(proposals)} images × {BOX_COUNT} boxes: {measurement}, AR@1000 {average_recall:.6f}")

    baseline_seconds, baseline_recall = measure_pycocotools(dataset, proposals)
    speedup = baseline_seconds / measurement.seconds
    print(f"pycocotools: {baseline_seconds:.1f} s, AR@1000 {baseline_recall:.6f}; {speedup:.0f}×")


if __name__ == "__main__":
    main()
