"""Reading and dumping config files, and the precedence of DATASETS.CUSTOM."""

from pathlib import Path

import pytest
import torch
import yaml
from detectron2.config import get_cfg
from helpers import CONFIGS, NO_DETECTOR, TINY_PLUS_OVERRIDES, build_overrides

from deepbox_d2 import InputError
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.engine.training_plan import plan_training
from deepbox_d2.plugin.main import main

MAIN_CONFIG = CONFIGS / "deepbox_edgebox.yaml"
CUSTOM_TRAIN = build_overrides("DATASETS.CUSTOM", TRAIN_JSON="train.json", TRAIN_IMAGES="train")
CUSTOM_TEST = build_overrides("DATASETS.CUSTOM", TEST_JSON="test.json", TEST_IMAGES="test")


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_config(content, name="a.yaml"):
    Path(name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "a.yaml: is empty"),
        ("# a comment\n", "a.yaml: is empty"),
        ("_BASE_: empty.yaml\n", "empty.yaml: is empty"),
        ("- SEED\n", "a.yaml: contains a list"),
        (f"_BASE_: {MAIN_CONFIG}\nSOLVER:\n  BASE_LR: 0.5\nSOLVER:\n  MAX_ITER: 5\n", "a.yaml: SOLVER occurs more"),
        (f"_BASE_: {MAIN_CONFIG}\nSOLVER:\n  BASELR: 0.5\n", "a.yaml: SOLVER.BASELR is not a config key"),
    ],
)
def test_load_config_rejects_malformed_file(content, message):
    write_config("", "empty.yaml")
    with pytest.raises(InputError, match=message):
        load_config(write_config(content))


def test_integer_is_valid_for_float_key():
    path = write_config(f"_BASE_: {MAIN_CONFIG}\nSOLVER:\n  WEIGHT_DECAY: 0\n")
    cfg = load_config(path, ["SOLVER.BASE_LR", "1", "PROPOSALS.EDGEBOXES.MIN_BOX_AREA", 400])
    values = cfg.SOLVER.WEIGHT_DECAY, cfg.SOLVER.BASE_LR, cfg.PROPOSALS.EDGEBOXES.MIN_BOX_AREA
    assert list(map(repr, values)) == ["0.0", "1.0", "400.0"]
    for key, value in (("SOLVER.BASE_LR", True), ("SOLVER.MAX_ITER", 1.5)):
        with pytest.raises(InputError, match=key):
            load_config(MAIN_CONFIG, [key, value])


@pytest.mark.skipif("BASE_LR_END" in get_cfg().SOLVER, reason="needs Detectron2 v0.6")
def test_config_dumped_under_main_branch_loads_unless_it_needs_main_branch():
    expected = load_config(write_config(load_config(MAIN_CONFIG).dump()))
    content = yaml.safe_load(expected.dump())
    content["FLOAT32_PRECISION"] = ""
    content["DATALOADER"]["REPEAT_SQRT"] = True
    content["SOLVER"].update(BASE_LR_END=0.0, NUM_DECAYS=3, RESCALE_INTERVAL=False)
    content["MODEL"]["ROI_BOX_HEAD"].update(
        USE_FED_LOSS=False, USE_SIGMOID_CE=False, FED_LOSS_FREQ_WEIGHT_POWER=0.5, FED_LOSS_NUM_CLASSES=50
    )
    assert load_config(write_config(content)) == expected

    content["MODEL"]["ROI_BOX_HEAD"]["USE_SIGMOID_CE"] = True
    with pytest.raises(InputError, match=r"USE_SIGMOID_CE \(True\) needs Detectron2's main branch"):
        load_config(write_config(content))


@pytest.mark.skipif(torch.cuda.is_available(), reason="DEVICE auto would train on the GPU")
def test_config_of_resumed_run_loads_again_and_keeps_user_values(build_config):
    content = yaml.safe_load(build_config("run", *TINY_PLUS_OVERRIDES, *NO_DETECTOR, "SOLVER.MAX_ITER", 1).dump())
    content["MODEL"]["DEVICE"] = "auto"
    content["DATASETS"]["TEST"] = []
    content["DATASETS"]["CUSTOM"].update(TEST_JSON="", TEST_IMAGES="")
    main(["--config-file", write_config(content)])

    content["MODEL"]["DEEPBOX"]["INIT_WEIGHTS"] = "run/reranker.safetensors"
    content["MODEL"]["DEEPBOX"]["PLUS"].update(PRETRAINED=True, FROZEN_STRIDE=8)
    content["OUTPUT_DIR"] = "resumed"
    for _ in range(2):
        main(["--config-file", write_config(content), "--resume"])
        dumped_model = yaml.safe_load(Path("resumed/config.yaml").read_text())["MODEL"]
        assert (dumped_model["DEVICE"], dumped_model["DEEPBOX"]["PLUS"]["PRETRAINED"]) == ("auto", True)
    assert plan_training(load_config("resumed/config.yaml"), resume=True, world_size=1).resume_checkpoint


def test_dump_of_resumed_run_with_disabled_download_loads():
    content = yaml.safe_load(load_config("cpu/voc_plus.yaml").dump())
    content["MODEL"]["DEEPBOX"]["PLUS"]["PRETRAINED"] = False  # as in the config.yaml of a resumed 0.4.0 run
    assert load_config(write_config(content)).MODEL.DEEPBOX.PLUS.FROZEN_STRIDE == 8


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (CUSTOM_TRAIN, (("custom_train",), ())),
        ([*CUSTOM_TRAIN, *CUSTOM_TEST], (("custom_train",), ("custom_test",))),
        ([*CUSTOM_TRAIN, "DATASETS.TEST", ("coco_2017_val",)], (("custom_train",), ("coco_2017_val",))),
        ([*CUSTOM_TRAIN, "DATASETS.TRAIN", ("custom_train[:2]", "b")], (("custom_train[:2]", "b"), ())),
    ],
)
def test_custom_dataset_replaces_only_inherited_datasets(overrides, expected):
    cfg = load_config(MAIN_CONFIG, overrides)
    reloaded_cfg = load_config(write_config(cfg.dump()))
    for datasets_cfg in (cfg.DATASETS, reloaded_cfg.DATASETS):
        assert expected == (datasets_cfg.TRAIN, datasets_cfg.TEST)


@pytest.mark.parametrize("split", ["TRAIN", "TEST"])
def test_explicit_dataset_replaces_inherited_custom_dataset(split):
    path = write_config(load_config(MAIN_CONFIG, [*CUSTOM_TRAIN, *CUSTOM_TEST]).dump())
    cfg = load_config(path, [f"DATASETS.{split}", ("voc_2007_test",)])
    assert cfg.DATASETS[split] == load_config(write_config(cfg.dump())).DATASETS[split] == ("voc_2007_test",)


@pytest.mark.parametrize("split", ["TRAIN", "TEST"])
def test_load_config_rejects_custom_and_explicit_dataset_together(split):
    with pytest.raises(InputError, match=f"DATASETS.{split} .* and DATASETS.CUSTOM.{split}_JSON .* both select"):
        load_config(MAIN_CONFIG, [*CUSTOM_TRAIN, *CUSTOM_TEST, f"DATASETS.{split}", ("voc_2007_test",)])
