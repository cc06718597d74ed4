"""The base class of the paper's networks, which score each box and do not refine it."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from ..precision import autocast_to
from ..reranker import Ranking, Reranker


class BoxScorer(Reranker):
    """A reranker that sorts boxes by one objectness logit each."""

    @abstractmethod
    def score_boxes(self, image: Tensor, boxes: Tensor) -> Tensor:
        """Score the boxes of one image, for inference.

        Args:
            image: A uint8 Tensor[3, H, W], RGB, on the network's device.
            boxes: Tensor[K, 4], XYXY. They may be on the CPU, so that indexing them does not synchronize a GPU.

        Returns:
            Logits, Tensor[K], on the network's device.
        """

    @abstractmethod
    def score_training_batch(self, images: Sequence[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        """Score the boxes of several images, for training.

        Args:
            images: For each image, a uint8 Tensor[3, H, W], RGB.
            boxes: For each image, a Tensor[K_i, 4], XYXY.

        Returns:
            The concatenated logits, Tensor[sum of K_i].
        """

    def rank_pools(self, images: Sequence[Tensor], pools: Sequence[Tensor], top_k: int, refine: bool) -> list[Ranking]:
        """Sort by descending logit; ties keep their input order. See `Reranker.rank_pools`."""
        cpu_pools = torch.cat(list(pools)).cpu().split(list(map(len, pools)))
        rankings = []
        with autocast_to(self.compute_dtype, self.device):
            for image, pool, cpu_pool in zip(images, pools, cpu_pools, strict=True):
                logits, indices = self.score_boxes(image, cpu_pool).sort(descending=True, stable=True)
                top_indices = indices[:top_k]
                rankings.append(Ranking(pool[top_indices], logits[:top_k], top_indices))
        return rankings
