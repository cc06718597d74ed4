"""The inputs of a `RankingJob`: images, with pools from a proposer (`propose`) or from files (`rerank`)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..files import get_file_signature
from ..models.model_card import infer_proposer_name
from ..proposals.types import ImageRef
from ..proposers import EdgeBoxes, InterleavedProposer, Proposer, build_proposer
from ..proposers.base import RANKED_POOL_SIZE
from .pool_sources import PoolSource, ProposerPoolSource, StoredPoolSource
from .proposal_inputs import open_proposal_inputs


@dataclass(frozen=True, kw_only=True)
class RankingInputs:
    """Images and the source of their pools.

    Attributes:
        other_paths: The input files other than images. The output must not overwrite one.
        pool_metadata: How the pools are made, with the keys of `ProposalMetadata`.
        default_pool_size: The number of boxes per image to rerank unless the user sets it. None means all.
        cache_key: Any other JSON-serializable value that the pools depend on.
    """

    images: Sequence[ImageRef]
    image_paths: Sequence[Path]
    other_paths: Sequence[Path]
    pool_source: PoolSource
    proposer_name: str
    pool_metadata: Mapping[str, Any]
    default_pool_size: int | None
    cache_key: object = None

    @classmethod
    def from_proposer(
        cls, proposer: Proposer, images: Sequence[ImageRef], image_paths: Sequence[Path], other_paths: Sequence[Path]
    ) -> "RankingInputs":
        """Create inputs whose pools `proposer` generates on demand."""
        return cls(
            images=images,
            image_paths=image_paths,
            other_paths=other_paths,
            pool_source=ProposerPoolSource(proposer),
            proposer_name=proposer.name,
            pool_metadata={**proposer.get_metadata(), "top_k": None},
            default_pool_size=proposer.default_pool_size,
        )

    @classmethod
    def from_files(
        cls,
        sources: Sequence[Path],
        file_format: str | None,
        id_paths: Sequence[Path],
        annotations_path: Path | None,
        image_directory: Path,
    ) -> "RankingInputs":
        """Open proposal files and validate every pool. `open_proposal_inputs` describes the arguments."""
        pools, input_paths = open_proposal_inputs(
            sources, file_format, id_paths, annotations_path, image_directory, record_indices=True
        )
        # Reading a pool validates it. A wrong format may be detectable on only some images, so all are read first.
        max_box_count = max((len(pool) for _, pool in pools), default=0)
        return cls(
            images=pools.images,
            image_paths=[image_directory / image.file_name for image in pools.images],
            other_paths=input_paths,
            pool_source=StoredPoolSource(pools),
            proposer_name=infer_proposer_name(pools.info, file_format),
            pool_metadata=pools.info,
            # All boxes, since a file may be in any order. The minimum keeps the journal keys of smaller pools stable.
            default_pool_size=max(max_box_count, RANKED_POOL_SIZE),
            cache_key={"format": file_format, "inputs": [get_file_signature(path) for path in input_paths]},
        )


def build_combined_proposer(names: Sequence[str], max_size: int | None, edge_model: Path | None) -> Proposer:
    """Build one built-in proposer, or one that interleaves the boxes of several.

    Args:
        names: One or more keys of `PROPOSERS`.
        max_size: The longest image side that the proposers work at. None means their default.
        edge_model: The edge detector of Edge Boxes. None means the shipped one.
    """
    shared_settings: dict[str, Any] = {} if max_size is None else {"max_size": max_size}
    proposers = []
    for name in names:
        settings = dict(shared_settings)
        if name == EdgeBoxes.name and edge_model is not None:
            settings["edge_model"] = str(edge_model)
        proposers.append(build_proposer(name, **settings))
    if len(proposers) == 1:
        return proposers[0]
    return InterleavedProposer(proposers=tuple(proposers), **shared_settings)
