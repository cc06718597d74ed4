"""The `deepbox` command. Each subcommand defers its imports until it runs, so that --help starts quickly."""

import atexit
import gc
from typing import Any

import click

from ..errors import InputError
from .convert import convert
from .detect import detect
from .propose import propose
from .recall import recall
from .rerank import rerank
from .sweep import sweep
from .train import train

_GC_THRESHOLD = 20_000


class _ErrorReportingGroup(click.Group):
    """Prints input errors and OS errors without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_ErrorReportingGroup, commands=[propose, rerank, convert, recall, train, detect, sweep])
@click.version_option(package_name="deepbox-d2")
def main() -> None:
    """Generate, rerank, convert and evaluate object proposals, and detect objects with them."""
    # Importing torch and timm allocates a million objects. Garbage collection over them, at exit too, takes seconds.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
