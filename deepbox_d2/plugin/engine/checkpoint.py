"""Checkpoints in Detectron2's layout, with the metadata that is needed to rebuild their model."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...errors import InputError, check_version, wrap_parse_errors
from ...files import PathLike, write_atomically, write_text
from ...models.model_card import ModelCard
from ...weights import load_state_dict_strictly
from ..config.components import has_detector, has_rpn
from ..config.defaults import DETECTOR_STAGE
from ..modeling.reranker_registry import list_stage_directory_names
from .output_directory import CONFIG_FILE_NAME
from .trained_config import TrainedConfig

logger = logging.getLogger(__name__)

CHECKPOINT_VERSION = 2  # adds "config" and "data_digests"
TAG_FILE_NAME = "last_checkpoint"
_METADATA_KEY = "deepbox"
_DEFAULT_DETECTOR = "DeepBoxRCNN"  # of checkpoints that do not record their meta-architecture


@dataclass(frozen=True, kw_only=True)
class CheckpointMetadata:
    """The "deepbox" entry of a checkpoint.

    Attributes:
        classes: The class names, in the order of the detector's outputs.
        category_ids: The category id of each class in the first training dataset.
        reranker_card: The reranker's model card, or None without a reranker. It is stored as "reranker".
        detector: The detector's MODEL.META_ARCHITECTURE, or None if it is not recorded or there is no detector.
        stage: The name of the training stage that wrote the checkpoint.
        images_per_batch: That stage's batch size over all ranks.
        config: The config of the training run; None in version 1.
        data_digests: The result of `compute_data_digests` for the training datasets; None in version 1.
        version: The version of the checkpoint format.
        extra: Stored keys that this release does not know. `to_dict` writes them back.
    """

    classes: list[str]
    category_ids: list[int]
    reranker_card: ModelCard | None
    detector: str | None
    stage: str
    images_per_batch: int
    config: TrainedConfig | None = None
    data_digests: dict[str, str] | None = None
    version: int = CHECKPOINT_VERSION
    extra: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], source: object) -> "CheckpointMetadata":
        """Parse stored metadata.

        Args:
            stored: The result of `to_dict`.
            source: The file name for error messages.
        """
        fields = dict(stored)
        version = fields.pop("version")
        check_version(source, "checkpoint", version, CHECKPOINT_VERSION)
        stored_card = fields.pop("reranker")
        stored_config = fields.pop("config", None)
        return cls(
            classes=fields.pop("classes"),
            category_ids=fields.pop("category_ids"),
            reranker_card=None if stored_card is None else ModelCard.from_dict(stored_card, str(source)),
            detector=fields.pop("detector", None),
            stage=fields.pop("stage"),
            images_per_batch=fields.pop("images_per_batch"),
            config=None if stored_config is None else TrainedConfig(**stored_config),
            data_digests=fields.pop("data_digests", None),
            version=version,
            extra=fields,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which has only the built-in types that `weights_only` loading accepts."""
        stored = {
            **self.extra,
            "classes": self.classes,
            "category_ids": self.category_ids,
            "reranker": None if self.reranker_card is None else self.reranker_card.to_dict(),
            "stage": self.stage,
            "images_per_batch": self.images_per_batch,
            "version": self.version,
        }
        if self.detector is not None:
            stored["detector"] = self.detector
        if self.config is not None:
            stored["config"] = asdict(self.config)
        if self.data_digests is not None:
            stored["data_digests"] = self.data_digests
        return stored


