"""A combination of several proposers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..proposals.types import Proposals
from .base import Proposer


@dataclass(frozen=True, kw_only=True)
class InterleavedProposer(Proposer):
    """Interleaves the boxes of several proposers by rank, because their scores are not comparable.

    Only the first occurrence of a duplicate box is kept.

    Attributes:
        proposers: The proposers. At equal rank, the box of the earlier one comes first.
    """

    name = "pooled"
    proposers: tuple[Proposer, ...]

    @property
    def default_pool_size(self) -> int | None:
        pool_sizes = [proposer.default_pool_size for proposer in self.proposers]
        return None if None in pool_sizes else len(pool_sizes) * max(filter(None, pool_sizes))

    def generate_proposals(self, image: np.ndarray) -> Proposals:
        boxes_per_proposer = [proposer.generate_proposals(image).boxes for proposer in self.proposers]
        ranks = np.concatenate([np.arange(len(boxes)) for boxes in boxes_per_proposer])
        interleaved_boxes = np.concatenate(boxes_per_proposer)[np.argsort(ranks, kind="stable")]
        _, unique_indices = np.unique(interleaved_boxes, axis=0, return_index=True)
        return Proposals.create_sorted(interleaved_boxes[np.sort(unique_indices)])

    def get_settings(self) -> dict[str, Any]:
        return {"max_size": self.max_size, "proposers": [proposer.get_metadata() for proposer in self.proposers]}
