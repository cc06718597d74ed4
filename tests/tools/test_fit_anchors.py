import subprocess
import sys

import pytest
import yaml
from helpers import CONFIGS, ROOT, build_overrides, write_coco


def test_fit_anchors_recovers_gt_shapes_at_training_scale(synthetic_dataset, tmp_path):
    pytest.importorskip("detectron2")
    box_sizes = [(10, 40), (40, 10), (30, 120), (120, 30)] * 3
    annotations = [(1, [0, 0, width, height], {}) for width, height in box_sizes]
    annotations.append((1, [0, 0, 190, 120], {"iscrowd": 1}))
    labels_path = write_coco(tmp_path / "a.json", [(1, "0001.png", 192, 128)], annotations)
    overrides = build_overrides("DATASETS.CUSTOM", TRAIN_JSON=labels_path, TRAIN_IMAGES=synthetic_dataset.image_root)
    overrides += ["INPUT.MIN_SIZE_TRAIN", "(256,)"]
    command = [sys.executable, ROOT / "tools/fit_anchors.py", "--config-file", CONFIGS / "voc/faster_rcnn.yaml"]
    output = subprocess.check_output([*command, "--sizes", "2", "--ratios", "2", *overrides], text=True)
    expected = {"SIZES": [[40, 120]], "ASPECT_RATIOS": [[0.25, 4]]}
    assert yaml.safe_load(output) == {"MODEL": {"ANCHOR_GENERATOR": expected}}
    assert "centered on it: 1.000" in output
