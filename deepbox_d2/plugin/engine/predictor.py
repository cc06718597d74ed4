"""`Detector`: the public API for detecting objects in single images."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.detection_utils import build_augmentation
from numpy.typing import ArrayLike
from PIL import Image

from ...errors import InputError
from ...files import PathLike, get_file_signature
from ...images import load_rgb_image
from ...metrics.detection import Detections
from ...models.device import get_device_lock
from ...models.precision import get_dtype_name, resolve_compute_dtype
from ...models.registry import get_proposer_mismatch_warning
from ...proposals.types import NO_PROPOSALS, Proposals, clip_boxes_to_image
from ...proposers import PROPOSERS, Proposer
from ...report.drawing import DEFAULT_MIN_DRAW_SCORE, draw_detections
from ...weights import resolve_weights_path
from ..config.components import has_detector, has_rpn
from ..config.load import load_config
from ..data.dataset_mappers import create_inference_inputs
from ..data.proposers import build_configured_proposer
from ..evaluation.evaluators import convert_to_detections
from ..modeling import DeepBoxRCNN
from .trained_model import load_trained_model

logger = logging.getLogger(__name__)


class Detector:
    """A trained detector with its config's proposer and reranker. It may be called from several threads.

    It takes the role of Detectron2's `DefaultPredictor`, which cannot supply proposals. It uses the settings that its
    checkpoint was trained with, except for test-time keys that the config sets on purpose.

    Args:
        cfg: a config from `load_config`. It is not modified.

    Attributes:
        classes: the names of the classes that it detects.
        category_ids: their ids in the training dataset.
    """

    def __init__(self, cfg: CfgNode) -> None:
        if not has_detector(cfg):
            raise InputError(
                f"MODEL.META_ARCHITECTURE is {cfg.MODEL.META_ARCHITECTURE}, so the config has only a reranker and no "
                "detector. Use `deepbox propose` or `DeepBox` to get its proposals."
            )
        self.cfg, model, self._weights_metadata = load_trained_model(cfg)
        self.model = cast(DeepBoxRCNN, model)
        assert self._weights_metadata.classes is not None and self._weights_metadata.category_ids is not None
        self.classes: list[str] = self._weights_metadata.classes
        self.category_ids: list[int] = self._weights_metadata.category_ids
        self._augmentations = build_augmentation(self.cfg, is_train=False)

    @classmethod
    def load(cls, config: PathLike, weights: PathLike | None = None, overrides: Sequence[object] = ()) -> "Detector":
        """Load a detector from a config file and a checkpoint.

        Args:
            config: the path of a config file, or the name of a shipped one.
            weights: a checkpoint. The default is MODEL.WEIGHTS, or else model_final.pth in OUTPUT_DIR.
            overrides: alternating config keys and values, as for tools/train_net.py.
        """
        return cls(load_config(config, overrides, weights))

    @cached_property
    def proposer(self) -> Proposer | None:
        """The proposer of PROPOSALS.PROPOSER, built on first use. None if the model has an RPN."""
        if has_rpn(self.cfg):
            return None
        name = self.cfg.PROPOSALS.PROPOSER
        if name not in PROPOSERS:
            raise InputError(
                f"PROPOSALS.PROPOSER {name!r} is not built in. Choose one of {', '.join(PROPOSERS)}, or pass `boxes`."
            )
        card = self._weights_metadata.reranker_card
        if card and (warning := get_proposer_mismatch_warning(card, name)):
            logger.warning(warning)
        return build_configured_proposer(self.cfg, name)

    @torch.inference_mode()
    def __call__(self, image: PathLike | np.ndarray, boxes: ArrayLike | None = None) -> Detections:
        """Detect objects in one image.

        Args:
            image: a path, or an RGB array, uint8[H, W, 3].
            boxes: [N, 4], XYXY, best first: a pool that replaces the proposer's.

        Returns:
            K detections by descending score: `boxes` float32[K, 4] in the image's pixels, `scores` float32[K], and
            `classes` int64[K], which index `self.classes`.
        """
        image = load_rgb_image(image)
        inputs = self.build_inputs(image, self._create_pool(image, boxes))
        with get_device_lock(self.model.device):
            (output,) = self.model(inputs)
            return convert_to_detections(output["instances"])

    def _create_pool(self, image: np.ndarray, boxes: ArrayLike | None) -> Proposals:
        if boxes is None:
            return self.proposer(image) if self.proposer else NO_PROPOSALS
        pool = Proposals.create_sorted(boxes)
        if has_rpn(self.cfg):
            raise InputError(f'`boxes` must be None when MODEL.PROPOSAL_GENERATOR.NAME is "RPN"; got {len(pool)} boxes')
        height, width = image.shape[:2]
        return replace(pool, boxes=clip_boxes_to_image(pool.boxes, width, height))

    def draw(
        self, image: PathLike | np.ndarray, detections: Detections, min_score: float = DEFAULT_MIN_DRAW_SCORE
    ) -> Image.Image:
        """Draw detections, with their class names and scores, on a copy of an image.

        Args:
            image: a path, or an RGB array, uint8[H, W, 3].
            detections: the result of calling the detector on that image.
            min_score: detections with a lower score are not drawn.
        """
        return draw_detections(load_rgb_image(image), detections.select(detections.scores >= min_score), self.classes)

    def build_inputs(self, image: np.ndarray, pool: Proposals = NO_PROPOSALS) -> list[dict[str, Any]]:
        """Build the input of `self.model` for one image.

        Args:
            image: uint8[H, W, 3], RGB.
            pool: its proposals, before reranking.

        Returns:
            A batch of size 1.
        """
        return [create_inference_inputs(image, pool, self._augmentations)]

    def get_cache_key(self) -> list[Any]:
        """Return what the detections depend on: the config, the precision and the weight files' signatures."""
        cache_key: list[Any] = [self.cfg.dump(), get_dtype_name(resolve_compute_dtype(self.model.device))]
        for source in (self._weights_metadata.checkpoint_path, self._weights_metadata.reranker_source):
            if source:
                cache_key.append(get_file_signature(resolve_weights_path(source)))
        return cache_key
