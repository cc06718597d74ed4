"""Loading and dumping a config."""

from collections.abc import Sequence

from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager

from ...errors import InputError
from ...files import PathLike
from ...models.device import select_device
from .custom_datasets import resolve_custom_datasets
from .defaults import CHECKSUMS_KEY, add_deepbox_config
from .files import ConfigLayer, compute_checksum, find_config, read_config_layers
from .keys import ValueSources, flatten_config, get_value_sources, set_value_sources
from .unused_keys import select_unused_keys
from .validate import validate_config


def load_config(path: PathLike, overrides: Sequence[object] = (), weights: PathLike | None = None) -> CfgNode:
    """Parse and validate a config, select its device and register its DATASETS.CUSTOM.

    Args:
        path: A config file, or the name of a shipped config.
        overrides: Alternating keys and values, as on the command line.
        weights: A checkpoint that overrides MODEL.WEIGHTS.

    Returns:
        The config, not frozen: the engine still resolves the keys that depend on weights and datasets.
    """
    PathManager.set_logging(False)  # some iopath releases print a traceback when their telemetry is not installed
    if len(overrides) % 2:
        raise InputError(f"The command line: expected KEY VALUE pairs; got {list(overrides)}")
    config_path = find_config(path)
    file_layers = read_config_layers(str(config_path))
    override_layer = ConfigLayer("The command line", dict(zip(map(str, overrides[::2]), overrides[1::2], strict=True)))

    cfg = get_cfg()
    add_deepbox_config(cfg)
    pending_keys: dict[str, bool] = {}
    for layer in file_layers:
        _merge_layer(cfg, layer, pending_keys)
        pending_keys = {key: pending_keys[key] for key in select_unused_keys(cfg, pending_keys)}
    file_values = flatten_config(cfg)
    override_values = _merge_layer(cfg, override_layer, pending_keys)
    sources = ValueSources(
        file_path=config_path.resolve(),
        file_values=file_values,
        override_values=override_values,
        user_file_keys=frozenset(key for layer in file_layers if not layer.is_shipped for key in layer.values),
        pending_keys=pending_keys,
    )
    set_value_sources(cfg, sources)

    layer_indices = dict.fromkeys(file_values, -1)
    for layer_index, layer in enumerate([*file_layers, override_layer]):
        layer_indices.update(dict.fromkeys(layer.values, layer_index))
    resolve_custom_datasets(cfg, layer_indices)
    cfg.MODEL.WEIGHTS = str(weights or cfg.MODEL.WEIGHTS)
    validate_config(cfg)
    cfg.MODEL.DEVICE = str(select_device(cfg.MODEL.DEVICE))
    return cfg


def _merge_layer(cfg: CfgNode, layer: ConfigLayer, pending_keys: dict[str, bool]) -> dict[str, object]:
    """Merge `layer` into `cfg`, add the keys that a user chose to `pending_keys`, and return the parsed values."""
    inherited_values = flatten_config(cfg)
    values = layer.merge_into(cfg)
    for key, value in values.items():
        if not layer.is_generated:
            pending_keys[key] = pending_keys.get(key, False) or value != inherited_values.get(key)
    return values


def dump_config(cfg: CfgNode) -> str:
    """Serialize a config, so that `load_config` reproduces it and can tell which values were edited afterwards.

    Args:
        cfg: A loaded or resolved config. It is not modified.

    Returns:
        YAML with every key, and with MODEL.DEVICE as the user set it.
    """
    sources = get_value_sources(cfg)
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.DEVICE = sources.values.get("MODEL.DEVICE", cfg.MODEL.DEVICE)
    cfg[CHECKSUMS_KEY] = " ".join(compute_checksum(key, value) for key, value in flatten_config(cfg).items())
    return cfg.dump()


def set_class_count(cfg: CfgNode, class_count: int, source: object) -> None:
    """Set MODEL.ROI_HEADS.NUM_CLASSES, or raise `InputError` if the user set it to a different value.

    Args:
        cfg: A config that is not frozen yet.
        class_count: The number of classes in `source`.
        source: The dataset or checkpoint that defines the classes, for the error message.
    """
    configured_count = cfg.MODEL.ROI_HEADS.NUM_CLASSES
    default_count = get_cfg().MODEL.ROI_HEADS.NUM_CLASSES
    if configured_count not in (class_count, default_count):
        raise InputError(
            f"MODEL.ROI_HEADS.NUM_CLASSES is {configured_count}, but {source} has {class_count} classes. "
            "Leave it unset."
        )
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = class_count
