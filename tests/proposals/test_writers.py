import csv
import json
import pickletools

import h5py
import numpy as np
import pytest
from helpers import build_proposal_set, generate_random_boxes

from deepbox_d2 import InputError, read_proposals, write_proposals
from deepbox_d2.proposals.formats.pickle_files import break_score_ties
from deepbox_d2.proposals.types import ImageRef, ProposalSet

SUFFIXES = [".h5", ".pkl", ".json", ".csv"]
EDGE_CASE_IDS = ["000007", "12", "a/b c", '=cmd,"x"', "'quoted", "-1", "猫", "two\nlines"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("seed", range(8))
def test_round_trip_preserves_images_boxes_order_and_scores(tmp_path, suffix, seed):
    rng = np.random.default_rng(seed)
    image_ids = rng.permutation(EDGE_CASE_IDS if seed % 2 else 8).tolist()
    if seed % 4 < 2:
        images = [ImageRef(image_id, f"{image_id}.jpg", 100, 80) for image_id in image_ids]
    else:
        images = [ImageRef(image_id) for image_id in image_ids]
    boxes = [generate_random_boxes(rng, box_count) for box_count in (0, *rng.integers(60, size=7))]
    scores = [rng.choice([0, 1, -3.5, rng.random(), 1e-9], len(image_boxes)) for image_boxes in boxes]
    original = build_proposal_set(images, boxes, scores, proposer="x", top_k=60)
    write_proposals(tmp_path / f"a{suffix}", original)
    reloaded = read_proposals(tmp_path / f"a{suffix}")
    assert (reloaded.images, reloaded.info) == (images, original.info)
    for (_, expected), (_, actual) in zip(original, reloaded, strict=True):
        np.testing.assert_array_equal(actual.boxes, expected.boxes)
        np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-5 if suffix == ".pkl" else 0, atol=1e-37)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip_preserves_image_without_boxes(tmp_path, suffix):
    write_proposals(tmp_path / f"a{suffix}", build_proposal_set([ImageRef("blank")], [[]]))
    expected = [] if suffix == ".json" else [0]  # An empty list has no entry to store the header in.
    assert [len(proposals) for _, proposals in read_proposals(tmp_path / f"a{suffix}")] == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_failed_write_preserves_existing_file(tmp_path, suffix):
    def raise_input_error(_):
        raise InputError("broken")

    (tmp_path / f"a{suffix}").write_text("old")
    with pytest.raises(InputError, match="broken"):
        write_proposals(tmp_path / f"a{suffix}", ProposalSet([ImageRef(1)], raise_input_error))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_detectron2_loads_top_k_from_written_pickle(tmp_path, synthetic_dataset):
    pytest.importorskip("detectron2")
    from detectron2.config import get_cfg
    from detectron2.data import DatasetCatalog, MetadataCatalog, build_detection_test_loader
    from detectron2.data.datasets import register_coco_instances

    rng = np.random.default_rng(0)
    boxes = [generate_random_boxes(rng, 2000, 192, 128) for _ in synthetic_dataset.images]
    scores = [rng.choice([1.0, 0.5, 0.0], 2000, p=[0.1, 0.05, 0.85]) for _ in boxes]
    proposals = build_proposal_set(synthetic_dataset.images, boxes, scores)
    write_proposals(tmp_path / "a.pkl", proposals)
    register_coco_instances("stock", {}, synthetic_dataset.source, str(synthetic_dataset.image_root))
    cfg = get_cfg()
    cfg.merge_from_list(["MODEL.LOAD_PROPOSALS", True, "DATASETS.TEST", ("stock",), "INPUT.MIN_SIZE_TEST", 128])
    cfg.merge_from_list(["DATASETS.PROPOSAL_FILES_TEST", (str(tmp_path / "a.pkl"),), "DATALOADER.NUM_WORKERS", 0])
    cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST = 500
    for (inputs,), (_, expected) in zip(build_detection_test_loader(cfg, "stock"), proposals, strict=True):
        np.testing.assert_array_equal(inputs["proposals"].proposal_boxes.tensor, expected.boxes[:500])
    DatasetCatalog.remove("stock")
    MetadataCatalog.remove("stock")


def test_written_pickle_references_no_version_specific_module(tmp_path):
    write_proposals(tmp_path / "a.pkl", build_proposal_set([ImageRef(1)], [[[0, 0, 1, 1]]]))
    names = {text for _, text, _ in pickletools.genops((tmp_path / "a.pkl").read_bytes()) if isinstance(text, str)}
    assert {name for name in names if "numpy" in name or "deepbox_d2" in name} == {"numpy"}


def test_break_score_ties_avoids_subnormal_numbers():
    scores = np.float32([9, 1, 1, 1e-44, 0, 0, -0.0, -2, -2])
    unique_scores = break_score_ties(scores)
    assert (np.diff(unique_scores) < 0).all()
    assert unique_scores[:2].tolist() == [9, 1]
    assert (np.abs(unique_scores[unique_scores != 0]) >= np.finfo(np.float32).tiny).all()


def test_write_csv_escapes_formula_prefixes(tmp_path):
    write_proposals(tmp_path / "a.csv", build_proposal_set([ImageRef("=1+1", "@x.jpg")], [[[0, 0, 1.1, 1]]]))
    first_row = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1]
    assert first_row[:10] == ["'=1+1", "'@x.jpg", "0", "0", "1", "0.0", "0.0", "1.1", "1.0", "1.0"]


def test_store_is_memory_mapped_and_has_documented_layout(tmp_path):
    path = tmp_path / "a.h5"
    write_proposals(
        path, build_proposal_set([ImageRef(3, "c.jpg", 9, 8), ImageRef(4)], [[[0, 0, 1, 1]], []], proposer="x")
    )
    base = read_proposals(path)[0].boxes
    while not isinstance(base, np.memmap):
        base = base.base
    assert base.filename == path
    with h5py.File(path, "r+") as file:
        assert dict(file.attrs) == {"format": "deepbox-proposals", "version": 1, "info": '{"proposer": "x"}'}
        assert json.loads(file["images"][()]) == {
            "id": [3, 4],
            "file_name": ["c.jpg", ""],
            "width": [9, 0],
            "height": [8, 0],
        }
        assert file["offsets"][()].tolist() == [0, 1, 1]
        file.attrs["version"] = 2
    with pytest.raises(InputError, match="version 2 needs a newer"):
        read_proposals(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="a.h5.*truncated"):
        read_proposals(path)
