"""Proposal pools, mappers and data loaders."""

import pickle
import shutil

import numpy as np
import pytest
from helpers import (
    CONFIGS,
    build_overrides,
    build_proposal_file_overrides,
    build_proposal_set,
    generate_random_boxes,
    write_coco,
)
from PIL import ExifTags, Image
from scipy.io import savemat

from deepbox_d2 import InputError, write_proposals
from deepbox_d2.images import read_image
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.data.split_plans import build_split_plans
from deepbox_d2.plugin.loaders import build_test_loader, build_train_loader
from deepbox_d2.proposals.types import ImageRef
from deepbox_d2.proposers import EdgeBoxes

EXIF_ROTATE_180 = 3


def load_split(cfg, split="TEST"):
    (plan,) = build_split_plans(cfg, split)
    return plan.precompute_pool()


def build_dataset_overrides(json_path, image_directory):
    json_path, image_directory = str(json_path), str(image_directory)
    return build_overrides(
        "DATASETS.CUSTOM",
        TRAIN_JSON=json_path,
        TRAIN_IMAGES=image_directory,
        TEST_JSON=json_path,
        TEST_IMAGES=image_directory,
    )


def test_pool_cache_is_outside_dataset_and_keyed_by_images_and_settings(build_config, synthetic_dataset, tmp_path):
    image_directory = shutil.copytree(synthetic_dataset.image_root, tmp_path / "images")
    cache_directory = tmp_path / "cache"
    dataset_overrides = build_dataset_overrides(synthetic_dataset.source, image_directory)

    def generate_pool(*overrides):
        cfg = build_config(tmp_path, *dataset_overrides, "PROPOSALS.CACHE_DIR", str(cache_directory), *overrides)
        (store_path,) = load_split(cfg).pool.store_paths
        return store_path, store_path.stat().st_mtime_ns

    first_path, first_mtime = generate_pool()
    assert generate_pool() == (first_path, first_mtime)
    assert (first_path.parent, len(list(image_directory.iterdir()))) == (cache_directory, 6)
    assert generate_pool("PROPOSALS.EDGEBOXES.BETA", 0.6)[0] != first_path
    shutil.copy2(image_directory / "0001.png", image_directory / "0002.png")
    assert generate_pool()[0] != first_path


def test_build_split_plans_generates_no_pool(build_config, tmp_path):
    cache_directory = tmp_path / "cache"
    (plan,) = build_split_plans(build_config(tmp_path, "PROPOSALS.CACHE_DIR", str(cache_directory)), "TEST")
    assert isinstance(plan.proposer, EdgeBoxes)
    assert not cache_directory.exists()


def test_pool_and_image_both_apply_exif_orientation(build_config, synthetic_dataset, tmp_path):
    source_path = synthetic_dataset.image_paths[0]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_180
    Image.open(source_path).rotate(180).save(tmp_path / "a.png", exif=exif)
    json_path = write_coco(tmp_path / "a.json", [(1, "a.png", 192, 128)], [])
    cfg = build_config(tmp_path, *build_dataset_overrides(json_path, tmp_path))

    ((inputs,),) = build_test_loader(cfg, load_split(cfg))

    expected_image = read_image(source_path)
    expected_boxes = EdgeBoxes(min_box_area=400)(expected_image).boxes
    np.testing.assert_array_equal(inputs["original_image"].permute(1, 2, 0), expected_image)
    np.testing.assert_array_equal(inputs["pool"].proposal_boxes.tensor[:5], expected_boxes[:5])
    assert inputs["image"].shape == (3, 160, 240)


def test_store_is_memory_mapped_in_place_and_pickled_as_path(build_config, synthetic_dataset, tmp_path):
    boxes = [generate_random_boxes(np.random.default_rng(seed), 5000, 192, 128) for seed in range(6)]
    store_path = tmp_path / "a.h5"
    write_proposals(store_path, build_proposal_set(synthetic_dataset.images[::-1], boxes[::-1]))
    cfg = build_config(tmp_path, *build_proposal_file_overrides(store_path), "DATALOADER.NUM_WORKERS", 2)
    split = load_split(cfg)
    assert split.pool.store_paths == [store_path]
    np.testing.assert_array_equal(split.pool[1].boxes, boxes[1])
    assert len(pickle.dumps(split.pool)) < 2000
    for (inputs,), expected in zip(build_test_loader(cfg, split), boxes, strict=True):
        np.testing.assert_array_equal(inputs["pool"].proposal_boxes.tensor, expected)


