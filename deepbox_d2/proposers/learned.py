"""The proposer that leaves the pool to the reranker."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..proposals.types import Proposals
from .base import RANKED_POOL_SIZE, Proposer

# An empty pool that is recognized by identity. A reranker that receives it generates the pool itself.
LEARNED_POOL = Proposals.create_sorted([])


@dataclass(frozen=True, kw_only=True)
class LearnedProposer(Proposer):
    """Selects the dense head of DeepBox+, which shares the reranker's forward pass. It returns `LEARNED_POOL`."""

    name = "learned"

    @property
    def default_pool_size(self) -> int:
        return RANKED_POOL_SIZE

    def __call__(self, image: np.ndarray) -> Proposals:
        return LEARNED_POOL

    def generate_proposals(self, image: np.ndarray) -> Proposals:
        raise InputError("The proposer learned runs inside the reranker, so it cannot be combined with others")

    def get_settings(self) -> dict[str, Any]:
        return {"revision": self.revision}
