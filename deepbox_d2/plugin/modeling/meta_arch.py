"""Meta-architectures that pass precomputed boxes to the proposal generator, which stock ones never do."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN, build_proposal_generator, detector_postprocess
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ...errors import InputError
from .poolers import CropPooler
from .proposal_generator import BatchedInputs, DeepBoxProposalGenerator, get_input_values


def _check_proposal_generator(proposal_generator: nn.Module | None) -> None:
    if not isinstance(proposal_generator, DeepBoxProposalGenerator):
        raise InputError(
            "MODEL.PROPOSAL_GENERATOR.NAME must be DeepBoxProposalGenerator (or, with a detector, PrecomputedProposals "
            f"or RPN): any other would ignore the proposals; got {type(proposal_generator).__name__}"
        )


@META_ARCH_REGISTRY.register()
class DeepBoxProposalNetwork(nn.Module):
    """A reranker without a detector."""

    @configurable
    def __init__(self, *, proposal_generator: DeepBoxProposalGenerator) -> None:
        super().__init__()
        _check_proposal_generator(proposal_generator)
        self.proposal_generator = proposal_generator

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"proposal_generator": build_proposal_generator(cfg, {})}

    def forward(self, batched_inputs: BatchedInputs) -> dict[str, Tensor] | list[dict[str, Instances]]:
        """Run the reranker.

        Args:
            batched_inputs: See `DeepBoxProposalGenerator.forward`.

        Returns:
            In training mode, the losses. In eval mode, a dict for each image, whose "proposals" is the full reranked
            pool in the coordinates of the original image.
        """
        rankings, losses = self.proposal_generator(batched_inputs)
        if self.training:
            return losses
        return [{"proposals": ranking} for ranking in rankings]


@META_ARCH_REGISTRY.register()
class DeepBoxRCNN(GeneralizedRCNN):
    """Fast R-CNN on the top boxes of a frozen reranker, of the pool itself, or of an RPN (Faster R-CNN).

    Args:
        top_k: The number of proposals per image that the RoI heads receive at inference.
        **kwargs: The arguments of `GeneralizedRCNN`.
    """

    @configurable
    def __init__(self, *, top_k: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.top_k = top_k
        self._has_rpn = isinstance(self.proposal_generator, RPN)
        self._has_reranker = self.proposal_generator is not None and not self._has_rpn
        if self._has_reranker:
            _check_proposal_generator(self.proposal_generator)
            self.proposal_generator.requires_grad_(False).eval()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {**super().from_config(cfg), "top_k": cfg.PROPOSALS.TOP_K}

    def train(self, mode: bool = True) -> "DeepBoxRCNN":
        """Set the training mode of the detector. The reranker stays in eval mode."""
        super().train(mode)
        if self._has_reranker:
            self.proposal_generator.eval()
        return self

    def extract_features(self, batched_inputs: BatchedInputs) -> tuple[ImageList, dict[str, Tensor]]:
        """Run the part of the detector that does not depend on the proposals.

        Args:
            batched_inputs: A dict for each of N images, whose "image" is a resized Tensor[3, H, W].

        Returns:
            The normalized, padded images, and the input of the RoI heads: a Tensor[N, C, H', W'] for each feature name.
        """
        images = self.preprocess_image(batched_inputs)
        return images, self.backbone(images.tensor)

    def forward(self, batched_inputs: BatchedInputs) -> dict[str, Tensor] | list[dict[str, Instances]]:
        """Compute the losses in training mode, or call `inference` in eval mode.

        Args:
            batched_inputs: In training mode, a dict for each image with "image", the ground truth as "instances", and
                the precomputed "top_proposals", which an RPN ignores. Boxes are in the coordinates of "image".

        Returns:
            The losses, or the result of `inference`.
        """
        if not self.training:
            return self.inference(batched_inputs)
        proposals = self._get_instances(batched_inputs, "top_proposals")
        gt_instances = self._get_instances(batched_inputs, "instances")
        images, features = self.extract_features(batched_inputs)
        proposal_losses = {}
        if self._has_rpn:
            proposals, proposal_losses = self.proposal_generator(images, features, gt_instances)
        _, detector_losses = self.roi_heads(images, features, proposals, gt_instances)
        return proposal_losses | detector_losses

    def inference(self, batched_inputs: BatchedInputs) -> list[dict[str, Instances]]:
        """Rank the proposals of each image, and detect objects from the first `top_k`.

        Args:
            batched_inputs: A dict for each image with "image", "original_image" and "pool".

        Returns:
            A dict for each image with the detections as "instances" and the full ranking as "proposals", both in the
            coordinates of the original image.
        """
        if self._has_reranker:
            rankings, _ = self.proposal_generator(batched_inputs)
        else:
            rankings = self._get_instances(batched_inputs, "pool")
        original_sizes = [ranking.image_size for ranking in rankings]

        images, features = self.extract_features(batched_inputs)
        if self._has_rpn:
            rpn_proposals, _ = self.proposal_generator(images, features)
            rankings = _rescale_outputs(rpn_proposals, original_sizes)

        top_proposals = [
            resize_proposals(ranking[: self.top_k], image_size)
            for ranking, image_size in zip(rankings, images.image_sizes, strict=True)
        ]
        detections, _ = self.roi_heads(images, features, top_proposals, None)
        detections = _rescale_outputs(detections, original_sizes)
        return [
            {"instances": instances, "proposals": ranking}
            for instances, ranking in zip(detections, rankings, strict=True)
        ]

    def _get_instances(self, batched_inputs: BatchedInputs, key: str) -> list[Instances]:
        return [instances.to(self.device) for instances in get_input_values(batched_inputs, key)]


@META_ARCH_REGISTRY.register()
class CropRCNN(DeepBoxRCNN):
    """R-CNN: the backbone runs on a crop of each box. The classifier and the box regressor are Fast R-CNN's.

    Args:
        crop_size: The side length of a crop.
        context: The margin around the box, in pixels of the crop.
        pooled_size: The side length of the features that the box head takes.
        **kwargs: The arguments of `DeepBoxRCNN`.
    """

    @configurable
    def __init__(self, *, crop_size: int, context: int, pooled_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._feature_name = self.roi_heads.box_in_features[0]
        self.roi_heads.box_pooler = CropPooler(self._extract_crop_features, crop_size, context, pooled_size)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            **super().from_config(cfg),
            "crop_size": cfg.MODEL.RCNN.CROP_SIZE,
            "context": cfg.MODEL.RCNN.CONTEXT,
            "pooled_size": cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION,
        }

    def extract_features(self, batched_inputs: BatchedInputs) -> tuple[ImageList, dict[str, Tensor]]:
        """Return the images as the feature map, because `CropPooler` runs the backbone."""
        images = self.preprocess_image(batched_inputs)
        return images, {self._feature_name: images.tensor}

    def _extract_crop_features(self, crops: Tensor) -> Tensor:
        return self.backbone(crops)[self._feature_name]


def resize_proposals(proposals: Instances, image_size: tuple[int, int]) -> Instances:
    """Scale proposals to a resized image.

    Args:
        proposals: `Instances` with `proposal_boxes`. They are not modified.
        image_size: The (H, W) of the resized image.

    Returns:
        `Instances` with only the scaled `proposal_boxes`.
    """
    height, width = image_size
    original_height, original_width = proposals.image_size
    boxes = proposals.proposal_boxes.clone()  # `Boxes.scale` works in place
    boxes.scale(width / original_width, height / original_height)
    return Instances(image_size, proposal_boxes=boxes)


def _rescale_outputs(outputs: list[Instances], image_sizes: list[tuple[int, int]]) -> list[Instances]:
    return [detector_postprocess(instances, *size) for instances, size in zip(outputs, image_sizes, strict=True)]
