"""Precomputing the reranked proposals that a detector trains on."""

from dataclasses import replace
from pathlib import Path

from detectron2.utils import comm

from ...distributed import broadcast_object, get_local_cpu_count
from ...files import PathLike, compute_digest
from ...models.precision import create_inference_copy
from ...pipeline.cache import compute_images_key, generate_store
from ...pipeline.cache_keys import get_content_signatures
from ...pipeline.pool_sources import StoredPoolSource
from ...pipeline.ranking import ProposalPipeline
from ...weights import fingerprint_weights
from ..data.proposal_pools import Pool, Split
from ..modeling import DeepBoxProposalGenerator


def precompute_top_proposals(
    generator: DeepBoxProposalGenerator, split: Split, top_k: int, output_directory: PathLike
) -> Split:
    """Rerank a training dataset once, and store the top proposals. Every rank must call this, and writes one shard.

    Args:
        generator: The trained reranker with its settings. It is not modified.
        split: The dataset and the pool to rerank.
        top_k: The number of proposals to keep for each image.
        output_directory: The run's directory. A resumed run reuses the shards in its "reranked" subdirectory.

    Returns:
        `split`, with the top proposals as its pool.
    """
    network = create_inference_copy(generator.network)
    store_directory = Path(output_directory, "reranked")
    cache_key = [
        fingerprint_weights(generator.network.state_dict()),
        [*network.get_inference_settings(), generator.pool_size, top_k, generator.refine],
        get_content_signatures(split.pool.store_paths, store_directory),
        compute_images_key(split.dataset, store_directory),
    ]
    # File signatures can differ between machines, so all ranks use the digest of rank 0.
    key_digest = broadcast_object(compute_digest(cache_key))

    image_count = len(split.dataset.images)
    shard_count = min(comm.get_world_size(), image_count)
    shard_paths = [
        store_directory / f"{key_digest}-{shard_index + 1}of{shard_count}.h5" for shard_index in range(shard_count)
    ]
    rank = comm.get_rank()
    if rank < shard_count:
        start = image_count * rank // shard_count
        stop = image_count * (rank + 1) // shard_count
        generate_store(
            shard_paths[rank],
            ProposalPipeline(network=network, pool_size=generator.pool_size, top_k=top_k, refine=generator.refine),
            StoredPoolSource(split.pool, start),
            split.dataset[start:stop],
            {"top_k": top_k},
            get_local_cpu_count(),
        )
    comm.synchronize()
    return replace(split, pool=Pool(shard_paths, range(image_count), split.pool.origin))
