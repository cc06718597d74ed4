"""RoI max pooling in float32 on the CPU, compared with torchvision's."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from timing import Measurement, measure_task
from torch import Tensor
from torchvision.ops import roi_pool

from deepbox_d2.ops.pooling import roi_max_pool

WIDTH, HEIGHT = 800, 600


class Case(NamedTuple):
    channel_count: int
    stride: int
    output_size: int
    box_count: int
    backward: bool


CASES = {
    "Fast DeepBox, 2000 boxes": Case(256, 8, 6, 2000, backward=False),
    "Fast DeepBox, 128 boxes, and backward": Case(256, 8, 6, 128, backward=True),
    "VGG-16, 500 boxes": Case(512, 16, 7, 500, backward=False),
    "VGG-16, 128 boxes, and backward": Case(512, 16, 7, 128, backward=True),
}


def measure_pooling(pool_rois: Callable[..., Tensor], features: Tensor, boxes: Tensor, case: Case) -> Measurement:
    features.requires_grad_(case.backward)

    def run_pooling() -> None:
        pooled_features = pool_rois(features, [boxes], case.output_size, 1 / case.stride)
        if case.backward:
            pooled_features.backward(pooled_features.detach())

    return measure_task(run_pooling, repeat_count=5)


def main() -> None:
    torch.manual_seed(0)
    for name, case in CASES.items():
        features = torch.randn(1, case.channel_count, HEIGHT // case.stride, WIDTH // case.stride).relu()
        corners = torch.rand(case.box_count, 2, 2) * torch.tensor([WIDTH, HEIGHT])
        boxes = corners.sort(1).values.flatten(1)
        channels_last_features = features.contiguous(memory_format=torch.channels_last)
        measurement = measure_pooling(roi_max_pool, channels_last_features, boxes, case)
        baseline = measure_pooling(roi_pool, features, boxes, case)
        print(f"{name}: torchvision {baseline}; deepbox_d2 {measurement.format_with_speedup(baseline)}")


if __name__ == "__main__":
    main()
