"""The reranker classes by kind, and loading a weights file into one."""

from torch import Tensor

from ..errors import InputError, wrap_parse_errors
from ..files import PathLike
from ..proposers import EdgeBoxes, LearnedProposer
from ..weights import WEIGHTS_FILE_DESCRIPTION, load_state_dict_strictly, read_weights
from .model_card import UNKNOWN_PROPOSER, ModelCard
from .paper.crop_deepbox import CropDeepBox
from .paper.fast_deepbox import FastDeepBox
from .plus.model import DeepBoxPlus
from .reranker import Reranker

RERANKER_CLASSES: dict[str, type[Reranker]] = {
    FastDeepBox.kind: FastDeepBox,
    CropDeepBox.kind: CropDeepBox,
    DeepBoxPlus.kind: DeepBoxPlus,
}


def read_reranker_weights(name: PathLike) -> tuple[dict[str, Tensor], ModelCard]:
    """Read the weights file of a reranker of any registered kind.

    Args:
        name: The name of shipped weights, such as "plus", or the path of a .safetensors file.

    Returns:
        The state dict and the model card.
    """
    state_dict, stored_card = read_weights(name, *RERANKER_CLASSES)
    return state_dict, ModelCard.from_dict(stored_card, name)


def load_reranker(name: PathLike) -> tuple[Reranker, ModelCard]:
    """Build the network that a weights file describes, and load its weights.

    Args:
        name: As in `read_reranker_weights`.

    Returns:
        The network and its model card. The network is on the CPU, in evaluation mode, and still trainable:
        `optimize_for_inference` is a separate step.
    """
    state_dict, card = read_reranker_weights(name)
    with wrap_parse_errors(name, WEIGHTS_FILE_DESCRIPTION):  # the arguments come from the file
        network = RERANKER_CLASSES[card["kind"]].from_architecture(**card["architecture"])
    load_state_dict_strictly(network, state_dict, name)
    return network.eval(), card


def check_proposer_is_supported(network: Reranker | None, proposer: str) -> None:
    """Raise `InputError` if `proposer` is the learned one, and `network` (None: no reranker) cannot generate a pool."""
    if proposer == LearnedProposer.name and not (network is not None and network.generates_pool):
        cause = "there is no reranker" if network is None else f"this {network.kind} has none"
        raise InputError(
            f"The proposer {proposer} needs DeepBox+ weights with a dense head, but {cause}. "
            "Train such weights with PROPOSALS.PROPOSER learned, or choose another proposer."
        )


def get_default_proposer_name(network: Reranker | None) -> str:
    """Return the learned proposer if `network` can generate a pool, and otherwise Edge Boxes."""
    return LearnedProposer.name if network is not None and network.generates_pool else EdgeBoxes.name


def get_proposer_mismatch_warning(card: ModelCard, proposer: str) -> str | None:
    """Return a warning if a reranker was not trained on the boxes of `proposer`, and None otherwise.

    Args:
        card: The reranker's model card.
        proposer: The name of the proposer of the input boxes. `UNKNOWN_PROPOSER` gives no warning.
    """
    training_proposer = card.proposer or UNKNOWN_PROPOSER
    if training_proposer == LearnedProposer.name:  # its coarse head was trained on generated boxes, for any proposer
        return None
    reranker_class = RERANKER_CLASSES.get(card.kind or "", Reranker)
    if proposer in (UNKNOWN_PROPOSER, training_proposer, *reranker_class.compatible_proposers):
        return None
    return (
        f"The reranker was trained on boxes from {training_proposer}, and these are from {proposer}. "
        "Fine-tuning on them may improve the ranking."
    )
