"""The two models that label training images: DETR for whole everyday objects, and SAM 2.1 for objects of any domain."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from teacher_labels import DETR_NAME, OUTLINE_POINT_COUNT, SAM_NAME, UNKNOWN_CATEGORY, TeacherLabels
from torch import Tensor
from torchvision.ops import box_convert, box_iou, nms
from transformers import DetrForObjectDetection, Sam2Config, Sam2Model

from deepbox_d2.ops.preprocessing import normalize_images, resize_image

_DETR_SIZE = 900  # √(height × width) of its input
_DETR_MIN_SCORE = 0.05
_DETR_FUSION_IOU = 0.65

_SAM_SIZE = 640  # the side of its square input
_SAM_FEATURE_STRIDES = (4, 8, 16)
_SAM_POINTS_PER_SIDE = 14
_SAM_MIN_PREDICTED_IOU = 0.5
_SAM_MIN_STABILITY = 0.65
_SAM_STABILITY_MARGIN = 1.0  # stability is the IoU of the mask thresholded at plus and minus this logit
_SAM_NMS_IOU = 0.7
_SAM_MAX_MASK_COUNT = 100
_SAM_MIN_MASK_AREA = 3  # in cells of the mask

_MAX_BOX_PROMPT_COUNT = 16
_MIN_BOX_PROMPT_SCORE = 0.9
_SEGMENT_OUTLINE_COUNT = 8  # of an image's best masks that DETR did not find
_MIN_OUTLINE_SIDE = 20  # pixels
_MIN_OUTLINE_AGREEMENT = 0.8  # between the areas of a mask and of its outline; holes and fragments lower it


def _preprocess(images: Sequence[Tensor], input_shape: Sequence[int]) -> Tensor:
    return normalize_images(torch.cat([resize_image(image, input_shape) for image in images]))


def _get_box_limits(image: Tensor) -> Tensor:
    """Return the image's (width, height, width, height)."""
    return torch.tensor([image.shape[2], image.shape[1]] * 2)


class DetrTeacher:
    """DETR on an image and on its mirror image."""

    def __init__(self, device: torch.device, model_name: str = DETR_NAME) -> None:
        self.model: Any = DetrForObjectDetection.from_pretrained(model_name, dtype=torch.float32)
        self.model.to(device).eval()

    @torch.inference_mode()
    def detect_objects(self, images: Sequence[Tensor]) -> list[Tensor]:
        """Detect objects in images of similar aspect ratios, which are resized to one shape.

        Args:
            images: uint8 Tensor[3, H, W]s, RGB, on the model's device.

        Returns:
            `TeacherLabels.detr` of each image, on the CPU.
        """
        aspect_ratio = np.median([image.shape[2] / image.shape[1] for image in images]).clip(1 / 2.5, 2.5)
        batch = _preprocess(images, [32 * round(_DETR_SIZE * aspect_ratio**power / 32) for power in (-0.5, 0.5)])
        with torch.autocast("cuda", torch.float16, enabled=batch.is_cuda):
            output = self.model(pixel_values=torch.cat([batch, batch.flip(-1)]))
        probabilities = output.logits.float().softmax(-1).cpu()
        centers_and_sides = output.pred_boxes.float().cpu()
        centers_and_sides[len(images) :, :, 0] = 1 - centers_and_sides[len(images) :, :, 0]
        boxes = box_convert(centers_and_sides, "cxcywh", "xyxy").clamp(0, 1)
        scores = 1 - probabilities[..., -1:]  # the last class is "no object"
        categories = probabilities[..., :-1].argmax(-1, keepdim=True)
        original_views, mirrored_views = torch.cat([boxes, scores, categories], -1).split(len(images))

        detections = []
        for image, original_view, mirrored_view in zip(images, original_views, mirrored_views, strict=True):
            rows = _fuse_views([original_view, mirrored_view])
            rows[:, :4] *= _get_box_limits(image)
            detections.append(rows)
        return detections


