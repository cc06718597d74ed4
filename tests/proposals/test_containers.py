"""Reading the lists, dicts and directories in which other programs store boxes."""

import json
import pickle

import numpy as np
import pytest
from helpers import build_proposal_set

from deepbox_d2 import InputError, read_proposals, write_proposals
from deepbox_d2.proposals.types import ImageRef

BOXES = [[9, 19, 90, 40], [0, 0, 100, 50]]
RESULTS = [{"bbox": [0, 0, 100, 50], "score": 0.1}, {"bbox": [9, 19, 81, 21], "score": 0.9}]
SAM_MASKS = [
    {"bbox": [0, 0, 99, 49], "predicted_iou": 0.8, "stability_score": 0.99, "crop_box": [0, 0, 100, 50]},
    {"bbox": [9, 19, 80, 20], "predicted_iou": 0.9, "stability_score": 0.95, "crop_box": [0, 0, 100, 50]},
]
SCORED_BOXES = {"boxes": BOXES[::-1], "scores": [0.1, 0.9]}


def add_fields(results, **fields):
    return [{**result, **fields} for result in results]


def write_content(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps(content))
    elif path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(content))
    else:
        np.save(path, content)
    return path


def read_boxes_by_id(sources, format=None, ids=()):
    return {image.id: proposals.boxes.tolist() for image, proposals in read_proposals(sources, format, ids)}


@pytest.mark.parametrize("suffix", [".json", ".pkl", ".npy"])
@pytest.mark.parametrize(
    "content",
    [
        {"a": BOXES},
        {"a": SCORED_BOXES},
        {"image_ids": ["a"], "bboxes": [BOXES[::-1]], "confidences": [[0.1, 0.9]]},
        {"image_paths": ["a"], "boxes": [BOXES]},
        [{"image_id": "a", **SCORED_BOXES}],
        [{"image": "a", **SCORED_BOXES}],
        [{"image_path": "a", "image": [[0]], **SCORED_BOXES}],
        [{"id": "a", **SCORED_BOXES}],
        {"image_id": "a", **SCORED_BOXES},
        SCORED_BOXES,
        BOXES,
    ],
)
def test_read_proposals_accepts_named_containers(tmp_path, suffix, content):
    assert read_boxes_by_id(write_content(tmp_path / f"a{suffix}", content), "xyxy") == {"a": BOXES}


@pytest.mark.parametrize(
    "content", [[np.empty((0, 4)), np.array(BOXES)], ([], BOXES), [{"boxes": []}, SCORED_BOXES]], ids=str
)
def test_read_pickle_pairs_list_entries_with_id_list(tmp_path, content):
    path = write_content(tmp_path / "p.pkl", content)
    (tmp_path / "ids.txt").write_text("b\na\n")
    assert read_boxes_by_id(path, "xyxy", tmp_path / "ids.txt") == {"b": [], "a": BOXES}
    with pytest.raises(InputError, match="does not name its 2 images"):
        read_proposals(path, "xyxy")
    with pytest.raises(InputError, match="does not specify its box layout"):
        read_proposals(path)


@pytest.mark.parametrize(
    "content",
    [
        {"images": [{"id": "a", "width": None}], "annotations": add_fields(RESULTS, image_id="a")},
        {"image": {"image_id": "a", "file_name": "a.jpg"}, "annotations": SAM_MASKS},
        SAM_MASKS,
        RESULTS,
        add_fields(RESULTS, file_name="a.jpg"),
        [{"image_id": "a", "bbox": result["bbox"], "confidence": result["score"]} for result in RESULTS],
        [{"image_id": "a", "bbox": box, "bbox_mode": 0} for box in BOXES],
    ],
)
def test_read_json_accepts_result_variants(tmp_path, content):
    assert read_boxes_by_id(write_content(tmp_path / "a.json", content)) == {"a": BOXES}


@pytest.mark.parametrize(
    ("content", "format", "message"),
    [
        ({"images": [{"id": 1}], "annotations": [{"image_id": 1, "bbox": [1, 2, 3, 4]}]}, None, "ground-truth"),
        ({"images": [{"id": 1}], "annotations": add_fields(RESULTS, image_id=2)}, None, "2, which is not in"),
        (add_fields(RESULTS, frame=3), None, "If one of frame identifies the image"),
        ([{**RESULTS[0], "image_id": 1, "file_name": name} for name in "ab"], None, "several file names"),
        ([{"image_id": 1, "bbox": [5, 5, 2, 2, 45], "score": 1}], None, "must have 4 numbers"),
        (add_fields(RESULTS, image_id=1), "edgeboxes", "implies the box layout xywh, but the format edgeboxes"),
        ({"version": 1}, "xyxy", "expected an array of boxes"),
    ],
)
def test_read_json_rejects_ambiguous_content(tmp_path, content, format, message):
    with pytest.raises(InputError, match=f"a.json.*{message}"):
        read_proposals(write_content(tmp_path / "a.json", content), format)


def test_read_json_finds_header_after_entries_are_reordered(tmp_path):
    images = [ImageRef(1, "2.jpg", 100, 50), ImageRef(2, "1.jpg", 100, 50)]
    write_proposals(path := tmp_path / "a.json", build_proposal_set(images, [BOXES] * 2))
    assert read_proposals(write_content(path, json.loads(path.read_text())[::-1])).images == images


def test_read_proposals_reads_every_file_of_directory(tmp_path):
    write_content(tmp_path / "a.npy", BOXES)
    write_content(tmp_path / "sub/b.pkl", BOXES)
    write_content(tmp_path / "many.json", {"c": BOXES, "d": BOXES})
    assert read_boxes_by_id(tmp_path, "xyxy") == dict.fromkeys(["a", "sub/b", "c", "d"], BOXES)


def test_read_proposals_accepts_segment_anything_directory(tmp_path):
    write_content(tmp_path / "a.json", SAM_MASKS)
    write_content(tmp_path / "blank.json", [])
    (tmp_path / "b").mkdir()
    (tmp_path / "b/metadata.csv").write_text(
        "id,area,bbox_x0,bbox_y0,bbox_w,bbox_h,predicted_iou,stability_score,crop_box_x0\n"
        "0,1,0,0,99,49,0.8,0.99,0\n1,1,9,19,80,20,0.9,0.95,0"
    )
    assert read_boxes_by_id(tmp_path) == {"a": BOXES, "b": BOXES, "blank": []}


def test_read_proposals_rejects_repeated_source_and_surplus_id_list(tmp_path):
    path = write_content(tmp_path / "a.npy", [BOXES])
    id_paths = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for id_path in id_paths:
        id_path.write_text(id_path.stem)
    (tmp_path / "link.npy").symlink_to(path)
    for other_path in (path, tmp_path / "link.npy"):
        with pytest.raises(InputError, match="a.npy is listed more than once"):
            read_proposals([path, other_path], "xyxy", id_paths)
    with pytest.raises(InputError, match="2 id lists for 1 file"):
        read_proposals(path, "xyxy", id_paths)
