"""Sources of an image's pool: the candidate boxes that a reranker receives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..proposals.types import Proposals
from ..proposers import Proposer


class PoolSource(ABC):
    """Provides the pool of each image. `get_pool` may be called from several threads."""

    @abstractmethod
    def get_pool(self, image_index: int, image: np.ndarray) -> Proposals:
        """Return the pool of one image.

        Args:
            image_index: The image's index in the list that is being processed.
            image: uint8[H, W, 3], RGB.

        Returns:
            Boxes in the coordinates of `image`, by descending proposer score.
        """


@dataclass(frozen=True)
class ProposerPoolSource(PoolSource):
    """Generates each pool by running `proposer` on the image."""

    proposer: Proposer

    def get_pool(self, image_index: int, image: np.ndarray) -> Proposals:
        return self.proposer(image)


class IndexedPools(Protocol):
    def __getitem__(self, image_index: int, /) -> Proposals: ...


@dataclass(frozen=True)
class StoredPoolSource(PoolSource):
    """Reads precomputed pools: the pool of image `i` is `pools[first_index + i]`."""

    pools: IndexedPools
    first_index: int = 0

    def get_pool(self, image_index: int, image: np.ndarray) -> Proposals:
        return self.pools[self.first_index + image_index]
