import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import DEEPBOX_COMMAND
from PIL import Image

from deepbox_d2 import DeepBox, read_proposals
from deepbox_d2.images import read_image
from deepbox_d2.ops.threads import use_single_thread
from deepbox_d2.proposers import EdgeBoxes

KILL_AT_FIFTH_IMAGE_SCRIPT = """
import itertools, os, signal, time
from deepbox_d2.cli import main
from deepbox_d2.proposers import EdgeBoxes

original_method = EdgeBoxes.generate_proposals
calls = itertools.count(1)
def generate_proposals(self, image):
    if next(calls) == 5:
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)
    return original_method(self, image)
EdgeBoxes.generate_proposals = generate_proposals
main("propose images --model none --workers 1 -o a.h5".split())
"""


def read_boxes(path):
    return {image.id: proposals.boxes.tolist() for image, proposals in read_proposals(path)}


@pytest.fixture
def edgeboxes_calls(monkeypatch):
    """One entry for each image that Edge Boxes is run on."""
    calls = []
    original_method = EdgeBoxes.generate_proposals
    monkeypatch.setattr(
        EdgeBoxes, "generate_proposals", lambda self, image: calls.append(1) or original_method(self, image)
    )
    return calls


def test_propose_defaults_match_python_api(run_deepbox):
    Image.open("images/0001.png").resize((384, 256)).save("images/0001.png")
    run_deepbox("propose images/0001.png -o a.pkl --workers 1")
    ((image, proposals),) = read_proposals("a.pkl")
    assert (image, len(proposals)) == (("0001", "0001.png", 384, 256), 500)
    with use_single_thread():
        np.testing.assert_array_equal(proposals.boxes, DeepBox.load().propose("images/0001.png").boxes)


def test_propose_uses_relative_paths_as_ids(run_deepbox):
    Path("tree/é 猫/.hidden").mkdir(parents=True)
    for name in ("IMG_1.PNG", "é 猫/IMG_1.png", "é 猫/.hidden/x.png", "._IMG_1.PNG", "notes.txt"):
        shutil.copy("images/0001.png", f"tree/{name}")
    Image.new("L", (2, 2)).save("tree/tiny.v1.jpg")
    run_deepbox("propose tree --model none -o a.csv")
    expected = EdgeBoxes()(read_image("images/0001.png")).boxes.tolist()
    assert read_boxes("a.csv") == {"IMG_1": expected, "tiny.v1": [], "é 猫/IMG_1": expected}


def test_propose_result_is_independent_of_worker_count(run_deepbox):
    run_deepbox("propose images --workers 1 -o a.h5")
    run_deepbox("propose images --workers 3 -o b.h5")
    assert read_boxes("a.h5") == read_boxes("b.h5")


def test_propose_reports_corrupt_image_and_keeps_other_results(run_deepbox, edgeboxes_calls):
    Path("images/0003.png").write_bytes(b"corrupt")
    assert "0003.png: cannot be read as an image" in run_deepbox("propose images --model none -o a.json", exit_code=1)
    assert list(read_boxes("a.json")) == ["0001", "0002", "0004", "0005", "0006"]
    shutil.copy("images/0001.png", "images/0003.png")
    shutil.copy("images/0001.png", "images/0006.png")
    run_deepbox("propose images --model none -o a.json")
    assert len(edgeboxes_calls) == 5 + 2
    assert read_boxes("a.json")["0006"] == read_boxes("a.json")["0001"]
    assert sorted(os.listdir()) == ["a.json", "annotations.json", "images"]


def test_propose_resumes_after_sigkill(run_deepbox, edgeboxes_calls):
    assert subprocess.run([sys.executable, "-c", KILL_AT_FIFTH_IMAGE_SCRIPT]).returncode == -signal.SIGKILL
    assert not Path("a.h5").exists()
    run_deepbox("propose images --model none -o a.h5")
    assert len(edgeboxes_calls) == 2
    run_deepbox("propose images --model none -o b.h5")
    assert read_boxes("a.h5") == read_boxes("b.h5")


def test_propose_ignores_journal_entries_with_other_settings(run_deepbox):
    Path("images/bad.png").touch()
    run_deepbox("propose images --model none --top-k 3 -o a.h5", exit_code=1)
    run_deepbox("propose images --model none --top-k 4 -o a.h5", exit_code=1)
    assert {len(image_boxes) for image_boxes in read_boxes("a.h5").values()} == {4}


def test_propose_applies_min_score_and_writes_crops_and_visualizations(run_deepbox):
    run_deepbox("propose images --model none -o all.h5")
    scores = read_proposals("all.h5")[0].scores
    for _ in range(2):  # the second run must not treat the first run's visualizations as inputs
        run_deepbox(
            "propose images --model none --top-k 9 -o a.h5 --crops images/crops --draw images --min-score",
            float(scores[2]),
        )
    assert len(read_boxes("a.h5")) == 6
    assert read_boxes("a.h5")["0001"] == read_boxes("all.h5")["0001"][:3]
    sizes = [Image.open(path).size for path in sorted(Path("images/crops").glob("0001.*"))]
    assert sizes == [(x2 - x1, y2 - y1) for x1, y1, x2, y2 in read_boxes("a.h5")["0001"]]
    assert Image.open("images/0001.png.boxes.jpg").size == (192, 128)
    assert "is an input" in run_deepbox(
        "propose images/0001.png.boxes.jpg --model none -o b.h5 --draw images", exit_code=1
    )


