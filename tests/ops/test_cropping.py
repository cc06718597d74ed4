import torch
import torch.nn.functional as F

from deepbox_d2.ops.cropping import crop_and_warp

IMAGE = torch.rand(3, 60, 80) + 1


def test_crop_and_warp_copies_box_and_context_at_scale_one():
    (crop,) = crop_and_warp(IMAGE, torch.tensor([[30.0, 20, 42, 32]]), 20, 4)
    torch.testing.assert_close(crop, IMAGE[:, 16:36, 26:46])


def test_crop_and_warp_scales_axes_independently():
    (crop,) = crop_and_warp(IMAGE, torch.tensor([[10.0, 5, 70, 35]]), 20, 0)
    torch.testing.assert_close(crop, F.interpolate(IMAGE[None, :, 5:35, 10:70], 20, mode="bilinear")[0])


def test_crop_and_warp_pads_outside_image_with_zeros():
    (crop,) = crop_and_warp(IMAGE, torch.tensor([[0.0, 0, 80, 60]]), 20, 4)
    inside_mask = F.pad(torch.ones(3, 12, 12, dtype=torch.bool), [4] * 4)
    assert crop[inside_mask].min() >= 1
    assert crop[~inside_mask].abs().max() == 0
