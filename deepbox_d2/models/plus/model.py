"""DeepBox+: a feature pyramid on a timm backbone, with heads that generate, score and refine boxes."""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...errors import InputError
from ...ops.area_pooling import AreaPooler
from ...ops.boxes import gather_rows, sanitize_boxes
from ...ops.preprocessing import normalize_images, resize_image
from ...ops.soft_nms import apply_soft_nms
from ..backbones.timm_backbone import LEVEL_STRIDES, TimmBackbone
from ..precision import autocast_to
from ..reranker import Ranking, Reranker
from .box_head import ORIGINAL, REFINED, BoxHead, HeadOutput
from .dense_head import DenseHead
from .fpn import ConvBatchNorm, FeaturePyramid
from .scoring import PADDING_SCORE, Predictions, RankingParameters, compute_ranking_scores, rank_predictions

MAX_LEARNED_POOL_SIZE = 2048
# The keys of `DeepBoxPlus.ranking`: for another proposer's boxes, and for those of the dense head.
POOL_RANKING = "pool"
LEARNED_RANKING = "learned"

_COARSE_BIN_EDGES = (-0.4, -0.05, 0.3, 0.7, 1.05, 1.4)
_FINE_BIN_EDGES = (-0.25, -0.06, 0.06, 0.3, 0.7, 0.94, 1.06, 1.25)  # two thin bins are centered on the box's sides
_MAX_TEST_SIZE_FACTOR = 1.25  # relative to the largest training size
# A dense head finds objects as small as a cell, so its inputs are enlarged, and small images take less time.
_DENSE_MIN_TEST_SIZE_FACTOR = 0.8  # relative to the largest training size
_DENSE_TEST_SCALE = 1.2  # relative to the image's size
_SIZE_DIVISIBILITY = LEVEL_STRIDES[-1]
_MIN_INPUT_SIDE = 2 * _SIZE_DIVISIBILITY
_MAX_INPUT_SIZE = 4096  # bounds memory
_BOX_CHUNK_SIZE = 1024  # boxes per image in one call of a head, to bound memory
_DEFAULT_RANKING = {
    POOL_RANKING: RankingParameters(),
    LEARNED_RANKING: RankingParameters(prior_generic_weight=1.0, prior_rank_weight=0.0),
}


