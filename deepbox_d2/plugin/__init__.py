"""The Detectron2 plugin. Importing it registers its backbones, heads, proposal generator and meta-architectures."""

from importlib.util import find_spec

from ..errors import InputError

if find_spec("detectron2") is None:
    raise InputError("Training, detection and --dataset need Detectron2, which is not installed. `make env` builds it.")

from . import modeling  # noqa: F401
from .config.defaults import add_deepbox_config

__all__ = ["add_deepbox_config"]
