"""The labeled splits on which the open-world weights are tuned and measured. None of their images is trained on."""

import os
from pathlib import Path

from deepbox_d2.annotations import Annotations, read_coco, read_voc

WILD_DOMAINS = ("aerial", "aquarium", "blood", "cards", "raccoon")
_COCO_VALIDATION_COUNT = 500
_VOC_VALIDATION_COUNT = 300
_WILD_VALIDATION_STRIDE = 5


def read_splits(is_test: bool) -> dict[str, Annotations]:
    """Read "coco", "voc" and each of `WILD_DOMAINS` from $DETECTRON2_DATASETS.

    Args:
        is_test: True for the splits that results are reported on, and False for those that choices are made on.
    """
    root = Path(os.getenv("DETECTRON2_DATASETS", "datasets"))
    coco = read_coco(root / "coco/annotations/instances_val2017.json", root / "coco/val2017")
    voc = read_voc(root / "VOC2007/ImageSets/Main" / ("test.txt" if is_test else "trainval.txt"))
    splits = {
        "coco": coco[_COCO_VALIDATION_COUNT:] if is_test else coco[:_COCO_VALIDATION_COUNT],
        "voc": voc if is_test else voc[-_VOC_VALIDATION_COUNT:],
    }
    for domain in WILD_DOMAINS:
        directory = root / "wild" / domain
        dataset = read_coco(directory / ("val.json" if is_test else "train.json"), directory / "images")
        splits[domain] = dataset if is_test else dataset[::_WILD_VALIDATION_STRIDE]
    return splits
