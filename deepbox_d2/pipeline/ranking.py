"""The propose-then-rerank pipeline."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import InputError
from ..models.device import get_device_lock, get_inference_batch_size
from ..models.registry import check_proposer_is_supported
from ..models.reranker import Ranking, Reranker
from ..proposals.types import ImageRef, Proposals, clip_boxes_to_image, validate_boxes
from ..proposers import LEARNED_POOL, LearnedProposer
from .codecs import PROPOSALS_CODEC
from .pool_sources import PoolSource
from .runner import BatchStep, ImageResults, process_images

DEFAULT_TOP_K = 500


@dataclass(frozen=True, kw_only=True)
class ProposalPipeline:
    """Takes each image's pool from a `PoolSource`, reranks it and keeps the top boxes. All methods are thread-safe.

    Attributes:
        network: The reranker, in evaluation mode. None keeps each pool's order, scores and indices.
        pool_size: The number of boxes to rerank; the others follow in pool order, with score 0. None means all.
        top_k: The maximum number of boxes in a result. None means all.
        refine: Whether a network that supports box regression applies it.
        min_score: Boxes with a lower score are removed. None keeps them.
        keep_pool_indices: If False, a result's `indices` are positions in its pool. If True, they are the pool's
            `indices` at those positions, or None if the pool has none.
    """

    network: Reranker | None = None
    pool_size: int | None = None
    top_k: int | None = None
    refine: bool = True
    min_score: float | None = None
    keep_pool_indices: bool = False

    def __post_init__(self) -> None:
        for name, value in (("top_k", self.top_k), ("pool_size", self.pool_size)):
            if value is not None and not (isinstance(value, Integral) and value >= 1):
                raise InputError(f"{name} must be a positive integer, or None for all boxes; got {value!r}")
        if self.min_score is not None and not math.isfinite(self.min_score):
            raise InputError(f"min_score must be finite; got {self.min_score}")
        if self.min_score is not None and self.min_score > 1 and self.network is not None:
            raise InputError(f"min_score is {self.min_score}, but a reranker's scores are from 0 to 1")

    @property
    def batch_size(self) -> int:
        """The maximum number of images to pass to `rank_pools` or `rerank_boxes` in one call."""
        return 1 if self.network is None else get_inference_batch_size(self.network.device)

    def propose(self, pool_source: PoolSource, image: np.ndarray, image_index: int = 0) -> Proposals:
        """Compute the proposals of one image.

        Args:
            pool_source: Provides the image's pool.
            image: uint8[H, W, 3], RGB.
            image_index: Identifies the image to a `pool_source` that reads stored pools.

        Returns:
            At most `top_k` proposals, by descending score.
        """
        pool = pool_source.get_pool(image_index, image)
        return self.rank_pools([image], [pool])[0]

    def process_images(
        self,
        pool_source: PoolSource,
        images: Sequence[ImageRef],
        image_paths: Sequence[Path],
        output_path: Path,
        metadata: Mapping[str, Any],
        *,
        cache_key: object = None,
        workers: int | None = None,
        distributed: bool = False,
    ) -> AbstractContextManager[ImageResults[Proposals]]:
        """Compute the proposals of many images, in parallel and resumably.

        The journal is not invalidated by a change to this pipeline or to `pool_source`, unless `metadata` or
        `cache_key` reflects it. `runner.process_images` describes the arguments and the returned context manager.
        """
        return process_images(
            pool_source.get_pool,
            images,
            image_paths,
            output_path,
            codec=PROPOSALS_CODEC,
            metadata=metadata,
            cache_key=cache_key,
            workers=workers,
            batch_step=BatchStep(self.batch_size, self.rank_pools),
            distributed=distributed,
        )

    def rank_pools(self, images: Sequence[np.ndarray], pools: Sequence[Proposals]) -> list[Proposals]:
        """Rerank, filter and truncate the pools of one batch.

        Args:
            images: uint8[H, W, 3] arrays, RGB. Their sizes may differ.
            pools: The pool of each image, or `LEARNED_POOL` for all of them.

        Returns:
            For each image, at most `top_k` proposals, by descending score.
        """
        if pools[0] is LEARNED_POOL:
            return self._generate_proposals(images)
        if self.network is None:
            return [self._select_top_boxes(pool) for pool in pools]
        results = self.rerank_boxes(images, [pool.boxes for pool in pools])
        if self.keep_pool_indices:
            return [_map_to_pool_indices(result, pool) for result, pool in zip(results, pools, strict=True)]
        return results

    def rerank_boxes(self, images: Sequence[np.ndarray], boxes: Sequence[ArrayLike]) -> list[Proposals]:
        """Like `rank_pools`, for pools that have no scores. Requires a `network`.

        Args:
            images: uint8[H, W, 3] arrays, RGB. Their sizes may differ.
            boxes: For each image, an array or tensor [N, 4], XYXY, in the proposer's order.

        Returns:
            For each image, at most `top_k` proposals by descending score, with `indices` into its `boxes`.
        """
        box_tensors = [_create_box_tensor(image_boxes, image) for image_boxes, image in zip(boxes, images, strict=True)]
        return self._run_network(images, box_tensors)

    def _generate_proposals(self, images: Sequence[np.ndarray]) -> list[Proposals]:
        """Let the network generate the pools. The results have no `indices`, since the caller gave no boxes."""
        check_proposer_is_supported(self.network, LearnedProposer.name)
        return [replace(result, indices=None) for result in self._run_network(images, None)]

    def _run_network(self, images: Sequence[np.ndarray], boxes: Sequence[Tensor] | None) -> list[Proposals]:
        network = self.network
        assert network is not None, "reranking requires a network"
        device = network.device
        with get_device_lock(device), torch.inference_mode():
            image_tensors = [torch.from_numpy(image).permute(2, 0, 1).to(device, non_blocking=True) for image in images]
            if boxes is None:
                rankings = network.generate_rankings(image_tensors, self.pool_size, self.top_k, self.refine)
            else:
                box_tensors = [tensor.to(device, non_blocking=True) for tensor in boxes]
                rankings = network.rank(image_tensors, box_tensors, self.pool_size, self.top_k, self.refine)
            results = _convert_rankings(rankings)
        return [self._select_top_boxes(result) for result in results]

    def _select_top_boxes(self, proposals: Proposals) -> Proposals:
        if self.min_score is not None:
            proposals = proposals[proposals.scores >= self.min_score]
        return proposals[: self.top_k]


def convert_logits_to_scores(logits: Tensor) -> np.ndarray:
    """Apply a sigmoid to sorted logits, and keep the scores sorted.

    The sigmoid is computed in float64, because the rounding of torch's float32 sigmoid depends on an element's index.

    Args:
        logits: Tensor[N], non-increasing.

    Returns:
        float32[N], non-increasing.
    """
    scores = logits.cpu().double().sigmoid().float().numpy()
    return np.minimum.accumulate(scores)


def _create_box_tensor(boxes: ArrayLike, image: np.ndarray) -> Tensor:
    """Check that `boxes` are XYXY pixels of `image`, and return a clipped copy as a float32 Tensor[N, 4] on the CPU."""
    if isinstance(boxes, Tensor):
        boxes = boxes.detach().cpu().float()
    box_array = validate_boxes(boxes)
    height, width = image.shape[:2]
    return torch.from_numpy(clip_boxes_to_image(box_array, width, height))


def _convert_rankings(rankings: Sequence[Ranking]) -> list[Proposals]:
    """Copy a batch of rankings to the CPU, with one transfer per field."""
    box_counts = [len(ranking.boxes) for ranking in rankings]
    boxes = torch.cat([ranking.boxes for ranking in rankings]).cpu().split(box_counts)
    logits = torch.cat([ranking.logits for ranking in rankings]).cpu().split(box_counts)
    indices = torch.cat([ranking.indices for ranking in rankings]).cpu().split(box_counts)
    return [
        Proposals(image_boxes.numpy(), convert_logits_to_scores(image_logits), image_indices.numpy())
        for image_boxes, image_logits, image_indices in zip(boxes, logits, indices, strict=True)
    ]


def _map_to_pool_indices(result: Proposals, pool: Proposals) -> Proposals:
    indices = None if pool.indices is None else pool.indices[result.indices]
    return replace(result, indices=indices)
