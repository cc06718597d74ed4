"""The training specification of a reranker kind, and the registry of specifications.

To add a kind, list its model class in `models/registry.py` and add a module to `modeling/rerankers/` that defines a
`RerankerSpec` subclass with the `register_reranker_spec` decorator.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from detectron2.config import CfgNode

from ...errors import InputError
from ...models.registry import RERANKER_CLASSES
from ...models.reranker import Reranker
from ...training.criterion import Criterion
from ..config.keys import matches_key
from ..data.mapper_utils import Mapper
from ..data.proposal_pools import Pool


@dataclass(frozen=True, kw_only=True)
class StageSpec:
    """One training stage of a reranker. Several kinds may share a stage.

    Attributes:
        name: The stage's key in SOLVER.STAGES.
        directory_name: The subdirectory of OUTPUT_DIR for its checkpoints. The last stage of a run uses OUTPUT_DIR.
        default_schedule: The defaults of SOLVER.STAGES.<name>. ITERS, STEPS and LR_FACTOR are required. BATCH_FACTOR
            and SOLVER, a dict that overrides keys of the run's SOLVER node, are optional.
        build_mapper: Takes the config and the pool of each training dataset. The mapper's output is described in
            `DeepBoxProposalGenerator.forward`.
        build_criterion: Takes the config. The criterion computes the losses of the network on a `TrainingBatch`.
        proposer_name: The proposer of the training boxes, for the model card. None means that of the pool.
        config_keys: The dotted keys and nodes that only the mapper and the criterion read.
    """

    name: str
    directory_name: str
    default_schedule: dict[str, Any]
    build_mapper: Callable[[CfgNode, Sequence[Pool]], Mapper]
    build_criterion: Callable[[CfgNode], Criterion]
    proposer_name: str | None = None
    config_keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class InitialWeights:
    """The weights that a reranker's training starts from.

    Attributes:
        card_fields: The entries that describe them in the new model card: "initialisation" and, if they are known,
            "earlier_classes".
        load_into: Copies them into a newly built network. The default keeps the network's own initialization.
    """

    card_fields: dict[str, Any]
    load_into: Callable[[Any], None] = lambda network: None


class RerankerSpec(ABC):
    """How the plugin configures, builds and trains one kind of reranker.

    Attributes:
        kind: The `kind` of the model class, which is also the value of MODEL.DEEPBOX.KIND.
        stages: The training stages, in order. A stage is skipped if its ITERS is 0.
        training_keys: The dotted keys that only affect training, in every stage.
        initialization_keys: Those that only affect training without MODEL.DEEPBOX.INIT_WEIGHTS.
        replaced_keys: For a key of this kind, the keys and nodes of other components that a user may set by mistake.

    A key that the user sets is an error unless a component of the config uses it. A kind uses the keys that its
    `add_config` adds, and those in `training_keys`, `initialization_keys` and the `config_keys` of its enabled stages.
    """

    kind: ClassVar[str]
    stages: ClassVar[tuple[StageSpec, ...]]
    training_keys: ClassVar[tuple[str, ...]] = ()
    initialization_keys: ClassVar[tuple[str, ...]] = ()
    replaced_keys: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    @abstractmethod
    def add_config(self, cfg: CfgNode) -> None:
        """Add the kind's keys, with their defaults, below MODEL.DEEPBOX of `cfg`."""

    @abstractmethod
    def build_network(self, cfg: CfgNode) -> Reranker:
        """Build the network that `cfg` describes."""

    @abstractmethod
    def set_architecture_keys(self, cfg: CfgNode, architecture: Mapping[str, Any]) -> None:
        """Set the kind's keys so that `build_network` reproduces a stored network.

        Args:
            cfg: A config that is not frozen yet.
            architecture: The result of the stored network's `get_architecture`.
        """

    def find_config_errors(self, cfg: CfgNode) -> Iterable[str]:
        """Validate the kind's keys.

        It is called even if MODEL.DEEPBOX.KIND names another kind, because a weights file can change that key later.

        Args:
            cfg: The config to validate.

        Returns:
            A one-line message for each invalid value.
        """
        return ()

    def resolve_pretrained_weights(self, cfg: CfgNode) -> InitialWeights:
        """Select the initial weights of a run that does not set MODEL.DEEPBOX.INIT_WEIGHTS.

        Args:
            cfg: A config that is not frozen yet. Architecture keys may be set to match the weights.

        Returns:
            The initial weights; by default, the network's random initialization.
        """
        return InitialWeights({"initialisation": "random"})

    def adopt_initial_architecture(self, cfg: CfgNode, architecture: Mapping[str, Any]) -> None:  # noqa: B027
        """Set the keys that a fine-tuned network inherits from the `architecture` of MODEL.DEEPBOX.INIT_WEIGHTS."""

    def disable_pretrained_weights(self, cfg: CfgNode) -> None:  # noqa: B027
        """Change `cfg` so that `build_network` downloads no weights, because a weights file will replace them."""

    def get_backbone_lr_factor(self, cfg: CfgNode) -> float:
        """Return the learning rate multiplier for the parameters of the network's `TimmBackbone`, if it has one."""
        return 1.0

    def apply_architecture(self, cfg: CfgNode, architecture: Mapping[str, Any]) -> None:
        """Configure `cfg` to build a stored network of this kind, ready for loading its weights.

        Args:
            cfg: A config that is not frozen yet.
            architecture: The "architecture" entry of the network's model card.
        """
        cfg.MODEL.DEEPBOX.KIND = self.kind
        self.set_architecture_keys(cfg, architecture)
        self.disable_pretrained_weights(cfg)

    def is_selected(self, cfg: CfgNode) -> bool:
        """Return whether MODEL.DEEPBOX.KIND of `cfg` names this kind."""
        return self.kind == cfg.MODEL.DEEPBOX.KIND

    def list_network_keys(self) -> list[str]:
        """List the dotted keys that `add_config` adds, except for those that only affect training."""
        cfg = CfgNode({"MODEL": {"DEEPBOX": {}}})
        self.add_config(cfg)
        stage_keys = [key for stage in self.stages for key in stage.config_keys]
        excluded_keys = [*self.training_keys, *self.initialization_keys, *stage_keys]
        kind_keys = _list_keys(cfg.MODEL.DEEPBOX, "MODEL.DEEPBOX")
        return [key for key in kind_keys if not matches_key(key, excluded_keys)]

    def select_enabled_stages(self, cfg: CfgNode) -> list[StageSpec]:
        """Return the stages that have iterations in SOLVER.STAGES of `cfg`."""
        return [stage for stage in self.stages if cfg.SOLVER.STAGES[stage.name].ITERS > 0]

    def get_stage(self, stage_name: str) -> StageSpec:
        """Return the stage whose key in SOLVER.STAGES is `stage_name`."""
        for stage in self.stages:
            if stage.name == stage_name:
                return stage
        stage_names = ", ".join(stage.name for stage in self.stages)
        raise InputError(f"The reranker kind {self.kind} has no stage {stage_name!r}; its stages are {stage_names}")


