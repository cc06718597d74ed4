"""Runs the `deepbox` command as `python -m deepbox_d2`, the form that `torchrun -m` requires."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="deepbox")
