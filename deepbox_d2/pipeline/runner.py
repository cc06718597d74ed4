"""Applying a function to many images: in parallel, with a progress bar, and resumable through a journal."""

import math
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np
from tqdm import tqdm

from ..distributed import (
    broadcast_object,
    gather_objects,
    get_local_cpu_count,
    get_rank,
    get_usable_cpu_count,
    get_world_size,
)
from ..errors import InputError, wrap_parse_errors
from ..files import compute_digest, compute_file_digest, get_file_signature
from ..images import needs_pixel_conversion, read_image
from ..ops.threads import map_in_thread_pool
from ..proposals.types import ImageRef, check_image_size
from .codecs import JournalRecord, Result, ResultCodec
from .journal import EntrySource, Journal, delete_journal, get_journal_path

_ENTRY_KEY_VERSION = 1
_MAX_BUFFER_BYTES = 100_000_000  # A worker ends a batch early once its decoded images exceed this size.


@dataclass(frozen=True)
class BatchStep(Generic[Result]):
    """A second step that maps up to `size` images and their results to new results, in one call."""

    size: int
    process_batch: Callable[[Sequence[np.ndarray], Sequence[Result]], Sequence[Result]]


@dataclass(frozen=True)
class ImageResults(Generic[Result]):
    """The results of `process_images`. Indexing reads a result from the journal; iterating yields (image, result).

    Attributes:
        images: The images that were processed, in input order, with their sizes.
        failures: One error message for each image that could not be read, in input order.
    """

    images: Sequence[ImageRef]
    failures: Sequence[str]
    read_result: Callable[[int], Result]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Result:
        return self.read_result(index)

    def __iter__(self) -> Iterator[tuple[ImageRef, Result]]:
        for index, image in enumerate(self.images):
            yield image, self[index]

    def raise_for_failures(self) -> None:
        """Raise an `InputError` that lists `failures`, if there are any."""
        if self.failures:
            image_count = len(self.images) + len(self.failures)
            summary = f"Failed to read {len(self.failures)} of {image_count} image(s):"
            raise InputError("\n".join([summary, *self.failures]))


@contextmanager
def process_images(
    process_image: Callable[[int, np.ndarray], Result],
    images: Sequence[ImageRef],
    image_paths: Sequence[Path],
    output_path: Path,
    *,
    codec: ResultCodec[Result],
    metadata: Mapping[str, Any] | None = None,
    cache_key: object = None,
    workers: int | None = None,
    batch_step: BatchStep[Result] | None = None,
    distributed: bool = False,
) -> Iterator[ImageResults[Result]]:
    """Compute a result for each image, and record it in a journal as soon as it is complete.

    A later call skips an image whose content, `metadata` and `cache_key` are unchanged. The caller writes its output
    inside the `with` block. The journal is deleted if the block raises no exception and no image failed.

    Args:
        process_image: Maps an index into `images` and that image, uint8[H, W, 3] RGB, to a result. Must be thread-safe.
        images: The images to process.
        image_paths: The path of each of `images`.
        output_path: The file that the caller will write. It determines the journal's path.
        codec: Converts a result to and from a journal record.
        metadata: The JSON-serializable description of the results that the output will store.
        cache_key: Any other JSON-serializable value that the results depend on.
        workers: The number of threads. None means one per CPU of this process.
        batch_step: Applied to the results of `process_image` before they are recorded.
        distributed: Whether every rank makes this call and processes a shard of the images.

    Yields:
        The results, readable until the block ends. With `distributed`, they are empty on all ranks but rank 0.
    """
    distributed = distributed and get_world_size() > 1
    worker_count = workers or (get_local_cpu_count() if distributed else get_usable_cpu_count())
    executor = _Executor(process_image, batch_step, codec, images, image_paths, worker_count, distributed)
    if distributed and get_rank() != 0:
        for _ in executor.compute_outcomes([]):  # Rank 0 sends the indices and receives the outcomes.
            pass
        no_results: list[Result] = []
        yield ImageResults([], [], no_results.__getitem__)
        return

    run_key = compute_digest([_ENTRY_KEY_VERSION, dict(metadata or {}), cache_key])
    entry_keys, failures = _compute_entry_keys(run_key, images, image_paths)
    with closing(Journal(get_journal_path(output_path))) as journal:
        source_keys = {}
        pending_indices = []
        for image_index, entry_key in entry_keys.items():
            path = image_paths[image_index]
            source_keys[image_index] = compute_digest([run_key, os.path.abspath(path), images[image_index]])
            if completed_key := _find_completed_entry(journal, entry_key, source_keys[image_index], path):
                entry_keys[image_index] = completed_key
            else:
                pending_indices.append(image_index)
        skipped_count = len(images) - len(pending_indices)
        with closing(executor.compute_outcomes(pending_indices)) as outcomes:
            progress = tqdm(
                outcomes, output_path.name, total=len(images), initial=skipped_count, unit="image", mininterval=1
            )
            for outcome in progress:
                if isinstance(outcome, _Failure):
                    failures[outcome.image_index] = outcome.message
                else:
                    entry_key = entry_keys[outcome.image_index]
                    journal.write_record(entry_key, outcome.width, outcome.height, outcome.record)
                    journal.write_source(source_keys[outcome.image_index], EntrySource(entry_key, outcome.file_digest))

        completed_images = []
        completed_keys = []
        for image_index, key in entry_keys.items():
            if image_index not in failures:
                width, height = journal.image_sizes[key]
                completed_images.append(images[image_index]._replace(width=width, height=height))
                completed_keys.append(key)
        yield ImageResults(
            images=completed_images,
            failures=[failures[image_index] for image_index in sorted(failures)],
            read_result=lambda index: codec.decode(journal.read_record(completed_keys[index])),
        )
    if not failures:
        delete_journal(journal.path)


