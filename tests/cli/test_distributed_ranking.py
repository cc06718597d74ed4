"""`propose` and `rerank` under torchrun, and in batches."""

import subprocess
from pathlib import Path

import pytest
from helpers import build_loopback_environment, build_torchrun_command

from deepbox_d2.pipeline import ranking, runner


@pytest.mark.parametrize(
    ("command_line", "process_count"), [("propose images", 2), ("rerank pool.h5 --images images", 4)]
)
def test_distributed_output_equals_single_process_output(run_deepbox, command_line, process_count):
    run_deepbox("propose images --model none -o pool.h5")
    Path("images/0002.png").write_bytes(b"corrupt")
    run_deepbox(f"{command_line} -o expected.csv", exit_code=1)
    command = [
        *build_torchrun_command(process_count),
        "-m",
        "deepbox_d2",
        *command_line.split(),
        "-o",
        "actual.csv",
        "--draw",
        "visualizations",
    ]
    result = subprocess.run(command, env=build_loopback_environment(), capture_output=True, text=True, timeout=300)
    assert result.returncode and result.stderr.count("0002.png: cannot be read") == 1
    assert Path("actual.csv").read_text() == Path("expected.csv").read_text()
    assert len(list(Path("visualizations").iterdir())) == 5

    Path("images/0002.png").write_bytes(Path("images/0001.png").read_bytes())
    assert "5/6" in run_deepbox(f"{command_line} -o actual.csv")  # the initial value of the progress bar
    assert not Path("actual.csv.partial").exists()


def test_batched_output_equals_unbatched_output(run_deepbox, monkeypatch):
    Path("images/0004.png").write_bytes(b"corrupt")
    run_deepbox("propose images -o expected.csv", exit_code=1)

    original_method = ranking.ProposalPipeline.rerank_boxes
    batch_sizes = []

    def rerank_individually(self, images, boxes):
        """A batched forward pass rounds differently, and this test compares the outputs exactly."""
        batch_sizes.append(len(images))
        return [original_method(self, [image], [pool])[0] for image, pool in zip(images, boxes, strict=True)]

    monkeypatch.setattr(ranking.ProposalPipeline, "rerank_boxes", rerank_individually)
    monkeypatch.setattr(ranking, "get_inference_batch_size", lambda device: 4)
    monkeypatch.setattr(runner, "_MAX_BUFFER_BYTES", 100_000)  # two images
    run_deepbox("propose images --workers 1 -o actual.csv", exit_code=1)
    assert Path("actual.csv").read_text() == Path("expected.csv").read_text()
    assert batch_sizes == [2, 1, 2]
