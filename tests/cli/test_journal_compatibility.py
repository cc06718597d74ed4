"""A journal written by version 0.4.0 still resumes.

The schema and the keys are spelled out here, without the package's code, so that a change to either fails the tests.
"""

import hashlib
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from deepbox_d2 import read_proposals

JOURNAL_ROWS = np.array([[1, 2, 30, 40, 0.75], [5, 6, 70, 80, 0.25]], "<f4")
JOURNAL_INDICES = np.array([7, 3], "<i4")
IMAGE_SIZE = (192, 128)
GRID_METADATA = {"proposer": "grid", "settings": {"max_size": 800, "max_boxes": 2048, "revision": 1}}
PLUS_ARCHITECTURE = {
    "trunk": "mobilenetv3_large_100.ra_in1k",
    "widths": [64, 96, 128],
    "hidden": [192, 256],
    "sizes": [224, 256, 288, 320, 352, 384, 416, 448],
}
PAPER_ARCHITECTURE = {"channels": [96, 256], "hidden": 1024, "scales": [500], "max_size": 850, "layout": "caffenet"}
MODEL_METADATA = {
    "none": {},
    "plus": {"model": "plus", "model_digest": "17e647ca8275ad20", "top_k": 500, "pool_size": 2048, "refined": True},
    "paper": {"model": "paper", "model_digest": "f0a220b5b2b6895a", "top_k": 500, "pool_size": 2048, "refined": False},
}
INFERENCE_SETTINGS = {
    "none": [],
    "plus": [PLUS_ARCHITECTURE, "cpu", "float32", [448, 560]],
    "paper": [PAPER_ARCHITECTURE, "cpu", "float32", [500], 850],
}


def compute_v040_digest(content):
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def get_v040_signature(path):
    stat = os.stat(path)
    return [os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def write_v040_journal(path, model, pool_key, image_size, indices):
    """Write a journal with one entry, for images/0001.png and a pool from the grid proposer."""
    metadata = {**GRID_METADATA, "top_k": None, **MODEL_METADATA[model]}
    run_key = compute_v040_digest([1, metadata, [pool_key, INFERENCE_SETTINGS[model]]])
    key = compute_v040_digest([run_key, get_v040_signature("images/0001.png"), ["0001", "0001.png", *image_size]])
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("CREATE TABLE done (key TEXT PRIMARY KEY, width INT, height INT, rows BLOB)")
        database.execute("CREATE TABLE indices (key TEXT PRIMARY KEY, indices BLOB)")
        database.execute("INSERT INTO done VALUES (?, ?, ?, ?)", (key, *IMAGE_SIZE, JOURNAL_ROWS.tobytes()))
        if indices is not None:
            database.execute("INSERT INTO indices VALUES (?, ?)", (key, indices.tobytes()))


def assert_resumed(path):
    """The first image's result is the journal's, and the second image's is newly computed."""
    proposal_set = read_proposals(path)
    assert proposal_set.images == [("0001", "0001.png", *IMAGE_SIZE), ("0002", "0002.png", *IMAGE_SIZE)]
    np.testing.assert_array_equal(proposal_set[0].to_array(), JOURNAL_ROWS)
    assert len(proposal_set[1]) >= 500
    assert not Path(f"{path}.partial").exists()


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    monkeypatch.setenv("DEEPBOX_PRECISION", "float32")


@pytest.mark.parametrize("model", ["none", "plus", "paper"])
def test_propose_resumes_v040_journal(run_deepbox, model):
    write_v040_journal("a.h5.partial", model, pool_key=None, image_size=(0, 0), indices=None)
    run_deepbox(f"propose images/0001.png images/0002.png --proposer grid --model {model} --device cpu -o a.h5")
    assert_resumed("a.h5")
    assert read_proposals("a.h5")[0].indices is None


def test_rerank_resumes_v040_journal(run_deepbox):
    run_deepbox("propose images/0001.png images/0002.png --proposer grid --model none -o pool.h5")
    pool_key = {"format": None, "inputs": [get_v040_signature("pool.h5")]}
    write_v040_journal("a.h5.partial", "plus", pool_key, IMAGE_SIZE, JOURNAL_INDICES)
    run_deepbox("rerank pool.h5 --images images --device cpu -o a.h5")
    assert_resumed("a.h5")
    np.testing.assert_array_equal(read_proposals("a.h5")[0].indices, JOURNAL_INDICES)


def test_propose_recomputes_v040_entry_of_misread_image(run_deepbox):
    Image.fromarray(np.asarray(Image.open("images/0001.png").convert("L")).astype("u2") * 4).save("images/0001.png")
    write_v040_journal("a.h5.partial", "none", pool_key=None, image_size=(0, 0), indices=None)
    run_deepbox("propose images/0001.png --proposer grid --model none -o a.h5")
    assert len(read_proposals("a.h5")[0]) > len(JOURNAL_ROWS)
