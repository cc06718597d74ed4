# The environment that `make env` builds in .conda/. tools/make_env.py adds the CPU or CUDA build of PyTorch.
name: deepbox
channels:
  - conda-forge
dependencies:
  - python >=3.11,<3.13
  - pip
  - detectron2 0.6.*
  - pytorch >=2.5
  - torchvision
  - py-opencv * *headless*
  - timm
  - numba
  - scipy
  - h5py
  - safetensors
  - protobuf
  - pycocotools
  - matplotlib-base
  - jinja2
  - pyyaml
  - pillow >=11.0
  - click >=8.3
  - tqdm
  - tabulate
  - filelock
  - platformdirs
  - scikit-image
  - pytest
  - pytest-xdist
  - ruff
  - mypy
