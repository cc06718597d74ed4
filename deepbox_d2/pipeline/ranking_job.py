"""The job behind `deepbox propose` and `deepbox rerank`: from pools to a proposal file and visualizations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..files import check_output_is_not_input
from ..models.model_card import ModelCard
from ..models.registry import get_proposer_mismatch_warning
from ..proposals.formats.registry import get_writer
from ..proposals.metadata import ProposalMetadata
from ..proposals.types import Proposals, ProposalSet
from ..report.visualization_writer import VisualizationWriter
from ..weights import fingerprint_weights
from .ranking import ProposalPipeline
from .ranking_inputs import RankingInputs
from .runner import ImageResults


@dataclass(frozen=True, kw_only=True)
class RankingJob:
    """Runs a pipeline on many images, and writes the results with metadata on how they were made.

    Attributes:
        model_name: The name or path that `pipeline.network` was loaded from, or None if there is no network.
        card: The model card of `pipeline.network`, or None if there is no network.
        output_path: The proposal file. Its extension selects the format.
        workers: The number of threads. None means one per CPU of this process.
        use_default_pool_size: Whether the inputs' `default_pool_size` replaces `pipeline.pool_size`.
    """

    pipeline: ProposalPipeline
    model_name: str | None
    card: ModelCard | None
    output_path: Path
    visualization_writer: VisualizationWriter[Proposals]
    workers: int | None
    use_default_pool_size: bool = False

    def get_proposer_warning(self, inputs: RankingInputs) -> str | None:
        """Return a warning if the network was trained on another proposer than that of `inputs`."""
        if self.card is None:
            return None
        return get_proposer_mismatch_warning(self.card, inputs.proposer_name)

    def run(self, inputs: RankingInputs) -> ImageResults[Proposals]:
        """Rank the pools of `inputs` and write the outputs. In a process group, every rank must make this call.

        Returns:
            The results' `images` and `failures` (empty except on rank 0). The boxes are in the output file, which is
            not written if `images` is empty.
        """
        write_output = get_writer(self.output_path)
        check_output_is_not_input(self.output_path, [*inputs.other_paths, *inputs.image_paths])
        self.visualization_writer.check_input_files(inputs.image_paths)

        pipeline = self.pipeline
        if self.use_default_pool_size:
            pipeline = replace(pipeline, pool_size=inputs.default_pool_size)
        metadata = self._build_metadata(pipeline, inputs.pool_metadata)
        network = pipeline.network
        inference_settings = [] if network is None else network.get_inference_settings()
        with pipeline.process_images(
            inputs.pool_source,
            inputs.images,
            inputs.image_paths,
            self.output_path,
            metadata,
            cache_key=[inputs.cache_key, inference_settings],
            workers=self.workers,
            distributed=True,
        ) as results:
            proposals = ProposalSet(results.images, results.read_result, str(self.output_path), metadata)
            if results.images:
                write_output(self.output_path, proposals)
            paths_by_id = {image.id: path for image, path in zip(inputs.images, inputs.image_paths, strict=True)}
            self.visualization_writer.write_outputs(results.images, results, paths_by_id, self.workers)
        return results

    def _build_metadata(self, pipeline: ProposalPipeline, pool_metadata: Mapping[str, Any]) -> ProposalMetadata:
        """Add this job's settings to the pools' metadata. Earlier refinement and truncation stay recorded."""
        settings: dict[str, Any] = {"top_k": pipeline.top_k, "min_score": pipeline.min_score}
        if pipeline.network is not None and self.model_name is not None:
            settings["model"] = self.model_name
            settings["model_digest"] = fingerprint_weights(self.model_name)
            settings["pool_size"] = pipeline.pool_size
            settings["refined"] = pipeline.refine and pipeline.network.refines

        metadata = dict(pool_metadata)
        metadata.update({name: value for name, value in settings.items() if value is not None})
        if "pool_size" in settings and pipeline.pool_size is None:
            metadata.pop("pool_size", None)  # the limit of an earlier reranking
        if pool_metadata.get("refined"):
            metadata["refined"] = True
        if pipeline.top_k and pool_metadata.get("top_k"):
            metadata["top_k"] = min(pipeline.top_k, pool_metadata["top_k"])
        return ProposalMetadata.from_dict(metadata)
