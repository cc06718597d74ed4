"""A reranker as a Detectron2 proposal generator."""

from collections.abc import Mapping, Sequence
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ...errors import InputError
from ...models.registry import check_proposer_is_supported
from ...models.reranker import Reranker
from ...training.criterion import Criterion, TrainingBatch
from .reranker_registry import get_reranker_spec

BatchedInputs = Sequence[Mapping[str, Any]]


@PROPOSAL_GENERATOR_REGISTRY.register()
class DeepBoxProposalGenerator(nn.Module):
    """Reranks the pool of each image.

    A reranker has its own backbone, scales and normalization, so this module takes the mapper's output instead of the
    detector's images and features.

    Args:
        network: The reranker.
        criteria: The criterion of each training stage, by stage name. Inference needs none.
        pool_size: The number of boxes per image that are reranked; None means all.
        refine: Whether to apply box regression, if the network has it.
    """

    @configurable
    def __init__(
        self,
        *,
        network: Reranker,
        criteria: Mapping[str, Criterion] | None = None,
        pool_size: int | None = None,
        refine: bool = True,
    ) -> None:
        super().__init__()
        self.network = network
        self.criteria = dict(criteria or {})
        self.pool_size = pool_size
        self.refine = refine

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: object = None) -> dict[str, Any]:
        spec = get_reranker_spec(cfg.MODEL.DEEPBOX.KIND)
        network = spec.build_network(cfg)
        check_proposer_is_supported(network, cfg.PROPOSALS.PROPOSER)
        return {
            "network": network,
            "criteria": {stage.name: stage.build_criterion(cfg) for stage in spec.stages},
            "pool_size": cfg.PROPOSALS.POOL_SIZE or None,
            "refine": cfg.PROPOSALS.REFINE,
        }

    def forward(
        self, batched_inputs: BatchedInputs, *stock_arguments: object
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Compute the losses in training mode, or rerank the pools in eval mode.

        Args:
            batched_inputs: A dict for each image. All boxes are in the coordinates of "original_image".

                - "original_image": uint8 Tensor[3, H, W], RGB.
                - "pool" (inference): `Instances` with `proposal_boxes`, in the proposer's order; or None, for a
                  network that generates its own pool.
                - "stage" (training): the name of the stage, which selects the criterion. The loader adds it.
                - "windows" (training): `Instances` with the sampled `proposal_boxes` and, if the criterion needs them,
                  `gt_objectness` or `sampling_probabilities`.
                - "instances" (training, if the criterion needs it): `Instances` with `gt_boxes`.
                - "ignored_boxes" (training, if the criterion needs it): Tensor[*, 4], regions that are not background.
            *stock_arguments: Must be empty. Only a stock meta-architecture passes more arguments.

        Returns:
            The proposals and the losses. In training mode, the proposals are an empty list. In eval mode, the losses
            are an empty dict, and each image has `proposal_boxes` and descending `objectness_logits` for its full pool.
        """
        if stock_arguments:
            raise InputError(
                "A stock meta-architecture never passes precomputed boxes to its proposal generator. Set "
                "MODEL.META_ARCHITECTURE to DeepBoxRCNN or DeepBoxProposalNetwork."
            )
        device = self.network.device
        images = [image.to(device, non_blocking=True) for image in get_input_values(batched_inputs, "original_image")]
        if self.training:
            return [], self._compute_losses(images, batched_inputs)
        return self._rank_pools(images, get_input_values(batched_inputs, "pool")), {}

    def _rank_pools(self, images: Sequence[Tensor], pools: Sequence[Instances]) -> list[Instances]:
        if pools[0] is None:
            rankings = self.network.generate_rankings(images, self.pool_size, refine=self.refine)
        else:
            boxes = [pool.proposal_boxes.tensor.to(images[0].device, non_blocking=True) for pool in pools]
            rankings = self.network.rank(images, boxes, self.pool_size, refine=self.refine)
        return [
            Instances(tuple(image.shape[1:]), proposal_boxes=Boxes(ranking.boxes), objectness_logits=ranking.logits)
            for image, ranking in zip(images, rankings, strict=True)
        ]

    def _compute_losses(self, images: Sequence[Tensor], batched_inputs: BatchedInputs) -> dict[str, Tensor]:
        device = images[0].device
        samples = [sample.to(device) for sample in get_input_values(batched_inputs, "windows")]
        gt_instances = [inputs["instances"] for inputs in batched_inputs if "instances" in inputs]
        batch = TrainingBatch(
            images=images,
            boxes=[sample.proposal_boxes.tensor for sample in samples],
            gt_boxes=[instances.gt_boxes.tensor.to(device) for instances in gt_instances],
            labels=_get_optional_field(samples, "gt_objectness"),
            sampling_probabilities=_get_optional_field(samples, "sampling_probabilities"),
            ignored_boxes=[
                inputs["ignored_boxes"].to(device) for inputs in batched_inputs if "ignored_boxes" in inputs
            ],
        )
        stage_name = get_input_values(batched_inputs, "stage")[0]
        return self.criteria[stage_name](self.network, batch)


def _get_optional_field(samples: Sequence[Instances], field_name: str) -> list[Tensor]:
    return [sample.get(field_name) for sample in samples if sample.has(field_name)]


def get_input_values(batched_inputs: BatchedInputs, key: str) -> list[Any]:
    """Return the value of `key` for each image.

    A missing key raises `InputError`. It indicates a stock mapper, which truncates the pool before it is reranked.
    """
    if any(key not in inputs for inputs in batched_inputs):
        raise InputError(f'The inputs have no "{key}": load data with deepbox_d2.plugin.loaders, not a stock mapper')
    return [inputs[key] for inputs in batched_inputs]
