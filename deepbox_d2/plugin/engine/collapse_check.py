"""Detecting a reranker that cannot rank, such as one whose ReLU units were all deactivated by a high learning rate."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...annotations import Annotations
from ...errors import InputError
from ...images import read_image
from ...models.reranker import Reranker
from ...ops.boxes import sanitize_boxes
from ..data.mapper_utils import convert_to_tensor
from .train_loop import LEARNING_RATE_HINT

_IMAGE_COUNT = 4
_MAX_GT_BOX_COUNT = 16
_RANDOM_BOX_COUNT = 32
_MIN_INFORMATIVE_FRACTION = 0.025  # just below one box per image; a trained reranker reaches about 0.97
# One image with this many informative scores meets that fraction whatever the other images give.
_SUFFICIENT_INFORMATIVE_COUNT = _MIN_INFORMATIVE_FRACTION * _IMAGE_COUNT * (_MAX_GT_BOX_COUNT + _RANDOM_BOX_COUNT)


def check_reranker_scores(network: Reranker, datasets: Sequence[Annotations], source: object) -> None:
    """Raise `InputError` if a reranker's scores carry no information on a few labeled images.

    A score is informative if it is finite, and differs both from the image's median and from the score of the same box
    on a black image. DeepBox+ needs the second comparison: its rank prior and Soft-NMS spread even constant outputs.

    Args:
        network: The reranker, optimized for inference.
        datasets: The source of the images. Without any labeled image, nothing is checked.
        source: The file that holds the reranker's weights, for the error message.
    """
    informative_masks = []
    for image, boxes in itertools.islice(_generate_samples(datasets), _IMAGE_COUNT):
        scores = _compute_scores(network, image, boxes)
        black_image_scores = _compute_scores(network, torch.zeros_like(image), boxes)
        informative_masks.append(scores.isfinite() & (scores != scores.median()) & (scores != black_image_scores))
        if informative_masks[-1].sum() >= _SUFFICIENT_INFORMATIVE_COUNT:
            return
    if informative_masks and torch.cat(informative_masks).float().mean() < _MIN_INFORMATIVE_FRACTION:
        raise InputError(
            f"{source}: the reranker's scores have collapsed to one value, or do not depend on the image, so it "
            f"cannot rank boxes. {LEARNING_RATE_HINT}"
        )


def _generate_samples(datasets: Sequence[Annotations]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each labeled image, uint8 Tensor[3, H, W], with ground-truth and random boxes, Tensor[K, 4]."""
    generator = torch.Generator().manual_seed(0)
    for dataset in datasets:
        for image_path, ground_truth in zip(dataset.image_paths, dataset.ground_truth, strict=True):
            if not len(ground_truth.boxes):
                continue
            image = convert_to_tensor(read_image(image_path))
            height, width = image.shape[1:]
            corners = torch.rand(_RANDOM_BOX_COUNT, 2, 2, generator=generator) * torch.tensor([width, height])
            random_boxes = corners.sort(1).values.flatten(1)
            gt_boxes = torch.tensor(ground_truth.boxes[:_MAX_GT_BOX_COUNT], dtype=torch.float32)
            yield image, sanitize_boxes(torch.cat([gt_boxes, random_boxes]), (height, width))


@torch.no_grad()
def _compute_scores(network: Reranker, image: Tensor, boxes: Tensor) -> Tensor:
    """Return the score of each box, Tensor[K], in the order of `boxes`."""
    (ranking,) = network.rank([image.to(network.device)], [boxes.to(network.device)], refine=False)
    return ranking.logits[ranking.indices.argsort()].sigmoid()
