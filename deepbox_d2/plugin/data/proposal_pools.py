"""The proposal pool of a dataset.

A pool is always held in `.h5` stores, which data loader workers memory-map instead of copying.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...annotations import Annotations
from ...pipeline.cache import create_file_if_missing, generate_cached_pool, get_cache_path
from ...pipeline.cache_keys import get_content_signatures
from ...proposals.image_matching import match_images
from ...proposals.reader import READER_REVISION, ProposalFiles, list_source_files
from ...proposals.store import open_store, write_store
from ...proposals.types import NO_PROPOSALS, Proposals, ProposalSet
from ...proposers import LEARNED_POOL, LearnedProposer, Proposer


@dataclass(frozen=True, eq=False)
class Pool:
    """The proposals of each image of a dataset. Pickling it copies the paths, not the boxes.

    Attributes:
        store_paths: The stores. Without any, every image has no proposals.
        row_indices: For each image, its row in the concatenation of the stores.
        origin: The source files and their metadata, as results.json records them.
    """

    store_paths: Sequence[Path]
    row_indices: Sequence[int]
    origin: dict[str, Any]

    @cached_property
    def _stores(self) -> list[ProposalSet]:
        return [open_store(path) for path in self.store_paths]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_stores"}

    @property
    def is_learned(self) -> bool:
        """Whether the reranker generates the pool, so that nothing is stored."""
        return not self.store_paths and self.origin.get("proposer") == LearnedProposer.name

    def __getitem__(self, image_index: int) -> Proposals:
        if not self.store_paths:
            return LEARNED_POOL if self.is_learned else NO_PROPOSALS
        row_index = self.row_indices[image_index]
        for store in self._stores:
            if row_index < len(store):
                return store[row_index]
            row_index -= len(store)
        raise IndexError(image_index)


@dataclass(frozen=True, eq=False)
class Split:
    """A training or test dataset with its pool.

    Attributes:
        name: The entry of DATASETS.TRAIN or DATASETS.TEST.
        dataset: The images and their ground truth.
        pool: The proposals of each image.
        proposer_name: The proposer that generated the pool, or `UNKNOWN_PROPOSER`.
    """

    name: str
    dataset: Annotations
    pool: Pool
    proposer_name: str


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitPlan:
    """A validated dataset whose pool may still have to be generated.

    Attributes:
        name: As in `Split`.
        dataset: As in `Split`.
        pool_source: The pool if it already exists, or else the proposer that generates it.
        proposer_name: As in `Split`.
        cache_directory: The directory for a generated pool; "" means the default.
    """

    name: str
    dataset: Annotations
    pool_source: Pool | Proposer
    proposer_name: str
    cache_directory: str = ""

    @property
    def proposer(self) -> Proposer | None:
        """The proposer that generates the pool, or None if the pool already exists."""
        return None if isinstance(self.pool_source, Pool) else self.pool_source

    def precompute_pool(self) -> Split:
        """Generate the pool unless it exists or is cached, and return the split. This can take hours."""
        if isinstance(self.pool_source, Pool):
            pool = self.pool_source
        elif isinstance(self.pool_source, LearnedProposer):
            pool = Pool([], [], self.pool_source.get_metadata())
        else:
            store_path = generate_cached_pool(self.pool_source, self.dataset, self.cache_directory)
            origin = {"files": [str(store_path)], **self.pool_source.get_metadata()}
            pool = Pool([store_path], range(len(self.dataset.images)), origin)
        return Split(self.name, self.dataset, pool, self.proposer_name)


def load_pool_from_files(
    dataset: Annotations, source_paths: list[Path], id_paths: list[Path], file_format: str, cache_directory: str
) -> Pool:
    """Validate proposal files against a dataset, and return them as a pool.

    Stores that record their image sizes are used in place. Other files are converted into the cache, once.

    Args:
        dataset: The images that need proposals.
        source_paths: Proposal files or directories.
        id_paths: Lists of image ids, for files that contain none.
        file_format: The format of files that do not identify it; "" means detect it.
        cache_directory: The directory for a converted store; "" means the default.

    Returns:
        The pool, in the order of `dataset.images`.
    """

    def open_files() -> ProposalFiles:
        return ProposalFiles(source_paths, file_format, id_paths, dataset.listed_order)

    origin = {"files": [str(path) for path in source_paths]}
    if all(path.suffix.lower() == ".h5" for path in source_paths):
        files = open_files()
        files.select_images(dataset.images)  # raises if an image is missing or has a different size
        if all(image.width for image in files.images):  # with recorded sizes, the boxes were checked when written
            matched_indices = match_images(files.images, dataset.images, files.source)
            row_indices = [index for index in matched_indices if index is not None]
            return Pool(source_paths, row_indices, {**origin, **files.info})

    file_paths = [file for path in source_paths + id_paths for file in list_source_files(path)]
    file_signatures = get_content_signatures(file_paths, cache_directory)
    cache_key = [READER_REVISION, file_signatures, file_format, dataset.images, dataset.listed_order]
    store_path = get_cache_path(cache_directory, "converted", cache_key)
    create_file_if_missing(store_path, lambda: write_store(store_path, open_files().select_images(dataset.images)))
    return Pool([store_path], range(len(dataset.images)), {**origin, **open_store(store_path).info})