def test_pool_merges_directories_and_rereads_modified_file(build_config, tmp_path):
    def write_mcg_file(image_id, y_max):
        directory = tmp_path / f"part{image_id % 2}"
        directory.mkdir(exist_ok=True)
        savemat(directory / f"{image_id:04d}.mat", {"boxes": [[1, 1, y_max, 190]], "scores": [[1]]})

    for image_id in range(1, 7):
        write_mcg_file(image_id, y_max=image_id)
    directories = [str(tmp_path / "part0"), str(tmp_path / "part1")]
    cfg = build_config(tmp_path, "DATASETS.PROPOSAL_FILES_TEST", (directories,), "DATASETS.PROPOSAL_FORMAT", "mcg")
    assert [load_split(cfg).pool[image_index].boxes[0, 3] for image_index in range(6)] == [1, 2, 3, 4, 5, 6]
    write_mcg_file(2, y_max=99)
    assert load_split(cfg).pool[1].boxes.tolist() == [[0, 0, 190, 99]]


@pytest.mark.parametrize("suffix", [".pkl", ".h5"])
@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([ImageRef(image_id) for image_id in range(2, 8)], "no proposals for 1 of 6 images: 0001.png"),
        ([ImageRef(image_id) for image_id in range(1, 7)], "is out of bounds for an image of 192×128"),
        (
            [ImageRef(image_id, f"{image_id:04d}.png", 500, 375) for image_id in range(1, 7)],
            "generated for other images",
        ),
    ],
)
def test_build_split_plans_rejects_proposals_of_another_dataset(build_config, tmp_path, suffix, images, message):
    proposal_path = tmp_path / f"a{suffix}"
    write_proposals(proposal_path, build_proposal_set(images, [[[0, 0, 400, 300]]] * 6))
    with pytest.raises(InputError, match=message):
        build_split_plans(build_config(tmp_path, *build_proposal_file_overrides(proposal_path)), "TRAIN")


@pytest.mark.parametrize("overrides", [(), ("DATASETS.PROPOSAL_FILES_TRAIN", ())])
def test_missing_mcg_files_error_names_download_and_key(overrides, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(InputError, match="MCG-COCO-val2014-boxes.*DATASETS.PROPOSAL_FILES_TRAIN"):
        build_split_plans(load_config(CONFIGS / "deepbox_mcg.yaml", overrides), "TRAIN")


@pytest.fixture
def crowd_cfg(build_config, tmp_path):
    """A config for one image: an object inside a crowd that fills the left half, and four integer proposals."""
    Image.new("RGB", (192, 128)).save(tmp_path / "a.png")
    annotations = [(1, [0, 0, 96, 128], {"iscrowd": 1}), (1, [11, 11, 40, 40], {})]
    json_path = write_coco(tmp_path / "a.json", [(1, "a.png", 192, 128)], annotations)
    boxes = np.array([[11, 11, 51, 53], [5, 70, 60, 120], [121, 1, 151, 41], [150, 80, 190, 120]], np.uint16)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"ids": [1], "boxes": [boxes], "objectness_logits": [np.zeros(4)]}))
    overrides = *build_dataset_overrides(json_path, tmp_path), *build_proposal_file_overrides(tmp_path / "a.pkl")
    return build_config(tmp_path, *overrides, "PROPOSALS.TOP_K", 3, "INPUT.RANDOM_FLIP", "none")


def create_batch_iterator(cfg, stage_name):
    return iter(build_train_loader(cfg, stage_name, [load_split(cfg, "TRAIN")]))


def test_detector_loader_keeps_unrounded_top_k_without_negatives_on_crowds(crowd_cfg):
    inputs = next(create_batch_iterator(crowd_cfg, "DETECTOR"))[0]
    scale = 160 / 128
    assert (inputs["top_proposals"].proposal_boxes.tensor / scale).tolist() == [[11, 11, 51, 53], [121, 1, 151, 41]]
    assert (inputs["instances"].gt_boxes.tensor / scale).tolist() == [[11, 11, 51, 51]]


def test_negatives_come_from_sliding_windows_in_stage_one_and_pool_in_stage_two(crowd_cfg):
    def sample_negatives(stage_name):
        sample = next(create_batch_iterator(crowd_cfg, stage_name))[0]["windows"]
        assert sample.gt_objectness.sum() == 16
        return sample.proposal_boxes.tensor[sample.gt_objectness == 0]

    assert sorted(sample_negatives("HARD_NEGATIVES").tolist()) == [[121, 1, 151, 41], [150, 80, 190, 120]]
    windows = sample_negatives("WINDOWS")
    assert len(windows) == 48
    assert (windows[:, 0] + windows[:, 2] > 192).all()  # no center lies on the crowd


def test_random_flip_transforms_boxes_with_image(build_config, tmp_path):
    batches = create_batch_iterator(build_config(tmp_path, "MODEL.DEEPBOX.RANDOM_FLIP", True), "HARD_NEGATIVES")
    for _ in range(10):
        for inputs in next(batches):
            positives = inputs["windows"][inputs["windows"].gt_objectness == 1]
            x, y = positives.proposal_boxes.get_centers().long().T
            assert (inputs["original_image"][:, y, x].float().std(0) > 15).all()  # only objects have color


def test_build_train_loader_rejects_stage_of_another_kind(cfg):
    with pytest.raises(InputError, match="fast-deepbox has no stage 'PLUS'"):
        create_batch_iterator(cfg, "PLUS")
