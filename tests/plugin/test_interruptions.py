"""SIGKILL, a full disk and concurrent runs. DEEPBOX_KILLS sets how many times each command is killed."""

import json
import os
import random
import resource
import subprocess
import time
from pathlib import Path

import pytest
from helpers import DEEPBOX_COMMAND, read_evaluations

from deepbox_d2 import DeepBox, read_proposals
from deepbox_d2.pipeline.journal import Journal
from deepbox_d2.plugin.engine.checkpoint import Checkpoint
from deepbox_d2.plugin.engine.checkpoint_directory import find_latest_checkpoint
from deepbox_d2.synthetic_dataset import write_synthetic_dataset

KILL_COUNT = int(os.getenv("DEEPBOX_KILLS", "2"))
TRAIN_COMMAND = [*DEEPBOX_COMMAND, "train", "--config-file", "a.yaml", "--resume"]


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_modification_times(pattern):
    return {path: path.stat().st_mtime_ns for path in Path().rglob(pattern)}


def kill_after_random_delay(command, file_patterns, max_delay_seconds):
    """Run `command`, and kill it within `max_delay_seconds` after it writes a file that matches `file_patterns`."""
    initial_times = list(map(get_modification_times, file_patterns))
    with subprocess.Popen(command) as process:
        while process.poll() is None and list(map(get_modification_times, file_patterns)) == initial_times:
            time.sleep(0.02)
        time.sleep(random.uniform(0, max_delay_seconds))
        process.kill()
    assert process.returncode == -9


def assert_output_files_are_valid():
    readers = {"*.pth": Checkpoint.read, "*.safetensors": DeepBox.load, "*.h5": lambda path: list(read_proposals(path))}
    for pattern, read in readers.items():
        assert all(map(read, Path().rglob(pattern)))
    for path in Path().rglob("last_checkpoint"):
        assert find_latest_checkpoint(path.parent).is_file()
    for path in Path().rglob("metrics.json"):
        assert all(map(json.loads, path.read_text().splitlines()))


def run_with_file_size_limit(command, max_bytes):
    """Writing past `max_bytes` fails, as on a full disk. Returns the last line of the error."""

    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

    result = subprocess.run(command, preexec_fn=set_limit, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    assert not [*Path().rglob("*.tmp")]
    return result.stderr.splitlines()[-1]


def test_killed_propose_resumes_to_output_of_uninterrupted_run():
    write_synthetic_dataset(Path("images"), 30 * KILL_COUNT, 0)
    command = [*DEEPBOX_COMMAND, "propose", "images", "--workers", "1", "-o"]
    for _ in range(KILL_COUNT):
        kill_after_random_delay([*command, "interrupted.csv"], ["*.partial"], 0.8)
        assert not Path("interrupted.csv").exists()
    for output_name in ("interrupted.csv", "uninterrupted.csv"):
        subprocess.check_call([*command, output_name])
    assert Path("interrupted.csv").read_bytes() == Path("uninterrupted.csv").read_bytes()
    assert sorted(os.listdir()) == ["images", "images.json", "interrupted.csv", "uninterrupted.csv"]


def test_killed_training_leaves_valid_files_and_resumes(build_config):
    iteration_count = 30 * KILL_COUNT
    overrides = "SOLVER.MAX_ITER", iteration_count, "SOLVER.CHECKPOINT_PERIOD", 1, "PROPOSALS.CACHE_DIR", "cache"
    Path("a.yaml").write_text(build_config("run", *overrides).dump())
    for _ in range(KILL_COUNT):
        kill_after_random_delay(TRAIN_COMMAND, ["*.partial", "last_checkpoint"], 0.5)
        assert_output_files_are_valid()
    subprocess.check_call(TRAIN_COMMAND)
    assert_output_files_are_valid()
    assert read_evaluations(Path("run"))[0]["iteration"] == iteration_count
    assert not [*Path().rglob("*.tmp"), *Path().rglob("*.partial*")]


def test_training_resumes_after_full_disk(build_config):
    Path("a.yaml").write_text(build_config("run").dump())
    assert "run/model_final.pth: cannot be written" in run_with_file_size_limit(TRAIN_COMMAND, 2_000_000)
    assert_output_files_are_valid()
    assert "Training WINDOWS" not in subprocess.check_output(TRAIN_COMMAND, text=True)
    assert len(read_evaluations(Path("run"))) == 1


def test_propose_and_convert_recover_from_full_disk(synthetic_dataset):
    command = [*DEEPBOX_COMMAND, "propose", synthetic_dataset.image_root, "--proposer", "grid", "--model", "none", "-o"]
    assert "a.h5.partial: cannot be written" in run_with_file_size_limit([*command, "a.h5"], 150_000)
    subprocess.check_call([*command, "a.h5"])
    assert [len(proposals) > 1000 for _, proposals in read_proposals("a.h5")] == [True] * 6

    for name in ("b.h5", "b.pkl", "b.json", "b.csv"):
        Path(name).write_text("earlier")
        assert f"{name}: cannot be written" in run_with_file_size_limit(
            [*DEEPBOX_COMMAND, "convert", "a.h5", "-o", name], 100_000
        )
        assert Path(name).read_text() == "earlier"
    max_bytes = Path("a.h5").stat().st_size - 100  # only the last writes fail, inside HDF5
    assert "b.h5: cannot be written" in run_with_file_size_limit(
        [*DEEPBOX_COMMAND, "convert", "a.h5", "-o", "b.h5"], max_bytes
    )


def test_concurrent_runs_share_cache(build_config):
    Path("a.yaml").write_text(build_config("run", "PROPOSALS.CACHE_DIR", "cache", "SOLVER.MAX_ITER", 1).dump())
    processes = [subprocess.Popen([*TRAIN_COMMAND, "OUTPUT_DIR", name]) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(list(Path("cache").glob("*.h5"))) == 1
    assert read_evaluations(Path("a"))[0]["recall"] == read_evaluations(Path("b"))[0]["recall"]


def test_propose_rejects_locked_journal(synthetic_dataset):
    journal = Journal(Path("a.h5.partial"))
    command = [
        *DEEPBOX_COMMAND,
        "propose",
        synthetic_dataset.image_root,
        "--proposer",
        "grid",
        "--model",
        "none",
        "-o",
        "a.h5",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    journal.close()
    assert result.stderr == "Error: a.h5.partial: another run is writing the same output\n"