@dataclass(frozen=True)
class Checkpoint:
    """A parsed checkpoint file. Its tensors are memory-mapped.

    Attributes:
        iteration_count: The number of iterations that its stage had completed.
        model_state: The state dict of the whole model.
        trainer_state: The optimizer and scheduler state, or None if it was removed from the file.
    """

    path: Path
    metadata: CheckpointMetadata
    iteration_count: int
    model_state: dict[str, Tensor]
    trainer_state: dict[str, Any] | None

    @classmethod
    def read(cls, path: PathLike) -> "Checkpoint":
        """Read the checkpoint at `path` without executing code from it."""
        description = "a deepbox_d2 checkpoint (a reranker's .safetensors file belongs in MODEL.DEEPBOX.WEIGHTS)"
        with wrap_parse_errors(path, description):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
            return cls(
                path=Path(path),
                metadata=CheckpointMetadata.from_dict(content[_METADATA_KEY], path),
                iteration_count=content["iteration"] + 1,
                model_state=content["model"],
                trainer_state=content.get("trainer"),
            )

    @property
    def has_detector(self) -> bool:
        """Whether the checkpoint holds a detector's weights, and not only a reranker's."""
        return self.metadata.stage == DETECTOR_STAGE

    def read_trained_config(self) -> TrainedConfig | None:
        """Return the training run's config. For version 1, that is the run's config.yaml, or None without one."""
        if self.metadata.config is not None:
            return self.metadata.config
        directory = self.path.resolve().parent
        if directory.name in list_stage_directory_names():
            directory = directory.parent
        return TrainedConfig.read_dump(directory / CONFIG_FILE_NAME)

    def load_detector(self, model: nn.Module, cfg: CfgNode) -> None:
        """Strictly load every submodule of `model` except its reranker.

        Args:
            model: The meta-architecture.
            cfg: The config that `model` was built from.
        """
        detector_modules = nn.ModuleDict()
        for name, module in model.named_children():
            if name != "proposal_generator" or has_rpn(cfg):
                detector_modules[name] = module
        detector_state = {
            key: tensor for key, tensor in self.model_state.items() if key.partition(".")[0] in detector_modules
        }
        load_state_dict_strictly(detector_modules, detector_state, self.path)

        # R-CNN and Fast R-CNN have the same parameters, so strict loading cannot distinguish them.
        stored_architecture = self.metadata.detector or _DEFAULT_DETECTOR
        if has_detector(cfg) and stored_architecture != cfg.MODEL.META_ARCHITECTURE:
            raise InputError(
                f"{self.path} holds a {stored_architecture}, but the config builds a {cfg.MODEL.META_ARCHITECTURE}"
            )


class DeepBoxCheckpointer(DetectionCheckpointer):
    """A `DetectionCheckpointer` that saves atomically, loads strictly, and executes no code from a checkpoint.

    Args:
        model: The model to save and load.
        save_dir: The directory for checkpoints.
        metadata: The metadata to store in each checkpoint.
        trainer: The trainer whose optimizer and scheduler state is saved and loaded.
    """

    def __init__(self, model: nn.Module, save_dir: PathLike, *, metadata: CheckpointMetadata, trainer: Any) -> None:
        super().__init__(model, str(save_dir), trainer=trainer)
        self.logger = logger
        self.metadata = metadata

    def save(self, name: str, **kwargs: Any) -> None:
        """On the main process, write `name`.pth. `kwargs` are further entries, and must include "iteration"."""
        if not self.save_to_disk:
            return
        content = {"model": self.model.state_dict()}
        for key, checkpointable in self.checkpointables.items():
            content[key] = checkpointable.state_dict()
        content.update(kwargs)
        content[_METADATA_KEY] = self.metadata.to_dict()

        path = Path(self.save_dir, f"{name}.pth")
        logger.info("Saving %s", path)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(content, file)
        self.tag_last_checkpoint(path.name)

    def tag_last_checkpoint(self, last_filename_basename: str) -> None:
        write_text(Path(self.save_dir, TAG_FILE_NAME), last_filename_basename)

    def _load_file(self, filename: str) -> dict[str, Any]:
        checkpoint = Checkpoint.read(filename)
        if checkpoint.trainer_state is None:  # the base class would silently keep a new optimizer
            raise InputError(f'{filename}: has no "trainer" entry with the optimizer state, so it cannot be resumed')
        return {"model": checkpoint.model_state, "trainer": checkpoint.trainer_state, "source": filename}

    def _load_model(self, checkpoint: dict[str, Any]) -> None:
        load_state_dict_strictly(self.model, checkpoint.pop("model"), checkpoint.pop("source"))