def _fuse_views(views: Sequence[Tensor]) -> Tensor:
    """Average each detection over the views, Tensor[Q, 6]s. A view that misses it contributes the score 0."""
    rows = torch.cat(list(views))
    rows = rows[nms(rows[:, :4], rows[:, 4], _DETR_FUSION_IOU)]
    box_sums, score_sums = torch.zeros(len(rows), 4), torch.zeros(len(rows))
    for view in views:
        matches = box_iou(rows[:, :4], view[:, :4]) >= _DETR_FUSION_IOU
        scores, indices = (matches * view[:, 4]).max(1)
        box_sums += scores[:, None] * view[indices, :4]
        score_sums += scores
    fused_rows = torch.column_stack([box_sums / score_sums[:, None], score_sums / len(views), rows[:, 5]])
    fused_rows = fused_rows[fused_rows[:, 4] > _DETR_MIN_SCORE]
    return fused_rows[fused_rows[:, 4].argsort(descending=True)]


class SamTeacher:
    """SAM 2.1, prompted with a grid of points and with DETR's boxes."""

    def __init__(self, device: torch.device, model_name: str = SAM_NAME) -> None:
        config: Any = Sam2Config.from_pretrained(model_name)
        config.prompt_encoder_config.image_size = _SAM_SIZE
        config.vision_config.backbone_feature_sizes = [[_SAM_SIZE // stride] * 2 for stride in _SAM_FEATURE_STRIDES]
        self.model: Any = Sam2Model.from_pretrained(model_name, config=config, dtype=torch.float32)
        self.model.to(device).eval()
        coordinates = (torch.arange(_SAM_POINTS_PER_SIDE, device=device) + 0.5) * _SAM_SIZE / _SAM_POINTS_PER_SIDE
        self.points = torch.cartesian_prod(coordinates, coordinates)

    @torch.inference_mode()
    def segment_objects(self, images: Sequence[Tensor], detections: Sequence[Tensor]) -> list[TeacherLabels]:
        """Complete the labels of a batch.

        Args:
            images: uint8 Tensor[3, H, W]s, RGB, on the model's device.
            detections: the result of `DetrTeacher.detect_objects`.

        Returns:
            Each image's labels.
        """
        device = self.points.device
        prompted_rows = [rows[rows[:, 4] >= _MIN_BOX_PROMPT_SCORE][:_MAX_BOX_PROMPT_COUNT] for rows in detections]
        box_prompts = torch.zeros(len(images), _MAX_BOX_PROMPT_COUNT, 4)
        for prompts, image, rows in zip(box_prompts, images, prompted_rows, strict=True):
            prompts[: len(rows)] = rows[:, :4] * _SAM_SIZE / _get_box_limits(image)
        point_prompts = self.points[None, :, None].repeat(len(images), 1, 1, 1)
        with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
            embeddings = self.model.get_image_embeddings(_preprocess(images, (_SAM_SIZE, _SAM_SIZE)))
            from_points = self.model(image_embeddings=embeddings, input_points=point_prompts)
            from_boxes = self.model(
                image_embeddings=embeddings, input_boxes=box_prompts.to(device), multimask_output=False
            )

        labels = []
        for index, (image, rows) in enumerate(zip(images, prompted_rows, strict=True)):
            object_logits = from_boxes.pred_masks[index, : len(rows), 0]
            mask_logits = from_points.pred_masks[index].flatten(0, 1)
            sam_rows, mask_logits = _select_masks(mask_logits, from_points.iou_scores[index].flatten(), object_logits)
            sam_rows[:, :4] *= _get_box_limits(image)

            is_separate = (sam_rows[:, 7] < 0.5).to(device)
            segment_logits = mask_logits[is_separate][:_SEGMENT_OUTLINE_COUNT]
            categories = [*rows[:, 5].tolist(), *[UNKNOWN_CATEGORY] * len(segment_logits)]
            outlines = _trace_outlines(torch.cat([object_logits, segment_logits]), categories, image.shape[1:])
            labels.append(TeacherLabels(detections[index].numpy(), sam_rows.numpy(), *outlines))
        return labels


def _upsample_masks(mask_logits: Tensor, factor: int) -> Tensor:
    """Tensor[N, H, W] logits to bool Tensor[N, factor·H, factor·W]."""
    return F.interpolate(mask_logits[:, None], scale_factor=factor, mode="bilinear")[:, 0] > 0


def _compute_mask_boxes(masks: Tensor) -> Tensor:
    """bool Tensor[N, H, W] to Tensor[N, 4], XYXY, as fractions of the image's sides."""
    starts, ends = [], []
    for occupied in (masks.any(1).byte(), masks.any(2).byte()):
        starts.append(occupied.argmax(1) / occupied.shape[1])
        ends.append(1 - occupied.flip(1).argmax(1) / occupied.shape[1])
    return torch.stack([*starts, *ends], 1)


def _select_masks(mask_logits: Tensor, predicted_ious: Tensor, object_logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows of `TeacherLabels.sam` (on the CPU, with fractional boxes) and the logits of the good masks."""
    inner_areas = (mask_logits > _SAM_STABILITY_MARGIN).sum((1, 2))
    stabilities = inner_areas / (mask_logits > -_SAM_STABILITY_MARGIN).sum((1, 2)).clamp(min=1)
    is_good = (predicted_ious > _SAM_MIN_PREDICTED_IOU) & (stabilities > _SAM_MIN_STABILITY)
    indices = (is_good & (inner_areas >= _SAM_MIN_MASK_AREA)).nonzero()[:, 0]
    qualities = (predicted_ious * stabilities)[indices].float()
    indices = indices[nms(_compute_mask_boxes(mask_logits[indices] > 0), qualities, _SAM_NMS_IOU)[:_SAM_MAX_MASK_COUNT]]

    mask_logits = mask_logits[indices]
    masks = mask_logits > 0
    boxes = _compute_mask_boxes(_upsample_masks(mask_logits, _SAM_FEATURE_STRIDES[0]))
    mask_areas = masks.float().mean((1, 2))
    fill_fractions = mask_areas / (boxes[:, 2:] - boxes[:, :2]).prod(1)
    part_fractions = (masks & (object_logits > 0).any(0)).float().mean((1, 2)) / mask_areas
    rows = torch.column_stack([boxes, predicted_ious[indices], stabilities[indices], fill_fractions, part_fractions])
    return rows.float().cpu(), mask_logits


def _trace_outlines(
    mask_logits: Tensor, categories: Sequence[float], image_size: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return `outlines` and `outline_categories` for the masks that one polygon describes well."""
    outlines, outline_categories = [], []
    for mask, category in zip(_upsample_masks(mask_logits, 2).byte().cpu().numpy(), categories, strict=True):
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        if not contours:
            continue
        contour = max(contours, key=len)[:, 0]
        areas = cv2.contourArea(contour) + len(contour) / 2, float(np.count_nonzero(mask))
        border_count = (contour.min(0) <= 1).sum() + (contour.max(0) >= len(mask) - 2).sum()
        max_border_count = 0 if category == UNKNOWN_CATEGORY else 1  # background regions touch the border
        point_indices = np.arange(OUTLINE_POINT_COUNT) * len(contour) // OUTLINE_POINT_COUNT
        outline = (contour[point_indices] + 0.5) / len(mask) * (image_size[1], image_size[0])
        is_large = np.ptp(outline, axis=0).min() >= _MIN_OUTLINE_SIDE
        if is_large and border_count <= max_border_count and min(areas) >= _MIN_OUTLINE_AGREEMENT * max(areas):
            outlines.append(outline)
            outline_categories.append(category)
    return np.array(outlines, np.float16).reshape(-1, OUTLINE_POINT_COUNT, 2), np.array(outline_categories, np.int16)
