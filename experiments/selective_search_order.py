#!/usr/bin/env python
"""Compare the recall of Selective Search in this package's order and in OpenCV's, on every 25th image."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deepbox_d2 import Proposals
from deepbox_d2.annotations import read_voc
from deepbox_d2.distributed import get_usable_cpu_count
from deepbox_d2.images import read_image
from deepbox_d2.metrics.recall import measure_recall
from deepbox_d2.proposals.types import ProposalSet
from deepbox_d2.proposers import SelectiveSearch
from deepbox_d2.report.tables import build_summary_tables

IMAGE_STEP = 25


def propose_in_both_orders(image_path: Path) -> dict[str, Proposals]:
    proposer = SelectiveSearch()
    regions = proposer.extract_regions(read_image(image_path))
    return {"our order": proposer.rank_regions(regions), "OpenCV's order": Proposals.create_sorted(regions)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_set", help="a VOC image set file, such as VOC2007/ImageSets/Main/test.txt")
    dataset = read_voc(parser.parse_args().image_set)[::IMAGE_STEP]
    with ThreadPoolExecutor(get_usable_cpu_count()) as executor:
        image_results = list(executor.map(propose_in_both_orders, dataset.image_paths))

    metrics_by_order = {}
    for order_name in image_results[0]:
        proposals = [image_result[order_name] for image_result in image_results]
        recall = measure_recall(ProposalSet(dataset.images, proposals.__getitem__), dataset)
        metrics_by_order[order_name] = recall.compute_metrics()
    print(*build_summary_tables(metrics_by_order), sep="\n\n")


if __name__ == "__main__":
    main()
