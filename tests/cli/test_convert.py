"""Resolving image ids that are both dataset ids and file stems."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from deepbox_d2 import read_proposals


@pytest.fixture
def shifted_ids(run_deepbox):
    """annotations.json, in which 0001.png has the id 0, 0002.png the id 1, and so on."""
    dataset = json.loads(Path("annotations.json").read_text())
    for image in dataset["images"]:
        image["id"] -= 1
    for annotation in dataset["annotations"]:
        annotation["image_id"] -= 1
    Path("annotations.json").write_text(json.dumps(dataset))


def test_convert_resolves_ambiguous_ids_only_with_match_by(run_deepbox, shifted_ids):
    Path("a.json").write_text(json.dumps([{"image_id": 1, "bbox": [1, 2, 30, 40], "score": 1}]))
    command_line = "convert a.json --annotations annotations.json -o a.h5"
    assert "--match-by id" in run_deepbox(command_line, exit_code=1)
    for rule, expected_name in (("id", "0002.png"), ("name", "0001.png")):
        run_deepbox(command_line, "--match-by", rule)
        assert [image.file_name for image in read_proposals("a.h5").images] == [expected_name]
    assert "requires --annotations" in run_deepbox("convert a.json --match-by id -o a.h5", exit_code=2)


def test_convert_matches_detectron2_pickle_by_dataset_id(run_deepbox, shifted_ids):
    Path("a.pkl").write_bytes(pickle.dumps({"ids": [1], "boxes": [[[1, 2, 30, 40]]], "objectness_logits": [[1]]}))
    run_deepbox("convert a.pkl --annotations annotations.json -o a.h5")
    assert [image.file_name for image in read_proposals("a.h5").images] == ["0002.png"]


def test_convert_and_recall_do_not_import_torch():
    imports = "import sys, deepbox_d2.cli, deepbox_d2.pipeline.proposal_inputs, deepbox_d2.pipeline.recall_job"
    subprocess.run([sys.executable, "-c", f"{imports}; assert 'torch' not in sys.modules"], check=True)
