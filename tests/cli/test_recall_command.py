import json
from pathlib import Path

import pytest
from helpers import build_proposal_set, write_coco
from PIL import Image

from deepbox_d2 import read_proposals, write_proposals
from deepbox_d2.proposals.types import ImageRef


@pytest.fixture
def proposal_file(run_deepbox):
    write_proposals("a.h5", build_proposal_set([ImageRef("0001")], [[[48, 32, 144, 96]]]))


@pytest.mark.parametrize("option", ["--report r.pdf", "--report r.json", "--json r.csv", "--json r.html"])
def test_recall_rejects_extension_of_another_format(run_deepbox, proposal_file, option):
    assert "the extension must be" in run_deepbox(f"recall a.h5 --annotations annotations.json {option}", exit_code=1)
    assert not list(Path().glob("r.*"))


def test_recall_reads_label_directory(run_deepbox, proposal_file):
    Path("labels").mkdir()
    Path("labels/0001.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    run_deepbox("recall a.h5 --annotations labels --json out.JSON")
    metrics = json.loads(Path("out.JSON").read_text())["a.h5"]
    assert (metrics["images"], metrics["ar@100"]) == (6, 1)


def test_recall_reports_categories_of_the_same_name_separately(run_deepbox, proposal_file):
    labels = [(1, [48, 32, 96, 64], {}), (1, [0, 0, 9, 9], {"category_id": 2})]
    write_coco(Path("b.json"), [(1, "0001.png", 192, 128)], labels, ["cell", "cell"])
    run_deepbox("recall a.h5 --annotations b.json --json out.json")
    class_metrics = json.loads(Path("out.json").read_text())["a.h5"]["categories"]
    assert {name: metrics["ar@100"] for name, metrics in class_metrics.items()} == {"cell": 1, "cell (2)": 0}


def test_rerank_locates_images_of_label_studio_export(run_deepbox, proposal_file):
    write_coco(Path("b.json"), [(1, "..\\..\\media\\upload\\5\\0001.png", None, None)], [])
    run_deepbox("rerank a.h5 --annotations b.json --images images --model none -o b.h5")
    assert read_proposals("b.h5").images == [(1, "0001.png", *Image.open("images/0001.png").size)]
