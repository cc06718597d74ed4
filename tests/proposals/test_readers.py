"""Reading pickle, NumPy, JSON and CSV files written by other programs."""

import json
import os
import pickle

import numpy as np
import pytest
from helpers import build_matlab_cell, generate_random_boxes

from deepbox_d2 import InputError, read_proposals

BOXES = [[9, 19, 90, 40], [0, 0, 100, 50]]
XYXY = np.array(BOXES, np.float32)
XYXY0 = XYXY - (0, 0, 1, 1)
XYWH = np.array([[9, 19, 81, 21], [0, 0, 100, 50]], np.uint16)
ASCENDING = np.array([0.1, 0.9], np.float32)


def read_boxes_by_id(path, format=None, ids=()):
    return {image.id: proposals.boxes.tolist() for image, proposals in read_proposals(path, format, ids)}


def write_pickle_file(tmp_path, content, protocol=4):
    (tmp_path / "p.pkl").write_bytes(pickle.dumps(content, protocol))
    return tmp_path / "p.pkl"


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize(
    ("content", "format"),
    [
        ({"ids": [7], "boxes": [XYXY[::-1]], "objectness_logits": [ASCENDING]}, None),
        ({"ids": [np.int64(7)], "boxes": [XYWH], "objectness_logits": [-ASCENDING], "bbox_mode": 1}, None),
        ({"ids": [7], "boxes": [XYXY0[::-1]], "scores": [ASCENDING], "cfg": "MODEL: {}"}, None),
        ({"indexes": np.array([7]), "boxes": [np.asfortranarray(XYXY0)], "scores": [np.zeros(2)]}, "detectron"),
        ({"indexes": [7], "boxes": [XYXY0]}, None),
        ({"indexes": [7], "boxes": [XYXY0], "scores": [ASCENDING]}, "wetectron"),
        ({"indexes": [7], "boxes": [XYXY0.astype(np.int16)], "scores": [np.ones((2, 1))]}, "drn-wsod"),
        ({"indexes": [7], "boxes": [XYXY], "scores": [-ASCENDING]}, "detectron2"),
    ],
)
def test_read_pickle_returns_expected_boxes(tmp_path, content, format, protocol):
    assert read_boxes_by_id(write_pickle_file(tmp_path, content, protocol), format) == {7: BOXES}


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_read_pickle_accepts_detectron2_box_mode(tmp_path, protocol):
    structures = pytest.importorskip("detectron2.structures")
    content = {"ids": [7], "boxes": [XYWH], "bbox_mode": structures.BoxMode.XYWH_ABS}
    assert read_boxes_by_id(write_pickle_file(tmp_path, content, protocol), "detectron2") == {7: BOXES}


def test_read_pickle_accepts_python_2_pickle(tmp_path):
    data = XYXY0.astype("<f4").tobytes()
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02K\x04\x86"
        b"cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U "
        + data
        + b"tb"
    )
    (tmp_path / "old.pkl").write_bytes(b"\x80\x02}(U\x05boxes]" + array + b"aU\x07indexes]U\x06000007au.")
    assert read_boxes_by_id(tmp_path / "old.pkl") == {"000007": BOXES}


@pytest.mark.parametrize("scores", [np.zeros(2000), np.linspace(1, 0, 2000)[:, None]], ids=["tied", "column"])
def test_read_pickle_keeps_stored_order_for_tied_and_column_scores(tmp_path, scores):
    boxes = generate_random_boxes(np.random.default_rng(0), 2000)
    assert read_boxes_by_id(
        write_pickle_file(tmp_path, {"ids": [1], "boxes": [boxes], "objectness_logits": [scores]})
    ) == {1: boxes.tolist()}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"objectness_logits": [np.array([1, np.nan])]}, "image 7: the score of box 1 is not finite"),
        ({"objectness_logits": [ASCENDING[:1]]}, "2 boxes but 1 scores"),
        ({"ids": [7, "7"], "boxes": [XYXY] * 2, "objectness_logits": [ASCENDING] * 2}, "duplicate ids"),
        ({"ids": [7, 8]}, "2 ids but boxes for 1"),
        ({"boxes": [np.array([[50, 60, 20, 10]] * 2)]}, "would be valid as xywh"),
        ({"boxes": [[[1, 2, 3, 4], [1]]]}, "image 7"),
        ({"bbox_mode": 2}, "bbox_mode 2"),
    ],
)
def test_read_pickle_rejects_invalid_content(tmp_path, overrides, message):
    with pytest.raises(InputError, match=f"p.pkl.*{message}"):
        read_boxes_by_id(
            write_pickle_file(tmp_path, {"ids": [7], "boxes": [XYXY], "objectness_logits": [ASCENDING], **overrides})
        )


