"""Building a config's model with its trained weights, for inference."""

from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from ...errors import InputError
from ...models.precision import optimize_for_inference
from ..config.components import has_detector, has_reranker
from ..config.load import set_class_count
from ..config.validate import check_inference_config
from ..evaluation.weights_metadata import WeightsMetadata
from .checkpoint import Checkpoint
from .checkpoint_directory import FINAL_CHECKPOINT_NAME, find_later_checkpoint
from .inference_config import restore_trained_settings
from .reranker_weights import RerankerWeights


def load_trained_model(cfg: CfgNode) -> tuple[CfgNode, nn.Module, WeightsMetadata]:
    """Build the model and load every parameter, or raise `InputError`.

    The checkpoint is MODEL.WEIGHTS, by default the final one in OUTPUT_DIR. MODEL.DEEPBOX.WEIGHTS replaces its
    reranker.

    Args:
        cfg: The result of `load_config`. It is not modified.

    Returns:
        The frozen config, with the settings that the weights were trained with; the model, optimized for
        inference; and the origin of its weights.
    """
    cfg = cfg.clone()
    cfg.defrost()
    checkpoint = _read_checkpoint(cfg)
    trained_values = restore_trained_settings(cfg, checkpoint) if checkpoint else None
    reranker = _read_reranker(cfg, checkpoint)
    if checkpoint and has_detector(cfg):
        set_class_count(cfg, len(checkpoint.metadata.classes), checkpoint.path)
    if reranker:
        reranker.apply_architecture(cfg)
    check_inference_config(cfg, trained_values)
    cfg.freeze()

    model = build_model(cfg)
    metadata = WeightsMetadata()
    if reranker:
        reranker.load_into(model)
        metadata = replace(metadata, reranker_source=reranker.source, reranker_card=reranker.card)
    if checkpoint:
        checkpoint.load_detector(model, cfg)
        metadata = replace(
            metadata,
            checkpoint_path=checkpoint.path,
            iteration_count=checkpoint.iteration_count,
            classes=checkpoint.metadata.classes,
            category_ids=checkpoint.metadata.category_ids,
        )
    return cfg, optimize_for_inference(model), metadata


def _read_checkpoint(cfg: CfgNode) -> Checkpoint | None:
    if cfg.MODEL.DEEPBOX.WEIGHTS and not has_detector(cfg):
        return None
    path = Path(cfg.MODEL.WEIGHTS or Path(cfg.OUTPUT_DIR, FINAL_CHECKPOINT_NAME))
    if not path.is_file():
        raise InputError(f"{path} does not exist. Train first, or set MODEL.WEIGHTS to a checkpoint.")
    checkpoint = Checkpoint.read(path)
    if path.name == FINAL_CHECKPOINT_NAME and (later_path := find_later_checkpoint(checkpoint)):
        raise InputError(
            f"{path} is outdated: training continued after its {checkpoint.iteration_count} iterations, and wrote "
            f"{later_path.name}. Finish the run with --resume, or set MODEL.WEIGHTS to a numbered checkpoint."
        )
    return checkpoint


def _read_reranker(cfg: CfgNode, checkpoint: Checkpoint | None) -> RerankerWeights | None:
    if not has_reranker(cfg):
        return None
    if cfg.MODEL.DEEPBOX.WEIGHTS or checkpoint is None:
        return RerankerWeights.read(cfg.MODEL.DEEPBOX.WEIGHTS)
    return RerankerWeights.extract_from_checkpoint(checkpoint)
