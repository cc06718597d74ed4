import numpy as np
import pytest
from detectron2.modeling import build_model
from helpers import (
    CONFIGS,
    NO_DETECTOR,
    NO_RERANKER,
    TINY_PLUS_OVERRIDES,
    build_overrides,
    create_custom_dataset_overrides,
    read_evaluations,
    write_coco,
)

from deepbox_d2 import DeepBox, InputError, read_proposals
from deepbox_d2.cli import main as deepbox_cli
from deepbox_d2.plugin.data.split_plans import build_split_plans
from deepbox_d2.plugin.loaders import build_train_loader
from deepbox_d2.plugin.main import main, prepare
from deepbox_d2.proposers import Grid


def create_datasets(directory, train_image_count, test_image_count):
    return [
        *create_custom_dataset_overrides("TRAIN", directory / "train", train_image_count, 1),
        *create_custom_dataset_overrides("TEST", directory / "test", test_image_count, 2),
    ]


def load_first_batch(cfg):
    splits = [plan.precompute_pool() for plan in build_split_plans(cfg, "TRAIN")]
    return next(iter(build_train_loader(cfg, "PLUS", splits)))


def test_randomly_initialized_backbone_learns_to_refine_grid_boxes(build_config, tmp_path):
    dataset_overrides = create_datasets(tmp_path, 80, 20)
    cfg = build_config(tmp_path, *TINY_PLUS_OVERRIDES, *NO_DETECTOR, *dataset_overrides, "SOLVER.MAX_ITER", 600)
    (result,) = prepare(cfg).run()
    recall = result["recall"]
    assert recall["after"]["auc@0.7"] > 0.7
    assert recall["after"]["ar@10"] > recall["before"]["ar_ceiling"]  # impossible by reordering alone


def test_learned_proposer_trains_without_a_pool_on_disk(build_config, tmp_path):
    overrides = [*create_datasets(tmp_path, 80, 20), "PROPOSALS.PROPOSER", "learned", "SOLVER.MAX_ITER", 600]
    overrides += ["PROPOSALS.CACHE_DIR", str(tmp_path / "cache"), "PROPOSALS.GRID.MAX_BOXES", Grid.max_boxes]
    (result,) = prepare(build_config(tmp_path, *TINY_PLUS_OVERRIDES, *NO_DETECTOR, *overrides)).run()
    assert list(result["recall"]) == ["after"] and result["recall"]["after"]["auc@0.7"] > 0.7
    assert not (tmp_path / "cache").exists()

    model = DeepBox.load(tmp_path / "reranker.safetensors", "cpu")
    stored = read_proposals(result["outputs"] + "/proposals.h5")
    assert stored.info["proposer"] == model.card["proposer"] == "learned"
    np.testing.assert_allclose(model.propose(tmp_path / "test/0001.png").boxes[:5], stored[0].boxes[:5], atol=0.01)


@pytest.mark.parametrize("overrides", [(), ("MODEL.DEEPBOX.WEIGHTS", "paper"), NO_RERANKER])
def test_learned_proposer_without_dense_head_is_rejected(build_config, tmp_path, overrides):
    with pytest.raises(InputError, match="learned needs .* dense head"):
        prepare(build_config(tmp_path, "PROPOSALS.PROPOSER", "learned", *overrides))


def test_learned_proposer_rejects_size_of_bottom_up_proposers(build_config, tmp_path):
    overrides = ["PROPOSALS.PROPOSER", "learned", "PROPOSALS.GRID.MAX_BOXES", Grid.max_boxes, "PROPOSALS.MAX_SIZE", 300]
    with pytest.raises(InputError, match=r"PROPOSALS.MAX_SIZE \(300\) would have no effect"):
        prepare(build_config(tmp_path, *TINY_PLUS_OVERRIDES, *overrides))


