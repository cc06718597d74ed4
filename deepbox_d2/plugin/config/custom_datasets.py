"""DATASETS.CUSTOM: registering its files, and its precedence over DATASETS.TRAIN and DATASETS.TEST."""

from collections.abc import Mapping

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances

from ...errors import InputError

_DATASET_NAMES = {"TRAIN": "custom_train", "TEST": "custom_test"}


def resolve_custom_datasets(cfg: CfgNode, layer_indices: Mapping[str, int]) -> None:
    """Register the files of DATASETS.CUSTOM, and select the datasets of each split: the key that was set later wins.

    Args:
        cfg: A config that is not frozen yet.
        layer_indices: For each dotted key, the index of the last file or command line that set it, or -1.
    """
    for split in _DATASET_NAMES:
        _resolve_split(cfg, split, layer_indices)

    datasets_cfg = cfg.DATASETS
    if not datasets_cfg.CUSTOM.TRAIN_JSON or datasets_cfg.CUSTOM.TEST_JSON:
        return
    # An inherited test set has other classes than the custom training set.
    custom_index = layer_indices["DATASETS.CUSTOM.TRAIN_JSON"]
    if layer_indices["DATASETS.TEST"] < custom_index or _lists_custom_dataset(cfg, "TEST"):
        datasets_cfg.TEST = ()
    for name in ("PROPOSAL_FILES_TEST", "PROPOSAL_IDS_TEST"):
        if not datasets_cfg.TEST and layer_indices[f"DATASETS.{name}"] < custom_index:
            datasets_cfg[name] = ()


def _resolve_split(cfg: CfgNode, split: str, layer_indices: Mapping[str, int]) -> None:
    custom_cfg = cfg.DATASETS.CUSTOM
    json_key, images_key = f"{split}_JSON", f"{split}_IMAGES"
    if not custom_cfg[json_key] or not custom_cfg[images_key]:
        return

    name = _DATASET_NAMES[split]
    split_index = layer_indices[f"DATASETS.{split}"]
    custom_index = layer_indices[f"DATASETS.CUSTOM.{json_key}"]
    if split_index < custom_index:
        cfg.DATASETS[split] = (name,)

    if _lists_custom_dataset(cfg, split):
        DatasetCatalog.data.pop(name, None)
        MetadataCatalog.data.pop(name, None)
        register_coco_instances(name, {}, custom_cfg[json_key], custom_cfg[images_key])
    elif split_index > max(custom_index, layer_indices[f"DATASETS.CUSTOM.{images_key}"]):
        custom_cfg[json_key] = custom_cfg[images_key] = ""
    else:
        raise InputError(
            f"DATASETS.{split} ({cfg.DATASETS[split]}) and DATASETS.CUSTOM.{json_key} ({custom_cfg[json_key]}) both "
            f"select the {split.lower()} datasets. Set only one, or add {name!r} to DATASETS.{split}."
        )


def _lists_custom_dataset(cfg: CfgNode, split: str) -> bool:
    """Return whether DATASETS.<split> names the split's custom dataset, or a slice of it."""
    return any(name.partition("[")[0] == _DATASET_NAMES[split] for name in cfg.DATASETS[split])
