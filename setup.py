"""The dependencies and the packages. Everything else is in pyproject.toml."""

import subprocess
import sys

from setuptools import find_packages, setup

# `make test-lowest` installs exactly these versions, so each is a release with wheels for Python 3.10 and 3.11.
REQUIREMENTS = [
    "click>=8.3",  # passes exceptions to `Context.with_resource`; otherwise a failed rank waits for the others
    "filelock>=3.12",
    "h5py>=3.8",
    "jinja2>=3.1",
    "matplotlib>=3.6",
    "numba>=0.57",
    "numpy>=1.23.2",
    "pillow>=11.0",  # reports the size of a rotated TIFF correctly
    "platformdirs>=3.0",
    "pycocotools>=2.0.7",
    "pyyaml>=6.0",
    "safetensors>=0.4",
    "scipy>=1.10",
    "tabulate>=0.9",
    "timm>=1.0.11",
    "torch>=2.5",  # has `Module.set_submodule`
    "torchvision>=0.20",
    "tqdm>=4.64",
]
OPENCV_REQUIREMENT = "opencv-contrib-python-headless>=4.5.5.64"
CONFIG_PACKAGE = "deepbox_d2.configs"


def has_opencv() -> bool:
    """Return whether the target environment has any OpenCV package. -E bypasses pip's build isolation."""
    probe = "import importlib.util, sys; sys.exit(importlib.util.find_spec('cv2') is None)"
    return subprocess.run([sys.executable, "-E", "-c", probe]).returncode == 0


setup(
    # OpenCV's packages, conda's among them, all install into one directory, so a second would corrupt the first.
    install_requires=REQUIREMENTS if has_opencv() else [*REQUIREMENTS, OPENCV_REQUIREMENT],
    packages=[*find_packages(include=["deepbox_d2*"]), CONFIG_PACKAGE],
    # Not the symbolic link deepbox_d2/configs, which is a text file in a checkout without links.
    package_dir={CONFIG_PACKAGE: "configs"},
)
