"""A corrupt file is either read, or rejected by an `InputError` that names it.

DEEPBOX_FUZZ sets the number of mutations per file format.
"""

import json
import os
import pickle
import random
import re

import numpy as np
import pytest
import torch
from helpers import (
    build_matlab_cell,
    build_proposal_set,
    encode_caffemodel,
    generate_random_boxes,
    write_coco,
    write_voc,
)
from scipy.io import savemat

from deepbox_d2 import DeepBox, InputError, read_proposals, write_proposals
from deepbox_d2.annotations import read_annotations
from deepbox_d2.metrics.recall import measure_recall
from deepbox_d2.models.backbones.alexnet_weights import AlexNetWeights
from deepbox_d2.models.paper.fast_deepbox import FastDeepBox
from deepbox_d2.proposals.reader import ProposalFiles
from deepbox_d2.proposals.types import ImageRef
from deepbox_d2.weights import save_weights

MUTATION_COUNT = int(os.getenv("DEEPBOX_FUZZ", "100"))
IMAGES = [ImageRef(1, "a.jpg", 100, 80), ImageRef(2, "b.jpg", 100, 80)]
BOXES = [generate_random_boxes(np.random.default_rng(box_count), box_count).round() for box_count in (3, 2)]
EDGE_VALUES = [None, True, -1, 0, 1.5, 1e30, 10**30, float("nan"), float("inf"), "", "x", "7", [], [[]], [1, 2], {}]
EDGE_TOKENS = [b"", b"-1", b"0", b"1e999", b"nan", b"x", b"9" * 30, b"1.5", b"null", b'""', b"[]"]


def mutate_bytes(data, rng):
    """Truncate the data, delete a few bytes, replace a token, or overwrite one byte."""
    offset = rng.randrange(len(data))
    mutation_index = rng.randrange(5)
    if mutation_index == 0:
        return data[:offset]
    if mutation_index == 1:
        return data[:offset] + data[offset + rng.randrange(1, 9) :]
    if mutation_index == 2 and (tokens := list(re.finditer(rb'"\w[\w.]*"|[\d.]+', data))):
        token = rng.choice(tokens)
        return data[: token.start()] + rng.choice(EDGE_TOKENS) + data[token.end() :]
    return data[:offset] + bytes([rng.choice([0, 255, rng.randrange(256)])]) + data[offset + 1 :]