def _find_completed_entry(journal: Journal, entry_key: str, source_key: str, path: Path) -> str | None:
    """Return the key of the entry that was computed from the present content of the image `path`, if there is one."""
    source = journal.sources.get(source_key)
    if source is None:  # Version 1 records no sources, and converted pixels differently.
        return entry_key if entry_key in journal.image_sizes and not needs_pixel_conversion(path) else None
    with suppress(OSError):  # An unreadable file is reported when it is processed.
        if source.entry_key == entry_key or source.file_digest == compute_file_digest(path):
            return source.entry_key
    return None


def _compute_entry_keys(
    run_key: str, images: Sequence[ImageRef], image_paths: Sequence[Path]
) -> tuple[dict[int, str], dict[int, str]]:
    """Return the journal keys of the accessible files and the error messages of the others, both by image index."""
    entry_keys = {}
    failures = {}
    for image_index, (image, path) in enumerate(zip(images, image_paths, strict=True)):
        try:
            with wrap_parse_errors(path, "an image"):
                signature = get_file_signature(path)
        except InputError as error:
            failures[image_index] = str(error)
        else:
            entry_keys[image_index] = compute_digest([run_key, signature, image])
    return entry_keys, failures


class _Success(NamedTuple):
    image_index: int
    width: int
    height: int
    record: JournalRecord
    file_digest: str


class _Failure(NamedTuple):
    image_index: int
    message: str


@dataclass(frozen=True)
class _Executor(Generic[Result]):
    """Divides images into batches, and the batches among ranks and threads."""

    process_image: Callable[[int, np.ndarray], Result]
    batch_step: BatchStep[Result] | None
    codec: ResultCodec[Result]
    images: Sequence[ImageRef]
    image_paths: Sequence[Path]
    worker_count: int
    distributed: bool

    def compute_outcomes(self, image_indices: list[int]) -> Generator[_Success | _Failure, None, None]:
        """If `distributed`, only rank 0's `image_indices` are used, and only rank 0 receives outcomes."""
        rank = get_rank() if self.distributed else 0
        world_size = get_world_size() if self.distributed else 1
        max_batch_size = self.batch_step.size if self.batch_step else 1
        images_per_worker = len(image_indices) // (world_size * self.worker_count)
        batch_size = max(1, min(max_batch_size, images_per_worker))
        batches = [image_indices[start : start + batch_size] for start in range(0, len(image_indices), batch_size)]
        if self.distributed:
            batches = broadcast_object(batches)

        with map_in_thread_pool(self._process_batch, batches[rank::world_size], self.worker_count) as local_outcomes:
            # Every rank takes part in every gather, including a rank that has no batch in the last one.
            for _ in range(math.ceil(len(batches) / world_size)):
                outcomes = next(local_outcomes, [])
                outcomes_by_rank = gather_objects(outcomes) if self.distributed else [outcomes]
                for rank_outcomes in outcomes_by_rank:
                    yield from rank_outcomes

    def _process_batch(self, image_indices: Sequence[int]) -> list[_Success | _Failure]:
        outcomes: list[_Success | _Failure] = []
        buffer: dict[int, np.ndarray] = {}
        file_digests = {}
        for image_index in image_indices:
            try:
                file_digests[image_index], buffer[image_index] = self._read_image(image_index)
            except InputError as error:
                outcomes.append(_Failure(image_index, str(error)))
            if sum(image.nbytes for image in buffer.values()) > _MAX_BUFFER_BYTES:
                outcomes += self._process_buffer(buffer, file_digests)
                buffer = {}
        if buffer:
            outcomes += self._process_buffer(buffer, file_digests)
        return outcomes

    def _read_image(self, image_index: int) -> tuple[str, np.ndarray]:
        """Return the digest of an image's file, and the decoded image."""
        path = self.image_paths[image_index]
        with wrap_parse_errors(path, "an image"):
            file_digest = compute_file_digest(path)
        image = read_image(path)
        check_image_size(path, self.images[image_index], image)
        return file_digest, image

    def _process_buffer(self, buffer: Mapping[int, np.ndarray], file_digests: Mapping[int, str]) -> list[_Success]:
        results: Sequence[Result] = [self.process_image(image_index, image) for image_index, image in buffer.items()]
        if self.batch_step:
            results = self.batch_step.process_batch(list(buffer.values()), results)
        successes = []
        for (image_index, image), result in zip(buffer.items(), results, strict=True):
            height, width = image.shape[:2]
            successes.append(_Success(image_index, width, height, self.codec.encode(result), file_digests[image_index]))
        return successes