class DeepBoxPlus(Reranker):
    """Scores and refines boxes. The size of an image is √(height × width) throughout.

    A first head scores every box of a pool: the coarse head for another proposer's pool, or the dense head, which
    generates its own. The fine head then scores and refines a shortlist.

    Args:
        backbone: The feature extractor.
        widths: The pyramid's channel counts at strides 8, 16 and 32.
        hidden: The hidden sizes of the coarse head and the fine head.
        sizes: The input sizes in training.
        dense_head: Whether it has a dense head, and an output for generic objects in the other heads.
        ranking: `RankingParameters.to_dict()` for `POOL_RANKING` and `LEARNED_RANKING`, where they have been fitted.

    Attributes:
        test_sizes: The minimum and maximum input size in inference.
    """

    kind = "deepbox-plus"
    refines = True
    compatible_proposers = ("grid", "learned")  # training always adds random boxes, and those of a dense head

    def __init__(
        self,
        backbone: TimmBackbone,
        widths: Sequence[int],
        hidden: Sequence[int],
        sizes: Sequence[int],
        dense_head: bool = False,
        ranking: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__()
        self.widths = list(widths)
        self.hidden = list(hidden)
        self.sizes = list(sizes)
        min_test_size_factor = _DENSE_MIN_TEST_SIZE_FACTOR if dense_head else 1
        self.test_sizes = [round(min_test_size_factor * max(sizes)), round(_MAX_TEST_SIZE_FACTOR * max(sizes))]
        self.ranking = {key: RankingParameters.from_dict(stored) for key, stored in (ranking or {}).items()}

        # The attribute names are state-dict keys. `narrow` is the channel reduction for the coarse head.
        fine_channels, coarse_channels = widths[0], widths[0] // 2
        self.trunk = backbone
        self.pyramid = FeaturePyramid(backbone.channels, widths)
        self.narrow = ConvBatchNorm(fine_channels, coarse_channels, 1)
        self.coarse = BoxHead(
            coarse_channels, hidden[0], _COARSE_BIN_EDGES, delta_scale=0.2, has_generic_output=dense_head
        )
        self.fine = BoxHead(fine_channels, hidden[1], _FINE_BIN_EDGES, delta_scale=0.1, has_generic_output=dense_head)
        self.dense = DenseHead(widths) if dense_head else None
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_architecture(cls, trunk: str, **arguments: Any) -> "DeepBoxPlus":
        return cls(TimmBackbone(trunk), **arguments)

    def get_architecture(self) -> dict[str, Any]:
        architecture: dict[str, Any] = {
            "trunk": self.trunk.name,
            "widths": self.widths,
            "hidden": self.hidden,
            "sizes": self.sizes,
        }
        if self.generates_pool:
            architecture["dense_head"] = True
        if self.ranking:
            architecture["ranking"] = {key: parameters.to_dict() for key, parameters in self.ranking.items()}
        return architecture

    @property
    def generates_pool(self) -> bool:
        return self.dense is not None

    def get_ranking_parameters(self, key: str) -> RankingParameters:
        """Return the fitted parameters for `POOL_RANKING` or `LEARNED_RANKING`, or else the default ones."""
        return self.ranking.get(key, _DEFAULT_RANKING[key])

    def with_input_size(self, size: int) -> "DeepBoxPlus":
        if not _MIN_INPUT_SIDE <= size <= _MAX_INPUT_SIZE:
            raise InputError(f"size must be from {_MIN_INPUT_SIDE} to {_MAX_INPUT_SIZE} pixels; got {size}")
        network = copy.copy(self)  # shares the layers
        network.test_sizes = [size, size]
        return network

    def get_inference_settings(self) -> list[Any]:
        return [*super().get_inference_settings(), self.test_sizes]

    def fold_layers(self) -> None:
        for module in list(self.modules()):
            if isinstance(module, TimmBackbone | ConvBatchNorm):
                module.fold_layers()

    def extract_features(self, batch: Tensor) -> list[Tensor]:
        """Compute the pyramid.

        Args:
            batch: Tensor[B, 3, H, W], RGB, from 0 to 255. (H, W) is a result of `compute_input_size`.

        Returns:
            A Tensor[B, C, H / stride, W / stride] for the strides 8, 16 and 32.
        """
        return self.pyramid(self.trunk(normalize_images(batch)))

    def run_coarse_head(self, levels: Sequence[Tensor], boxes: Tensor, input_size: tuple[int, int]) -> HeadOutput:
        """Run the coarse head on the result of `extract_features` and on Tensor[B, K, 4] boxes, in input pixels."""
        return _run_head_in_chunks(self.coarse, self.narrow(levels[0]).relu_(), boxes, input_size)

    def run_fine_head(self, levels: Sequence[Tensor], boxes: Tensor, input_size: tuple[int, int]) -> HeadOutput:
        """As `run_coarse_head`, for the fine head."""
        return _run_head_in_chunks(self.fine, levels[0], boxes, input_size)

    def rank_pools(self, images: Sequence[Tensor], pools: Sequence[Tensor], top_k: int, refine: bool) -> list[Ranking]:
        """Rank the images that have the same input size in one batch. See `Reranker.rank_pools`."""
        rankings = {}
        for image_indices in self._group_by_input_size(images):
            batch_pools = [pools[index] for index in image_indices]
            predictions = self.predict_on_pools([images[index] for index in image_indices], batch_pools, refine)
            batch_ranking = rank_predictions(predictions, self.get_ranking_parameters(POOL_RANKING), top_k)
            for image_index, pool, *fields in zip(image_indices, batch_pools, *batch_ranking, strict=True):
                rankings[image_index] = Ranking(*(field[: len(pool)] for field in fields))
        return [rankings[image_index] for image_index in range(len(images))]

    def generate_rankings(
        self, images: Sequence[Tensor], pool_size: int | None = None, top_k: int | None = None, refine: bool = True
    ) -> list[Ranking]:
        """Rank the dense head's best boxes, at most `MAX_LEARNED_POOL_SIZE`. See `Reranker.generate_rankings`."""
        pool_size = min(pool_size or MAX_LEARNED_POOL_SIZE, MAX_LEARNED_POOL_SIZE)
        rankings = {}
        for image_indices in self._group_by_input_size(images):
            predictions = self.predict_learned_pool([images[index] for index in image_indices], pool_size, refine)
            parameters = self.get_ranking_parameters(LEARNED_RANKING)
            batch_ranking = rank_predictions(predictions, parameters, top_k or pool_size)
            for image_index, *fields in zip(image_indices, *batch_ranking, strict=True):
                rankings[image_index] = Ranking(*fields)
        return [rankings[image_index] for image_index in range(len(images))]

    def predict_on_pools(self, images: Sequence[Tensor], pools: Sequence[Tensor], refine: bool) -> Predictions:
        """Run the coarse and the fine head, without reading any value back from the device.

        Args:
            images: uint8 Tensor[3, H_i, W_i]s, RGB, that have the same input size.
            pools: For each image, a Tensor[N_i, 4], XYXY, in the proposer's order.
            refine: Whether coordinates may be changed.

        Returns:
            The input of `rank_predictions`.
        """
        input_size = self._compute_test_input_size(images[0])
        boxes = pad_sequence(list(pools), batch_first=True)
        scales, image_sizes = _compute_image_geometry(images, input_size)
        box_counts = boxes.new_tensor([len(pool) for pool in pools])[:, None, None]
        is_padding = torch.arange(boxes.shape[1], device=boxes.device) >= box_counts
        with autocast_to(self.compute_dtype, boxes.device):
            levels = self.extract_features(resize_to_batch(images, input_size))
            input_boxes = boxes * scales
            output = self.run_coarse_head(levels, input_boxes, input_size)
            output = output._replace(refined_boxes=sanitize_boxes(output.refined_boxes, input_size))
            versions = (ORIGINAL, REFINED) if refine else (ORIGINAL,)
            candidates = output.refined_boxes if refine else input_boxes
            indices = self._select_shortlist(output, candidates, versions[-1], POOL_RANKING, is_padding)
            fine_output = self.run_fine_head(levels, gather_rows(candidates, indices), input_size)
        return Predictions(boxes, is_padding, output, indices, fine_output, scales, image_sizes, versions)

    def predict_learned_pool(self, images: Sequence[Tensor], pool_size: int, refine: bool) -> Predictions:
        """As `predict_on_pools`, with the dense head's best `pool_size` boxes as the pool."""
        assert self.dense is not None
        input_size = self._compute_test_input_size(images[0])
        scales, image_sizes = _compute_image_geometry(images, input_size)
        with autocast_to(self.compute_dtype, scales.device):
            levels = self.extract_features(resize_to_batch(images, input_size))
            output, _ = self.dense(levels)
            equal_ranks = scales.new_zeros(1, 1)
            scores = compute_ranking_scores(output, equal_ranks, self.get_ranking_parameters(LEARNED_RANKING))
            output = output.select_boxes(scores[:, REFINED].topk(min(pool_size, scores.shape[2])).indices)
            output = output._replace(refined_boxes=sanitize_boxes(output.refined_boxes, input_size))
            is_padding = scales.new_zeros(1, 1, output.refined_boxes.shape[1], dtype=torch.bool)
            indices = self._select_shortlist(output, output.refined_boxes, REFINED, LEARNED_RANKING, is_padding)
            fine_output = self.run_fine_head(levels, gather_rows(output.refined_boxes, indices), input_size)
        boxes = sanitize_boxes(output.refined_boxes / scales, image_sizes)
        versions = (REFINED,) if refine else (ORIGINAL,)
        return Predictions(boxes, is_padding, output, indices, fine_output, scales, image_sizes, versions)

    def _select_shortlist(
        self, output: HeadOutput, boxes: Tensor, version: int, ranking_key: str, is_padding: Tensor
    ) -> Tensor:
        """Return Tensor[B, K], the indices of the top boxes of Tensor[B, N, 4] after Soft-NMS."""
        parameters = self.get_ranking_parameters(ranking_key)
        proposer_ranks = torch.arange(boxes.shape[1], device=boxes.device)[None]
        scores = compute_ranking_scores(output, proposer_ranks, parameters)[:, version, None]
        scores = scores.masked_fill(is_padding, PADDING_SCORE)
        return apply_soft_nms(boxes[:, None], scores, parameters.shortlist_size, parameters.soft_nms).indices

    def _group_by_input_size(self, images: Sequence[Tensor]) -> list[list[int]]:
        indices_by_input_size = defaultdict(list)
        for image_index, image in enumerate(images):
            indices_by_input_size[self._compute_test_input_size(image)].append(image_index)
        return list(indices_by_input_size.values())

    def _compute_test_input_size(self, image: Tensor) -> tuple[int, int]:
        height, width = image.shape[1:]
        scale = _DENSE_TEST_SCALE if self.generates_pool else 1
        size = min(max(scale * math.sqrt(height * width), self.test_sizes[0]), self.test_sizes[1])
        return compute_input_size(size, width / height)


def _run_head_in_chunks(head: BoxHead, features: Tensor, boxes: Tensor, input_size: tuple[int, int]) -> HeadOutput:
    pooler = AreaPooler(features)
    chunk_outputs = [head(pooler, chunk, input_size) for chunk in boxes.split(_BOX_CHUNK_SIZE, 1)]
    return HeadOutput(*(torch.cat(field_chunks, 1) for field_chunks in zip(*chunk_outputs, strict=True)))


def _compute_image_geometry(images: Sequence[Tensor], input_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Return `Predictions.scales` and `Predictions.image_sizes`."""
    device = images[0].device
    scales = torch.tensor([compute_box_scales(image, input_size) for image in images], device=device)
    image_sizes = torch.tensor([image.shape[1:] for image in images], dtype=torch.float32, device=device)
    return scales[:, None], image_sizes[:, None]


def resize_to_batch(images: Sequence[Tensor], input_size: tuple[int, int]) -> Tensor:
    """Resize B uint8 Tensor[3, H_i, W_i]s to `input_size`, (H, W). Returns Tensor[B, 3, H, W], channels last."""
    return torch.cat([resize_image(image, input_size) for image in images])


def compute_input_size(size: float, aspect_ratio: float) -> tuple[int, int]:
    """Round a size and an aspect ratio to an input shape that the pyramid accepts.

    Args:
        size: √(height × width), in pixels.
        aspect_ratio: Width divided by height.

    Returns:
        (H, W), as multiples of the largest stride.
    """
    height = _SIZE_DIVISIBILITY * round(size * aspect_ratio**-0.5 / _SIZE_DIVISIBILITY)
    width = _SIZE_DIVISIBILITY * round(size * aspect_ratio**0.5 / _SIZE_DIVISIBILITY)
    return max(height, _MIN_INPUT_SIDE), max(width, _MIN_INPUT_SIDE)


def compute_box_scales(image: Tensor, input_size: tuple[int, int]) -> list[float]:
    """Return the four factors that convert XYXY boxes from image pixels to input pixels.

    Args:
        image: Tensor[3, H, W].
        input_size: The (H, W) that it is resized to.
    """
    x_scale = input_size[1] / image.shape[2]
    y_scale = input_size[0] / image.shape[1]
    return [x_scale, y_scale, x_scale, y_scale]
