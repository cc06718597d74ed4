#!/usr/bin/env python3
"""Train and evaluate: tools/train_net.py --config-file FILE [--eval-only] [--resume] [--num-gpus N] [KEY VALUE ...]"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    # If this interpreter lacks the packages, restart in the environment that `make env` built.
    environment = Path(__file__).resolve().parent.parent / ".conda"
    python = environment / "bin" / "python"
    is_installed = find_spec("deepbox_d2") and find_spec("detectron2")
    if not is_installed and python.exists() and Path(sys.prefix).resolve() != environment.resolve():
        os.execv(python, [str(python), *sys.argv])
    if not is_installed:
        sys.exit("Error: this needs deepbox_d2 and Detectron2. Run `make env`, or `pip install .` beside Detectron2.")

    from deepbox_d2.cli import main

    main(["train", *sys.argv[1:]])
