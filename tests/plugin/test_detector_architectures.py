"""Faster R-CNN, R-CNN, and Fast R-CNN with hard example mining."""

import json

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import NO_RERANKER, build_overrides, create_custom_dataset_overrides

from deepbox_d2 import Detector, InputError, read_proposals
from deepbox_d2.cli import main
from deepbox_d2.plugin.main import prepare

RPN_OVERRIDES = [
    *("MODEL.PROPOSAL_GENERATOR.NAME", "RPN", "PROPOSALS.TOP_K", 20),
    *build_overrides("MODEL.RPN", IN_FEATURES=["conv5_3"], POST_NMS_TOPK_TEST=200, PRE_NMS_TOPK_TRAIN=200),
    *build_overrides("MODEL.ANCHOR_GENERATOR", SIZES=[[48, 64]], ASPECT_RATIOS=[[0.7, 1.4]]),
]
RCNN_OVERRIDES = [
    *NO_RERANKER,
    *("MODEL.META_ARCHITECTURE", "CropRCNN", "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", 2, "PROPOSALS.TOP_K", 50),
    *build_overrides("MODEL.RCNN", CROP_SIZE=32, CONTEXT=4),
]


@pytest.fixture(scope="module")
def dataset_overrides(tmp_path_factory):
    directory = tmp_path_factory.mktemp("datasets")
    train_overrides = create_custom_dataset_overrides("TRAIN", directory / "train", 80, 1)
    return train_overrides + create_custom_dataset_overrides("TEST", directory / "test", 20, 2)


def test_faster_rcnn_learns_and_exports_its_proposals(build_config, dataset_overrides, tmp_path):
    run = prepare(build_config(tmp_path, *dataset_overrides, *RPN_OVERRIDES, "SOLVER.MAX_ITER", 500))
    (result,) = run.run()
    recall, dataset = result["recall"]["before"], run.test_splits[0].dataset
    assert result["detection"]["AP50"] > 50
    assert recall["recall@0.5"]["10"] > 0.85
    assert list(result["recall"]) == ["before"]
    (eval_only_result,) = prepare(build_config(tmp_path, *dataset_overrides, *RPN_OVERRIDES), eval_only=True).run()
    assert eval_only_result["detection"] == result["detection"]

    exported_path = result["outputs"] + "/proposals.h5"
    metrics_path = tmp_path / "a.json"
    main(["recall", exported_path, "--annotations", dataset.source, "--json", str(metrics_path)], standalone_mode=False)
    assert json.loads(metrics_path.read_text())["proposals.h5"] == {**recall, "version": 1}
    reranked_path = str(tmp_path / "a.h5")
    main(["rerank", exported_path, "--images", str(dataset.image_root), "-o", reranked_path], standalone_mode=False)
    assert len(read_proposals(reranked_path)[0]) == len(read_proposals(exported_path)[0]) > 20
    assert read_proposals(reranked_path).info["proposer"] == "rpn"

    detector = Detector(build_config(tmp_path, *RPN_OVERRIDES))
    assert detector(dataset.image_paths[0]).classes[0] in dataset.ground_truth[0].classes
    with pytest.raises(InputError, match='`boxes` must be None when .* is "RPN"; got 1 boxes'):
        detector(dataset.image_paths[0], [[0, 0, 9, 9]])


def test_rcnn_learns_and_its_checkpoint_is_rejected_by_fast_rcnn(build_config, dataset_overrides, tmp_path):
    (result,) = prepare(build_config(tmp_path, *dataset_overrides, *RCNN_OVERRIDES, "SOLVER.MAX_ITER", 300)).run()
    assert result["detection"]["AP50"] > 50
    with pytest.raises(InputError, match="holds a CropRCNN, but the config builds a DeepBoxRCNN"):
        prepare(build_config(tmp_path, *NO_RERANKER, "MODEL.META_ARCHITECTURE", "DeepBoxRCNN"), eval_only=True)


def test_rcnn_scores_depend_only_on_crop_and_context(build_config, tmp_path):
    prepare(build_config(tmp_path, *RCNN_OVERRIDES, "SOLVER.MAX_ITER", 1)).run()
    detector = Detector(build_config(tmp_path, *RCNN_OVERRIDES, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0))
    image = np.random.default_rng(0).integers(256, size=(160, 200, 3), dtype=np.uint8)
    boxes = [[20, 20, 68, 68]]  # with its context, the crop ends at x = 76
    original_scores = detector(image, boxes).scores.tolist()
    image[:, 78:] = 0
    assert detector(image, boxes).scores.tolist() == original_scores
    image[:, 70:] = 0
    assert detector(image, boxes).scores.tolist() != original_scores


def test_init_weights_loads_detector_strictly(build_config, trained_directory, tmp_path):
    checkpoint_path = str(trained_directory / "model_final.pth")
    expected_state = torch.load(checkpoint_path)["model"]
    model = prepare(build_config(tmp_path, *NO_RERANKER, "MODEL.INIT_WEIGHTS", checkpoint_path)).model
    assert all(value.equal(expected_state[key]) for key, value in model.state_dict().items())
    with pytest.raises(InputError, match="shapes differ in"):
        prepare(build_config(tmp_path, "MODEL.INIT_WEIGHTS", checkpoint_path, "MODEL.ROI_BOX_HEAD.FC_DIM", 8))


def test_hard_example_mining_keeps_foreground_and_highest_loss_background_after_nms(
    build_config, tmp_path, monkeypatch
):
    roi_heads = prepare(build_config(tmp_path, "MODEL.ROI_HEADS.HARD_EXAMPLES", 3)).model.roi_heads
    boxes = torch.tensor([[0.0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [40, 0, 49, 10], [60, 0, 69, 9]])
    proposals = Instances((99, 99), proposal_boxes=Boxes(boxes), gt_classes=torch.tensor([0, 3, 3, 3, 3]))
    logits = torch.tensor([9.0, -2, 3, 4, 1])[:, None] * torch.eye(4)[0]
    monkeypatch.setattr(roi_heads, "_predict_boxes", lambda *_: (logits, None))
    assert roi_heads._select_hard_examples({}, proposals).proposal_boxes.tensor.equal(boxes[[0, 3, 4]])


def test_fast_rcnn_learns_from_hard_examples(build_config, dataset_overrides, tmp_path):
    overrides = build_overrides("MODEL.ROI_HEADS", BATCH_SIZE_PER_IMAGE=100, POSITIVE_FRACTION=0.08, HARD_EXAMPLES=24)
    cfg = build_config(tmp_path, *dataset_overrides, *NO_RERANKER, *overrides, "SOLVER.MAX_ITER", 300)
    (result,) = prepare(cfg).run()
    assert result["detection"]["AP50"] > 50


def test_eval_only_rejects_checkpoint_without_rpn_weights(build_config, trained_directory, tmp_path):
    cfg = build_config(tmp_path, *RPN_OVERRIDES, "MODEL.WEIGHTS", str(trained_directory / "model_final.pth"))
    with pytest.raises(InputError, match="missing keys proposal_generator.rpn_head"):
        prepare(cfg, eval_only=True)
