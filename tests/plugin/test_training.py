import numpy as np
import pytest
import torch
from helpers import (
    NO_DETECTOR,
    NO_RERANKER,
    build_proposal_file_overrides,
    build_proposal_set,
    create_custom_dataset_overrides,
    read_evaluations,
)

from deepbox_d2 import DeepBox, InputError, read_proposals, write_proposals
from deepbox_d2.annotations import read_coco
from deepbox_d2.images import read_image
from deepbox_d2.plugin.engine.training_plan import plan_training
from deepbox_d2.plugin.main import prepare
from deepbox_d2.proposers import EdgeBoxes
from deepbox_d2.synthetic_dataset import write_synthetic_dataset


def read_model_state(path):
    return torch.load(path, weights_only=True)["model"]


def test_training_learns_to_detect_and_to_rerank_shuffled_pool(build_config, tmp_path):
    test_json = write_synthetic_dataset(tmp_path / "test", 25, 25)
    dataset = read_coco(test_json, tmp_path / "test")
    rng = np.random.default_rng(0)
    proposer = EdgeBoxes(min_box_area=400)
    shuffled_boxes = [rng.permutation(proposer(read_image(path)).boxes) for path in dataset.image_paths]
    write_proposals(tmp_path / "shuffled.h5", build_proposal_set(dataset.images, shuffled_boxes))
    cfg = build_config(
        tmp_path / "run",
        *("SOLVER.MAX_ITER", 600, "PROPOSALS.TOP_K", 30),
        *("DATASETS.PROPOSAL_FILES_TEST", (str(tmp_path / "shuffled.h5"),)),
        *create_custom_dataset_overrides("TRAIN", tmp_path / "train", 80, 80),
        *("DATASETS.CUSTOM.TEST_JSON", str(test_json), "DATASETS.CUSTOM.TEST_IMAGES", str(tmp_path / "test")),
    )
    (result,) = prepare(cfg).run()
    auc_before, auc_after = (result["recall"][name]["auc@0.7"] for name in ("before", "after"))
    assert auc_after > max(0.55, 1.7 * auc_before)
    assert result["detection"]["AP50"] > 85


def test_plan_training_resolves_frozen_copy_of_config_and_writes_nothing(build_config, trained_directory, tmp_path):
    cfg = build_config(
        tmp_path / "run",
        *("PROPOSALS.CACHE_DIR", str(tmp_path / "cache")),
        *("MODEL.DEEPBOX.WEIGHTS", str(trained_directory / "reranker.safetensors")),
    )
    cfg.MODEL.DEEPBOX.HIDDEN = 7
    cfg.freeze()
    plan = plan_training(cfg, resume=False, world_size=1)
    assert (cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.MODEL.DEEPBOX.HIDDEN) == (80, 7)
    assert (plan.cfg.MODEL.ROI_HEADS.NUM_CLASSES, plan.cfg.MODEL.DEEPBOX.HIDDEN) == (3, 64)
    assert plan.cfg.is_frozen() and all(stage.cfg.is_frozen() for stage in plan.stages)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("eval_only", [False, True])
def test_run_changes_neither_input_config_nor_resolved_config(build_config, trained_directory, tmp_path, eval_only):
    overrides = ("MODEL.WEIGHTS", str(trained_directory / "model_final.pth")) if eval_only else ("SOLVER.MAX_ITER", 1)
    cfg = build_config(tmp_path, *overrides)
    input_dump = cfg.dump()
    job = prepare(cfg, eval_only)
    resolved_dump = job.cfg.dump()
    job.run()
    assert (cfg.dump(), job.cfg.dump()) == (input_dump, resolved_dump)
    assert job.cfg.is_frozen()


def test_initial_weights_depend_on_seed_but_not_on_proposer(build_config, tmp_path):
    edgeboxes_state, grid_state = (
        prepare(build_config(tmp_path, "SEED", 1, "PROPOSALS.PROPOSER", proposer_name)).model.state_dict()
        for proposer_name in ("edgeboxes", "grid")
    )
    torch.testing.assert_close(edgeboxes_state, grid_state, rtol=0, atol=0)


