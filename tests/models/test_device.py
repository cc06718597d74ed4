import pytest
import torch

from deepbox_d2 import DeepBox, InputError


@pytest.mark.parametrize("device", ["mps", "xpu:0", "meta", torch.device("mps"), "gpu", None], ids=repr)
def test_unsupported_device_is_input_error(device):
    with pytest.raises(InputError, match="expected auto, cpu, cuda or cuda:N"):
        DeepBox.load("paper", device)
