import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_pascal_voc
from detectron2.structures import BoxMode
from helpers import write_voc

from deepbox_d2 import InputError
from deepbox_d2.plugin.data.datasets import load_dataset


@pytest.fixture
def dataset_name():
    """A name for the test to register. It is unregistered afterwards."""
    name = "temporary_dataset"
    yield name
    for catalog in (DatasetCatalog, MetadataCatalog):
        catalog.data.pop(name, None)


def test_load_dataset_slices_voc_and_keeps_difficult_flag(tmp_path, dataset_name):
    write_voc(tmp_path, {image_id: [("dog", (11, 21, 40, 60), image_id == "c")] for image_id in "abc"})
    register_pascal_voc(dataset_name, str(tmp_path), "test", 2007)
    with pytest.raises(InputError, match="3 of its images are not in .*a.jpg"):
        load_dataset(dataset_name)
    for image_id in "abc":
        (tmp_path / f"JPEGImages/{image_id}.jpg").touch()
    dataset = load_dataset(f"{dataset_name}[::2]")
    assert [image.id for image in dataset.images] == ["a", "c"]
    assert [gt_instances.difficult.item() for gt_instances in dataset.ground_truth] == [False, True]
    assert (dataset.ground_truth[0].classes.item(), dataset.voc_year) == (11, 2007)


def test_load_dataset_parses_dicts_of_registered_function(synthetic_dataset, dataset_name):
    annotation = {"bbox": [1, 2, 3, 4], "bbox_mode": BoxMode.XYWH_ABS, "category_id": 1, "iscrowd": 1}
    record = {"file_name": str(synthetic_dataset.image_paths[0]), "image_id": "x", "annotations": [annotation]}
    DatasetCatalog.register(dataset_name, lambda: [record])
    dataset = load_dataset(dataset_name)
    assert (dataset.images, dataset.classes) == ([("x", "0001.png", 192, 128)], ["0", "1"])
    gt_instances = dataset.ground_truth[0]
    assert (gt_instances.boxes.tolist(), gt_instances.crowd.item()) == ([[1, 2, 4, 6]], True)


def test_load_dataset_reports_search_path_of_missing_files(tmp_path, dataset_name):
    register_pascal_voc(dataset_name, str(tmp_path), "test", 2007)
    with pytest.raises(InputError, match="DETECTRON2_DATASETS"):
        load_dataset(dataset_name)
