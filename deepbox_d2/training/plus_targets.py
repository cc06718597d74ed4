"""The ground truth of a DeepBox+ batch, padded so that sampling and losses need no loop over images."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ..ops.boxes import compute_max_ioa
from .sampling import MIN_CROWD_IOA

_GENERIC_MATCH_PRIORITY = 0.7  # scales a generic object's IoU, so that a box between two objects takes the labeled one


class PlusTargets(NamedTuple):
    """Boxes are XYXY. Padding rows are all zeros, and every image has at least one row."""

    boxes: Tensor  # [B, G, 4]
    confidences: Tensor  # [B, G, 2]: as `LabeledImage.confidences`
    ignored_boxes: Tensor  # [B, M, 4]

    @classmethod
    def from_lists(
        cls, boxes: Sequence[Tensor], ignored_boxes: Sequence[Tensor], confidences: Sequence[Tensor] | None = None
    ) -> "PlusTargets":
        """Pad per-image Tensor[*, 4]s and Tensor[*, 2]s. Without `confidences`, every box is certain."""
        confidences = confidences or [image_boxes.new_ones(len(image_boxes), 2) for image_boxes in boxes]
        return cls(pad_rows(boxes), pad_rows(confidences), pad_rows(ignored_boxes))

    def get_match_priorities(self) -> Tensor:
        """Return Tensor[B, G]: the factor on each object's IoU when a box has to choose between objects."""
        return _GENERIC_MATCH_PRIORITY + (1 - _GENERIC_MATCH_PRIORITY) * self.confidences[..., 0]

    def get_regression_weights(self) -> Tensor:
        """Return Tensor[B, G]: how much each object's box is trusted."""
        return self.confidences.mean(-1)

    def find_ignored(self, boxes: Tensor) -> Tensor:
        """Return bool Tensor[B, K]: which of Tensor[B, K, 4] boxes lie mostly inside an ignored region."""
        return compute_max_ioa(boxes, self.ignored_boxes) > MIN_CROWD_IOA


def pad_rows(tensors: Sequence[Tensor]) -> Tensor:
    """Stack Tensor[*, C]s into Tensor[B, N, C], with N at least 1, padded with zeros."""
    padded = tensors[0].new_zeros(len(tensors), max(1, *map(len, tensors)), tensors[0].shape[1])
    for padded_rows, rows in zip(padded, tensors, strict=True):
        padded_rows[: len(rows)] = rows
    return padded
