"""Build a conda environment from environment.yml, with PyTorch's CUDA build if the machine has a GPU.

`make env` runs this in a small virtual environment that contains py-rattler, so conda is not needed.
"""

import argparse
import asyncio
import os
import platform
from pathlib import Path

import yaml
from rattler import VirtualPackage, install, solve
from rattler.exceptions import SolverError


def get_build_specs(device: str) -> list[str]:
    """Return specs that pin the builds. Without them, the solver selects the CPU builds even if there is a GPU."""
    if device == "cuda":
        return ["detectron2 * cuda*", "pytorch * cuda*"]
    has_mkl = platform.system() == "Linux" and platform.machine() == "x86_64"
    return ["detectron2 * cpu*", "pytorch * cpu_mkl*" if has_mkl else "pytorch * cpu*"]


async def build_environment(environment_path: Path, prefix: Path, device: str) -> None:
    virtual_packages = VirtualPackage.detect()
    if device == "auto":
        has_gpu = any(package.into_generic().name.normalized == "__cuda" for package in virtual_packages)
        device = "cuda" if has_gpu else "cpu"
    print(f"Building {prefix} with the {device.upper()} build of PyTorch and Detectron2", flush=True)
    environment = yaml.safe_load(environment_path.read_bytes())
    specs = environment["dependencies"] + get_build_specs(device)
    try:
        records = await solve(environment["channels"], specs, virtual_packages=virtual_packages)
    except SolverError as error:
        hint = "\nTo use the CPU instead, run `make env DEVICE=cpu`." if device == "cuda" else ""
        raise SystemExit(f"{environment_path} has no {device.upper()} solution here:\n{error}{hint}") from None
    await install(records, prefix.resolve(), show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    arguments = parser.parse_args()
    asyncio.run(build_environment(arguments.environment, arguments.prefix, arguments.device))
    os._exit(0)  # rattler's threads keep running after the install, and can abort the interpreter during shutdown


if __name__ == "__main__":
    main()
