"""`rerank` records the index of each output box in the input file."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import generate_random_boxes

from deepbox_d2 import read_proposals

RNG = np.random.default_rng(0)
BOXES, SCORES = generate_random_boxes(RNG, 40, 192, 128), RNG.random(40)


@pytest.fixture
def rerank_command(run_deepbox):
    """A command whose input has rows that are not sorted by score, and an image without boxes."""
    np.savez("a.npz", **{"0001": np.column_stack([BOXES, SCORES]), "0002": np.empty((0, 5))})
    return "rerank a.npz --format xyxy --images images"


@pytest.mark.parametrize("suffix", [".h5", ".pkl", ".json", ".csv"])
def test_unrefined_boxes_equal_input_rows_in_every_format(run_deepbox, rerank_command, suffix):
    run_deepbox(f"{rerank_command} --no-refine --pool-size 30 -o b{suffix}")
    run_deepbox(f"convert b{suffix} -o c.h5")
    for path in (f"b{suffix}", "c.h5"):
        proposals, empty_proposals = (image_proposals for _, image_proposals in read_proposals(path))
        assert (sorted(proposals.indices), len(empty_proposals)) == (list(range(40)), 0)
        np.testing.assert_array_equal(proposals.boxes, BOXES[proposals.indices])
        np.testing.assert_array_equal(proposals.indices[30:], np.argsort(-SCORES)[30:])


def test_indices_refer_to_rows_of_the_direct_input_file(run_deepbox, rerank_command):
    run_deepbox(f"{rerank_command} -o b.h5")
    run_deepbox("rerank b.h5 --images images --no-refine -o c.h5")
    first_output, second_output = read_proposals("b.h5"), read_proposals("c.h5")
    assert not np.array_equal(first_output[0].boxes, BOXES[first_output[0].indices])
    np.testing.assert_array_equal(second_output[0].boxes, first_output[0].boxes[second_output[0].indices])
    assert first_output.info["refined"] and second_output.info["refined"]  # the first run refined the boxes


def test_json_and_csv_store_indices_in_index_field(run_deepbox, rerank_command):
    run_deepbox(f"{rerank_command} --model none -o b.json")
    run_deepbox("convert b.json -o b.csv")
    expected = np.argsort(-SCORES).tolist()
    assert [entry["index"] for entry in json.loads(Path("b.json").read_text())] == expected
    assert [row["index"] for row in csv.DictReader(Path("b.csv").read_text().splitlines())] == [*map(str, expected), ""]


def test_resumed_rerank_preserves_indices(run_deepbox, rerank_command):
    image_bytes = Path("images/0002.png").read_bytes()
    Path("images/0002.png").write_text("corrupt")
    run_deepbox(f"{rerank_command} --no-refine -o b.h5", exit_code=1)
    Path("images/0002.png").write_bytes(image_bytes)
    run_deepbox(f"{rerank_command} --no-refine -o b.h5")
    np.testing.assert_array_equal(read_proposals("b.h5")[0].boxes, BOXES[read_proposals("b.h5")[0].indices])


def test_propose_stores_no_indices(run_deepbox):
    run_deepbox("propose images/0001.png --proposer grid -o a.h5")
    assert (len(read_proposals("a.h5")[0]), read_proposals("a.h5")[0].indices) == (500, None)