def test_fine_tuning_config_improves_shipped_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config_arguments = ["--config-file", str(CONFIGS / "reranker/finetune_plus.yaml")]
    overrides = [*create_datasets(tmp_path, 30, 12), "OUTPUT_DIR", "run"]
    short_run = ["SOLVER.MAX_ITER", "20", "MODEL.DEEPBOX.PLUS.TRAIN_SIZES", "(160,)", "DATALOADER.NUM_WORKERS", "0"]
    main([*config_arguments, *overrides, *short_run])
    main([*config_arguments, "--eval-only", *overrides, "MODEL.DEEPBOX.WEIGHTS", "plus"])
    fine_tuned_result, shipped_result = read_evaluations(tmp_path / "run")
    assert fine_tuned_result["recall"]["after"]["auc@0.7"] > shipped_result["recall"]["after"]["auc@0.7"] + 0.03

    deepbox_cli(["propose", "test", "--model", "run/reranker.safetensors", "-o", "boxes.h5"], standalone_mode=False)
    expected_box = read_proposals(fine_tuned_result["outputs"] + "/proposals.h5")[0].boxes[0]
    np.testing.assert_allclose(read_proposals("boxes.h5")[0].boxes[0], expected_box, atol=0.01)
    card = DeepBox.load("run/reranker.safetensors").card
    assert (card["initialisation"], card["classes"]) == ("plus", ["block", "disc", "wedge"])


def test_detector_trains_and_tests_on_same_refined_boxes(build_config, tmp_path):
    (result,) = prepare(build_config(tmp_path, "MODEL.DEEPBOX.WEIGHTS", "plus")).run()
    train_proposals = read_proposals(list(tmp_path.glob("reranked/*.h5")))
    test_proposals = read_proposals(result["outputs"] + "/proposals.h5")
    np.testing.assert_allclose(train_proposals[0].boxes[:5], test_proposals[0].boxes[:5], atol=0.01)
    assert result["proposals"]["refined"] and test_proposals.info["refined"] and "detection" in result
    pool_boxes = read_proposals(result["proposals"]["source"]["files"])[0].boxes.tolist()
    assert any(box not in pool_boxes for box in train_proposals[0].boxes.tolist())


def test_checkpoint_determines_kind_and_config_determines_inference_settings(build_config, tmp_path):
    prepare(build_config(tmp_path / "train", *TINY_PLUS_OVERRIDES)).run()
    overrides = [
        *build_overrides("MODEL", WEIGHTS=str(tmp_path / "train/model_final.pth")),
        *build_overrides("MODEL.DEEPBOX.PLUS", TEST_SIZES=(96, 96)),
        *build_overrides("PROPOSALS", REFINE=False),
    ]
    run = prepare(build_config(tmp_path / "evaluate", *overrides), eval_only=True)
    assert run.model.proposal_generator.network.test_sizes == [96, 96]
    (result,) = run.run()
    assert not result["proposals"]["refined"]
    assert result["recall"]["after"]["authors_ceiling@0.7"] == result["recall"]["before"]["authors_ceiling@0.7"]


def test_initial_weights_of_another_kind_are_rejected(build_config, tmp_path):
    with pytest.raises(InputError, match="plus is of the kind deepbox-plus"):
        prepare(build_config(tmp_path, "MODEL.DEEPBOX.INIT_WEIGHTS", "plus"))


def test_train_categories_exclude_other_classes_from_ground_truth(build_config, tmp_path):
    annotations = [(1, [0, 0, 50, 40], {}), (1, [90, 50, 60, 70], {"category_id": 2})]
    json_path = write_coco(tmp_path / "a.json", [(1, "0001.png", 192, 128)], annotations, ("seen", "unseen"))
    overrides = "MODEL.DEEPBOX.TRAIN_CATEGORIES", "seen", "MODEL.DEEPBOX.PLUS.MIN_CROP", 1.0
    cfg = build_config(tmp_path, *TINY_PLUS_OVERRIDES, *overrides, "DATASETS.CUSTOM.TRAIN_JSON", str(json_path))
    for inputs in load_first_batch(cfg):
        assert inputs["instances"].gt_boxes.area().tolist() == [50 * 40]


@pytest.mark.parametrize("annotations", [[], [(1, [0, 0, 192, 128], {"iscrowd": 1})]], ids=["background", "one crowd"])
def test_image_without_ground_truth_gives_finite_gradients(build_config, tmp_path, annotations):
    json_path = write_coco(tmp_path / "a.json", [(1, "0001.png", 192, 128)], annotations)
    overrides = "DATASETS.CUSTOM.TRAIN_JSON", str(json_path), "DATALOADER.FILTER_EMPTY_ANNOTATIONS", False
    cfg = build_config(tmp_path, *TINY_PLUS_OVERRIDES, *NO_DETECTOR, *overrides)
    model = build_model(cfg)
    batch = load_first_batch(cfg)
    assert bool(len(batch[0]["windows"])) != bool(annotations)  # no box on a crowd is used as background
    sum(model(batch).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
