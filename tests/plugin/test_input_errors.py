"""An input error is reported in one line, before any pool is generated or any training step runs."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import build_proposal_file_overrides, build_proposal_set

from deepbox_d2 import write_proposals
from deepbox_d2.plugin.main import main
from deepbox_d2.proposals.types import ImageRef
from deepbox_d2.weights import resolve_weights_path

VOC_OVERRIDES = (
    "DATASETS.TRAIN",
    ("voc_2007_trainval",),
    "DATASETS.CUSTOM.TRAIN_JSON",
    "",
    "DATASETS.CUSTOM.TRAIN_IMAGES",
    "",
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (VOC_OVERRIDES, "voc_2007_trainval needs datasets/VOC2007/ImageSets/Main/trainval.txt, which does not exist"),
        (["DATASETS.CUSTOM.TEST_IMAGES", "incomplete"], "1 of its images are not in incomplete: 0003.png"),
        (build_proposal_file_overrides("other.h5"), "other.h5: has no proposals for 6 of 6 images"),
        (["PROPOSALS.POOL_SIZE", 50], "POOL_SIZE (50) is smaller than PROPOSALS.TOP_K (100)"),
        (
            build_proposal_file_overrides("truncated.h5"),
            "truncated.h5: was truncated to 20 boxes per image, fewer than PROPOSALS.TOP_K (100)",
        ),
        (["MODEL.ROI_HEADS.NUM_CLASSES", 4], "NUM_CLASSES is 4, but"),
        (["--eval-only", "MODEL.WEIGHTS", "valid.pth", "MODEL.ROI_HEADS.NUM_CLASSES", 4], "valid.pth has 3 classes"),
        (["MODEL.DEEPBOX.WEIGHTS", "corrupt.safetensors"], "corrupt.safetensors: cannot be read as DeepBox weights"),
        (["--eval-only", "MODEL.WEIGHTS", "corrupt.pth"], "corrupt.pth: cannot be read as a deepbox_d2 checkpoint"),
        (["MODEL.INIT_WEIGHTS", "corrupt.pth"], "corrupt.pth: cannot be read as a deepbox_d2 checkpoint"),
        (["MODEL.DEVICE", "cuda"], "Device cuda is not available: PyTorch"),
        (["--num-gpus", 2, "PROPOSALS.POOL_SIZE", 50], "POOL_SIZE (50) is smaller"),
        (["--num-machines", 2, "--dist-url", "auto"], "--num-machines 2 requires an explicit --dist-url"),
        (["--config-file", "deepbox_edgeboxes.yaml"], "deepbox_edgeboxes.yaml: no such config file"),
        (["OUTPUT_DIR", "a.yaml"], "a.yaml"),
    ],
)
def test_main_reports_input_error_before_training(
    build_config, synthetic_dataset, trained_directory, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Path("a.yaml").write_text(build_config("run", "PROPOSALS.CACHE_DIR", "cache").dump())
    shutil.copytree(synthetic_dataset.image_root, "incomplete", ignore=shutil.ignore_patterns("0003.png"))
    write_proposals("other.h5", build_proposal_set([ImageRef(9, "cat.jpg", 9, 9)], [[[0, 0, 5, 5]]]))
    write_proposals("truncated.h5", build_proposal_set(synthetic_dataset.images, [[[0, 0, 5, 5]] * 20] * 6, top_k=20))
    for valid_path in (
        resolve_weights_path("edges"),
        shutil.copy(trained_directory / "model_final.pth", Path("valid.pth")),
    ):
        content = valid_path.read_bytes()
        Path("corrupt").with_suffix(valid_path.suffix).write_bytes(content[: len(content) // 2])

    with pytest.raises(SystemExit) as exit_info:
        main(["--config-file", "a.yaml", *map(str, arguments)])
    (line,) = exit_info.value.code.splitlines()
    assert line.startswith("Error: ") and message in line
    assert not Path("cache").exists() and not [*Path("run").rglob("*.pth")]
