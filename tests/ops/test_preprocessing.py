import torch

from deepbox_d2.ops.preprocessing import PIXEL_MEAN, PIXEL_STD, normalize_images, resize_image


def test_resize_and_normalize_keep_channels_last_format():
    resized_image = resize_image(torch.randint(256, (30, 40, 3), dtype=torch.uint8).permute(2, 0, 1), (45, 60))
    mean, std = torch.tensor([PIXEL_MEAN, PIXEL_STD])[:, :, None, None]
    assert normalize_images(resized_image).is_contiguous(memory_format=torch.channels_last)
    assert normalize_images(resized_image).equal((resized_image - mean) / std)
