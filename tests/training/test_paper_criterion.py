import math

import pytest
import torch

from deepbox_d2.training.paper_criterion import compute_ranking_losses

GT_BOXES = torch.tensor([[0.0, 0, 50, 50], [100, 100, 150, 150]])
BACKGROUND_BOX = torch.tensor([[60.0, 0, 90, 30]])


def compute_rank_loss(logits, boxes, probabilities, gt_boxes=GT_BOXES):
    return compute_ranking_losses(torch.tensor(logits), [boxes], [torch.tensor(probabilities)], [gt_boxes])["loss_rank"]


def test_rank_loss_is_half_mean_log_draw_count():
    loss = compute_rank_loss([math.log(4), 0, math.log(3)], torch.cat([GT_BOXES, BACKGROUND_BOX]), [1.0, 1, 1])
    assert loss == pytest.approx((math.log(8 / 4) + math.log(8 / 1)) / 4)


def test_rank_loss_weights_boxes_by_inverse_sampling_probability():
    full_pool_loss = compute_rank_loss([2.0, 1] + [0.5] * 10, torch.cat([GT_BOXES, *[BACKGROUND_BOX] * 10]), [1.0] * 12)
    assert compute_rank_loss([2.0, 1, 0.5], torch.cat([GT_BOXES, BACKGROUND_BOX]), [1, 1, 0.1]) == pytest.approx(
        float(full_pool_loss)
    )


@pytest.mark.parametrize("gt_boxes", [GT_BOXES, GT_BOXES[:0]], ids=["objects", "background"])
@pytest.mark.parametrize(
    "boxes", [GT_BOXES[:1], BACKGROUND_BOX, BACKGROUND_BOX[:0]], ids=["one matched", "none matched", "no boxes"]
)
def test_ranking_loss_gradients_are_finite(boxes, gt_boxes):
    logits = torch.zeros(len(boxes), requires_grad=True)
    loss = sum(compute_ranking_losses(logits, [boxes], [torch.ones(len(boxes))], [gt_boxes]).values())
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all()