def test_propose_interleaves_proposers_at_max_size(run_deepbox):
    Image.open("images/0001.png").resize((1920, 1280)).save("large.jpg")
    run_deepbox(
        "propose large.jpg --proposer selective-search --proposer sliding-windows --max-size 96 --model none -o a.h5"
    )
    proposal_set = read_proposals("a.h5")
    components = proposal_set.info["settings"]["proposers"]
    assert [component["proposer"] for component in components] == [
        "selective-search",
        "sliding-windows",
    ]
    assert proposal_set[0].boxes.max(0)[2:].tolist() == [1920, 1280]
    assert not (proposal_set[0].boxes % 20).any()


@pytest.mark.parametrize(
    ("command_line", "exit_code", "message"),
    [
        ("propose images -o a.h5 --min-score 50", 1, "scores are from 0 to 1"),
        ("propose images -o a.h5 --min-score nan", 1, "min_score must be finite"),
        ("propose images -o a.txt", 1, "output extension must be one of"),
        ("propose images -o a.h5 --proposer mcg", 1, "no built-in proposer 'mcg'"),
        ("propose images -o a.h5 --model absent", 1, "no such weights"),
        ("propose images -o a.h5 --top-k 0", 2, "positive integer"),
        ("propose annotations.json -o annotations.json", 1, "also an input"),
        pytest.param(
            "propose --dataset absent -o a.h5",
            1,
            "No dataset named",
            marks=pytest.mark.skipif(not find_spec("detectron2"), reason="Detectron2 is not installed"),
        ),
        ("propose -o a.h5", 2, "either images or --dataset"),
    ],
)
def test_propose_reports_input_error_before_processing_images(
    run_deepbox, edgeboxes_calls, command_line, exit_code, message
):
    assert message in run_deepbox(command_line, exit_code=exit_code)
    assert not edgeboxes_calls


def test_core_commands_work_without_detectron2(run_deepbox):
    script = """
import sys
sys.modules["detectron2"] = None
from deepbox_d2.cli import main
assert "numpy" not in sys.modules
main("recall --help".split(), standalone_mode=False)
for command_line in [
    "propose images --top-k 5 --model none -o a.pkl",
    "rerank a.pkl --images images -o b.json",
    "convert b.json -o c.h5",
    "recall c.h5 --annotations annotations.json --report a.html",
]:
    main(command_line.split(), standalone_mode=False)
main(["train"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "AR@100" in result.stdout, result.stderr
    assert result.stderr.splitlines()[-1].startswith("Error: Training, detection and --dataset need Detectron2")


def test_proposer_mismatch_produces_warning(run_deepbox):
    warning = "trained on boxes from edgeboxes, and these are from grid"
    assert warning in run_deepbox("propose images/0001.png --proposer grid --model paper -o a.h5")
    assert warning in run_deepbox("rerank a.h5 --images images --model paper -o b.h5")
    assert "trained on" not in run_deepbox("propose images/0001.png --proposer grid -o c.h5")
    with pytest.warns(UserWarning, match=warning):
        DeepBox.load("paper").propose("images/0001.png", proposer="grid")


def test_propose_and_rerank_keep_images_with_equal_stems_apart(run_deepbox):
    Path("pair").mkdir()
    Image.open("images/0001.png").save("pair/a.png")
    Image.open("images/0001.png").resize((64, 64)).save("pair/a.jpg")
    run_deepbox("propose pair --proposer grid --model none --top-k 3 -o a.json")
    run_deepbox("rerank a.json --images pair --model none -o b.csv")
    assert read_proposals("b.csv").images == [("a.jpg", "a.jpg", 64, 64), ("a.png", "a.png", 192, 128)]


@pytest.mark.parametrize(("options", "expected_count"), [("", 2101), ("--pool-size 50", 50)])
def test_rerank_scores_every_box_by_default(run_deepbox, options, expected_count):
    Path("a.json").write_text(json.dumps([{"image_id": "0001", "bbox": [5, 5, 60, 60], "score": 1}] * 2101))
    run_deepbox(f"rerank a.json --images images --model paper --top-k all {options} -o b.h5")
    assert np.count_nonzero(read_proposals("b.h5")[0].scores) == expected_count


@pytest.mark.parametrize(
    ("proposer", "expected"), [("edgeboxes", 2048), ("edgeboxes,grid", 4096), ("grid,sliding-windows", None)]
)
def test_default_pool_size_depends_on_proposer(run_deepbox, proposer, expected):
    run_deepbox(f"propose images/0001.png --proposer {proposer} --max-size 48 -o a.h5")
    assert read_proposals("a.h5").info.pool_size == expected


def test_propose_rejects_edge_model_that_is_not_a_forest(run_deepbox):
    Path("camera.yml").write_text("%YAML:1.0\n---\ncamera: 1\n")
    command = [*DEEPBOX_COMMAND, "propose", "images", "--model", "none", "--edge-model", "camera.yml", "-o", "a.h5"]
    result = subprocess.run(command, capture_output=True, text=True)  # OpenCV would crash this process
    assert result.returncode == 1
    assert result.stderr.startswith("Error: camera.yml: cannot be read as OpenCV's structured forest")
