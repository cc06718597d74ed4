"""Data loaders: Detectron2's builders with the plugin's records and mappers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation
from detectron2.data.samplers import TrainingSampler
from torch.utils.data import DataLoader

from ...annotations import Annotations
from ...annotations.categories import select_classes
from ...distributed import broadcast_object
from ...errors import InputError
from ..config.components import has_detector
from ..config.defaults import DETECTOR_STAGE
from ..modeling.reranker_registry import get_reranker_spec
from .dataset_mappers import DetectorMapper, InferenceMapper
from .mapper_utils import ImageRecord, Mapper
from .proposal_pools import Pool, Split

_SEED_LIMIT = 2**31


def build_train_loader(cfg: CfgNode, stage_name: str, splits: Sequence[Split]) -> Iterable[list[dict[str, Any]]]:
    """Build the infinite data loader of a training stage.

    Args:
        cfg: The stage's config.
        stage_name: "DETECTOR", or a stage of the configured reranker kind, such as "WINDOWS" or "PLUS".
        splits: The training datasets with their pools.

    Returns:
        An iterable of batches. A batch is a list with a model input for each image of this rank.
    """
    records = []
    for split_index, split in enumerate(splits):
        split_records = _create_records(split.dataset, split_index)
        if stage_name != DETECTOR_STAGE:
            class_indices = get_reranker_class_indices(split.dataset, cfg.MODEL.DEEPBOX.TRAIN_CATEGORIES)
            split_records = [_filter_classes(record, class_indices) for record in split_records]
        records += split_records
    if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
        records = [record for record in records if not record.ground_truth.crowd.all()]
    if not records:
        raise InputError(f"{', '.join(split.name for split in splits)}: no image has a labeled object to train on")
    # The sampler's default shares its seed over a process group with a short timeout.
    seed = broadcast_object(int(np.random.randint(_SEED_LIMIT)))
    return build_detection_train_loader(
        records,
        mapper=build_train_mapper(cfg, stage_name, splits),
        sampler=TrainingSampler(len(records), seed=seed),
        total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
        aspect_ratio_grouping=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
    )


def build_train_mapper(cfg: CfgNode, stage_name: str, splits: Sequence[Split]) -> Mapper:
    """Build the mapper of a training stage.

    Args:
        cfg: The stage's config.
        stage_name: As in `build_train_loader`.
        splits: The training datasets with their pools.

    Returns:
        A function from an `ImageRecord` to a model input. A reranker's input includes `stage_name` as "stage".
    """
    pools = [split.pool for split in splits]
    if stage_name == DETECTOR_STAGE:
        return _build_detector_mapper(cfg, pools)
    stage = get_reranker_spec(cfg.MODEL.DEEPBOX.KIND).get_stage(stage_name)
    return partial(_map_with_stage_name, stage.build_mapper(cfg, pools), stage_name)


def build_test_loader(cfg: CfgNode, split: Split) -> DataLoader[Any]:
    """Build the data loader for inference.

    Args:
        cfg: The config.
        split: The test dataset with its pool.

    Returns:
        A loader with one image per batch. Its `dataset[image_index]` is the model input of that image.
    """
    augmentations = build_augmentation(cfg, is_train=False) if has_detector(cfg) else None
    return build_detection_test_loader(
        _create_records(split.dataset, split_index=0),
        mapper=InferenceMapper(pools=[split.pool], augmentations=augmentations),
        num_workers=cfg.DATALOADER.NUM_WORKERS,
    )


def get_reranker_class_indices(dataset: Annotations, train_categories: str) -> Sequence[int]:
    """Select the classes that a reranker is trained on.

    Args:
        dataset: A training dataset.
        train_categories: The value of MODEL.DEEPBOX.TRAIN_CATEGORIES; "" means all classes.

    Returns:
        Indices into `dataset.classes`.
    """
    class_indices = select_classes(dataset, train_categories or None, None)
    return range(len(dataset.classes)) if class_indices is None else class_indices


def _create_records(dataset: Annotations, split_index: int) -> list[ImageRecord]:
    return [
        ImageRecord(
            file_name=str(dataset.image_paths[image_index]),
            image_ref=image_ref,
            ground_truth=dataset.ground_truth[image_index],
            split_index=split_index,
            image_index=image_index,
        )
        for image_index, image_ref in enumerate(dataset.images)
    ]


def _filter_classes(record: ImageRecord, class_indices: Sequence[int]) -> ImageRecord:
    keep_mask = np.isin(record.ground_truth.classes, class_indices)
    return replace(record, ground_truth=record.ground_truth.select_instances(keep_mask))


def _build_detector_mapper(cfg: CfgNode, pools: Sequence[Pool]) -> DetectorMapper:
    augmentations = build_augmentation(cfg, is_train=True)
    if cfg.INPUT.CROP.ENABLED:
        augmentations.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
    return DetectorMapper(
        pools=pools,
        top_k=cfg.PROPOSALS.TOP_K,
        augmentations=augmentations,
        foreground_iou=cfg.MODEL.ROI_HEADS.IOU_THRESHOLDS[-1],
    )


def _map_with_stage_name(mapper: Mapper, stage_name: str, record: ImageRecord) -> dict[str, Any]:
    return {**mapper(record), "stage": stage_name}
