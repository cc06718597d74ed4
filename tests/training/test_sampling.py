import numpy as np
import pytest
import torch
from helpers import generate_random_boxes
from scipy.stats import kstest
from torchvision.ops import box_iou

from deepbox_d2.training.sampling import WindowSampler, compute_sampling_probabilities, perturb_boxes

GT_BOXES = torch.tensor([[100.0, 100, 300, 200], [320, 40, 420, 340]])
NO_BOXES, IMAGE_SIZE = torch.empty(0, 4), (375, 500)
POOL = torch.from_numpy(generate_random_boxes(np.random.default_rng(0), 20_000, 500, 375))
STAGE_ONE = WindowSampler(positive_iou=0.5, negative_iou=0.5, pool_positives=False)
STAGE_TWO = WindowSampler(positive_iou=0.7, negative_iou=0.3, pool_positives=True)


def test_perturbation_is_uniform_within_gamma():
    displacements = perturb_boxes(GT_BOXES[:1].repeat(5000, 1), 0.2, IMAGE_SIZE) - GT_BOXES[0]
    for column, side in zip(displacements.T, (200, 100, 200, 100), strict=True):
        assert kstest(column / side, "uniform", (-0.2, 0.4)).pvalue > 0.001
    assert (torch.corrcoef(displacements.T) - torch.eye(4)).abs().max() < 0.05


def test_perturbed_boxes_are_clipped_to_image():
    perturbed_boxes = perturb_boxes(torch.tensor([[0.0, 0, 500, 375]]).repeat(1000, 1), 0.2, IMAGE_SIZE)
    assert perturbed_boxes.min() == 0
    assert perturbed_boxes.amax(0)[2:].tolist() == [500, 375]
    assert 0.4 < (perturbed_boxes[:, 0] == 0).float().mean() < 0.6


@pytest.mark.parametrize("sampler", [STAGE_ONE, STAGE_TWO])
def test_sampler_matches_paper_ratio_and_iou_ranges(sampler):
    batches = [sampler(POOL, GT_BOXES, NO_BOXES, IMAGE_SIZE) for _ in range(100)]
    assert {(len(labels), int(labels.sum())) for _, labels in batches} == {(64, 16)}
    boxes, labels = map(torch.cat, zip(*batches, strict=True))
    iou = box_iou(boxes, GT_BOXES).amax(1)
    assert sampler.positive_iou <= iou[labels == 1].min() < sampler.positive_iou + 0.02
    assert sampler.negative_iou - 0.02 < iou[labels == 0].max() < sampler.negative_iou
    from_pool = torch.isin(boxes[:, 0], POOL[:, 0]) & torch.isin(boxes[:, 3], POOL[:, 3])
    assert from_pool[labels == 0].all()
    assert from_pool[labels == 1].any() == sampler.pool_positives


def test_sampler_excludes_crowds_from_negatives():
    crowd, inside_crowd, outside_crowd = [0.0, 220, 300, 375], [10.0, 230, 60, 300], [430.0, 0, 500, 50]
    boxes, labels = STAGE_TWO(
        torch.tensor([crowd, inside_crowd, outside_crowd]), GT_BOXES, torch.tensor([crowd]), IMAGE_SIZE
    )
    assert boxes[labels == 0].tolist() == [outside_crowd]


def test_sampler_returns_only_negatives_without_gt():
    assert STAGE_ONE(POOL, NO_BOXES, NO_BOXES, IMAGE_SIZE)[1].tolist() == [0] * 64


def test_subsample_candidates_is_uniform():
    candidates = STAGE_ONE.subsample_candidates(np.arange(100_000))
    assert len(set(candidates)) == len(candidates) < 20_000
    assert kstest(candidates, "uniform", (0, 100_000)).pvalue > 0.001


def test_sampling_probabilities_are_positive_and_balanced_across_objects():
    probabilities = compute_sampling_probabilities(POOL, GT_BOXES, 128)
    ious = box_iou(POOL, GT_BOXES)
    assert probabilities.min() > 0 and probabilities.max() <= 1
    assert 120 < probabilities.sum() < 128.01
    for is_near in (ious >= 0.65).T:
        assert 11 < probabilities[is_near].sum() < 16
    assert compute_sampling_probabilities(NO_BOXES, GT_BOXES, 128).shape == (0,)
