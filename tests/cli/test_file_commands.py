"""The commands that read proposal files: rerank, convert and recall."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import build_matlab_cell, build_proposal_set, write_voc
from scipy.io import savemat

from deepbox_d2 import DeepBox, read_proposals, write_proposals
from deepbox_d2.proposals.types import ImageRef

BOXES = [[0, 0, 190, 100], [10, 10, 60, 60], [100, 20, 180, 90]]


def read_metrics(name):
    return json.loads(Path("out.json").read_text())[name]


@pytest.fixture
def gt_proposal_file(run_deepbox, synthetic_dataset):
    """gt.pkl: the ground-truth boxes, under the dataset's integer ids."""
    image_ids = [image.id for image in synthetic_dataset.images]
    gt_boxes = [gt_instances.boxes for gt_instances in synthetic_dataset.ground_truth]
    Path("gt.pkl").write_bytes(pickle.dumps({"ids": image_ids, "boxes": gt_boxes, "bbox_mode": 0}))


def test_rerank_reads_matlab_file(run_deepbox):
    savemat("a.mat", {"boxes": build_matlab_cell([np.add(BOXES, (1, 1, 0, 0))[:, [1, 0, 3, 2]]] * 2)})
    Path("ids.txt").write_text("0005\n0002.png\n")
    assert "Set its format" in run_deepbox("rerank a.mat --images images --ids ids.txt -o b.h5", exit_code=1)
    assert "would be valid as yxyx1" in run_deepbox(
        "rerank a.mat --images images --ids ids.txt --format xyxy1 -o b.h5", exit_code=1
    )
    assert not list(Path().glob("b.h5*"))
    run_deepbox("rerank a.mat --images images --ids ids.txt --format fast-rcnn -o b.h5")
    assert [image.file_name for image in read_proposals("b.h5").images] == ["0005.png", "0002.png"]
    for image, proposals in read_proposals("b.h5"):
        expected = DeepBox.load().rerank(f"images/{image.file_name}", BOXES)
        np.testing.assert_array_equal(proposals.indices, expected.indices)
        np.testing.assert_allclose(proposals.boxes, expected.boxes, atol=0.01)
        np.testing.assert_allclose(proposals.scores, expected.scores, atol=1e-5)


def test_rerank_requires_annotations_for_integer_ids_absent_from_file_names(run_deepbox, gt_proposal_file):
    assert "pass its --annotations" in run_deepbox("rerank gt.pkl --images images -o a.h5", exit_code=1)
    run_deepbox("rerank gt.pkl --images images --annotations annotations.json -o a.h5")
    assert read_proposals("a.h5").images[0] == (1, "0001.png", 192, 128)
    shutil.copy("images/0001.png", "images/000000087038.png")
    write_proposals("coco.json", build_proposal_set([ImageRef(87038)], [BOXES]))
    run_deepbox("rerank coco.json --images images -o b.pkl")
    assert read_proposals("b.pkl").images == [(87038, "000000087038.png", 192, 128)]


def test_rerank_rejects_same_image_name_in_other_directory(run_deepbox):
    for directory, exit_code in (("images", 0), ("others", 1)):
        write_proposals("a.h5", build_proposal_set([ImageRef(f"{directory}/0001")], [BOXES]))
        output = run_deepbox("rerank a.h5 --images images --model none -o b.h5", exit_code=exit_code)
    assert "in another directory" in output


def test_rerank_writes_other_results_when_one_image_is_corrupt(run_deepbox):
    write_proposals("a.h5", build_proposal_set([ImageRef("0001"), ImageRef("0002")], [BOXES] * 2))
    Path("images/0001.png").write_text("corrupt")
    assert "0001.png" in run_deepbox("rerank a.h5 --images images -o b.h5", exit_code=1)
    assert [image.id for image in read_proposals("b.h5").images] == ["0002"]


def test_convert_merges_sources_and_rejects_duplicate_ids(run_deepbox):
    for name in "ab":
        write_proposals(f"{name}.csv", build_proposal_set([ImageRef(name)], [BOXES]))
    run_deepbox("convert a.csv b.csv -o c.pkl")
    assert {image.id: proposals.boxes.tolist() for image, proposals in read_proposals("c.pkl")} == {
        "a": BOXES,
        "b": BOXES,
    }
    assert "duplicate ids" in run_deepbox("convert a.csv c.pkl -o d.pkl", exit_code=1)


