"""Reading MAT files. Every variant stores the same two boxes, which are `BOXES` in 0-based, continuous XYXY."""

import pickle

import h5py
import numpy as np
import pytest
from helpers import build_matlab_cell
from scipy.io import savemat

from deepbox_d2 import InputError, read_proposals
from deepbox_d2.images import read_image_size
from deepbox_d2.proposals.reader import ProposalFiles
from deepbox_d2.proposals.types import ImageRef

BOXES = [[9, 19, 90, 40], [0, 0, 100, 50]]
XYXY1 = np.array([[10, 20, 90, 40], [1, 1, 100, 50]], np.uint16)
YXYX1, XYXY0 = XYXY1[:, [1, 0, 3, 2]], XYXY1 - 1
XYWH1 = np.array([[10, 20, 80, 20], [1, 1, 99, 49]], np.float32)
DESCENDING, ASCENDING = np.array([[0.9], [0.1]]), np.array([[0.1], [0.9]])
IMAGES = [ImageRef("000007", "000007.jpg", 100, 50)]


def write_mat_v5(path, variables):
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, variables)
    return path


def write_mat_v73(path, variables):
    """Write MATLAB's HDF5 layout: a text header, transposed arrays, cells as references, and UTF-16 text."""

    def write_node(group, name, value):
        if isinstance(value, str):
            node = group.create_dataset(name, data=np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None])
            node.attrs["MATLAB_class"] = np.bytes_("char")
        elif value.dtype == object:
            references = [write_node(refs, f"{name}{index}", entry).ref for index, entry in enumerate(value.ravel())]
            node = group.create_dataset(name, data=np.array(references, h5py.ref_dtype).reshape(value.shape).T)
        elif not value.size:
            node = group.create_dataset(name, data=np.array(value.shape, np.uint64))
            node.attrs["MATLAB_empty"] = np.uint8(1)
        else:
            node = group.create_dataset(name, data=value.T)
        return node

    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", userblock_size=512) as file:
        refs = file.create_group("#refs#")
        for name, value in variables.items():
            write_node(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


@pytest.mark.parametrize("writer", [write_mat_v5, write_mat_v73])
@pytest.mark.parametrize(
    ("name", "variables", "format"),
    [
        ("voc_2007_test.mat", {"boxes": build_matlab_cell([YXYX1], row=True)}, "fast-rcnn"),
        ("000007_boxes.mat", {"boxes": XYXY0}, "fast-rcnn"),
        ("voc_2007/000007.mat", {"boxes": XYXY1}, "fast-rcnn"),
        ("EdgeBoxes70-test.mat", {"bbs": build_matlab_cell([np.hstack([XYWH1, DESCENDING])])}, None),
        ("bbs/000007.mat", {"bbs": np.hstack([XYWH1, DESCENDING])}, None),
        ("eb/000007.mat", {"boxes": XYWH1}, "edgeboxes"),
        (
            "wsddn.mat",
            {
                "boxes": build_matlab_cell([YXYX1[::-1]], row=True),
                "boxScores": build_matlab_cell([ASCENDING], row=True),
                "images": build_matlab_cell(["000007"], row=True),
            },
            None,
        ),
        (
            "wsddn_ss.mat",
            {"boxes": build_matlab_cell([YXYX1], row=True), "images": build_matlab_cell(["000007"])},
            None,
        ),
        ("MCG/000007.mat", {"boxes": YXYX1, "scores": ASCENDING}, "mcg"),
        ("MCG/mat/0000/000007.mat", {"boxes": YXYX1, "scores": DESCENDING}, "mcg"),
        ("local_mcg/000007.mat", {"bboxes": YXYX1, "scores": np.ones((5, 1)), "bboxes_scores": DESCENDING}, None),
        ("selective_search/mat/0000/000007.mat", {"boxes": XYXY1[::-1], "scores": DESCENDING}, "hosang"),
        ("edge_boxes_70/mat/0000/000007.mat", {"boxes": XYXY1[::-1], "scores": ASCENDING}, "hosang"),
        ("MCG2015/mat/0000/000007.mat", {"boxes": XYXY1, "scores": ASCENDING}, "hosang"),
        ("renamed/0000/000007.mat", {"boxes": XYXY1, "scores": ASCENDING}, "hosang-ascending"),
        (
            "rigor/mat/0000/000007.mat",
            {"boxes": XYXY1, "scores": np.empty((0, 0)), "num_candidates": np.empty((0, 0))},
            None,
        ),
        (
            "runs/mat/0000/000007.mat",
            {"boxes": build_matlab_cell([XYXY1[:1], XYXY1]), "num_candidates": np.array([[1, 2]])},
            None,
        ),
        ("val2014.mat", {"boxes": build_matlab_cell([XYXY1])}, "deepbox"),
        ("an/000007.mat", {"boxes": np.hstack([XYXY1, DESCENDING])}, "attractionet"),
        ("locnet.mat", {"all_bbox_proposals": build_matlab_cell([XYXY1])}, None),
        ("000007.mat", {"bbox_proposals": XYXY1}, None),
        ("000007.mat", {"boxes": YXYX1}, "yxyx1"),
        ("custom.mat", {"all_boxes": build_matlab_cell([XYXY0]), "method": "edges"}, "xyxy0"),
        ("000007.mat", {"rois": XYXY0[::-1], "confidence": ASCENDING}, "xyxy0"),
        ("000007.mat", {"boxes": XYXY0[::-1], "score": ASCENDING}, "xyxy0"),
    ],
)
def test_read_mat_returns_expected_boxes(tmp_path, writer, name, variables, format):
    writer(tmp_path / name, variables)
    files = ProposalFiles(tmp_path / name.split("/")[0], format, image_order=IMAGES)
    assert [image.id for image in files.images] == ["000007"]
    assert files.select_images(IMAGES)[0].boxes.tolist() == BOXES


def test_read_mat_detects_proposals_struct(tmp_path):
    path = write_mat_v5(tmp_path / "a.mat", {"proposals": {"boxes": XYXY1[::-1], "scores": ASCENDING}})
    assert read_proposals(path)[0].boxes.tolist() == BOXES


@pytest.mark.parametrize("writer", [write_mat_v5, write_mat_v73])
def test_read_mat_pairs_cell_entries_with_id_file(tmp_path, writer):
    path = writer(tmp_path / "val2014.mat", {"boxes": build_matlab_cell([np.empty((0, 4)), XYXY1, XYXY1[:1]])})
    ids = write_mat_v5(tmp_path / "matlab_val2014_imgIds.mat", {"imgIds": np.array([[42.0], [9.0], [5.0]])})
    boxes_by_id = {
        image.id: image_proposals.boxes.tolist() for image, image_proposals in read_proposals(path, "deepbox", ids)
    }
    assert boxes_by_id == {42: [], 9: BOXES, 5: BOXES[:1]}
    with pytest.raises(InputError, match="does not name its 3 images"):
        read_proposals(path, "deepbox")
    with pytest.raises(InputError, match="boxes for 3 images, but the split lists 1"):
        ProposalFiles(path, "deepbox", image_order=IMAGES)


@pytest.mark.parametrize("writer", [write_mat_v5, write_mat_v73])
def test_read_mat_takes_ids_from_custom_variable_and_can_be_pickled(tmp_path, writer):
    variables = {"rois": build_matlab_cell([XYXY1[:1], XYXY1]), "file_names": build_matlab_cell(["b", "000007"])}
    files = ProposalFiles(writer(tmp_path / "a.mat", variables), "xyxy1", image_order=[*IMAGES, ImageRef("b")])
    assert pickle.loads(pickle.dumps(files.select_images(IMAGES)))[0].boxes.tolist() == BOXES


def test_select_images_matches_two_2014_directories_to_2017_split(tmp_path):
    write_mat_v5(tmp_path / "train/COCO_train2014_000000000009.mat", {"boxes": YXYX1[:1]})
    write_mat_v5(
        tmp_path / "val/mat/COCO_val2014_0/COCO_val2014_000000087/COCO_val2014_000000087038.mat", {"boxes": YXYX1}
    )
    images = [ImageRef(image_id, f"{image_id:012d}.jpg", 100, 50) for image_id in (87038, 9)]
    proposals = ProposalFiles([tmp_path / "train", tmp_path / "val"], "mcg").select_images(images)
    assert [image_proposals.boxes.tolist() for _, image_proposals in proposals] == [BOXES, BOXES[:1]]


@pytest.mark.parametrize(
    ("variables", "format", "message"),
    [
        ({"boxes": XYXY1, "scores": DESCENDING}, None, "does not specify its box layout.*deepbox.*mcg.*edgeboxes"),
        (
            {"boxes": YXYX1},
            "deepbox",
            "000007.*read as xyxy1.*is out of bounds for an image of 100×50.*would be valid as yxyx1 .mcg",
        ),
        ({"boxes": np.array([[50, 30, 20, 10]])}, "xyxy1", "x2 < x1 or y2 < y1.*would be valid as xywh1"),
        ({"boxes": XYXY1, "scores": ASCENDING}, "hosang", "hosang-ascending"),
        ({"boxes": XYXY1, "scores": np.ones(3)}, "xyxy1", "2 boxes but 3 scores"),
        ({"boxes": XYXY1.T[:, :1].repeat(7, 1)}, "xyxy1", r"shape \[N, 4\]"),
        ({"score_list": build_matlab_cell([DESCENDING])}, None, "scores, but no boxes"),
        ({"first": XYXY1, "second": XYXY1}, "xyxy1", "exactly one variable.*first, second"),
        ({"bbs": XYWH1}, "mcg", "implies the box layout xywh1, but the format mcg"),
        ({"boxes": XYXY1}, "matlab", "Unknown proposal format 'matlab'"),
    ],
)
def test_read_mat_rejects_ambiguous_or_invalid_content(tmp_path, variables, format, message):
    with pytest.raises(InputError, match=message):
        ProposalFiles(write_mat_v5(tmp_path / "000007.mat", variables), format).select_images(IMAGES)[0]


def test_read_mat_accepts_published_deepbox_demo(samples_directory):
    directory = samples_directory / "proposal-files/deepbox_demo"
    proposals = read_proposals(directory / "demo_boxes.mat", "deepbox")
    box_counts = {image.id: len(image_proposals) for image, image_proposals in proposals}
    assert box_counts == {"im0": 5864, "im1": 4159, "im2": 8767, "im3": 3267}
    for image, image_proposals in proposals:
        assert image_proposals.boxes.min(0)[:2].tolist() == [0, 0]
        assert tuple(image_proposals.boxes.max(0)[2:]) == read_image_size(directory / f"{image.id}.jpg")


def test_read_mat_accepts_published_fast_rcnn_demo(samples_directory):
    directory = samples_directory / "proposal-files/fast_rcnn_demo"
    proposals = read_proposals(directory, "fast-rcnn")
    assert {image.id: len(image_proposals) for image, image_proposals in proposals} == {"000004": 2888, "001551": 2057}
    for image, image_proposals in proposals:
        assert image_proposals.boxes.min(0)[:2].tolist() == [0, 0]
        assert tuple(image_proposals.boxes.max(0)[2:]) == read_image_size(directory / f"{image.id}.jpg")
