import runpy

import pytest
import torch
from helpers import ROOT

from deepbox_d2 import InputError


def test_train_resumably_rejects_extension_of_another_format(tmp_path):
    train_resumably = runpy.run_path(ROOT / "tools/resumable_training.py")["train_resumably"]
    network = torch.nn.Linear(1, 1)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(torch.optim.SGD(network.parameters()), 0.1, total_steps=2)
    with pytest.raises(InputError, match="a.pth.*must be .safetensors"):
        train_resumably(network, scheduler, lambda _: network.weight.sum(), tmp_path / "a.pth", lambda: None)
