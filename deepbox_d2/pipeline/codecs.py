"""Conversion between per-image results and the records that a journal stores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..metrics.detection import Detections
from ..proposals.types import Proposals

Result = TypeVar("Result")


class JournalRecord(NamedTuple):
    """The result of one image, in the form that a journal stores."""

    boxes: np.ndarray  # float32[N, 4], XYXY
    scores: np.ndarray  # float32[N]
    labels: np.ndarray | None  # int32[N]; the codec defines their meaning


@dataclass(frozen=True)
class ResultCodec(Generic[Result]):
    """Converts one result type to and from a `JournalRecord`."""

    encode: Callable[[Result], JournalRecord]
    decode: Callable[[JournalRecord], Result]


def _encode_proposals(proposals: Proposals) -> JournalRecord:
    return JournalRecord(proposals.boxes, proposals.scores, labels=proposals.indices)


def _decode_proposals(record: JournalRecord) -> Proposals:
    return Proposals(record.boxes, record.scores, indices=record.labels)


def _encode_detections(detections: Detections) -> JournalRecord:
    return JournalRecord(detections.boxes, detections.scores, labels=detections.classes)


def _decode_detections(record: JournalRecord) -> Detections:
    assert record.labels is not None, "a record of detections always has class indices"
    return Detections(record.boxes, record.scores, classes=record.labels)


PROPOSALS_CODEC = ResultCodec(_encode_proposals, _decode_proposals)
DETECTIONS_CODEC = ResultCodec(_encode_detections, _decode_detections)
