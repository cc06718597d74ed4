"""A trained reranker's weights, from a .safetensors file or a checkpoint."""

from dataclasses import dataclass

from detectron2.config import CfgNode
from torch import Tensor, nn

from ...errors import InputError
from ...models.model_card import ModelCard
from ...models.registry import read_reranker_weights
from ...weights import load_state_dict_strictly, resolve_weights_path
from ..modeling.reranker_registry import get_reranker_spec
from .checkpoint import Checkpoint

RERANKER_FILE_NAME = "reranker.safetensors"
_RERANKER_MODULE = "proposal_generator.network"


@dataclass(frozen=True)
class RerankerWeights:
    """A reranker's state dict and model card. `source` is the name or path that they were read from."""

    source: str
    state: dict[str, Tensor]
    card: ModelCard

    @classmethod
    def read(cls, name: str) -> "RerankerWeights":
        """Read `name`: the name of shipped weights, or the path of a .safetensors file or a checkpoint."""
        if resolve_weights_path(name).suffix == ".pth":
            return cls.extract_from_checkpoint(Checkpoint.read(name))
        state, card = read_reranker_weights(name)
        return cls(name, state, card)

    @classmethod
    def extract_from_checkpoint(cls, checkpoint: Checkpoint) -> "RerankerWeights":
        """Return the reranker in `checkpoint`, or raise `InputError` if it has none."""
        card = checkpoint.metadata.reranker_card
        if card is None:
            raise InputError(f"{checkpoint.path}: holds no reranker. Set MODEL.DEEPBOX.WEIGHTS.")
        prefix = f"{_RERANKER_MODULE}."
        state = {
            key.removeprefix(prefix): tensor for key, tensor in checkpoint.model_state.items() if key.startswith(prefix)
        }
        return cls(str(checkpoint.path), state, card)

    def has_same_values(self, other: "RerankerWeights") -> bool:
        """Return whether `other` has an equal tensor for each tensor of these weights, compared in float32."""
        return all(
            key in other.state and other.state[key].float().equal(tensor.float()) for key, tensor in self.state.items()
        )

    def apply_architecture(self, cfg: CfgNode) -> None:
        """Write the kind and the architecture of these weights into `cfg`, which must not be frozen yet."""
        if self.card.kind is None or self.card.architecture is None:
            raise InputError(f'{self.source}: the model card must have the keys "kind" and "architecture"')
        get_reranker_spec(self.card.kind).apply_architecture(cfg, self.card.architecture)

    def load_into(self, model: nn.Module) -> None:
        """Strictly load these weights into the reranker of the meta-architecture `model`."""
        load_state_dict_strictly(model.get_submodule(_RERANKER_MODULE), self.state, self.source)
