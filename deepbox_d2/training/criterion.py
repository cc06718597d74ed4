"""The interface of a criterion: a function from a network and a batch to named losses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class TrainingBatch:
    """The inputs and targets of one step. Each field has one tensor per image, on the network's device.

    A criterion documents which of the optional fields it requires.

    Attributes:
        images: uint8 Tensor[3, H, W], RGB.
        boxes: Tensor[K, 4], XYXY, the boxes to train on or to sample from.
        gt_boxes: Tensor[M, 4], XYXY.
        ignored_boxes: Tensor[*, 4], XYXY, regions that must not be learned as background.
        labels: Tensor[K], 1 for an object and 0 for background.
        sampling_probabilities: Tensor[K], the probability with which each box was sampled from its pool.
    """

    images: Sequence[Tensor]
    boxes: Sequence[Tensor]
    gt_boxes: Sequence[Tensor] = ()
    labels: Sequence[Tensor] = ()
    sampling_probabilities: Sequence[Tensor] = ()
    ignored_boxes: Sequence[Tensor] = ()


# The first argument is the `Reranker` subclass that the criterion trains. The losses are scalars.
Criterion = Callable[[Any, TrainingBatch], dict[str, Tensor]]


def scale_to_unit_range(values: Tensor, value_range: tuple[float, float]) -> Tensor:
    """Map `value_range` linearly to [0, 1] and clamp, to convert IoUs into soft targets of the same shape."""
    low, high = value_range
    return ((values - low) / (high - low)).clamp(0, 1)
