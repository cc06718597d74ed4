"""Training that diverges, or whose reranker collapses, ends with an error of one line."""

import logging
import subprocess

import pytest
import torch
from helpers import DEEPBOX_COMMAND, NO_DETECTOR, NO_RERANKER, TINY_PLUS_OVERRIDES, build_loopback_environment

from deepbox_d2 import InputError
from deepbox_d2.plugin.main import prepare

COLLAPSE_ERROR = "scores have collapsed to one value.*SOLVER.BASE_LR"
DIVERGENT_SOLVER = ("SOLVER.BASE_LR", 1e30)
HIDDEN_BIAS_KEY = "proposal_generator.network.head.fc3.bias"


@pytest.mark.parametrize(
    ("overrides", "stage_name"),
    [
        (NO_DETECTOR, "WINDOWS"),
        ((*NO_DETECTOR, *TINY_PLUS_OVERRIDES), "PLUS"),
        (NO_RERANKER, "DETECTOR"),
        ((*NO_RERANKER, "MODEL.ROI_HEADS.HARD_EXAMPLES", 16), "DETECTOR"),
    ],
    ids=["paper", "plus", "detector", "hard examples"],
)
def test_divergence_is_input_error_without_traceback(
    build_config, tmp_path, caplog, monkeypatch, overrides, stage_name
):
    monkeypatch.setattr(logging.getLogger("detectron2"), "propagate", True)
    job = prepare(build_config(tmp_path, *overrides, *DIVERGENT_SOLVER))
    with pytest.raises(InputError, match=f"Stage {stage_name} diverged at iteration .*SOLVER.BASE_LR"):
        job.run()
    assert "Traceback" not in caplog.text


def test_weights_that_overflow_in_last_iteration_are_not_saved(build_config, tmp_path):
    job = prepare(build_config(tmp_path, *NO_RERANKER, "SOLVER.MAX_ITER", 1))
    job.model.roi_heads.box_predictor.cls_score.bias.register_hook(lambda gradient: gradient * torch.inf)
    with pytest.raises(InputError, match="diverged at iteration 0.*cls_score.bias is not finite"):
        job.run()
    assert not list(tmp_path.glob("*.pth"))


def test_divergence_on_two_ranks_prints_no_traceback(build_config, tmp_path):
    (tmp_path / "a.yaml").write_text(build_config(tmp_path / "run", *NO_RERANKER, *DIVERGENT_SOLVER).dump())
    command = [*DEEPBOX_COMMAND, "train", "--config-file", tmp_path / "a.yaml", "--num-gpus=2", "--dist-url=auto"]
    result = subprocess.run(command, env=build_loopback_environment(), capture_output=True, text=True, timeout=300)
    assert result.returncode == 1 and "Error: Stage DETECTOR diverged" in result.stderr
    assert "Traceback" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("overrides", "parameter_suffix", "value"),
    [
        ((), "head.fc3.bias", -1e4),
        ((), "head.fc3.bias", 1e7),
        (TINY_PLUS_OVERRIDES, "norm.bias", -1e4),
    ],
    ids=["inactive units", "saturated scores", "plus"],
)
def test_collapsed_reranker_is_not_exported(build_config, tmp_path, overrides, parameter_suffix, value):
    job = prepare(build_config(tmp_path, *NO_DETECTOR, *overrides))
    for name, parameter in job.model.named_parameters():
        if name.endswith(parameter_suffix) and ".pyramid." not in name:
            parameter.data.fill_(value)
    with pytest.raises(InputError, match=COLLAPSE_ERROR):
        job.run()
    with pytest.raises(InputError, match=COLLAPSE_ERROR):
        prepare(build_config(tmp_path, *NO_DETECTOR, *overrides), resume=True).run()
    assert not (tmp_path / "reranker.safetensors").exists()


@pytest.mark.parametrize(("key", "eval_only"), [("MODEL.DEEPBOX.WEIGHTS", False), ("MODEL.WEIGHTS", True)])
def test_collapsed_reranker_is_not_used(build_config, trained_directory, tmp_path, key, eval_only):
    checkpoint = torch.load(trained_directory / "model_final.pth")
    checkpoint["model"][HIDDEN_BIAS_KEY].fill_(-1e4)
    torch.save(checkpoint, tmp_path / "collapsed.pth")
    with pytest.raises(InputError, match=f"collapsed.pth: .*{COLLAPSE_ERROR}"):
        prepare(build_config(tmp_path / "run", key, str(tmp_path / "collapsed.pth")), eval_only)
