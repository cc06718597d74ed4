"""Building a proposer from a config."""

from detectron2.config import CfgNode

from ...proposers import Proposer, build_proposer


def get_proposer_node_name(name: str) -> str:
    """Return the name of the node below PROPOSALS that has the settings of the proposer `name`."""
    return name.upper().replace("-", "_")


def build_configured_proposer(cfg: CfgNode, name: str) -> Proposer:
    """Build a built-in proposer with its settings from PROPOSALS.

    Args:
        cfg: The config.
        name: A key of `PROPOSERS`. For example, "selective-search" reads PROPOSALS.SELECTIVE_SEARCH.

    Returns:
        The proposer.
    """
    proposer_cfg = cfg.PROPOSALS.get(get_proposer_node_name(name), {})  # a proposer without keys uses its defaults
    settings = {key.lower(): value for key, value in proposer_cfg.items()}
    return build_proposer(name, max_size=cfg.PROPOSALS.MAX_SIZE, **settings)
