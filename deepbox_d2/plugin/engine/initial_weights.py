"""Selecting the weights that a reranker's training starts from."""

from functools import partial
from pathlib import Path

from detectron2.config import CfgNode

from ...errors import InputError
from ...models.model_card import ModelCard
from ...weights import load_state_dict_strictly
from ..modeling.reranker_registry import InitialWeights, get_reranker_spec
from .reranker_weights import RerankerWeights

_INITIALIZATION_CARD_KEYS = ("initialisation", "earlier_classes", "teachers")


def resolve_initial_weights(cfg: CfgNode) -> InitialWeights:
    """Read MODEL.DEEPBOX.INIT_WEIGHTS if it is set, and otherwise the pretrained layers of the reranker's kind.

    Args:
        cfg: A config that is not frozen yet. Keys that the initial weights determine are written into it.

    Returns:
        The function that loads the weights, and the fields that record them in the new model card.
    """
    kind = cfg.MODEL.DEEPBOX.KIND
    spec = get_reranker_spec(kind)
    weights_name = cfg.MODEL.DEEPBOX.INIT_WEIGHTS
    if not weights_name:
        return spec.resolve_pretrained_weights(cfg)

    weights = RerankerWeights.read(weights_name)
    if weights.card.kind != kind:
        raise InputError(f"{weights_name} is of the kind {weights.card.kind}, but MODEL.DEEPBOX.KIND is {kind}")
    spec.adopt_initial_architecture(cfg, weights.card["architecture"])
    spec.disable_pretrained_weights(cfg)
    seen_classes = weights.card.get_seen_classes()
    card_fields = {
        "initialisation": Path(weights_name).name,
        "earlier_classes": None if seen_classes is None else sorted(seen_classes),
    }
    if "teachers" in weights.card:
        card_fields["teachers"] = weights.card["teachers"]
    load_into = partial(load_state_dict_strictly, state_dict=weights.state, source=weights.source)
    return InitialWeights(card_fields, load_into)


def recover_initial_weights(card: ModelCard) -> InitialWeights:
    """Return the record of a resumed run's initial weights, which its config may no longer name.

    Args:
        card: The reranker's model card in the checkpoint.

    Returns:
        Initial weights that have their card fields and load nothing.
    """
    return InitialWeights({key: card[key] for key in _INITIALIZATION_CARD_KEYS if key in card})
