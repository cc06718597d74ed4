#!/usr/bin/env python
"""Fit an RPN's anchor sizes and aspect ratios to a config's training set by k-means, and print the config keys."""

import argparse
import sys
from collections.abc import Sequence

import numpy as np
from scipy.cluster.vq import kmeans

from deepbox_d2 import InputError
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.data.datasets import load_dataset

CLUSTER_COUNT_CHOICES = range(1, 21)


def collect_gt_side_lengths(dataset_names: Sequence[str], min_sizes: Sequence[int], max_size: int) -> np.ndarray:
    """Return float[N, 2]: the width and height of each non-crowd ground-truth box, once per training scale."""
    resized_side_lengths = [np.empty((0, 2))]
    for dataset in map(load_dataset, dataset_names):
        for image, gt_instances in zip(dataset.images, dataset.ground_truth, strict=True):
            gt_boxes = gt_instances.boxes[~gt_instances.crowd]
            shorter_side, longer_side = sorted((image.width, image.height))
            for min_size in min_sizes:
                scale_factor = min(min_size / shorter_side, max_size / longer_side)
                resized_side_lengths.append((gt_boxes[:, 2:] - gt_boxes[:, :2]) * scale_factor)
    side_lengths = np.concatenate(resized_side_lengths)
    side_lengths = side_lengths[(side_lengths > 0).all(1)]
    if not len(side_lengths):
        raise InputError(f"DATASETS.TRAIN, {dataset_names}, has no labeled objects")
    return side_lengths


def compute_cluster_centers(values: np.ndarray, cluster_count: int) -> list[float]:
    """Run k-means on the logarithms of `values`, because IoU depends on ratios of lengths."""
    log_values = np.log(values)
    initial_centers = np.quantile(log_values, (np.arange(cluster_count) + 0.5) / cluster_count)
    log_centers, _ = kmeans(log_values, initial_centers)
    return np.exp(log_centers).tolist()


def compute_mean_max_iou(side_lengths: np.ndarray, sizes: Sequence[float], aspect_ratios: Sequence[float]) -> float:
    """Return the mean, over boxes, of the highest IoU with an anchor that has the same center."""
    anchor_sides = np.array([(size / ratio**0.5, size * ratio**0.5) for size in sizes for ratio in aspect_ratios])
    intersections = np.minimum(side_lengths[:, None], anchor_sides).prod(2)
    unions = side_lengths.prod(1)[:, None] + anchor_sides.prod(1) - intersections
    return float((intersections / unions).max(1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", required=True)
    parser.add_argument("--sizes", type=int, default=3, choices=CLUSTER_COUNT_CHOICES, metavar="N", help="default: 3")
    parser.add_argument("--ratios", type=int, default=3, choices=CLUSTER_COUNT_CHOICES, metavar="N", help="default: 3")
    parser.add_argument("opts", nargs=argparse.REMAINDER, help="KEY VALUE pairs, as for train_net.py")
    arguments = parser.parse_args()
    cfg = load_config(arguments.config_file, arguments.opts)

    # Detectron2 pairs every size with every aspect ratio, so the two are clustered separately.
    side_lengths = collect_gt_side_lengths(cfg.DATASETS.TRAIN, cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN)
    widths, heights = side_lengths.T
    sizes = [round(size, 1) for size in compute_cluster_centers(np.sqrt(widths * heights), arguments.sizes)]
    aspect_ratios = [round(ratio, 3) for ratio in compute_cluster_centers(heights / widths, arguments.ratios)]

    anchor_cfg = cfg.MODEL.ANCHOR_GENERATOR
    fitted_iou = compute_mean_max_iou(side_lengths, sizes, aspect_ratios)
    config_iou = compute_mean_max_iou(side_lengths, anchor_cfg.SIZES[0], anchor_cfg.ASPECT_RATIOS[0])
    print(
        f"# An object's mean IoU with its best anchor, centered on it: {fitted_iou:.3f}; "
        f"with the config's anchors, {config_iou:.3f}"
    )
    print(f"MODEL:\n  ANCHOR_GENERATOR:\n    SIZES: [{sizes}]\n    ASPECT_RATIOS: [{aspect_ratios}]")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"Error: {error}")
