"""The native store: one HDF5 file whose arrays are memory-mapped, so that processes share a single copy.

docs/formats.md specifies the layout.
"""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import h5py
import numpy as np

from ..errors import InputError, wrap_parse_errors
from ..files import PathLike, get_file_signature, write_atomically
from .metadata import PROPOSAL_FILE_VERSION, ProposalMetadata
from .types import ImageRef, Proposals, ProposalSet, validate_boxes

STORE_FORMAT = "deepbox-proposals"
_COPY_CHUNK_RECORDS = 1 << 20
_RECORD_DTYPE = np.dtype([("boxes", "<f4", 4), ("scores", "<f4"), ("indices", "<i4")])


def write_store(path: PathLike, proposals: ProposalSet) -> None:
    """Write a native store atomically.

    Args:
        path: The destination.
        proposals: The proposals to write. Each image is read once, and only one is in memory at a time.
    """
    with (
        write_atomically(path) as temporary_path,
        tempfile.TemporaryFile(dir=temporary_path.parent) as spool_file,
        temporary_path.open("w+b") as stream,  # Python's I/O errors have an errno; those of HDF5's driver do not.
        h5py.File(stream, "w") as file,
    ):
        # Only a contiguous HDF5 dataset can be memory-mapped, and its length must be known when it is created.
        box_counts, has_indices = _spool_records(proposals, spool_file)
        column_names = ["boxes", "indices", "scores"] if has_indices else ["boxes", "scores"]
        _copy_records(spool_file, file, column_names, sum(box_counts))

        file["offsets"] = np.cumsum([0, *box_counts], dtype=np.int64)
        image_columns = {name: [getattr(image, name) for image in proposals.images] for name in ImageRef._fields}
        file["images"] = json.dumps(image_columns)
        file.attrs.update(format=STORE_FORMAT, version=PROPOSAL_FILE_VERSION, info=json.dumps(proposals.info.to_dict()))


def _spool_records(proposals: ProposalSet, spool_file: IO[bytes]) -> tuple[list[int], bool]:
    """Write one record per box. Return each image's box count, and whether any image has indices."""
    box_counts = []
    has_indices = False
    for _, image_proposals in proposals:
        records = np.empty(len(image_proposals), _RECORD_DTYPE)
        records["boxes"] = image_proposals.boxes
        records["scores"] = image_proposals.scores
        records["indices"] = image_proposals.get_index_column()
        spool_file.write(records.tobytes())
        box_counts.append(len(image_proposals))
        has_indices |= image_proposals.indices is not None
    return box_counts, has_indices


def _copy_records(spool_file: IO[bytes], file: h5py.File, column_names: list[str], record_count: int) -> None:
    for name in column_names:
        file.create_dataset(name, (record_count, *_RECORD_DTYPE[name].shape), _RECORD_DTYPE[name].base)
    spool_file.seek(0)
    for start in range(0, record_count, _COPY_CHUNK_RECORDS):
        records = np.frombuffer(spool_file.read(_COPY_CHUNK_RECORDS * _RECORD_DTYPE.itemsize), _RECORD_DTYPE)
        for name in column_names:
            file[name][start : start + len(records)] = records[name]


def open_store(path: PathLike) -> ProposalSet:
    """Open a native store.

    Args:
        path: A file written by `write_store`.

    Returns:
        A set whose arrays are read-only views of the memory-mapped file.
    """
    with wrap_parse_errors(path, "a proposal store"), h5py.File(path, locking=False) as file:
        if file.attrs.get("format") != STORE_FORMAT:
            raise ValueError("it is an HDF5 file, but was not written by deepbox_d2")
        header = {"version": int(file.attrs["version"]), "info": json.loads(file.attrs.get("info", "null"))}
        metadata = ProposalMetadata.from_header(header, path)
        image_columns = json.loads(file["images"][()])
        images = list(map(ImageRef.parse_fields, *(image_columns[name] for name in ImageRef._fields)))
        offsets = file["offsets"][()]
        boxes = _memory_map_dataset(path, file["boxes"])
        scores = _memory_map_dataset(path, file["scores"])
        indices = _memory_map_dataset(path, file["indices"]) if "indices" in file else None
        _check_offsets(offsets, len(images), [array for array in (boxes, scores, indices) if array is not None])
        reader = _StoreReader(os.path.abspath(path), get_file_signature(path), offsets, boxes, scores, indices)
    return ProposalSet(images, reader, str(path), metadata)


@dataclass(frozen=True, eq=False)
class _StoreReader:
    """Reads one image's proposals from memory-mapped arrays. Pickling it copies the path, not the boxes."""

    path: str
    file_signature: object
    offsets: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    indices: np.ndarray | None

    def __call__(self, image_index: int) -> Proposals:
        box_range = slice(self.offsets[image_index], self.offsets[image_index + 1])
        if np.isnan(self.scores[box_range]).any():
            raise InputError("a score is not a number")
        indices = None if self.indices is None else self.indices[box_range]
        return Proposals(validate_boxes(self.boxes[box_range]), self.scores[box_range], indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen_store, (self.path, self.file_signature)


def _reopen_store(path: str, file_signature: object) -> Callable[[int], Proposals]:
    read_image_proposals = open_store(path).read_image_proposals
    if get_file_signature(path) != file_signature:
        raise InputError(f"{path}: has changed since its proposals were opened")
    return read_image_proposals


def _check_offsets(offsets: np.ndarray, image_count: int, arrays: list[np.ndarray]) -> None:
    is_valid = (
        offsets.dtype.kind in "iu"
        and offsets.shape == (image_count + 1,)
        and offsets[0] == 0
        and (np.diff(offsets) >= 0).all()
        and all(len(array) == offsets[-1] for array in arrays)
    )
    if not is_valid:
        raise ValueError("its offsets do not agree with its images and boxes")


def _memory_map_dataset(path: PathLike, dataset: h5py.Dataset) -> np.ndarray:
    if dataset.dtype.kind not in "fiub":
        raise ValueError(f"{dataset.name} has the non-numeric dtype {dataset.dtype}")
    if not dataset.size:
        return dataset[()]
    byte_offset = dataset.id.get_offset()
    if byte_offset is None:
        raise ValueError(f"{dataset.name} was compressed or chunked by another program")
    return np.asarray(np.memmap(path, dataset.dtype, "r", byte_offset, dataset.shape))
