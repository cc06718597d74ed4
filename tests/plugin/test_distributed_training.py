"""Training and evaluation on several CPU processes, with the batch settings of deepbox_edgebox.yaml."""

import subprocess
import sys

import pytest
import torch
from helpers import (
    NO_RERANKER,
    TINY_PLUS_OVERRIDES,
    build_loopback_environment,
    build_torchrun_command,
    create_custom_dataset_overrides,
    find_free_port,
    read_evaluations,
)

from deepbox_d2 import read_proposals
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.main import prepare

TIMEOUT_SECONDS = 500
# Trains as tools/train_net.py does, and saves the weights of every rank after every stage.
TRAINING_SCRIPT = """
import torch
from deepbox_d2.plugin import main
from deepbox_d2.plugin.engine import train_loop, training_run

def train_stage_and_save(stage, model, *arguments):
    train_loop.train_stage(stage, model, *arguments)
    torch.save(model.state_dict(), f"{stage.name}-{torch.distributed.get_rank()}.pt")

training_run.train_stage = train_stage_and_save
if __name__ == "__main__":
    main.main()
"""


def build_launch_commands(launcher):
    script = ["train.py", "--config-file", "a.yaml"]
    if launcher == "torchrun":
        return [[*build_torchrun_command(2), *script]]
    if launcher == "one machine":
        return [[sys.executable, *script, "--num-gpus=2", "--dist-url=auto"]]
    options = ["--num-gpus=2", "--num-machines=2", f"--dist-url=tcp://127.0.0.1:{find_free_port()}"]
    return [[sys.executable, *script, *options, f"--machine-rank={rank}"] for rank in range(2)]


def run_training(cfg, directory, launcher):
    (directory / "a.yaml").write_text(cfg.dump())
    (directory / "train.py").write_text(TRAINING_SCRIPT)
    environment = build_loopback_environment()
    processes = [
        subprocess.Popen(command, cwd=directory, env=environment) for command in build_launch_commands(launcher)
    ]
    try:
        assert all(process.wait(TIMEOUT_SECONDS) == 0 for process in processes)
    finally:
        for process in processes:
            process.kill()


def read_output_proposals(result):
    return [proposals.to_array().tolist() for _, proposals in read_proposals(result["outputs"] + "/proposals.h5")]


@pytest.mark.parametrize(
    ("launcher", "world_size", "model_overrides", "stage_names"),
    [("torchrun", 2, TINY_PLUS_OVERRIDES, ["PLUS"]), ("two machines", 4, [], ["WINDOWS", "HARD_NEGATIVES"])],
)
def test_ranks_learn_equal_weights_and_evaluate_like_one_process(
    build_config, tmp_path, launcher, world_size, model_overrides, stage_names
):
    overrides = [
        *create_custom_dataset_overrides("TRAIN", tmp_path / "train", 60, 1),
        *create_custom_dataset_overrides("TEST", tmp_path / "test", 15, 2),
        *model_overrides,
    ]
    cfg = build_config(tmp_path / "run", *overrides, "SOLVER.MAX_ITER", 400, "SOLVER.BASE_LR", 0.001)
    reference_solver = load_config("deepbox_edgebox.yaml").SOLVER
    assert all(cfg.SOLVER[key] == reference_solver[key] for key in ("IMS_PER_BATCH", "REFERENCE_WORLD_SIZE"))
    run_training(cfg, tmp_path, launcher)
    for stage_name in (*stage_names, "DETECTOR"):
        first_state, *other_states = (torch.load(tmp_path / f"{stage_name}-{rank}.pt") for rank in range(world_size))
        assert all(torch.equal(tensor, state[key]) for key, tensor in first_state.items() for state in other_states)
    assert len(read_proposals(sorted(tmp_path.glob(f"run/reranked/*of{world_size}.h5")))) == 60

    prepare(build_config(tmp_path / "run", *overrides), eval_only=True).run()
    distributed, single_process = read_evaluations(tmp_path / "run")
    assert (distributed["iteration"], distributed["images"]) == (400 // world_size, 15)
    assert (distributed["recall"], distributed["detection"]) == (single_process["recall"], single_process["detection"])
    assert read_output_proposals(distributed) == read_output_proposals(single_process)
    assert distributed["detection"]["AP50"] > 30


def test_evaluation_allows_rank_without_test_images(build_config, tmp_path):
    cfg = build_config(tmp_path, *NO_RERANKER, *create_custom_dataset_overrides("TEST", tmp_path / "test", 1, 2))
    run_training(cfg, tmp_path, "one machine")
    assert read_evaluations(tmp_path)[0]["images"] == 1
