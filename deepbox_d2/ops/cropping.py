"""R-CNN's cropping and warping of boxes."""

from torch import Tensor

from .boxes import compute_side_lengths


def crop_and_warp(image: Tensor, boxes: Tensor, crop_size: int, context_padding: int) -> Tensor:
    """Crop each box with its context, and warp it bilinearly to a square.

    Args:
        image: float Tensor[3, H, W].
        boxes: Tensor[K, 4], XYXY.
        crop_size: The side length of a crop, in pixels.
        context_padding: The margin between the warped box and each border of its crop, in pixels of the crop.

    Returns:
        Tensor[K, 3, crop_size, crop_size]. Positions outside the image are 0.
    """
    from torchvision.ops import roi_align  # Slow to import.

    margin_fraction = context_padding / (crop_size - 2 * context_padding)
    margins = compute_side_lengths(boxes) * boxes.new_tensor([-1, -1, 1, 1]) * margin_fraction
    return roi_align(image[None], [boxes + margins], crop_size, sampling_ratio=1, aligned=True)
