#!/usr/bin/env python
"""For each range of scores, print the fraction of proposals that are an object's first match at IoU 0.7."""

import argparse
from itertools import pairwise

import numpy as np

from deepbox_d2.annotations import read_annotations
from deepbox_d2.metrics.protocols import compute_match_ranks, select_evaluated_gt
from deepbox_d2.proposals.reader import ProposalFiles

IOU_THRESHOLD = 0.7
SCORE_BIN_EDGES = (0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 1.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("proposals", help="a proposal file that DeepBox+ has reranked")
    parser.add_argument("annotations", help="a COCO JSON or a VOC image set file")
    arguments = parser.parse_args()
    dataset = read_annotations(arguments.annotations)
    proposal_set = ProposalFiles(arguments.proposals).select_images(dataset.images)

    all_scores, matched_scores = [], []
    for (_, proposals), gt_instances in zip(proposal_set, dataset.ground_truth, strict=True):
        ranks = compute_match_ranks(proposals.boxes, select_evaluated_gt(gt_instances)).get_paper_ranks(IOU_THRESHOLD)
        matched_ranks = ranks[ranks < len(proposals)]
        all_scores.append(proposals.scores)
        matched_scores.append(proposals.scores[matched_ranks])

    box_counts, _ = np.histogram(np.concatenate(all_scores), SCORE_BIN_EDGES)
    match_counts, _ = np.histogram(np.concatenate(matched_scores), SCORE_BIN_EDGES)
    for (low, high), box_count, match_count in zip(pairwise(SCORE_BIN_EDGES), box_counts, match_counts, strict=True):
        print(
            f"scores {low} to {high}: {box_count / len(dataset.images):.2f} boxes per image, "
            f"of which {match_count / box_count:.3f} match a new object"
        )


if __name__ == "__main__":
    main()
