"""The reader and writer for the pickles of Detectron2, Detectron and weakly supervised detectors.

Each of these is a dict of parallel lists with one entry per image. Other containers of boxes are read too.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...files import write_atomically
from ..metadata import ProposalMetadata
from ..types import ImageRef, Proposals, ProposalSet
from .box_layouts import XYXY_ABS, get_box_mode_layout, resolve_layout
from .coco_results import is_result_list, parse_results
from .containers import parse_container
from .raw_proposals import RawProposals, RawProposalSet, zip_boxes_and_scores
from .restricted_unpickler import load_restricted_pickle

_PRESORTED_FORMATS = ("wetectron", "pcl")
_MIN_NORMAL_FLOAT32_BITS = 1 << 23


def read_pickle(path: Path, format: str | None) -> RawProposalSet | RawProposals:
    """Read a proposal pickle without executing code from it.

    Args:
        path: A pickled dict with `boxes`, optional `objectness_logits` or `scores`, and optional `ids` or `indexes`;
            or content that `parse_results` or `parse_container` accepts.
        format: One of `FORMATS`, or None. It is ignored if deepbox_d2 wrote the file.

    Returns:
        The proposals of each image, or `RawProposals` for a single unnamed image.
    """
    with path.open("rb") as file:
        content = load_restricted_pickle(file)
    if is_result_list(content):
        return parse_results(path, format, content)
    keys = content.keys() if isinstance(content, dict) else set()
    if "deepbox" in keys:
        scores = content.get("objectness_logits", content.get("scores"))
        return _parse_deepbox_pickle(path, content["deepbox"], content["ids"], content["boxes"], scores)

    is_detectron2 = "objectness_logits" in keys or "bbox_mode" in keys
    if is_detectron2:
        detected_layout = get_box_mode_layout(int(content.get("bbox_mode", XYXY_ABS)))
    elif format != "detectron2" and ("ids" in keys or "indexes" in keys):  # It accepts Detectron's key names too.
        detected_layout = "xyxy0"
    else:
        detected_layout = None
    layout = resolve_layout(path, None if is_detectron2 and format == "detectron2" else format, detected_layout)
    proposals = parse_container(content, layout, keep_order=format in _PRESORTED_FORMATS)
    if is_detectron2 and isinstance(proposals, RawProposalSet):
        return replace(proposals, match_by="id")  # Detectron2 looks up proposals by the dataset's image_id.
    return proposals


def _parse_deepbox_pickle(path: Path, header: Any, image_ids: Any, boxes: Any, scores: Any) -> RawProposalSet:
    metadata = ProposalMetadata.from_header(header, path)
    images = [
        ImageRef.parse_fields(image_id, *fields) for image_id, fields in zip(image_ids, header["images"], strict=True)
    ]
    entries = zip_boxes_and_scores(boxes, scores, "xyxy")
    if "indices" in header:
        entries = [entry._replace(indices=indices) for entry, indices in zip(entries, header["indices"], strict=True)]
    return RawProposalSet(images, entries.__getitem__, metadata)


def write_pickle(path: Path, proposals: ProposalSet) -> None:
    """Write Detectron2's proposal format atomically. The header is under the key "deepbox", which Detectron2 ignores.

    Args:
        path: The destination.
        proposals: The proposals to write. Only one image is in memory at a time.
    """

    def build_column(get_array: Callable[[Proposals], np.ndarray], dtype: str) -> list[_LazyArray]:
        return [_LazyArray(proposals, image_index, get_array, dtype) for image_index in range(len(proposals))]

    header = proposals.info.to_header()
    header["images"] = [(image.file_name, image.width, image.height) for image in proposals.images]
    if proposals.has_indices():
        header["indices"] = build_column(Proposals.get_index_column, "<i4")
    content = {
        "ids": [image.id for image in proposals.images],
        "boxes": build_column(lambda image_proposals: image_proposals.boxes, "<f4"),
        "objectness_logits": build_column(lambda image_proposals: break_score_ties(image_proposals.scores), "<f4"),
        "bbox_mode": XYXY_ABS,
        "deepbox": header,
    }
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        pickler = pickle.Pickler(file, protocol=4)
        pickler.fast = True  # Disables the memo, which would keep every array in memory.
        pickler.dump(content)


def break_score_ties(scores: np.ndarray) -> np.ndarray:
    """Decrease tied scores by the smallest float32 steps that separate them, because Detectron2's sort is unstable.

    Args:
        scores: float32[N], non-increasing.

    Returns:
        float32[N], strictly decreasing. No value is subnormal, because some processors flush subnormals to zero.
    """
    # Map each float to a signed ordinal, such that consecutive normal floats have consecutive ordinals.
    magnitude_bits = np.abs(scores).astype(np.float32).view(np.int32).astype(np.int64)
    magnitudes = np.maximum(magnitude_bits - _MIN_NORMAL_FLOAT32_BITS, 0)
    ordinals = np.where(scores < 0, -magnitudes, magnitudes)

    # ordinals[i] = min(ordinals[i], ordinals[i - 1] - 1), vectorized.
    positions = np.arange(len(scores))
    ordinals = np.minimum.accumulate(ordinals + positions) - positions

    absolute_scores = (np.abs(ordinals) + _MIN_NORMAL_FLOAT32_BITS).astype(np.int32).view(np.float32)
    return absolute_scores * np.sign(ordinals).astype(np.float32)


@dataclass
class _LazyArray:
    """An array that is read when it is pickled.

    It is pickled as a call of `numpy.ndarray`, because NumPy 2's own pickles reference a module that NumPy 1 lacks.
    """

    proposals: ProposalSet
    image_index: int
    get_array: Callable[[Proposals], np.ndarray]
    dtype: str

    def __reduce__(self) -> tuple[Any, ...]:
        array = self.get_array(self.proposals[self.image_index]).astype(self.dtype)
        return np.ndarray, (array.shape, self.dtype, bytearray(array.tobytes()))