@pytest.mark.parametrize(
    "command_line",
    [
        "convert gt.pkl -o images/../gt.pkl",
        "convert gt.pkl --annotations annotations.json -o annotations.json",
        "rerank gt.pkl --images images --annotations annotations.json -o gt.pkl",
        "recall gt.pkl --annotations annotations.json --json annotations.json",
        "recall gt.pkl --annotations annotations.json --report gt.pkl",
    ],
)
def test_commands_reject_output_that_is_an_input(run_deepbox, gt_proposal_file, command_line):
    original_contents = [Path(name).read_bytes() for name in ("gt.pkl", "annotations.json")]
    assert "is also an input" in run_deepbox(command_line, exit_code=1)
    assert [Path(name).read_bytes() for name in ("gt.pkl", "annotations.json")] == original_contents


def test_recall_compares_files_and_prints_protocol_names(run_deepbox, gt_proposal_file, synthetic_dataset, caplog):
    write_proposals(
        "part.h5", build_proposal_set(synthetic_dataset.images[:1], [synthetic_dataset.ground_truth[0].boxes])
    )
    output = run_deepbox("recall gt.pkl part.h5 --annotations annotations.json --json out.json --by-category")
    assert all(
        heading in output
        for heading in ("Paper's protocol", "Authors' COCO protocol", "COCO's protocol", "ceiling", "wedge")
    )
    assert "no proposals for 5 of 6 images" in caplog.text
    assert read_metrics("gt.pkl")["ar@100"] == 1
    assert read_metrics("part.h5")["ar@100"] == pytest.approx(
        len(synthetic_dataset.ground_truth[0].boxes) / read_metrics("part.h5")["objects"]
    )
    run_deepbox("recall gt.pkl --annotations annotations.json --json out.json --exclude-categories disc,block")
    assert list(read_metrics("gt.pkl")["categories"]) == ["wedge"]


def test_recall_rejects_file_for_other_images(run_deepbox):
    write_proposals("a.h5", build_proposal_set([ImageRef(1, "other.jpg")], [BOXES]))
    assert "names images such as other.jpg" in run_deepbox("recall a.h5 --annotations annotations.json", exit_code=1)


def test_recall_takes_image_order_from_voc_split_but_not_from_coco_json(run_deepbox):
    split_path = write_voc(Path("voc"), {"b": [("cat", (1, 1, 30, 40), False)], "a": [("cat", (51, 1, 90, 40), False)]})
    savemat("a.mat", {"boxes": build_matlab_cell([np.array([[1, 1, 40, 30]]), np.array([[1, 51, 40, 90]])])})
    run_deepbox("recall a.mat --format fast-rcnn --json out.json --annotations", split_path)
    assert read_metrics("a.mat")["auc@0.7"] == pytest.approx(1)
    assert "--ids" in run_deepbox("recall a.mat --format fast-rcnn --annotations annotations.json", exit_code=1)


def test_recall_report_is_self_contained_and_escapes_names(run_deepbox, gt_proposal_file):
    name = "_<b>$\\x$.pkl"
    shutil.copy("gt.pkl", name)
    Path("annotations.json").write_text(Path("annotations.json").read_text().replace("disc", "<script>$^$"))
    run_deepbox("recall gt.pkl --annotations annotations.json --images images --report a.html", name)
    page = Path("a.html").read_text()
    assert "_&lt;b&gt;$\\x$.pkl" in page
    assert "<script" not in page
    assert "<b>" not in page
    assert page.count('src="data:image/svg') == 4
    assert page.count('src="data:image/jpeg') == 2 * 2 * 6 == page.count("src=") - 4


def test_rerank_and_recall_read_the_authors_demo_files(run_deepbox, samples_directory):
    demo_directory = samples_directory / "proposal-files/deepbox_demo"
    annotations_path = samples_directory / "datasets/coco/annotations/instances_val2017.json"
    run_deepbox(
        "rerank --format deepbox --pool-size 200 -o a.pkl",
        demo_directory / "demo_boxes.mat",
        "--images",
        demo_directory,
    )
    assert [len(proposals) for _, proposals in read_proposals("a.pkl")] == [500] * 4
    Path("ids.txt").write_text("87038\nb\nc\nd\n")  # im0.jpg is that COCO image
    run_deepbox(
        "recall --format deepbox --ids ids.txt --json out.json",
        demo_directory / "demo_boxes.mat",
        "--annotations",
        annotations_path,
    )
    assert read_metrics("demo_boxes.mat")["categories"]["person"]["ar_ceiling"] > 0
