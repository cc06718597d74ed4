"""Which checkpoints a run keeps."""

import shutil

import pytest
import torch
from helpers import NO_DETECTOR, NO_RERANKER

from deepbox_d2 import InputError
from deepbox_d2.plugin.engine.checkpoint import DeepBoxCheckpointer
from deepbox_d2.plugin.engine.checkpoint_retention import CheckpointRetention
from deepbox_d2.plugin.engine.stages import plan_stages
from deepbox_d2.plugin.evaluation import runner
from deepbox_d2.plugin.main import prepare

STAGE_CHECKPOINTS = ["stage1_windows/model_final.pth", "stage2_hard_negatives/model_final.pth"]


def list_checkpoints(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*.pth"))


@pytest.fixture
def set_best_iteration(monkeypatch):
    """A function that gives the evaluation after a number of iterations the highest score in results.json."""
    append_result = runner.append_result

    def patch_scores(best_iteration):
        def append_with_score(output_directory, result):
            score = 1.0 if result["iteration"] == best_iteration else result["iteration"] / 100
            if "detection" in result:
                result["detection"]["AP"] = score
            else:
                result["recall"]["after"]["auc@0.7"] = score
            append_result(output_directory, result)

        monkeypatch.setattr(runner, "append_result", append_with_score)

    return patch_scores


def test_run_keeps_at_most_five_checkpoints_over_all_stages(build_config, tmp_path, monkeypatch):
    checkpoint_counts = []
    save = DeepBoxCheckpointer.save

    def count_and_save(self, name, **entries):
        checkpoint_counts.append(len(list_checkpoints(tmp_path)))
        save(self, name, **entries)

    monkeypatch.setattr(DeepBoxCheckpointer, "save", count_and_save)
    prepare(build_config(tmp_path, "SOLVER.CHECKPOINT_PERIOD", 1)).run()
    assert max(checkpoint_counts) == 5
    assert list_checkpoints(tmp_path) == [
        "model_0000009.pth",
        "model_0000010.pth",
        "model_final.pth",
        *STAGE_CHECKPOINTS,
    ]


@pytest.mark.parametrize(
    ("max_count", "expected_names"), [(1, ["model_final.pth"]), (3, ["model_final.pth", *STAGE_CHECKPOINTS])]
)
def test_resumed_run_prunes_earlier_checkpoints_but_no_user_file(
    build_config, trained_directory, tmp_path, max_count, expected_names
):
    shutil.copytree(trained_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model_final.pth").rename(tmp_path / "model_best.pth")
    (tmp_path / "last_checkpoint").write_text("model_0000010.pth")
    prepare(build_config(tmp_path, "SOLVER.MAX_CHECKPOINTS", max_count), resume=True).run()
    assert list_checkpoints(tmp_path) == ["model_best.pth", *expected_names]


@pytest.mark.parametrize(
    "overrides",
    [NO_RERANKER, (*NO_DETECTOR, "SOLVER.STAGES.WINDOWS.ITERS", 0, "SOLVER.STAGES.HARD_NEGATIVES.ITERS", 600)],
    ids=["detector", "reranker"],
)
def test_best_checkpoint_is_kept_across_resume(build_config, tmp_path, set_best_iteration, overrides):
    """SOLVER.CHECKPOINT_PERIOD is longer than the run, so only the evaluations cause numbered checkpoints."""
    set_best_iteration(2)
    overrides = [*overrides, "TEST.EVAL_PERIOD", 2, "SOLVER.MAX_CHECKPOINTS", 2]
    for iteration_count in (5, 7):
        prepare(build_config(tmp_path, *overrides, "SOLVER.MAX_ITER", iteration_count), resume=True).run()
        assert list_checkpoints(tmp_path) == ["model_0000001.pth", "model_final.pth"]


def test_extended_run_keeps_earlier_final_weights_that_are_best(build_config, tmp_path, set_best_iteration):
    set_best_iteration(2)
    overrides = [*NO_RERANKER, "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.MAX_CHECKPOINTS", 2]
    prepare(build_config(tmp_path, *overrides, "SOLVER.MAX_ITER", 2)).run()
    expected_state = torch.load(tmp_path / "model_final.pth")["model"]
    prepare(build_config(tmp_path, *overrides, "SOLVER.MAX_ITER", 5), resume=True).run()
    assert list_checkpoints(tmp_path) == ["model_0000001.pth", "model_final.pth"]
    torch.testing.assert_close(torch.load(tmp_path / "model_0000001.pth")["model"], expected_state, rtol=0, atol=0)


def test_best_final_checkpoint_is_kept_when_output_directory_is_spelled_differently(
    build_config, tmp_path, set_best_iteration, monkeypatch
):
    set_best_iteration(1)
    monkeypatch.chdir(tmp_path)
    overrides = [*NO_RERANKER, "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.MAX_CHECKPOINTS", 2]
    prepare(build_config("run", *overrides, "SOLVER.MAX_ITER", 1)).run()
    prepare(build_config(tmp_path / "run", *overrides, "SOLVER.MAX_ITER", 3), resume=True).run()
    assert list_checkpoints(tmp_path / "run") == ["model_0000000.pth", "model_final.pth"]


def test_version_1_checkpoints_are_neither_deleted_nor_counted(
    build_config, trained_directory, tmp_path, convert_to_version_1
):
    shutil.copytree(trained_directory, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*.pth"):
        convert_to_version_1(path)
    expected_contents = {name: (tmp_path / name).read_bytes() for name in list_checkpoints(tmp_path)}
    expected_contents["model_0000011.pth"] = expected_contents.pop("model_final.pth")

    overrides = ["SOLVER.MAX_ITER", 16, "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.MAX_CHECKPOINTS", 2]
    prepare(build_config(tmp_path, *overrides), resume=True).run()
    assert list_checkpoints(tmp_path) == sorted([*expected_contents, "model_0000014.pth", "model_final.pth"])
    assert all((tmp_path / name).read_bytes() == content for name, content in expected_contents.items())


def test_unreadable_file_is_never_deleted(build_config, trained_directory, tmp_path):
    (tmp_path / "model_0000000.pth").write_text("another program's file")
    for name in ("model_0000001.pth", "model_final.pth"):
        shutil.copy(trained_directory / name, tmp_path)
    cfg = build_config(tmp_path, "SOLVER.MAX_CHECKPOINTS", 1)
    CheckpointRetention.from_config(cfg, plan_stages(cfg, 1)).prune_checkpoints(tmp_path / "model_final.pth")
    assert list_checkpoints(tmp_path) == ["model_0000000.pth", "model_final.pth"]


def test_input_file_is_never_deleted(build_config, trained_directory, tmp_path):
    output_directory = shutil.copytree(trained_directory, tmp_path / "run")
    (tmp_path / "link.pth").symlink_to(output_directory / "model_0000000.pth")
    cfg = build_config(output_directory, "MODEL.INIT_WEIGHTS", str(tmp_path / "link.pth"), "SOLVER.MAX_ITER", 13)
    with pytest.raises(InputError, match=r"link.pth is an input \(MODEL.INIT_WEIGHTS\)"):
        prepare(cfg, resume=True).run()
    assert list_checkpoints(output_directory) == list_checkpoints(trained_directory)
