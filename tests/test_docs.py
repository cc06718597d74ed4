"""Run the manual's commands and Python examples on a synthetic dataset with tiny networks, and check their output."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from click.testing import CliRunner
from detectron2.data import MetadataCatalog
from helpers import (
    CONFIGS,
    ROOT,
    build_loopback_environment,
    build_matlab_cell,
    build_overrides,
    build_proposal_set,
    build_torchrun_command,
    find_free_port,
    read_evaluations,
    write_voc,
)
from PIL import Image
from scipy.io import savemat
from torchvision.ops import box_iou

from deepbox_d2 import DeepBox, read_proposals, write_proposals
from deepbox_d2.annotations import read_annotations, read_coco
from deepbox_d2.cli import main
from deepbox_d2.models.plus.scoring import RankingParameters
from deepbox_d2.ops.threads import use_single_thread
from deepbox_d2.plugin import main as plugin_main
from deepbox_d2.plugin.config.key_usage import list_used_keys
from deepbox_d2.plugin.config.keys import matches_key
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.synthetic_dataset import write_synthetic_dataset
from deepbox_d2.weights import read_weights

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
TINY_MODEL_OVERRIDES = [
    *build_overrides("MODEL.VGG", INIT_WEIGHTS="", CHANNELS=(4, 4, 4, 4, 4), FC6_RANK=0),
    *("MODEL.BACKBONE.FREEZE_AT", 0, "MODEL.ROI_BOX_HEAD.FC_DIM", 8, "MODEL.DEEPBOX.TRAIN_SCALES", (96,)),
    *("INPUT.MIN_SIZE_TRAIN", (96,), "INPUT.MIN_SIZE_TEST", 96, "SOLVER.MAX_ITER", 1, "DATALOADER.NUM_WORKERS", 0),
    *build_overrides("MODEL.DEEPBOX.PLUS", PRETRAINED=False, FROZEN_STRIDE=0, TRAIN_SIZES=(96,)),
    *("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.001),  # low enough for a nearly untrained detector to return detections
]

IMAGE_IDS = ["0001", "0002"]
IMAGE_WIDTH, IMAGE_HEIGHT = 192, 128
STORED_BOXES = np.array([[2, 2, 60, 60], [70, 10, 120, 100]])
# STORED_BOXES as read with each --format, according to the layout table in docs/formats.md.
BOXES_BY_FORMAT = {
    None: STORED_BOXES,
    "mcg": np.array([[1, 1, 60, 60], [9, 69, 100, 120]]),
    "fast-rcnn": np.array([[1, 1, 60, 60], [9, 69, 100, 120]]),
    "deepbox": np.array([[1, 1, 60, 60], [69, 9, 120, 100]]),
}


@dataclass
class CommandResult:
    arguments: list[str]
    stdout: str

    def get_value(self, option, default=None):
        """Return the argument after `option`, which may also be a config key."""
        return self.arguments[self.arguments.index(option) + 1] if option in self.arguments else default


def select_tiny_model_overrides(config_name):
    """Return, as strings, those of TINY_MODEL_OVERRIDES that the config uses. The others would be rejected."""
    used_keys = list_used_keys(load_config(config_name))
    overrides = []
    for key, value in zip(TINY_MODEL_OVERRIDES[::2], TINY_MODEL_OVERRIDES[1::2], strict=True):
        if matches_key(key, used_keys):
            overrides += [key, str(value)]
    return overrides


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def read_commands(page):
    lines = "".join(read_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def write_example_datasets():
    """Write the same two images under every dataset path that the manual uses, and return their annotations."""
    dataset = read_coco(write_synthetic_dataset(Path("images"), len(IMAGE_IDS), 0), "images")
    Path("datasets/coco/annotations").mkdir(parents=True)
    for directory in ("train", "val", "val2014", "datasets/coco/train2017", "datasets/coco/val2017"):
        shutil.copytree("images", directory)
    coco_paths = [f"datasets/coco/annotations/instances_{split}2017.json" for split in ("train", "val")]
    for path in ("train.json", "val.json", *coco_paths):
        shutil.copy("images.json", path)
    Path("instances_val2017.json").write_text(Path("images.json").read_text().replace('"wedge"', '"cat"'))

    voc_labels = {image_id: [("cat", (1, 1, 60, 60), 0), ("dog", (70, 9, 99, 70), 0)] for image_id in IMAGE_IDS}
    for split in ("trainval", "test"):
        write_voc(Path("datasets/VOC2007"), voc_labels, split, (IMAGE_WIDTH, IMAGE_HEIGHT))
    for image_path in dataset.image_paths:
        Image.open(image_path).save(f"datasets/VOC2007/JPEGImages/{image_path.stem}.jpg")
    shutil.copytree("datasets/VOC2007", "VOC2007")
    shutil.copytree("datasets/VOC2007/ImageSets", "ImageSets")
    shutil.copy("VOC2007/JPEGImages/0002.jpg", "image.jpg")
    return dataset


def write_example_proposals(images):
    Path("MCG-COCO-val2014-boxes").mkdir()
    for image_id in IMAGE_IDS:
        savemat(f"MCG-COCO-val2014-boxes/{image_id}.mat", {"boxes": STORED_BOXES, "scores": [[2], [1]]})
    shutil.copy("ImageSets/Main/test.txt", "ids.txt")
    for path in ("voc_2007_test.mat", "boxes.mat"):
        savemat(path, {"boxes": build_matlab_cell([STORED_BOXES, STORED_BOXES])})
    for path in ("my_boxes.pkl", "rpn.h5"):
        write_proposals(path, build_proposal_set(images, [STORED_BOXES, STORED_BOXES]))


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """A directory with the input files of all examples."""
    directory = tmp_path_factory.mktemp("examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        dataset = write_example_datasets()
        write_example_proposals(dataset.images)
        for config_name in ("cpu/voc_fast_rcnn.yaml", "voc/deepbox_edgebox.yaml"):
            plugin_main.prepare(load_config(config_name, select_tiny_model_overrides(config_name))).run()
        shutil.move("output/voc/deepbox_edgebox/model_final.pth", "model_final.pth")
    return directory


@pytest.fixture
def enter_example_directory(example_directory, tmp_path, monkeypatch):
    shutil.copytree(example_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugin_main, "keep_freed_memory", lambda: None)


def append_tiny_model_overrides(arguments):
    """Return the arguments of `deepbox` with overrides that take precedence over those of the example."""
    if arguments[0] not in ("train", "detect", "sweep"):
        return arguments
    overrides = select_tiny_model_overrides(arguments[arguments.index("--config-file") + 1])
    if arguments[0] != "train":
        options = []
        for key, value in zip(overrides[::2], overrides[1::2], strict=True):
            options += ["--set", key, value]
        return arguments + options
    if "configs/cpu/voc_plus.yaml" in arguments:  # its splits, [:-300] and [-300:], need more than two images
        arguments = [*arguments, "DATASETS.TRAIN", "('voc_2007_trainval',)", "DATASETS.TEST", "('voc_2007_test',)"]
    return arguments + overrides


def run_deepbox(arguments):
    if "--num-gpus" in arguments:
        arguments = ["train", f"--dist-url=tcp://127.0.0.1:{find_free_port()}", *arguments[1:]]
    result = CliRunner().invoke(
        main, append_tiny_model_overrides(arguments), env=build_loopback_environment(), catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def run_and_check_command(program, *arguments):
    arguments = list(arguments)
    if program == "make":
        subprocess.check_output(["make", "--dry-run", "--directory", ROOT, *arguments])
        return
    if program == "pip":
        assert arguments == ["install", "."]  # test_packaging.py covers the installation
        return

    if program.startswith("tools/"):
        assert os.access(ROOT / program, os.X_OK)
    if program == "deepbox":
        command_name, stdout = arguments[0], run_deepbox(arguments)
    elif program == "tools/train_net.py":
        command_name, stdout = "train", run_deepbox(["train", *arguments])
    elif program == "torchrun":
        assert arguments[:4] == ["--nproc-per-node", "2", "-m", "deepbox_d2"]
        command = [*build_torchrun_command(2), "-m", "deepbox_d2", *append_tiny_model_overrides(arguments[4:])]
        command_name = arguments[4]
        stdout = subprocess.check_output(command, env=build_loopback_environment(), text=True)
    else:
        command_name = program
        stdout = subprocess.check_output([sys.executable, ROOT / program, *arguments], text=True)
    OUTPUT_CHECKS[command_name](CommandResult(arguments, stdout))


def compute_max_iou(gt_boxes, boxes):
    """Return, for each of `gt_boxes`, its highest IoU with one of `boxes`."""
    return box_iou(torch.tensor(gt_boxes).double(), torch.tensor(boxes).double()).amax(1).numpy()


def check_ranked_boxes(boxes, scores):
    assert len(boxes) == len(scores) > 0
    assert (np.diff(scores) <= 0).all()
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, :2] <= boxes[:, 2:]).all()
    assert (boxes[:, 2:] <= (IMAGE_WIDTH + 0.01, IMAGE_HEIGHT + 0.01)).all()  # XYWH outputs are rounded


def check_visualizations(directory):
    expected_names = [f"{image_id}.png.boxes.jpg" for image_id in IMAGE_IDS]
    assert sorted(os.listdir(directory)) == expected_names
    for name in expected_names:
        assert Image.open(Path(directory, name)).size == (IMAGE_WIDTH, IMAGE_HEIGHT)


def check_propose_output(result):
    proposal_set = read_proposals(result.get_value("-o"))
    model = result.get_value("--model", "plus")
    proposer = result.get_value("--proposer", "edgeboxes")
    top_k = None if model == "none" else int(result.get_value("--top-k", 500))
    assert [image.id for image in proposal_set.images] == IMAGE_IDS
    assert proposal_set.info["proposer"] == proposer
    assert proposal_set.info.get("model", "none") == model
    assert proposal_set.info.get("top_k") == top_k

    ground_truth = read_coco("images.json").ground_truth
    for (image, proposals), gt_instances in zip(proposal_set, ground_truth, strict=True):
        check_ranked_boxes(proposals.boxes, proposals.scores)
        assert top_k is None or len(proposals) <= top_k
        if top_k is None or top_k >= 500:  # the weights do not rank synthetic shapes first
            assert compute_max_iou(gt_instances.boxes, proposals.boxes).min() >= 0.5
        if model != "none":
            with use_single_thread():
                expected = DeepBox.load(model).propose(Path("images", image.file_name), top_k, proposer=proposer)
            np.testing.assert_allclose(proposals.boxes, expected.boxes, atol=0.02)
        if crops_directory := result.get_value("--crops"):
            crop_names = sorted(path.name for path in Path(crops_directory).glob(f"{image.file_name}.*"))
            assert crop_names == [f"{image.file_name}.crop{rank:04d}.jpg" for rank in range(1, top_k + 1)]
    if draw_directory := result.get_value("--draw"):
        check_visualizations(draw_directory)


def check_rerank_output(result):
    proposal_set = read_proposals(result.get_value("-o"))
    input_boxes = BOXES_BY_FORMAT[result.get_value("--format")]
    is_refined = "--no-refine" not in result.arguments
    assert [image.file_name for image in proposal_set.images] == [f"{image_id}.png" for image_id in IMAGE_IDS]
    assert proposal_set.info["refined"] == is_refined
    for image, proposals in proposal_set:
        check_ranked_boxes(proposals.boxes, proposals.scores)
        assert sorted(proposals.indices) == [0, 1]
        if is_refined:
            with use_single_thread():
                expected_boxes = DeepBox.load().rerank(Path("images", image.file_name), input_boxes).boxes
        else:
            expected_boxes = input_boxes[proposals.indices]
        np.testing.assert_array_equal(proposals.boxes, expected_boxes)


def check_convert_output(result):
    proposal_set = read_proposals(result.get_value("-o"))
    if source_format := result.get_value("--format"):
        expected_boxes = [BOXES_BY_FORMAT[source_format]] * len(IMAGE_IDS)
    else:
        expected_boxes = [proposals.boxes for _, proposals in read_proposals(result.arguments[1])]
    expected_ids = [1, 2] if "--annotations" in result.arguments else IMAGE_IDS
    assert [image.id for image in proposal_set.images] == expected_ids
    for (_, proposals), boxes in zip(proposal_set, expected_boxes, strict=True):
        np.testing.assert_array_equal(proposals.boxes, boxes)


def check_recall_output(result):
    dataset = read_annotations(result.get_value("--annotations"))
    excluded_classes = [dataset.classes.index("cat")] if "--exclude-categories" in result.arguments else []
    for source in result.arguments[1 : result.arguments.index("--annotations")]:
        is_matched = []
        for (_, proposals), gt_instances in zip(read_proposals(source), dataset.ground_truth, strict=True):
            gt_boxes = gt_instances.boxes[~np.isin(gt_instances.classes, excluded_classes)]
            is_matched.extend(compute_max_iou(gt_boxes, proposals.boxes) >= 0.7)
        expected_ceiling = np.mean(is_matched)
        assert re.search(rf"{re.escape(source)} .*{expected_ceiling:.3f}", result.stdout), result.stdout

        if json_path := result.get_value("--json"):
            metrics = json.loads(Path(json_path).read_text())[source]
            assert metrics["objects"] == len(is_matched)
            assert metrics["objects"] < sum(len(gt_instances.boxes) for gt_instances in dataset.ground_truth)
            assert metrics["authors_ceiling@0.7"] == pytest.approx(expected_ceiling)
            assert "cat" not in metrics["categories"]
        if report_path := result.get_value("--report"):
            report = Path(report_path).read_text()
            assert source in report
            assert "data:image/" in report


def check_train_output(result):
    cfg = load_config(result.get_value("--config-file"))
    output_directory = Path(result.get_value("OUTPUT_DIR", cfg.OUTPUT_DIR))
    has_detector = cfg.MODEL.META_ARCHITECTURE != "DeepBoxProposalNetwork"
    evaluations = read_evaluations(output_directory)
    evaluation = evaluations[-1]
    assert evaluation["images"] == len(IMAGE_IDS)
    assert Path(evaluation["checkpoint"]).samefile(output_directory / "model_final.pth")
    assert evaluation["recall"]["before"]["ceiling@0.5"] > 0
    assert evaluation["recall"]["after"]["auc@0.5"] > 0
    assert ("detection" in evaluation) == has_detector
    if has_detector:
        assert json.loads(Path(evaluation["outputs"], "coco_instances_results.json").read_text())
    if "--eval-only" in result.arguments:
        assert evaluation["recall"] == evaluations[-2]["recall"]
        assert evaluation["detection"] == evaluations[-2]["detection"]

    card = DeepBox.load(output_directory / "reranker.safetensors").card
    assert card["kind"] == cfg.MODEL.DEEPBOX.KIND
    if backbone_name := result.get_value("MODEL.DEEPBOX.PLUS.TRUNK"):
        assert card["architecture"]["trunk"] == backbone_name
    if cfg.MODEL.DEEPBOX.INIT_WEIGHTS:
        assert card["initialisation"] == cfg.MODEL.DEEPBOX.INIT_WEIGHTS
    if train_json := result.get_value("DATASETS.CUSTOM.TRAIN_JSON"):
        assert sorted(card["classes"]) == sorted(read_coco(train_json).classes)
    if process_count := result.get_value("--num-gpus") or result.get_value("--nproc-per-node"):
        checkpoint = torch.load(output_directory / "model_final.pth", weights_only=True)
        assert checkpoint["deepbox"]["images_per_batch"] == int(process_count) * cfg.SOLVER.IMS_PER_BATCH


def check_detect_output(result):
    output_path = result.get_value("-o")
    entries = json.loads(Path(output_path).read_text() if output_path else result.stdout.splitlines()[-1])
    voc_classes = MetadataCatalog.get("voc_2007_trainval").thing_classes
    for entry in entries:
        assert entry["category"] == voc_classes[entry["category_id"] - 1]
    for image_id in IMAGE_IDS:
        image_entries = [entry for entry in entries if entry["image_id"] == image_id]
        assert {entry["file_name"] for entry in image_entries} == {f"{image_id}.png"}
        boxes = np.array([entry["bbox"] for entry in image_entries])
        boxes[:, 2:] += boxes[:, :2]
        check_ranked_boxes(boxes, [entry["score"] for entry in image_entries])
    if draw_directory := result.get_value("--draw"):
        check_visualizations(draw_directory)


def check_sweep_output(result):
    sweep = json.loads(Path(result.get_value("-o")).read_text())
    assert set(sweep) == {"version", "dataset", "images", "timed_images", "device", "rows"}
    assert (sweep["dataset"], sweep["images"]) == (result.get_value("--dataset"), len(IMAGE_IDS))
    sources = [("edgeboxes", "none"), ("edgeboxes", "plus"), ("rpn.h5", "none")]
    expected_rows = [(*source, budget) for source in sources for budget in (50, 2000)]
    assert [(row["boxes"], row["model"], row["budget"]) for row in sweep["rows"]] == expected_rows
    for row in sweep["rows"]:
        assert 0 <= row["AP"] <= row["AP50"] <= 100
        assert row["seconds"]["detector"] > 0
        if row["boxes"] == "rpn.h5":
            assert (row["mean_boxes"], row["seconds"]["proposer"]) == (len(STORED_BOXES), None)
        else:
            assert 50 <= row["mean_boxes"] <= row["budget"]
    assert Image.open(result.get_value("--plot")).format == "PNG"


def check_fit_anchors_output(result):
    anchor_config = yaml.safe_load(result.stdout)["MODEL"]["ANCHOR_GENERATOR"]
    # The VOC labels have only two shapes, 60×60 and 30×62, and k-means drops empty clusters.
    scale = 600 / IMAGE_HEIGHT  # the config resizes the shorter side to 600
    assert anchor_config["SIZES"] == [pytest.approx([scale * (30 * 62) ** 0.5, scale * 60], abs=0.1)]
    assert anchor_config["ASPECT_RATIOS"] == [pytest.approx([1, 62 / 30], abs=0.001)]


def check_fit_ranking_output(result):
    initial_weights, initial_card = read_weights(result.arguments[0], "deepbox-plus")
    weights, card = read_weights(result.get_value("-o"), "deepbox-plus")
    torch.testing.assert_close(weights, initial_weights, rtol=0, atol=0)
    assert "ranking" not in initial_card["architecture"]
    assert set(card["architecture"]["ranking"]) == {"pool"}
    calibration_table = card["architecture"]["ranking"]["pool"]["calibration_table"]
    assert calibration_table != RankingParameters().to_dict()["calibration_table"]
    assert (np.diff(calibration_table, axis=0) > 0).all()


OUTPUT_CHECKS = {
    "propose": check_propose_output,
    "rerank": check_rerank_output,
    "convert": check_convert_output,
    "recall": check_recall_output,
    "train": check_train_output,
    "detect": check_detect_output,
    "sweep": check_sweep_output,
    "tools/fit_anchors.py": check_fit_anchors_output,
    "tools/fit_ranking.py": check_fit_ranking_output,
}


def check_python_api_variables(variables):
    for name in ("proposals", "grid_proposals", "refined", "reordered"):
        check_ranked_boxes(variables[name].boxes, variables[name].scores)
    gt_boxes = read_coco("images.json").ground_truth[-1].boxes
    assert compute_max_iou(gt_boxes, variables["grid_proposals"].boxes).min() >= 0.5
    stored_set = read_proposals("boxes.h5")
    assert [image.id for image in stored_set.images] == IMAGE_IDS
    for _, proposals in stored_set:
        np.testing.assert_array_equal(proposals.boxes, BOXES_BY_FORMAT["deepbox"])


def check_detector_variables(variables):
    detections = variables["detections"]
    check_ranked_boxes(detections.boxes, detections.scores)
    assert len(variables["class_names"]) == len(detections.boxes)
    assert variables["detector"].cfg.PROPOSALS.TOP_K == 100
    assert Image.open("visualization.jpg").size == (IMAGE_WIDTH, IMAGE_HEIGHT)


VARIABLE_CHECKS = {"python-api.md": check_python_api_variables, "detection.md": check_detector_variables}


@pytest.mark.parametrize("page", [page for page in PAGES if read_commands(page)], ids=lambda page: page.name)
def test_commands_produce_documented_output(enter_example_directory, page):
    for command in read_commands(page):
        run_and_check_command(*command)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_produce_documented_output(enter_example_directory, page, capsys):
    config_path = Path("configs/voc/deepbox_edgebox.yaml")
    config_path.parent.mkdir(parents=True)
    shipped_path = CONFIGS / "voc" / config_path.name
    config_path.write_text(load_config(shipped_path, select_tiny_model_overrides(shipped_path)).dump())
    variables = {}
    for block in read_code_blocks(page, "python"):
        exec(block, variables)
    if expected_outputs := read_code_blocks(page, "text"):
        assert capsys.readouterr().out == "".join(expected_outputs)
    VARIABLE_CHECKS[page.name](variables)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_make_targets_exist(page):
    makefiles = "\n".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("experiments/*.mk")])
    for targets in re.findall(r"`make ([a-z -]+)`", page.read_text()):
        for target in targets.split():
            assert f"\n{target}:" in makefiles


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_repository_paths_exist(page):
    top_level_directories = "deepbox_d2|configs|tools|experiments|benchmarks|tests"
    for path in re.findall(rf"`((?:{top_level_directories})/[\w./]*)`", page.read_text()):
        assert (ROOT / path).exists()