def _list_keys(node: CfgNode, node_key: str) -> Iterator[str]:
    """Yield the dotted key of each value, and of each node that accepts any key, below `node`."""
    for name, value in node.items():
        if isinstance(value, CfgNode) and not value.is_new_allowed():
            yield from _list_keys(value, f"{node_key}.{name}")
        else:
            yield f"{node_key}.{name}"


RERANKER_SPECS: dict[str, RerankerSpec] = {}
SpecClass = TypeVar("SpecClass", bound=type[RerankerSpec])


def register_reranker_spec(spec_class: SpecClass) -> SpecClass:
    """Class decorator that registers an instance of a `RerankerSpec` subclass under its `kind`."""
    spec = spec_class()
    if spec.kind not in RERANKER_CLASSES:
        raise ValueError(f"The reranker kind {spec.kind!r} has no model class in RERANKER_CLASSES (models/registry.py)")
    if spec.kind in RERANKER_SPECS:
        raise ValueError(f"The reranker kind {spec.kind!r} already has a spec")
    _check_stage_names(spec)
    RERANKER_SPECS[spec.kind] = spec
    return spec_class


def _check_stage_names(spec: RerankerSpec) -> None:
    """Reject a stage that would overwrite the default schedule of another kind's stage."""
    for other_spec in RERANKER_SPECS.values():
        other_schedules = {stage.name: stage.default_schedule for stage in other_spec.stages}
        for stage in spec.stages:
            if stage.name in other_schedules and other_schedules[stage.name] != stage.default_schedule:
                raise ValueError(
                    f"The reranker kinds {spec.kind!r} and {other_spec.kind!r} define different default schedules "
                    f"for the stage {stage.name!r}"
                )


def get_reranker_spec(kind: str) -> RerankerSpec:
    """Return the spec of `kind`, which is a value of MODEL.DEEPBOX.KIND or the kind in a model card."""
    if kind not in RERANKER_SPECS:
        raise InputError(f"The reranker kind {kind!r} has no spec; the registered kinds are {sorted(RERANKER_SPECS)}")
    return RERANKER_SPECS[kind]


def get_reranker_specs() -> list[RerankerSpec]:
    """Return all registered specs, sorted by kind."""
    return [RERANKER_SPECS[kind] for kind in sorted(RERANKER_SPECS)]


def list_stage_directory_names() -> list[str]:
    """Return the subdirectories of OUTPUT_DIR that any kind's stages may write to, each kind's in stage order."""
    return list(dict.fromkeys(stage.directory_name for spec in get_reranker_specs() for stage in spec.stages))
