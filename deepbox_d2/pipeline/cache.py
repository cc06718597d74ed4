"""The cache of proposal stores. A store's file name contains a digest of everything that its content depends on."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..annotations import Annotations
from ..errors import InputError
from ..files import PathLike, compute_digest
from ..proposals.metadata import PROPOSAL_FILE_VERSION, ProposalMetadata
from ..proposals.store import write_store
from ..proposals.types import ProposalSet
from ..proposers import Proposer
from .cache_keys import get_cache_directory, get_content_signatures, get_image_signature
from .journal import delete_journal, get_journal_path
from .pool_sources import PoolSource, ProposerPoolSource
from .ranking import ProposalPipeline

logger = logging.getLogger(__name__)


def get_cache_path(cache_directory: str | None, label: str, cache_key: object) -> Path:
    """Return the path of a cached store, which may not exist.

    Args:
        cache_directory: As in `get_cache_directory`.
        label: The prefix of the file name.
        cache_key: A JSON-serializable value that changes whenever the store's content could.
    """
    digest = compute_digest([PROPOSAL_FILE_VERSION, cache_key])
    return get_cache_directory(cache_directory) / f"{label}-{digest}.h5"


def compute_images_key(dataset: Annotations, cache_directory: PathLike | None = None) -> str:
    """Return a digest that changes whenever the image list of a dataset, or the content of an image, changes.

    Args:
        dataset: The images.
        cache_directory: As in `get_content_signatures`.
    """
    signatures = get_content_signatures(dataset.image_paths, cache_directory, get_image_signature)
    return compute_digest([dataset.images, signatures])


def create_file_if_missing(path: Path, write_file: Callable[[], None]) -> None:
    """Create a file unless it exists. A file lock serializes the processes that share a cache.

    Args:
        path: The file.
        write_file: Writes `path` atomically.
    """
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            logger.info("Writing %s", path)
            write_file()


def generate_store(
    path: Path,
    pipeline: ProposalPipeline,
    pool_source: PoolSource,
    dataset: Annotations,
    metadata: Mapping[str, Any],
    workers: int | None = None,
    journal_base_path: Path | None = None,
) -> None:
    """Write the proposals of every image of a dataset to a store, unless the store exists.

    Args:
        path: The store. Its name must identify `pipeline`, `pool_source` and the images.
        pipeline: Ranks each pool.
        pool_source: Provides the pools, by index into `dataset.images`.
        dataset: The images.
        metadata: Saved in the store.
        workers: The number of threads. None means one per CPU.
        journal_base_path: Replaces `path` in the name of the journal, unless `path` already has a journal.
    """
    base_path = path if get_journal_path(path).exists() else journal_base_path or path
    journal_path = get_journal_path(base_path)

    def write_file() -> None:
        images = dataset.images
        image_paths = dataset.image_paths
        with pipeline.process_images(pool_source, images, image_paths, base_path, metadata, workers=workers) as results:
            if results.failures:
                summary = (
                    f"Failed to read {len(results.failures)} of {len(images)} images. "
                    f"Fix them and rerun; completed results are saved in {journal_path}:"
                )
                raise InputError("\n".join([summary, *results.failures]))
            store_metadata = ProposalMetadata.from_dict(dict(metadata))
            write_store(path, ProposalSet(results.images, results.read_result, str(path), store_metadata))

    create_file_if_missing(path, write_file)
    delete_journal(journal_path)  # It remains if a process is killed after it has written the store.


def generate_cached_pool(proposer: Proposer, dataset: Annotations, cache_directory: str | None) -> Path:
    """Run a proposer on every image of a dataset, unless the result is cached.

    Args:
        proposer: Generates the pools.
        dataset: The images.
        cache_directory: As in `get_cache_path`.

    Returns:
        The path of a store with one pool per image, in the order of `dataset.images`.
    """
    metadata = proposer.get_metadata()
    path = get_cache_path(cache_directory, proposer.name, [metadata, compute_images_key(dataset, cache_directory)])
    # The journal's name is independent of the images' content, so a run resumes after a corrupt image is replaced.
    absolute_paths = [os.path.abspath(image_path) for image_path in dataset.image_paths]
    journal_base_path = get_cache_path(cache_directory, proposer.name, [metadata, absolute_paths])
    pool_source = ProposerPoolSource(proposer)
    generate_store(path, ProposalPipeline(), pool_source, dataset, metadata, journal_base_path=journal_base_path)
    return path
