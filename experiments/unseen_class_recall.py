#!/usr/bin/env python
"""Measure a reranker's gain in AUC at IoU 0.7 over its pool on unseen classes, with a bootstrap confidence interval."""

import argparse
from collections.abc import Callable

import numpy as np

from deepbox_d2 import DeepBox, Proposals
from deepbox_d2.annotations import Annotations, GroundTruth
from deepbox_d2.annotations.categories import select_classes
from deepbox_d2.metrics.protocols import PAPER_BOX_COUNTS, compute_match_ranks, select_evaluated_gt
from deepbox_d2.metrics.recall import Recall, compute_auc
from deepbox_d2.models.model_card import find_unseen_classes
from deepbox_d2.plugin.data.datasets import load_dataset
from deepbox_d2.proposals.reader import ProposalFiles
from deepbox_d2.proposals.types import ProposalSet

IOU_THRESHOLD = 0.7
RESAMPLE_COUNT = 10_000
CONFIDENCE_PERCENTILES = (2.5, 97.5)

RankImage = Callable[[int], Proposals]  # takes an image's index


def compute_auc_contributions(rank_image: RankImage, ground_truth: list[GroundTruth], classes: list[str]) -> np.ndarray:
    """Return float[images]: each image's AUC, weighted by its objects. AUC is linear in recall, so they sum to it."""
    gt_counts = np.array([len(gt_instances.boxes) for gt_instances in ground_truth])
    image_aucs = np.zeros(len(ground_truth))
    for index in np.flatnonzero(gt_counts).tolist():
        match_ranks = compute_match_ranks(rank_image(index).boxes, ground_truth[index])
        recall = Recall.aggregate_matches([match_ranks], classes, {})
        image_aucs[index] = compute_auc(PAPER_BOX_COUNTS, recall.compute_recall_by_box_count(IOU_THRESHOLD))
    return image_aucs * gt_counts / gt_counts.sum()


def build_rankings(reranker: DeepBox, dataset: Annotations, pool: ProposalSet) -> dict[str, RankImage]:
    paths = dataset.image_paths
    rankings: dict[str, RankImage] = {}
    rankings["reranked"] = lambda index: reranker.rerank(paths[index], pool[index].boxes, top_k=None)
    if reranker.network.refines:
        rankings["not refined"] = lambda index: reranker.rerank(
            paths[index], pool[index].boxes, top_k=None, refine=False
        )
        rankings["from the grid"] = lambda index: reranker.propose(paths[index], top_k=None, proposer="grid")
    return rankings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", help="a proposal file")
    parser.add_argument("--dataset", required=True, help="a registered dataset, such as coco_2017_val")
    parser.add_argument("--model", default="plus", help="the name or path of reranker weights")
    parser.add_argument("--only", help="comma-separated class names: evaluate only these of the unseen classes")
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.dataset)
    reranker = DeepBox.load(arguments.model)
    pool = ProposalFiles(arguments.pool).select_images(dataset.images)

    class_indices = find_unseen_classes(dataset, reranker.card)
    if arguments.only:
        selected_indices = select_classes(dataset, arguments.only, None) or ()
        class_indices = [index for index in selected_indices if index in class_indices]
    ground_truth = [select_evaluated_gt(gt_instances, class_indices) for gt_instances in dataset.ground_truth]

    image_count = len(dataset.images)
    gt_count = sum(len(gt_instances.boxes) for gt_instances in ground_truth)
    baseline = compute_auc_contributions(pool.__getitem__, ground_truth, dataset.classes)
    print(f"{image_count} images, {gt_count} objects of unseen classes\nthe pool: {baseline.sum():.3f}")

    resampled_indices = np.random.default_rng(0).integers(image_count, size=(RESAMPLE_COUNT, image_count))
    for name, rank_image in build_rankings(reranker, dataset, pool).items():
        contributions = compute_auc_contributions(rank_image, ground_truth, dataset.classes)
        gain = contributions.sum() / baseline.sum() - 1
        resampled_gains = contributions[resampled_indices].sum(1) / baseline[resampled_indices].sum(1) - 1
        low, high = np.percentile(resampled_gains, CONFIDENCE_PERCENTILES)
        print(f"{name}: {contributions.sum():.3f}, {gain:+.1%} (95%: {low:+.1%} to {high:+.1%})")


if __name__ == "__main__":
    main()
