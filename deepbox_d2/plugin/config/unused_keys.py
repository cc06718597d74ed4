"""Rejecting the keys that the user set and that would have no effect.

A key that a file sets is accepted if that file, or one that inherits from it, uses the key. A config may therefore
disable a component of its base. Every other key must take effect in the final config.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from detectron2.config import CfgNode

from ..modeling.reranker_registry import get_reranker_specs
from .key_usage import list_key_groups, list_used_keys
from .keys import (
    convert_to_json_value,
    flatten_config,
    get_value_sources,
    matches_key,
    set_config_value,
    set_value_sources,
)

_RERANKER_NODE = "MODEL.DEEPBOX"
_RERANKER_SELECTOR_KEYS = ("MODEL.PROPOSAL_GENERATOR.NAME", "MODEL.DEEPBOX.WEIGHTS")
# Whether these take effect depends on the command and on the weights, which `load_config` does not know.
_DEFERRED_KEYS = (
    _RERANKER_NODE,
    "PROPOSALS",
    "SOLVER.STAGES",
    "DATASETS.PROPOSAL_FORMAT",
    "DATASETS.PROPOSAL_IDS_TEST",
)
_INITIAL_WEIGHTS_KEYS = ("MODEL.INIT_WEIGHTS", "MODEL.DEEPBOX.INIT_WEIGHTS")
_EMPTY_VALUES: tuple[object, ...] = ("", (), [])
_UNSPECIFIC_NAMES = ("ENABLED", "NAME", "SIZE", "SEED", "ALPHA", "MAX_SIZE")  # equal names with unrelated meanings
# The keys to suggest for a stock key. Keys with the same last name are suggested without an entry.
_REPLACEMENT_KEYS = {
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN": ("PROPOSALS.POOL_SIZE", "PROPOSALS.TOP_K"),
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST": ("PROPOSALS.POOL_SIZE", "PROPOSALS.TOP_K"),
    "MODEL.PROPOSAL_GENERATOR.MIN_SIZE": ("PROPOSALS.EDGEBOXES.MIN_BOX_AREA", "PROPOSALS.SELECTIVE_SEARCH.MIN_SIDE"),
    "MODEL.ROI_BOX_HEAD.NUM_FC": ("MODEL.ROI_BOX_HEAD.FC_DIM",),
    "PROPOSALS.POOL_SIZE": ("PROPOSALS.TOP_K",),
}


def select_unused_keys(cfg: CfgNode, keys: Iterable[str]) -> list[str]:
    """Return those of the dotted `keys` that a config file with the values of `cfg` is not known to use."""
    used_keys = list_used_keys(cfg)
    if cfg.MODEL.DEEPBOX.WEIGHTS:  # the weights determine the kind and the architecture
        used_keys = [key for key in used_keys if not matches_key(key, [_RERANKER_NODE])]
    return [key for key in keys if not matches_key(key, used_keys)]


def mark_keys_as_used(cfg: CfgNode, used_keys: Sequence[str]) -> None:
    """Accept the dotted keys and nodes in `used_keys`, which a command reads whatever the components of `cfg`."""
    sources = get_value_sources(cfg)
    pending_keys = {key: value for key, value in sources.pending_keys.items() if not matches_key(key, used_keys)}
    set_value_sources(cfg, replace(sources, pending_keys=pending_keys))


def find_unusable_key_errors(cfg: CfgNode) -> Iterator[str]:
    """Yield a message for each key that no command could use with `cfg`, whose weights are not read yet."""
    return _find_errors(cfg, [*_DEFERRED_KEYS, *list_used_keys(cfg), *_list_original_training_keys(cfg)])


def find_training_key_errors(cfg: CfgNode) -> Iterator[str]:
    """Yield a message for each key that training with the resolved config `cfg` ignores."""
    yield from _find_errors(cfg, list_used_keys(cfg))
    yield from _find_overwritten_key_errors(cfg)


def find_inference_key_errors(cfg: CfgNode, trained_values: Mapping[str, Any] | None) -> Iterator[str]:
    """Yield a message for each key that inference ignores, unless the command that trained the weights can have it.

    Args:
        cfg: The resolved config.
        trained_values: The config of the checkpoint's run, by dotted key. None without a checkpoint.
    """
    sources = get_value_sources(cfg)
    user_values = sources.values
    accepted_keys = list_used_keys(cfg)
    accepted_keys += [key for key in _list_original_training_keys(cfg) if not _is_test_time_key(key)]
    accepted_keys += [key for key, value in (trained_values or {}).items() if _is_equal(value, user_values.get(key))]
    if sources.override_values.keys() & _RERANKER_SELECTOR_KEYS:  # the file's keys describe the replaced reranker
        accepted_keys += [key for key in sources.pending_keys if key not in sources.override_values]
    yield from _find_errors(cfg, accepted_keys)

    if not cfg.MODEL.DEEPBOX.WEIGHTS:
        yield from _find_overwritten_key_errors(cfg)
    for key in _INITIAL_WEIGHTS_KEYS:
        value = sources.override_values.get(key)
        if value and trained_values is not None and value != trained_values.get(key):
            yield (
                f"{key} ({value}) would have no effect without training, and the checkpoint was not trained from it: "
                f"use {key.replace('INIT_', '')}"
            )


def _list_original_training_keys(cfg: CfgNode) -> list[str]:
    """List the keys that were used in training, if `cfg` replaces the reranker or the pool, or omits the detector."""
    sources = get_value_sources(cfg)
    if not sources.file_values:
        return []
    cfg = cfg.clone()
    cfg.defrost()
    for key in ("MODEL.META_ARCHITECTURE", "MODEL.PROPOSAL_GENERATOR.NAME", "MODEL.DEEPBOX.KIND"):
        set_config_value(cfg, key, sources.file_values[key])
    cfg.MODEL.DEEPBOX.KIND = sources.override_values.get("MODEL.DEEPBOX.KIND", cfg.MODEL.DEEPBOX.KIND)
    cfg.MODEL.DEEPBOX.WEIGHTS = ""
    cfg.DATASETS.PROPOSAL_FILES_TEST = ()  # `Detector` runs the proposer
    return list_used_keys(cfg)


def _find_errors(cfg: CfgNode, accepted_keys: Sequence[str]) -> Iterator[str]:
    sources = get_value_sources(cfg)
    user_values = sources.values
    for key, is_changed in sources.pending_keys.items():
        value = user_values[key]
        if matches_key(key, accepted_keys) or value in _EMPTY_VALUES:
            continue
        # A key that restates an inherited value is misleading only if another key gives another value in its place.
        replacements = _find_replacements(cfg, key)
        if replacements and all(_is_equal(value, other_value) for other_value in replacements.values()):
            continue
        if replacements:
            yield f"{key} ({value}) would have no effect: use {' or '.join(replacements)}"
        elif is_changed:
            yield f"{key} ({value}) would have no effect: {_describe_unmet_condition(cfg, key)}"


def _find_replacements(cfg: CfgNode, key: str) -> dict[str, Any]:
    """Return the keys, with their values, that `cfg` reads in place of `key`."""
    used_keys = list_used_keys(cfg)
    used_values = {other: value for other, value in flatten_config(cfg).items() if matches_key(other, used_keys)}
    candidates = [*_REPLACEMENT_KEYS.get(key, ())]
    for spec in get_reranker_specs():
        candidates += [kind_key for kind_key, others in spec.replaced_keys.items() if matches_key(key, others)]
    if used_values.keys().isdisjoint(candidates):
        name = key.rpartition(".")[2]
        candidates = [] if name in _UNSPECIFIC_NAMES else [other for other in used_values if other.endswith(f".{name}")]
    return {other: used_values[other] for other in candidates if other in used_values}


def _describe_unmet_condition(cfg: CfgNode, key: str) -> str:
    groups = [group for group in list_key_groups(cfg) if matches_key(key, group.keys)]
    if not groups:
        return "no component of deepbox_d2 uses it"
    # Conditions are ordered from general to specific, so the group that meets the most leading ones is the closest.
    conditions = max((group.conditions for group in groups), key=lambda conditions: [*conditions.values()])
    condition_key = next(name for name, is_met in conditions.items() if not is_met)
    return f"it is not used when {condition_key} is {flatten_config(cfg)[condition_key]!r}"


def _find_overwritten_key_errors(cfg: CfgNode) -> Iterator[str]:
    sources = get_value_sources(cfg)
    user_values = sources.values
    values = flatten_config(cfg)
    for key in sources.pending_keys:
        if matches_key(key, [_RERANKER_NODE]) and not _is_equal(user_values[key], values.get(key)):
            message = (
                f"{key} ({user_values[key]}) would have no effect: the reranker's weights set it to {values.get(key)}"
            )
            test_key = key.replace(".TRAIN_", ".TEST_")
            yield f"{message}; for inference, use {test_key}" if test_key != key and test_key in values else message


def _is_test_time_key(key: str) -> bool:
    """Return whether `key` follows Detectron2's naming convention for a setting of inference."""
    return "TEST" in key.replace("_", ".").split(".")


def _is_equal(first_value: Any, second_value: Any) -> bool:
    """Compare config values, of which a list and a tuple are interchangeable."""
    return convert_to_json_value(first_value) == convert_to_json_value(second_value)
