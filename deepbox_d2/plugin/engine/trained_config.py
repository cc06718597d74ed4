"""The config that a checkpoint was trained with, and which keys a later config changes on purpose."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode

from ...errors import wrap_parse_errors
from ..config.defaults import CHECKSUMS_KEY
from ..config.files import DUMP_ONLY_KEY
from ..config.keys import convert_to_json_value, flatten_config, get_value_sources, matches_key

# Keys that affect neither the weights nor their outputs. They are not recorded.
_UNRECORDED_KEYS = (
    CHECKSUMS_KEY,
    "OUTPUT_DIR",
    "CUDNN_BENCHMARK",
    "VIS_PERIOD",
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
    "DATALOADER.NUM_WORKERS",
    "DATASETS.TEST",
    "DATASETS.CUSTOM.TEST_JSON",
    "DATASETS.CUSTOM.TEST_IMAGES",
    "DATASETS.PROPOSAL_FILES_TEST",
    "DATASETS.PROPOSAL_IDS_TEST",
    "PROPOSALS.CACHE_DIR",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.MAX_CHECKPOINTS",
    "TEST.EVAL_PERIOD",
    "TEST.UNSEEN_ONLY",
)
# Keys that only inference reads.
DETECTOR_TEST_KEYS = (
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
    "MODEL.ROI_HEADS.NMS_THRESH_TEST",
    "MODEL.RPN.PRE_NMS_TOPK_TEST",
    "MODEL.RPN.POST_NMS_TOPK_TEST",
    "TEST.DETECTIONS_PER_IMAGE",
)
RERANKER_TEST_KEYS = ("MODEL.DEEPBOX.TEST_SCALES", "MODEL.DEEPBOX.TEST_MAX_SIZE", "MODEL.DEEPBOX.PLUS.TEST_SIZES")
# Keys that a user sets by combining MODEL.WEIGHTS with another shipped config, such as baselines/edgebox_2000.yaml.
_PROPOSAL_KEYS = ("PROPOSALS", "MODEL.PROPOSAL_GENERATOR.NAME")
_TRAIN_SIZE_KEYS = {"INPUT.MIN_SIZE_TEST": "INPUT.MIN_SIZE_TRAIN", "INPUT.MAX_SIZE_TEST": "INPUT.MAX_SIZE_TRAIN"}


@dataclass(frozen=True)
class TrainedConfig:
    """The config of a training run, as JSON values by dotted key.

    Attributes:
        values: The resolved values.
        file_values: The values of the config file, before the overrides; None if they are unknown.
        file_name: That file's name with its directory's name; None if it is unknown.
    """

    values: dict[str, Any]
    file_values: dict[str, Any] | None = None
    file_name: str | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "TrainedConfig":
        """Record the resolved config `cfg`."""
        file_values = _select_recorded_values(get_value_sources(cfg).file_values)
        return cls(_select_recorded_values(flatten_config(cfg)), file_values or None, _get_file_name(cfg))

    @classmethod
    def read_dump(cls, path: Path) -> "TrainedConfig | None":
        """Read a training run's config.yaml, or return None if `path` is missing or is not a complete config."""
        if not path.is_file():
            return None
        with wrap_parse_errors(path, "the config of a training run"):
            content = yaml.safe_load(path.read_bytes())
            values = flatten_config(content) if isinstance(content, dict) else {}
            return cls(_select_recorded_values(values)) if DUMP_ONLY_KEY in values else None

    def find_changed_values(self, cfg: CfgNode) -> dict[str, Any]:
        """Return the values of `cfg` that differ from the trained ones. A key that only one of them has is skipped."""
        values = _select_recorded_values(flatten_config(cfg))
        return {key: value for key, value in values.items() if value != self.values.get(key, value)}

    def format_change(self, key: str, value: Any) -> str:
        """Describe an entry of `find_changed_values`, for an error message."""
        return f"{key} is {value!r}, but was {self.values[key]!r}"

    def is_set_on_purpose(self, cfg: CfgNode, key: str, value: Any) -> bool:
        """Return whether the user chose a changed value, as opposed to omitting a setting of the training run.

        Args:
            cfg: The result of `load_config`.
            key: A key of `find_changed_values`.
            value: Its value in `cfg`.
        """
        sources = get_value_sources(cfg)
        if key in sources.override_values or value != convert_to_json_value(sources.file_values.get(key)):
            return True
        is_in_user_file = key in sources.user_file_keys
        selects_other_proposals = matches_key(key, _PROPOSAL_KEYS) and bool(cfg.MODEL.WEIGHTS)
        if self.file_values is None:
            return selects_other_proposals or (is_in_user_file and self._is_plausible_edit(cfg, key))
        if value == self.file_values.get(key):  # the training run overrode this same value
            return False
        return is_in_user_file or selects_other_proposals or _get_file_name(cfg) == self.file_name

    def _is_plausible_edit(self, cfg: CfgNode, key: str) -> bool:
        """Without `file_values`, distinguish an edit of the user's file from a value that training overrode."""
        if key in _TRAIN_SIZE_KEYS:
            train_size_key = _TRAIN_SIZE_KEYS[key]
            is_in_user_file = train_size_key in get_value_sources(cfg).user_file_keys
            return not (is_in_user_file and train_size_key in self.find_changed_values(cfg))
        return matches_key(key, [*DETECTOR_TEST_KEYS, *RERANKER_TEST_KEYS, *_PROPOSAL_KEYS, "SOLVER.MAX_ITER"])


def _get_file_name(cfg: CfgNode) -> str | None:
    path = get_value_sources(cfg).file_path
    return None if path is None else f"{path.parent.name}/{path.name}"


def _select_recorded_values(values: Mapping[str, Any]) -> dict[str, Any]:
    recorded_values = {key: value for key, value in values.items() if not matches_key(key, _UNRECORDED_KEYS)}
    return convert_to_json_value(recorded_values)