def test_read_proposals_does_not_execute_pickled_code(tmp_path):
    class MkdirPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "side_effect"),)

    np.save(tmp_path / "a.npy", np.array([MkdirPayload()]))
    for path in (write_pickle_file(tmp_path, {"boxes": MkdirPayload()}), tmp_path / "a.npy"):
        with pytest.raises(InputError, match="it would call .*mkdir"):
            read_proposals(path, "xyxy")
    assert not (tmp_path / "side_effect").exists()


def test_read_proposals_accepts_npy_and_npz_variants(tmp_path):
    (tmp_path / "directory/a").mkdir(parents=True)
    np.save(tmp_path / "directory/a/x.npy", np.column_stack([XYXY0[::-1], ASCENDING]))
    np.savez(tmp_path / "directory/y.npz", boxes=XYXY0[::-1], scores=ASCENDING)
    assert read_boxes_by_id(tmp_path / "directory", "xyxy0") == {"a/x": BOXES, "y": BOXES}
    np.savez_compressed(tmp_path / "named.npz", first=XYWH, second=XYWH[:1])
    assert read_boxes_by_id(tmp_path / "named.npz", "xywh") == {"first": BOXES, "second": BOXES[:1]}
    np.savez(tmp_path / "stacked.npz", boxes=XYXY[None, ::-1], scores=ASCENDING[None], ids=[7])
    assert read_boxes_by_id(tmp_path / "stacked.npz", "xyxy") == {7: BOXES}
    np.save(tmp_path / "ragged.npy", build_matlab_cell([XYXY, XYXY[:1]])[:, 0])
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbfa\r\n\r\n b \r\n")
    assert read_boxes_by_id(tmp_path / "ragged.npy", "xyxy", tmp_path / "ids.txt") == {"a": BOXES, "b": BOXES[:1]}
    with pytest.raises(InputError, match="does not specify its box layout"):
        read_proposals(tmp_path / "stacked.npz")


def test_read_proposals_merges_directory_of_coco_results(tmp_path):
    for image_id in (7, 8):
        entries = [
            {"image_id": image_id, "bbox": box, "score": score}
            for box, score in zip(XYWH[::-1].tolist(), (1, 2), strict=True)
        ]
        (tmp_path / f"props-{image_id}.json").write_text(json.dumps(entries), encoding="utf-8-sig")
    assert read_boxes_by_id(tmp_path) == {7: BOXES, 8: BOXES}


def test_read_csv_accepts_spreadsheet_export_and_reports_invalid_line(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(
        b"\xef\xbb\xbfScore, image_id,x1,y1,x2,y2\r\n  \r\n0.1,7.0,0,0,100,50\r\n\r\n,,,,,\r\n0.9,7.0,9,19,90.0,40\r\n"
    )
    assert read_boxes_by_id(path) == {7: BOXES}
    path.write_text("image_id,x1,y1,x2,y2,score\n7,0,0,wide,50,1\n")
    with pytest.raises(InputError, match="a.csv, line 2.*wide"):
        read_boxes_by_id(path)


@pytest.mark.parametrize("suffix", ["h5", "pkl", "json", "csv", "mat", "npy", "npz", "txt"])
@pytest.mark.parametrize("data", [b"", b"\x00\xffgarbage" * 40])
def test_read_proposals_names_unreadable_file(tmp_path, suffix, data):
    (tmp_path / f"bad.{suffix}").write_bytes(data)
    with pytest.raises(InputError, match=f"bad.{suffix}"):
        read_proposals(tmp_path / f"bad.{suffix}", "xyxy")
