"""`DeepBox`, the public Python interface to a reranker."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..errors import InputError
from ..files import PathLike
from ..images import load_rgb_image
from ..models.device import select_device
from ..models.model_card import ModelCard
from ..models.precision import optimize_for_inference
from ..models.registry import get_default_proposer_name, get_proposer_mismatch_warning, load_reranker
from ..models.reranker import Reranker
from ..proposals.types import Proposals
from ..proposers import Proposer, build_proposer
from .pool_sources import ProposerPoolSource
from .ranking import DEFAULT_TOP_K, ProposalPipeline

DEFAULT_MODEL = "plus"
_get_default_proposer = cache(build_proposer)


class DeepBox:
    """Generates and reranks object proposals. All methods are thread-safe.

    docs/commands.md describes each model's scores.

    Attributes:
        network: The reranker, in evaluation mode.
        card: The model card: the architecture, training data and training settings of the weights.
    """

    def __init__(self, network: Reranker, card: ModelCard) -> None:
        self.network = network.eval()
        self.card = card

    @classmethod
    def load(cls, model: PathLike = DEFAULT_MODEL, device: str | torch.device = "auto") -> "DeepBox":
        """Load a reranker and optimize it for inference.

        Args:
            model: "plus", "paper", or the path of a training run's reranker.safetensors.
            device: "cpu", "cuda", "cuda:N", or "auto" for CUDA if it is available.
        """
        network, card = load_reranker(model)
        network.to(select_device(device))
        return cls(optimize_for_inference(network), card)

    @property
    def device(self) -> torch.device:
        return self.network.device

    def propose(
        self,
        image: PathLike | np.ndarray,
        top_k: int | None = DEFAULT_TOP_K,
        pool_size: int | Literal["auto"] | None = "auto",
        proposer: Proposer | str | None = None,
        refine: bool = True,
        size: int | None = None,
    ) -> Proposals:
        """Run a proposer on an image and rerank its boxes.

        Args:
            image, top_k, refine, size: As in `rerank`.
            pool_size: As in `rerank`. "auto" means the proposer's `default_pool_size`.
            proposer: A `Proposer`, or the name of a built-in one (such as "grid") to run with default settings.
                None means "learned" if the weights can generate their own pool, and otherwise "edgeboxes".

        Returns:
            At most `top_k` proposals by descending score, with `indices` into the proposer's boxes, or None for
            the learned proposer.
        """
        proposer = proposer or get_default_proposer_name(self.network)
        if isinstance(proposer, str):
            proposer = _get_default_proposer(proposer)
        if warning := get_proposer_mismatch_warning(self.card, proposer.name):
            warnings.warn(warning, stacklevel=2)
        resolved_pool_size = proposer.default_pool_size if pool_size == "auto" else pool_size
        pipeline = self._build_pipeline(top_k, resolved_pool_size, refine, size)
        return pipeline.propose(ProposerPoolSource(proposer), load_rgb_image(image))

    def rerank(
        self,
        image: PathLike | np.ndarray,
        boxes: ArrayLike,
        top_k: int | None = DEFAULT_TOP_K,
        pool_size: int | None = None,
        refine: bool = True,
        size: int | None = None,
    ) -> Proposals:
        """Rerank the boxes of one image.

        Args:
            image: A path, or a uint8[H, W, 3] RGB array.
            boxes: An array or tensor [N, 4], XYXY, 0-based, in the proposer's order.
            top_k: The maximum number of boxes to return. None means all.
            pool_size: The number of boxes to rerank; the others follow in input order, with score 0. None means all.
            refine: Whether DeepBox+ applies box regression. The paper's networks have none.
            size: The input size of DeepBox+, as √(height × width). None means the range that the weights specify.

        Returns:
            At most `top_k` proposals by descending score, with `indices` into `boxes`.
        """
        return self.rerank_batch([image], [boxes], top_k, pool_size, refine, size)[0]

    def rerank_batch(
        self,
        images: Sequence[PathLike | np.ndarray],
        boxes: Sequence[ArrayLike],
        top_k: int | None = DEFAULT_TOP_K,
        pool_size: int | None = None,
        refine: bool = True,
        size: int | None = None,
    ) -> list[Proposals]:
        """Rerank the boxes of several images. A GPU processes them in batches.

        Args:
            images: Paths, or uint8[H, W, 3] RGB arrays. Their sizes may differ.
            boxes: For each image, an array or tensor [N, 4], as in `rerank`.
            top_k, pool_size, refine, size: As in `rerank`.

        Returns:
            The result of `rerank` for each image.
        """
        pipeline = self._build_pipeline(top_k, pool_size, refine, size)
        if len(images) != len(boxes):
            raise InputError(
                f"`images` and `boxes` must have the same length; got {len(images)} images and {len(boxes)} box arrays"
            )
        batch_size = pipeline.batch_size
        results = []
        for start in range(0, len(images), batch_size):
            batch = slice(start, start + batch_size)
            rgb_images = [load_rgb_image(image) for image in images[batch]]
            results += pipeline.rerank_boxes(rgb_images, boxes[batch])
        return results

    def _build_pipeline(
        self, top_k: int | None, pool_size: int | None, refine: bool, size: int | None
    ) -> ProposalPipeline:
        network = self.network if size is None else self.network.with_input_size(size)
        return ProposalPipeline(network=network, pool_size=pool_size, top_k=top_k, refine=refine)
