"""`DatasetEvaluator`s for proposal recall, detection AP and saving proposals.

Detectron2's own evaluators leave images without proposals out of recall, and misread image ids that are strings.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from detectron2.utils import comm

from ...annotations import Annotations
from ...distributed import gather_objects
from ...files import write_json
from ...metrics.detection import Detections, build_coco_results, compute_average_precision
from ...metrics.protocols import MatchRanks, compute_match_ranks, select_evaluated_gt
from ...metrics.recall import Recall
from ...pipeline.ranking import convert_logits_to_scores
from ...proposals.metadata import ProposalMetadata
from ...proposals.store import write_store
from ...proposals.types import Proposals, ProposalSet
from ..data.proposal_pools import Pool
from .class_mapping import build_class_mapping, has_evaluated_gt

Summary = TypeVar("Summary")


def convert_to_detections(instances: Instances) -> Detections:
    """Convert a model's predictions for one image to NumPy arrays.

    Args:
        instances: N predictions with `pred_boxes`, `scores` and `pred_classes`, on any device.

    Returns:
        Boxes float32[N, 4], scores float32[N] and class indices int64[N].
    """
    instances = instances.to("cpu")
    return Detections(instances.pred_boxes.tensor.numpy(), instances.scores.numpy(), instances.pred_classes.numpy())


class _PerImageEvaluator(DatasetEvaluator, ABC, Generic[Summary]):
    """Keeps a small summary of each image's output, and evaluates the summaries of all ranks in dataset order.

    `process` may be called from several threads, with the images in any order.
    """

    def __init__(self, dataset: Annotations) -> None:
        self._dataset = dataset
        self._index_by_image_id = {image.id: index for index, image in enumerate(dataset.images)}
        self.reset()

    def reset(self) -> None:
        self._summaries: dict[int, Summary] = {}

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Instances]]) -> None:
        for image_input, output in zip(inputs, outputs, strict=True):
            image_index = self._index_by_image_id[image_input["image_id"]]
            self._summaries[image_index] = self._summarize_image_output(image_index, output)

    def evaluate(self) -> dict[str, Any] | None:
        summaries: dict[int, Summary] = {}
        for rank_summaries in gather_objects(self._summaries):
            summaries.update(rank_summaries)
        if not comm.is_main_process():
            return None
        return self._evaluate_summaries([summaries[index] for index in range(len(self._dataset.images))])

    @abstractmethod
    def _summarize_image_output(self, image_index: int, output: Mapping[str, Instances]) -> Summary: ...

    @abstractmethod
    def _evaluate_summaries(self, summaries: list[Summary]) -> dict[str, Any]: ...


class ProposalRecallEvaluator(_PerImageEvaluator[MatchRanks]):
    """Measures proposal recall. The result is `{name: metrics}`, or empty if the dataset has no ground truth.

    Args:
        name: the key of the result.
        dataset: the test dataset.
        metadata: the proposals' metadata, whose "top_k" limits the box counts at which recall is reported.
        class_indices: the classes to measure recall on, or None for all.
        pool: proposals to measure instead of the "proposals" of the model's output.
    """

    def __init__(
        self,
        name: str,
        dataset: Annotations,
        metadata: Mapping[str, Any],
        class_indices: Sequence[int] | None = None,
        pool: Pool | None = None,
    ) -> None:
        super().__init__(dataset)
        self._name = name
        self._metadata = metadata
        self._class_indices = class_indices
        self._pool = pool

    def _summarize_image_output(self, image_index: int, output: Mapping[str, Instances]) -> MatchRanks:
        if self._pool is None:
            boxes = output["proposals"].proposal_boxes.tensor.cpu().numpy()
        else:
            boxes = self._pool[image_index].boxes
        gt_instances = select_evaluated_gt(self._dataset.ground_truth[image_index], self._class_indices)
        return compute_match_ranks(boxes, gt_instances)

    def _evaluate_summaries(self, summaries: list[MatchRanks]) -> dict[str, Any]:
        if not has_evaluated_gt(self._dataset, self._class_indices):
            return {}
        recall = Recall.aggregate_matches(summaries, self._dataset.classes, self._metadata)
        return {self._name: recall.compute_metrics()}


class DetectionAPEvaluator(_PerImageEvaluator[Detections]):
    """Writes detections as COCO results, and measures their AP by the dataset's protocol (COCO or VOC).

    The result is `{"detection": metrics}`, or empty if the dataset has no ground truth.

    Args:
        dataset: the test dataset.
        detector_classes: the names of the detector's classes.
        detector_category_ids: their ids in the training dataset, written if `dataset` lists no categories.
        output_path: the COCO results file.
    """

    def __init__(
        self,
        dataset: Annotations,
        detector_classes: Sequence[str],
        detector_category_ids: Sequence[int],
        output_path: Path,
    ) -> None:
        super().__init__(dataset)
        self._class_mapping = build_class_mapping(detector_classes, dataset)
        self._category_ids = dataset.category_ids or detector_category_ids
        self._output_path = output_path

    def _summarize_image_output(self, image_index: int, output: Mapping[str, Instances]) -> Detections:
        return convert_to_detections(output["instances"]).map_classes(self._class_mapping)

    def _evaluate_summaries(self, summaries: list[Detections]) -> dict[str, Any]:
        image_ids = [image.id for image in self._dataset.images]
        write_json(self._output_path, build_coco_results(image_ids, summaries, self._category_ids), indent=None)
        if not has_evaluated_gt(self._dataset):
            return {}
        return {"detection": compute_average_precision(summaries, self._dataset)}


class ProposalWriter(_PerImageEvaluator[Proposals]):
    """Writes the top "proposals" of each image's output to a proposal store. The result is empty.

    Args:
        dataset: the test dataset.
        top_k: the number of proposals to keep per image.
        metadata: the store's metadata.
        output_path: the .h5 file.
    """

    def __init__(self, dataset: Annotations, top_k: int, metadata: ProposalMetadata, output_path: Path) -> None:
        super().__init__(dataset)
        self._top_k = top_k
        self._metadata = metadata
        self._output_path = output_path

    def _summarize_image_output(self, image_index: int, output: Mapping[str, Instances]) -> Proposals:
        top_proposals = output["proposals"][: self._top_k].to("cpu")
        boxes = top_proposals.proposal_boxes.tensor.numpy().copy()  # a view would keep the full ranking in memory
        return Proposals(boxes, convert_logits_to_scores(top_proposals.objectness_logits))

    def _evaluate_summaries(self, summaries: list[Proposals]) -> dict[str, Any]:
        write_store(self._output_path, ProposalSet(self._dataset.images, summaries.__getitem__, info=self._metadata))
        return {}
