"""Finding, reading and merging config files."""

import json
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager

from ...errors import InputError, find_duplicates, wrap_parse_errors
from ...files import PathLike
from .defaults import CHECKSUMS_KEY
from .keys import flatten_config

_BASE_KEY = "_BASE_"
DUMP_ONLY_KEY = "GLOBAL.HACK"  # every dumped config has this stock key, and no handwritten one does
_INTEGER_PATTERN = re.compile(r"[+-]?\d+")

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
# In a checkout without symbolic links, the package's "configs" is a text file.
_CONFIG_PARENT = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "configs").is_dir() else _PACKAGE_DIRECTORY.parent
_SHIPPED_CONFIG_DIRECTORY = (_CONFIG_PARENT / "configs").resolve()

# The keys that Detectron2's main branch has and v0.6 lacks, with the defaults that reproduce v0.6.
_MAIN_BRANCH_DEFAULTS = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}
# Keys without effect that have their default in the config of every run. Another value in a dump is an edit.
_ALWAYS_CHECKED_KEYS = (
    "DATALOADER.SAMPLER_TRAIN",
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST",
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN",
    "MODEL.KEYPOINT_ON",
    "MODEL.MASK_ON",
    "MODEL.PROPOSAL_GENERATOR.MIN_SIZE",
    "TEST.AUG.ENABLED",
)


@dataclass(frozen=True)
class ConfigLayer:
    """Values that are merged into a config together: those of one file, or of the command line.

    Attributes:
        source: The file name for error messages.
        values: The values as they were written, by dotted key.
        is_shipped: Whether the file is in the directory of the shipped configs.
        is_generated: Whether a program dumped the values, as opposed to a user choosing them.
    """

    source: str
    values: Mapping[str, Any]
    is_shipped: bool = False
    is_generated: bool = False

    def merge_into(self, cfg: CfgNode) -> dict[str, Any]:
        """Write the values into `cfg`, and return them as they were parsed. An integer is valid for a float key."""
        merged_values = {}
        for key, value in self.values.items():
            *node_names, name = key.split(".")
            with wrap_parse_errors(self.source, "config keys and values"):
                node = cfg
                for node_name in node_names:
                    node = node.get(node_name, CfgNode())
                if node.is_new_allowed():
                    node.setdefault(name, None)
                if name not in node:
                    self._check_missing_key(key, value)
                    continue
                if isinstance(node[name], float) and _INTEGER_PATTERN.fullmatch(str(value)):
                    value = float(value)
                cfg.merge_from_list([key, value])
            merged_values[key] = node[name]
        return merged_values

    def _check_missing_key(self, key: str, value: Any) -> None:
        if key not in _MAIN_BRANCH_DEFAULTS:
            raise InputError(f"{self.source}: {key} is not a config key")
        if value != _MAIN_BRANCH_DEFAULTS[key]:
            raise InputError(f"{self.source}: {key} ({value}) needs Detectron2's main branch; v0.6 lacks this key")


def find_config(name: PathLike) -> Path:
    """Locate a config file.

    Args:
        name: A path, or the name of a shipped config, such as "voc/rcnn.yaml". An existing path has priority.

    Returns:
        The path of the file.
    """
    if Path(name).exists():
        return Path(name)
    shipped_path = _SHIPPED_CONFIG_DIRECTORY / Path(name).as_posix().removeprefix("configs/")
    if shipped_path.is_file():
        return shipped_path
    raise InputError(f"{name}: no such config file, and none of that name in {_SHIPPED_CONFIG_DIRECTORY}")


def read_config_layers(path: str) -> list[ConfigLayer]:
    """Read a config file and its _BASE_ files, without executing code from them.

    Args:
        path: The config file.

    Returns:
        The layers in the order of merging. A dumped config has two: the dumped values, and later edits.
    """
    layers = []
    with wrap_parse_errors(path, "a config file"):
        values = _read_values(path)
        base_names = values.pop(_BASE_KEY, [])
        for base_name in [base_names] if isinstance(base_names, str) else base_names:
            base_path = os.path.join(os.path.dirname(path), os.path.expanduser(base_name))
            layers += read_config_layers(base_name if "://" in base_name else base_path)

        checksums = set(values.pop(CHECKSUMS_KEY, "").split())
        dumped_values = _select_dumped_values(values, checksums)

    if dumped_values:
        layers.append(ConfigLayer(path, dumped_values, is_generated=True))
    chosen_values = {key: value for key, value in values.items() if key not in dumped_values}
    is_shipped = Path(path).resolve().is_relative_to(_SHIPPED_CONFIG_DIRECTORY)
    return [*layers, ConfigLayer(path, chosen_values, is_shipped)]


def compute_checksum(key: str, value: Any) -> str:
    """Return the entry of VALUE_CHECKSUMS for a dotted `key` and its `value`."""
    return f"{zlib.crc32(json.dumps([key, value]).encode()):08x}"


def _select_dumped_values(values: Mapping[str, Any], checksums: set[str]) -> dict[str, Any]:
    """Return the values of a file that a program dumped and that are not known to be edited."""
    if checksums:
        return {key: value for key, value in values.items() if compute_checksum(key, value) in checksums}
    if DUMP_ONLY_KEY not in values:
        return {}
    defaults = flatten_config(get_cfg())
    return {key: value for key, value in values.items() if key not in _ALWAYS_CHECKED_KEYS or value == defaults[key]}


def _read_values(path: str) -> dict[str, Any]:
    with PathManager.open(path, "rb") as file:
        content = yaml.load(file, _UniqueKeyLoader)
    if content is None:
        raise InputError(f"{path}: is empty; expected config keys, or a _BASE_ that names another config file")
    if not isinstance(content, dict):
        raise InputError(f"{path}: contains a {type(content).__name__}; expected a mapping of config keys")
    return flatten_config(content)


class _UniqueKeyLoader(yaml.SafeLoader):
    """A `SafeLoader` that rejects a duplicate key. The base class discards its earlier value, even a whole node."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        if duplicate_names := find_duplicates(name_node.value for name_node, _ in node.value):
            raise InputError(
                f"{node.start_mark.name}: {duplicate_names[0]} occurs more than once in the mapping that starts "
                f"on line {node.start_mark.line + 1}. Merge its entries."
            )
        return super().construct_mapping(node, deep)
