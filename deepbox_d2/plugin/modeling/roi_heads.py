"""RoI heads: Fast DeepBox's objectness head, and the detectors' Fast R-CNN heads."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, nms
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...models.paper.heads import DeepBoxHead
from ...ops.pooling import deduplicate_rois
from .box_head import VGG16BoxHead
from .poolers import MaxPooler

_BOX_CHUNK_SIZE = 512  # boxes per box head call, to bound memory
_HARD_EXAMPLE_NMS_IOU = 0.7  # above this IoU, only the box with the higher loss is a hard example


@ROI_HEADS_REGISTRY.register()
class DeepBoxROIHead(DeepBoxHead):
    """`DeepBoxHead`, configured by the keys below MODEL.DEEPBOX."""

    @configurable
    def __init__(self, *, channels: int, hidden: int, dropout: float) -> None:
        super().__init__(channels, hidden, dropout)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        (feature_shape,) = input_shape.values()
        return {
            "channels": feature_shape.channels,
            "hidden": cfg.MODEL.DEEPBOX.HIDDEN,
            "dropout": cfg.MODEL.DEEPBOX.DROPOUT,
        }


@ROI_HEADS_REGISTRY.register()
class FastRCNNROIHeads(StandardROIHeads):
    """`StandardROIHeads` that use `MaxPooler` for single-level ROIPool, and evaluate duplicate boxes only once.

    Args:
        hard_examples: The number of sampled boxes per image that online hard example mining (Shrivastava et al., 2016)
            keeps for the loss. 0 disables mining.
        **kwargs: The arguments of `StandardROIHeads`.
    """

    @configurable
    def __init__(self, *, hard_examples: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hard_examples = hard_examples

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        return {**super().from_config(cfg, input_shape), "hard_examples": cfg.MODEL.ROI_HEADS.HARD_EXAMPLES}

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        kwargs = super()._init_box_head(cfg, input_shape)
        feature_names = cfg.MODEL.ROI_HEADS.IN_FEATURES
        if cfg.MODEL.ROI_BOX_HEAD.POOLER_TYPE == "ROIPool" and len(feature_names) == 1:
            box_head = kwargs["box_head"]
            kwargs["box_pooler"] = MaxPooler(
                output_size=cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION,
                stride=input_shape[feature_names[0]].stride,
                input_dtype=box_head.compute_dtype if isinstance(box_head, VGG16BoxHead) else None,
            )
        return kwargs

    def detect_proposal_sets(
        self, features: Mapping[str, Tensor], proposal_sets: Sequence[Instances]
    ) -> list[Instances]:
        """Detect objects in one image from each of several proposal sets. Boxes that they share are evaluated once.

        Args:
            features: The image's feature maps, each a Tensor[1, C, H, W].
            proposal_sets: Each has `proposal_boxes`, in the coordinates of the backbone's input.

        Returns:
            The detections of each set, in the same coordinates.
        """
        boxes = torch.cat([proposals.proposal_boxes.tensor for proposals in proposal_sets])
        predictions = self._predict_boxes(features, boxes)
        detections, _ = self.box_predictor.inference(predictions, proposal_sets)
        return detections

    def _forward_box(self, features: Mapping[str, Tensor], proposals: Sequence[Instances]) -> Any:
        features_per_image = []
        for image_index in range(len(proposals)):
            features_per_image.append({name: feature_map[image_index, None] for name, feature_map in features.items()})

        if not self.training:
            detections = []
            for image_features, image_proposals in zip(features_per_image, proposals, strict=True):
                detections += self.detect_proposal_sets(image_features, [image_proposals])
            return detections
        if self.hard_examples:
            proposals = list(map(self._select_hard_examples, features_per_image, proposals))
        return super()._forward_box(features, proposals)

    def _predict_boxes(self, features: Mapping[str, Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class logits and box deltas of Tensor[K, 4] boxes on the one image of `features`."""
        if isinstance(self.box_pooler, MaxPooler):
            unique_boxes, inverse_indices = deduplicate_rois(boxes, self.box_pooler.stride)
        else:
            unique_boxes, inverse_indices = boxes.unique(dim=0, return_inverse=True)

        feature_maps = [features[name] for name in self.box_in_features]
        logit_chunks, delta_chunks = [], []
        for box_chunk in unique_boxes.split(_BOX_CHUNK_SIZE):
            box_features = self.box_head(self.box_pooler(feature_maps, [Boxes(box_chunk)]))
            class_logits, box_deltas = self.box_predictor(box_features)
            logit_chunks.append(class_logits)
            delta_chunks.append(box_deltas)
        return torch.cat(logit_chunks)[inverse_indices], torch.cat(delta_chunks)[inverse_indices]

    @torch.no_grad()
    def _select_hard_examples(self, features: Mapping[str, Tensor], sampled_proposals: Instances) -> Instances:
        """Keep the foreground boxes, which the regressor needs, and then the background boxes with the highest loss."""
        boxes = sampled_proposals.proposal_boxes.tensor
        self.box_head.eval()  # disables dropout
        class_logits, _ = self._predict_boxes(features, boxes)
        self.box_head.train()
        losses = F.cross_entropy(class_logits, sampled_proposals.gt_classes, reduction="none")

        is_background = sampled_proposals.gt_classes == self.num_classes
        foreground_indices = (~is_background).nonzero()[:, 0]
        indices_by_loss = nms(boxes, losses, _HARD_EXAMPLE_NMS_IOU)
        background_indices = indices_by_loss[is_background[indices_by_loss]]
        keep_indices = torch.cat([foreground_indices, background_indices])[: self.hard_examples]
        return sampled_proposals[keep_indices]