def test_final_checkpoint_contains_stage_two_reranker_and_detector(trained_directory):
    final = read_model_state(trained_directory / "model_final.pth")
    stage_one = read_model_state(trained_directory / "stage1_windows/model_final.pth")
    stage_two = read_model_state(trained_directory / "stage2_hard_negatives/model_final.pth")
    for key, tensor in stage_two.items():
        if "weight" in key:
            assert torch.equal(final[key], tensor) and not torch.equal(stage_one[key], tensor)
    assert final["roi_heads.box_predictor.cls_score.bias"].shape == (4,)  # three classes and the background

    stage_two_start = read_model_state(trained_directory / "stage2_hard_negatives/model_0000000.pth")
    assert all((stage_two_start[key] - tensor).abs().max() < 0.01 for key, tensor in stage_one.items())


def test_last_iteration_writes_only_final_checkpoint(trained_directory):
    names = sorted(path.name for path in trained_directory.glob("*.pth"))
    assert names == [*(f"model_{iteration:07d}.pth" for iteration in range(11)), "model_final.pth"]
    assert (trained_directory / "last_checkpoint").read_text() == "model_final.pth"


def test_detector_trains_on_top_proposals_of_exported_reranker(trained_directory, synthetic_dataset):
    (store_path,) = (trained_directory / "reranked").glob("*.h5")
    actual = read_proposals(store_path)[2]
    pool = read_proposals(read_evaluations(trained_directory)[0]["proposals"]["source"]["files"])[2]
    reranker = DeepBox.load(trained_directory / "reranker.safetensors", "cpu")
    expected = reranker.rerank(synthetic_dataset.image_paths[2], pool.boxes, 100, None)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-6)
    assert actual.boxes.tolist() != pool.boxes[:100].tolist()


def test_baseline_has_no_reranker(build_config, tmp_path, synthetic_dataset):
    gt_boxes = [ground_truth.boxes for ground_truth in synthetic_dataset.ground_truth]
    write_proposals(tmp_path / "a.csv", build_proposal_set(synthetic_dataset.images, gt_boxes))
    (result,) = prepare(build_config(tmp_path, *NO_RERANKER, *build_proposal_file_overrides(tmp_path / "a.csv"))).run()
    assert (list(result["recall"]), result["reranker"]) == (["before"], None)
    assert result["recall"]["before"]["ar@10"] == 1
    assert not any(key.startswith("proposal_generator") for key in read_model_state(tmp_path / "model_final.pth"))


def test_reranker_trains_without_detector_with_periodic_evaluation(build_config, trained_directory, tmp_path):
    cfg = build_config(
        tmp_path,
        *NO_DETECTOR,
        *("MODEL.DEEPBOX.INIT_WEIGHTS", str(trained_directory / "reranker.safetensors")),
        *("MODEL.DEEPBOX.FREEZE_CONV1", True, "TEST.EVAL_PERIOD", 2),
    )
    prepare(cfg).run()
    entries = read_evaluations(tmp_path)
    assert [(entry["iteration"], "detection" in entry) for entry in entries] == [(2, False), (4, False)]
    final, initial = (read_model_state(directory / "model_final.pth") for directory in (tmp_path, trained_directory))
    unchanged_keys = [key.split(".", 2)[2] for key in final if torch.equal(final[key], initial[key])]
    assert unchanged_keys == ["trunk.conv1.weight", "trunk.conv1.bias"]


def test_prepare_rejects_output_directory_with_checkpoints(build_config, trained_directory):
    with pytest.raises(InputError, match="earlier run. Add --resume"):
        prepare(build_config(trained_directory))


def test_prepare_rejects_misplaced_or_mismatched_initial_weights(build_config, trained_directory, tmp_path):
    with pytest.raises(InputError, match="INIT_WEIGHTS"):
        prepare(build_config(tmp_path, "MODEL.WEIGHTS", str(trained_directory / "model_final.pth")))
    with pytest.raises(InputError, match="shapes differ in trunk.conv1.weight"):
        prepare(build_config(tmp_path, "MODEL.DEEPBOX.INIT_WEIGHTS", "paper"))
