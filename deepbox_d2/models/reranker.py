"""The interface of every reranking network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from .precision import MixedPrecisionModule, get_dtype_name


class Ranking(NamedTuple):
    """The boxes of one image, by descending score.

    Attributes:
        boxes: Tensor[K, 4], XYXY.
        logits: Tensor[K], non-increasing. A score is the sigmoid of its logit.
        indices: Tensor[K], the index of the input box that each box is, or was refined from.
    """

    boxes: Tensor
    logits: Tensor
    indices: Tensor


class Reranker(MixedPrecisionModule, ABC):
    """A network that ranks the proposals of an image. `registry.py` lists the subclasses.

    Attributes:
        kind: The name of the class in weights files and in MODEL.DEEPBOX.KIND.
        refines: Whether it can change the coordinates of boxes.
        compatible_proposers: The proposers that it accepts without a warning, besides the one it was trained on.
    """

    kind: ClassVar[str]
    refines: ClassVar[bool] = False
    compatible_proposers: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_architecture(cls, *args: Any, **kwargs: Any) -> "Reranker":
        """Build an untrained network from the entries of `get_architecture`. By default, call the constructor."""
        return cls(*args, **kwargs)

    @abstractmethod
    def get_architecture(self) -> dict[str, Any]:
        """Return the keyword arguments of `from_architecture` for this network, as JSON values."""

    @abstractmethod
    def rank_pools(self, images: Sequence[Tensor], pools: Sequence[Tensor], top_k: int, refine: bool) -> list[Ranking]:
        """Rank non-empty pools. This is the part of `rank` that a subclass implements.

        Args:
            images: For each image, a uint8 Tensor[3, H, W], RGB.
            pools: For each image, a Tensor[N, 4] with N >= 1, XYXY, in the proposer's order.
            top_k: The maximum number of boxes per image. A larger value only appends boxes.
            refine: Whether coordinates may be changed.

        Returns:
            For each image, a ranking of min(N, top_k) boxes.
        """

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def generates_pool(self) -> bool:
        """Whether it implements `generate_rankings`, and so needs no proposer."""
        return False

    def generate_rankings(
        self, images: Sequence[Tensor], pool_size: int | None = None, top_k: int | None = None, refine: bool = True
    ) -> list[Ranking]:
        """Generate a pool for each image, and rank it. The arguments and the result are those of `rank`."""
        raise NotImplementedError

    def with_input_size(self, size: int) -> "Reranker":
        """Return a network with the same weights that resizes every image so that √(height × width) is `size`."""
        raise InputError(
            f"size is {size}, but a reranker of the kind {self.kind} has fixed scales; only DeepBox+ takes it"
        )

    def get_inference_settings(self) -> list[Any]:
        """Return, for cache keys, what a ranking depends on besides the weights and the arguments of `rank`."""
        return [self.get_architecture(), self.device.type, get_dtype_name(self.compute_dtype)]

    def rank(
        self,
        images: Sequence[Tensor],
        boxes: Sequence[Tensor],
        pool_size: int | None = None,
        top_k: int | None = None,
        refine: bool = True,
    ) -> list[Ranking]:
        """Rank the proposals of each image.

        Args:
            images: For each image, a uint8 Tensor[3, H, W], RGB.
            boxes: For each image, a Tensor[N, 4], XYXY, in the proposer's order. It may be empty.
            pool_size: The number of leading boxes to score, or None for all. The other boxes follow the scored ones in
                their input order, with the logit -inf.
            top_k: The maximum number of boxes to return per image, or None for all.
            refine: Whether a network that `refines` may change coordinates.

        Returns:
            For each image, a ranking of min(N, top_k) boxes.
        """
        nonempty_indices = [index for index, image_boxes in enumerate(boxes) if len(image_boxes)]
        scored_rankings: dict[int, Ranking] = {}
        if nonempty_indices:
            nonempty_images = [images[index] for index in nonempty_indices]
            pools = [boxes[index][:pool_size] for index in nonempty_indices]
            rankings = self.rank_pools(nonempty_images, pools, top_k or max(map(len, pools)), refine)
            scored_rankings = dict(zip(nonempty_indices, rankings, strict=True))
        return [
            _append_unscored_boxes(scored_rankings.get(index), image_boxes[:top_k])
            for index, image_boxes in enumerate(boxes)
        ]


def _append_unscored_boxes(scored: Ranking | None, boxes: Tensor) -> Ranking:
    """Extend `scored` to the length of `boxes`, with the rows of `boxes` that lie past its end."""
    scored_count = 0 if scored is None else len(scored.boxes)
    if scored is not None and scored_count == len(boxes):
        return scored
    indices = torch.arange(scored_count, len(boxes), device=boxes.device)
    unscored = Ranking(boxes[scored_count:], boxes.new_full(indices.shape, -torch.inf), indices)
    if scored is None:
        return unscored
    return Ranking(*(torch.cat(field_pair) for field_pair in zip(scored, unscored, strict=True)))
