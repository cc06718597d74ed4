"""DeepBox object proposals. Names are imported on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import InputError
    from .pipeline.deepbox import DeepBox
    from .plugin import add_deepbox_config
    from .plugin.engine.predictor import Detector
    from .proposals.io import read_proposals, write_proposals
    from .proposals.types import Proposals

__all__ = ["DeepBox", "Detector", "InputError", "Proposals", "add_deepbox_config", "read_proposals", "write_proposals"]

_MODULES = {
    "DeepBox": ".pipeline.deepbox",
    "Detector": ".plugin.engine.predictor",
    "InputError": ".errors",
    "Proposals": ".proposals.types",
    "add_deepbox_config": ".plugin",
    "read_proposals": ".proposals.io",
    "write_proposals": ".proposals.io",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
