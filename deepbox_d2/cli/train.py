"""deepbox train"""

import click


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def train(arguments: tuple[str, ...]) -> None:
    """Train or evaluate with Detectron2, as tools/train_net.py does."""
    from ..plugin.main import main

    main(arguments)
