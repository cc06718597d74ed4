import numpy as np
import torch
from helpers import generate_random_boxes

from deepbox_d2.models.plus.box_head import REFINED, HeadOutput
from deepbox_d2.models.plus.scoring import Predictions, RankingParameters, rank_predictions
from deepbox_d2.training.ranking_fit import FitDataset, fit_ranking

BOX_COUNT = 150
OBJECT_COUNT = 3


def build_predictions(rng):
    """The last boxes are the objects. Only the generic logits identify them, and the objectness logits are noise."""
    boxes = torch.from_numpy(generate_random_boxes(rng, BOX_COUNT, 1000, 1000))[None]
    generic_logits = torch.randn(1, BOX_COUNT, 1).expand(-1, -1, 2) / 2 - 3
    generic_logits[:, -OBJECT_COUNT:] += 6
    objectness_logits = torch.randn(1, BOX_COUNT, 2) - 3
    objectness_logits[:, -OBJECT_COUNT:] = -3
    output = HeadOutput(boxes, objectness_logits, generic_logits, torch.zeros(1, BOX_COUNT, 2))
    is_padding, indices = torch.zeros(1, 1, BOX_COUNT, dtype=torch.bool), torch.arange(BOX_COUNT)[None]
    scales, image_sizes = torch.ones(1, 1, 4), torch.full((1, 1, 2), 1000.0)
    return Predictions(boxes, is_padding, output, indices, output, scales, image_sizes, (REFINED,))


def test_fit_finds_the_informative_output_and_calibrates_its_scores():
    rng = np.random.default_rng(0)
    *training_predictions, test_predictions = (build_predictions(rng) for _ in range(21))
    gt_boxes = [predictions.original_boxes[0, -OBJECT_COUNT:].double().numpy() for predictions in training_predictions]
    initial = RankingParameters(prior_rank_weight=0.0)
    fitted = fit_ranking([FitDataset(training_predictions, gt_boxes, 1.0)], initial)

    object_indices = set(range(BOX_COUNT - OBJECT_COUNT, BOX_COUNT))
    assert not object_indices & set(rank_predictions(test_predictions, initial, OBJECT_COUNT).indices[0].tolist())
    ranking = rank_predictions(test_predictions, fitted, 50)
    assert set(ranking.indices[0, :OBJECT_COUNT].tolist()) == object_indices
    scores = ranking.logits[0].sigmoid()
    assert scores[0] > 0.7 and scores[20] < 0.05 and (scores.diff() <= 0).all()
    assert RankingParameters.from_dict(fitted.to_dict()) == fitted
