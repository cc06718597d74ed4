from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import generate_random_boxes

from deepbox_d2.models.plus.box_head import HeadOutput
from deepbox_d2.models.plus.model import DeepBoxPlus
from deepbox_d2.training.criterion import TrainingBatch
from deepbox_d2.training.plus_criterion import PlusCriterion
from deepbox_d2.training.plus_losses import compute_box_head_loss, compute_dense_head_loss
from deepbox_d2.training.plus_targets import PlusTargets

POOL = torch.from_numpy(generate_random_boxes(np.random.default_rng(0), 200, 96, 64))


def build_tiny_network(dense_head=False):
    return DeepBoxPlus.from_architecture(
        "test_resnet", widths=(16, 16, 16), hidden=(32, 32), sizes=(96,), dense_head=dense_head
    ).train()


def build_batch(gt_boxes):
    images = torch.zeros(2, 3, 64, 96, dtype=torch.uint8)
    images[:, :, 16:48, 24:72] = 255
    return TrainingBatch(list(images), [POOL, POOL], [gt_boxes, gt_boxes], ignored_boxes=[torch.empty(0, 4)] * 2)


@pytest.mark.parametrize("use_autocast", [False, True])
@pytest.mark.parametrize("dense_head", [False, True])
def test_plus_criterion_trains_every_parameter(use_autocast, dense_head):
    network = build_tiny_network(dense_head)
    batch = build_batch(torch.tensor([[24.0, 16, 72, 48]]))
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.003)
    losses = []
    for _ in range(20):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16) if use_autocast else nullcontext():
            loss = sum(PlusCriterion()(network, batch).values())
        loss.backward()
        assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]


def test_plus_criterion_is_finite_without_gt_boxes():
    losses = PlusCriterion()(build_tiny_network(), build_batch(torch.empty(0, 4)))
    assert list(losses) == ["loss_coarse", "loss_fine"]
    assert all(loss.isfinite() for loss in losses.values())


def test_dense_loss_is_finite_without_gt_boxes():
    assert PlusCriterion()(build_tiny_network(dense_head=True), build_batch(torch.empty(0, 4)))["loss_dense"].isfinite()


@pytest.mark.parametrize("head", ["box", "dense"])
def test_logits_follow_the_label_kind_and_ignored_regions_teach_nothing(head):
    labeled, generic, ignored, background = ([20.0 * index, 0, 20 * index + 16, 16] for index in range(4))
    boxes = torch.tensor([[labeled, generic, ignored] + [background] * 8])
    targets = PlusTargets.from_lists([boxes[0, :2]], [boxes[0, 2:3]], [torch.tensor([[1.0, 1], [0, 1]])])
    objectness_logits, generic_logits = (torch.zeros(1, 11, 2, requires_grad=True) for _ in range(2))
    output = HeadOutput(boxes, objectness_logits, generic_logits, torch.zeros(1, 11, 2))
    if head == "box":
        compute_box_head_loss(output, boxes, targets, (64, 96), 0.4).backward()
    else:
        compute_dense_head_loss(output, (boxes[0, :, :2] + boxes[0, :, 2:]) / 2, targets).backward()
    assert (-objectness_logits.grad[0, :4, 0]).sign().tolist() == [1, -1, 0, -1]
    assert (-generic_logits.grad[0, :4, 0]).sign().tolist() == [1, 1, 0, -1]
