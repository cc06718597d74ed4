"""Bottom-up proposers, which generate ranked boxes from an image."""

from typing import Any

from ..errors import InputError
from .base import Proposer
from .edgeboxes import EdgeBoxes
from .grid import Grid
from .interleaved import InterleavedProposer
from .learned import LEARNED_POOL, LearnedProposer
from .selective_search import SelectiveSearch
from .sliding_windows import SlidingWindows

__all__ = [
    "LEARNED_POOL",
    "PROPOSERS",
    "EdgeBoxes",
    "Grid",
    "InterleavedProposer",
    "LearnedProposer",
    "Proposer",
    "SelectiveSearch",
    "SlidingWindows",
    "build_proposer",
]

PROPOSERS: dict[str, type[Proposer]] = {
    proposer_class.name: proposer_class
    for proposer_class in (EdgeBoxes, SelectiveSearch, SlidingWindows, Grid, LearnedProposer)
}


def build_proposer(name: str, **settings: Any) -> Proposer:
    """Build a built-in proposer by name.

    Args:
        name: A key of `PROPOSERS`.
        **settings: Values for the fields of the proposer's dataclass.

    Returns:
        The proposer.
    """
    if name not in PROPOSERS:
        raise InputError(f"There is no built-in proposer {name!r}; expected one of {', '.join(PROPOSERS)}")
    return PROPOSERS[name](**settings)