def mutate_value(value, rng):
    """Replace or delete one element of nested lists and dicts."""
    if not isinstance(value, list | tuple | dict) or not value or rng.random() < 0.1:
        return rng.choice(EDGE_VALUES)
    value = dict(value) if isinstance(value, dict) else list(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_value(value[key], rng)
    return value


def get_hdf5_global_heap(data):
    """Return the section in which HDF5 stores strings. The library can loop forever if it is corrupt."""
    return data[data.find(b"GCOL") :][:4096]


def fuzz_file(path, read_file):
    """Corrupt `path` repeatedly, and assert that `read_file` raises only `InputError`s that name a file."""
    read_file()
    original_data = path.read_bytes()
    codec = {".json": json, ".pkl": pickle}.get(path.suffix)
    rejected_count = 0
    seed_by_failure = {}
    for seed in range(MUTATION_COUNT):
        rng = random.Random(seed)
        if codec and seed % 2:
            data = codec.dumps(mutate_value(codec.loads(original_data), rng))
        else:
            data = mutate_bytes(original_data, rng)
        is_complete_store = path.suffix == ".h5" and len(data) >= len(original_data) - 8
        if is_complete_store and get_hdf5_global_heap(data) != get_hdf5_global_heap(original_data):
            continue
        path.unlink()  # The previous file may still be memory-mapped.
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        try:
            read_file()
        except InputError as error:
            rejected_count += 1
            if str(path.parent.parent) not in str(error):
                seed_by_failure[str(error)[:40]] = seed
        except Exception as error:
            seed_by_failure[repr(error)[:100]] = seed
    assert rejected_count and not seed_by_failure, "\n".join(map(str, seed_by_failure.items()))


def check_proposal_file(path, format=None, ids=()):
    """Read a file as `convert` and `recall` do. Accepted proposals must be valid, and must round-trip."""
    proposals = read_proposals(path, format, ids)
    selected_proposals = ProposalFiles(path, format, ids).select_images(IMAGES, allow_missing=True)
    for _, image_proposals in (*proposals, *selected_proposals):
        assert np.isfinite(image_proposals.boxes).all() and not np.isnan(image_proposals.scores).any()
        assert (image_proposals.boxes[:, 2:] >= image_proposals.boxes[:, :2]).all()
    write_proposals(path.with_name("copy.h5"), proposals)
    assert list(read_proposals(path.with_name("copy.h5")).images) == list(proposals.images)


@pytest.mark.parametrize("suffix", [".h5", ".pkl", ".json", ".csv"])
def test_read_proposals_handles_corrupt_deepbox_file(tmp_path, suffix):
    write_proposals(path := tmp_path / f"a{suffix}", build_proposal_set(IMAGES, BOXES, proposer="grid", top_k=5))
    fuzz_file(path, lambda: check_proposal_file(path))


THIRD_PARTY_WRITERS = {
    "a.pkl": lambda path: path.write_bytes(pickle.dumps({"ids": [1, 2], "boxes": BOXES, "bbox_mode": 0})),
    "a.json": lambda path: path.write_text(json.dumps([{"image_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}] * 2)),
    "a.csv": lambda path: path.write_text("image_id,x1,y1,x2,y2,score\n1,1,2,3,4,0.5\n2,1,2,3,4,0.5\n"),
    "a.npy": lambda path: np.save(path, BOXES[0]),
    "a.npz": lambda path: np.savez(path, boxes=build_matlab_cell(BOXES)[:, 0], ids=[1, 2]),
    "a.mat": lambda path: savemat(
        path, {"boxes": build_matlab_cell(BOXES), "images": build_matlab_cell(["a", "b"])}, do_compression=True
    ),
}


@pytest.mark.parametrize("name", THIRD_PARTY_WRITERS)
def test_read_proposals_handles_corrupt_third_party_file(tmp_path, name):
    THIRD_PARTY_WRITERS[name](path := tmp_path / name)
    fuzz_file(path, lambda: check_proposal_file(path, "xyxy"))


def test_read_proposals_handles_corrupt_id_list(tmp_path):
    savemat(tmp_path / "a.mat", {"boxes": build_matlab_cell(BOXES)})
    (ids := tmp_path / "ids.txt").write_text("a.jpg\nb.jpg\n")
    fuzz_file(ids, lambda: check_proposal_file(tmp_path / "a.mat", "xyxy", ids))


def check_annotation_file(path):
    dataset = read_annotations(path)
    for gt_instances in dataset.ground_truth:
        assert np.isfinite(gt_instances.boxes).all() and np.isfinite(gt_instances.areas).all()
    assert all(image.width >= 0 <= image.height for image in dataset.images)
    proposals = build_proposal_set(dataset.images, BOXES[:1] * len(dataset.images))
    json.dumps(measure_recall(proposals, dataset).compute_metrics(), allow_nan=False)


def test_read_coco_handles_corrupt_file(tmp_path):
    path = write_coco(tmp_path / "a.json", IMAGES, [(1, [1, 2, 30, 40], {}), (2, [5, 5, 20, 20], {})])
    fuzz_file(path, lambda: check_annotation_file(path))


def test_read_voc_handles_corrupt_file(tmp_path):
    image_set = write_voc(tmp_path, {"a": [("cat", (1, 2, 30, 40), False)], "b": [("dog", (5, 5, 20, 20), False)]})
    fuzz_file(tmp_path / "Annotations/a.xml", lambda: check_annotation_file(image_set))


def test_deepbox_load_handles_corrupt_weights(tmp_path):
    network = FastDeepBox.from_architecture([2, 2], 2, [32], 64)
    card = {"kind": network.kind, "architecture": network.get_architecture()}
    save_weights(path := tmp_path / "a.safetensors", network.state_dict(), card, half=True)
    fuzz_file(path, lambda: DeepBox.load(path, "cpu").rerank(np.zeros((80, 100, 3), np.uint8), BOXES[0]))


def test_alexnet_weights_handles_corrupt_caffemodel(tmp_path):
    state_dict = {"conv1.weight": torch.ones(1, 3, 11, 11), "conv1.bias": torch.ones(1)}
    (path := tmp_path / "a.caffemodel").write_bytes(encode_caffemodel(state_dict, (100, 1, 7)))
    fuzz_file(path, lambda: AlexNetWeights.read(str(path)))
