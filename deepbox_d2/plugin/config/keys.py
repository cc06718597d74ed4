"""Accessing a config by dotted keys, and recording where its values came from."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

_SOURCES_ATTRIBUTE = "_value_sources"  # in the root node's `__dict__`, which is cloned and pickled, but not dumped


@dataclass(frozen=True)
class ValueSources:
    """Where the values of a loaded config came from, by dotted key.

    Attributes:
        file_path: The resolved path of the config file.
        file_values: The value of every key after the config file was merged into the defaults.
        override_values: The values from the command line, or from `overrides` in the Python API.
        user_file_keys: The keys in the config file and its _BASE_ files, except in the shipped ones.
        pending_keys: The keys that must take effect: the overrides, and those that no config file uses itself. The
            value is whether the key changed an inherited value.
    """

    file_path: Path | None = None
    file_values: Mapping[str, Any] = field(default_factory=dict)
    override_values: Mapping[str, Any] = field(default_factory=dict)
    user_file_keys: frozenset[str] = frozenset()
    pending_keys: Mapping[str, bool] = field(default_factory=dict)

    @property
    def values(self) -> dict[str, Any]:
        """The value of every key as the user set it, before any was resolved."""
        return {**self.file_values, **self.override_values}


def get_value_sources(cfg: CfgNode) -> ValueSources:
    """Return the sources that `load_config` recorded in `cfg`. They are empty for a config that it did not load."""
    return vars(cfg).get(_SOURCES_ATTRIBUTE, ValueSources())


def set_value_sources(cfg: CfgNode, sources: ValueSources) -> None:
    """Record `sources` in `cfg` and in its future clones."""
    vars(cfg)[_SOURCES_ATTRIBUTE] = sources


def flatten_config(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaf values of `node` by dotted key, each key starting with `prefix`."""
    values = {}
    for name, value in node.items():
        if isinstance(value, Mapping):
            values.update(flatten_config(value, f"{prefix}{name}."))
        else:
            values[f"{prefix}{name}"] = value
    return values


def set_config_value(cfg: CfgNode, key: str, value: Any) -> None:
    """Set the dotted `key` of `cfg`, which must not be frozen, to `value`."""
    *node_names, name = key.split(".")
    node = cfg
    for node_name in node_names:
        node = node[node_name]
    setattr(node, name, value)


def convert_to_json_value(value: Any) -> Any:
    """Replace the tuples in `value` with lists: a config has both, and they never compare equal."""
    return json.loads(json.dumps(value))


def matches_key(key: str, prefixes: Iterable[str]) -> bool:
    """Return whether the dotted `key` is one of `prefixes`, or is below one of them."""
    return f"{key}.".startswith(tuple(f"{prefix}." for prefix in prefixes))
