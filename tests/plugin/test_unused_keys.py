"""A key that the user sets takes effect, or is rejected with the name of the key to use."""

import re
from itertools import chain

import numpy as np
import pytest
import yaml
from detectron2.config import CfgNode
from helpers import CONFIGS, NO_DETECTOR, NO_RERANKER, TINY_PLUS_OVERRIDES, build_overrides

from deepbox_d2 import Detector, InputError
from deepbox_d2.images import read_image
from deepbox_d2.plugin.config.key_usage import list_used_keys
from deepbox_d2.plugin.config.keys import flatten_config, matches_key
from deepbox_d2.plugin.config.load import dump_config, load_config
from deepbox_d2.plugin.data.build import build_train_loader
from deepbox_d2.plugin.engine.training_plan import plan_training
from deepbox_d2.plugin.evaluation.sweep import build_sweep
from deepbox_d2.plugin.main import prepare

PLUS_CONFIG = CONFIGS / "cpu/voc_plus.yaml"
DETECTOR_CONFIG = CONFIGS / "deepbox_edgebox.yaml"
RPN_OVERRIDES = "MODEL.PROPOSAL_GENERATOR.NAME", "RPN", "MODEL.RPN.IN_FEATURES", ["conv5_3"]
CROP_OVERRIDES = "MODEL.DEEPBOX.KIND", "crop-deepbox", "MODEL.DEEPBOX.CROP.SIZE", 48
RCNN_OVERRIDES = "MODEL.META_ARCHITECTURE", "CropRCNN", *build_overrides("MODEL.RCNN", CROP_SIZE=32, CONTEXT=4)
# Training reads these while it loads the config, sets up the process, or copies a whole node.
UNTRACED_KEYS = (
    *("VERSION", "CUDNN_BENCHMARK", "MODEL.LOAD_PROPOSALS", "DATASETS", "PROPOSALS", "SOLVER.STAGES"),
    *("MODEL.DEEPBOX.PLUS.RANKING", "INPUT.FORMAT"),
)


def plan_config(path, *overrides):
    return plan_training(load_config(path, overrides), resume=False, world_size=1)


def build_nested_dict(key, value):
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


@pytest.mark.parametrize("source", ["command line", "file"])
@pytest.mark.parametrize(
    ("path", "key", "value", "hint"),
    [
        (PLUS_CONFIG, "INPUT.MIN_SIZE_TRAIN", [416], "use MODEL.DEEPBOX.PLUS.TRAIN_SIZES"),
        (PLUS_CONFIG, "INPUT.MIN_SIZE_TEST", 800, "use MODEL.DEEPBOX.PLUS.TEST_SIZES"),
        (PLUS_CONFIG, "INPUT.RANDOM_FLIP", "none", "use MODEL.DEEPBOX.PLUS.RANDOM_FLIP"),
        (PLUS_CONFIG, "MODEL.DEEPBOX.RANDOM_FLIP", False, "use MODEL.DEEPBOX.PLUS.RANDOM_FLIP"),
        (PLUS_CONFIG, "MODEL.DEEPBOX.TRAIN_SCALES", [600], "use MODEL.DEEPBOX.PLUS.TRAIN_SIZES"),
        (PLUS_CONFIG, "MODEL.DEEPBOX.INIT_TRUNK", "torchvision", "use MODEL.DEEPBOX.PLUS.TRUNK"),
        (PLUS_CONFIG, "MODEL.BACKBONE.FREEZE_AT", 0, "use MODEL.DEEPBOX.PLUS.FROZEN_STRIDE"),
        (PLUS_CONFIG, "MODEL.INIT_WEIGHTS", "a.pth", "use MODEL.DEEPBOX.INIT_WEIGHTS"),
        (PLUS_CONFIG, "SOLVER.STEPS", [5], "SOLVER.STAGES.PLUS.SOLVER.LR_SCHEDULER_NAME is 'WarmupCosineLR'"),
        (PLUS_CONFIG, "SOLVER.OPTIMIZER", "SGD", "use SOLVER.STAGES.PLUS.SOLVER.OPTIMIZER"),
        (PLUS_CONFIG, "SOLVER.WEIGHT_DECAY", 0.1, "use SOLVER.STAGES.PLUS.SOLVER.WEIGHT_DECAY"),
        (PLUS_CONFIG, "SOLVER.MOMENTUM", 0.5, "SOLVER.STAGES.PLUS.SOLVER.OPTIMIZER is 'MUON'"),
        (DETECTOR_CONFIG, "TEST.EXPECTED_RESULTS", [["bbox", "AP", 30.0, 0.1]], "no component"),
        (DETECTOR_CONFIG, "TEST.PRECISE_BN.ENABLED", True, "no component"),
        (DETECTOR_CONFIG, "VIS_PERIOD", 5, "no component"),
        (DETECTOR_CONFIG, "MODEL.ROI_BOX_HEAD.NUM_FC", 3, "use MODEL.ROI_BOX_HEAD.FC_DIM"),
        (DETECTOR_CONFIG, "MODEL.RPN.NMS_THRESH", 0.5, "MODEL.PROPOSAL_GENERATOR.NAME is 'DeepBoxProposalGenerator'"),
        (DETECTOR_CONFIG, "MODEL.DEEPBOX.CROP.SIZE", 100, "MODEL.DEEPBOX.KIND is 'fast-deepbox'"),
        (DETECTOR_CONFIG, "PROPOSALS.GRID.MAX_BOXES", 900, "use PROPOSALS.EDGEBOXES.MAX_BOXES"),
        (DETECTOR_CONFIG, "SOLVER.CLIP_GRADIENTS.CLIP_VALUE", 5.0, "SOLVER.CLIP_GRADIENTS.ENABLED is False"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isupper() else "",
)
def test_training_rejects_unused_key(tmp_path, source, path, key, value, hint):
    overrides = key, value
    if source == "file":
        (tmp_path / "a.yaml").write_text(yaml.safe_dump({"_BASE_": str(path), **build_nested_dict(key, value)}))
        path, overrides = tmp_path / "a.yaml", ()
    with pytest.raises(InputError, match=rf"^{key} \(.*\) would have no effect: .*{re.escape(hint)}"):
        plan_config(path, *overrides)


def test_training_accepts_unused_key_that_agrees_with_run(build_config, tmp_path):
    overrides = "MODEL.MASK_ON", False, "SOLVER.OPTIMIZER", "MUON", "MODEL.DEEPBOX.RANDOM_FLIP", True
    assert prepare(build_config(tmp_path, *TINY_PLUS_OVERRIDES, *NO_DETECTOR, *overrides))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("HIDDEN", 7, "the reranker's weights set it to 64"),
        ("KIND", "crop-deepbox", "the reranker's weights set it to fast-deepbox"),
        ("TRAIN_SCALES", (50,), "use MODEL.DEEPBOX.TEST_SCALES"),
        ("PERTURBATION", 0.1, "not used when MODEL.DEEPBOX.WEIGHTS is"),
    ],
)
def test_training_rejects_key_that_trained_reranker_overrides(
    build_config, trained_directory, tmp_path, key, value, message
):
    overrides = build_overrides(
        "MODEL.DEEPBOX", WEIGHTS=str(trained_directory / "reranker.safetensors"), **{key: value}
    )
    with pytest.raises(InputError, match=f"{key} .* would have no effect: .*{message}"):
        prepare(build_config(tmp_path, *overrides))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("MODEL.INIT_WEIGHTS", "a.pth"), "use MODEL.WEIGHTS"),
        (("MODEL.DEEPBOX.INIT_WEIGHTS", "paper"), "use MODEL.DEEPBOX.WEIGHTS"),
        (("MODEL.DEEPBOX.PLUS.TEST_SIZES", (96, 96)), "use MODEL.DEEPBOX.TEST_SCALES"),
        (("MODEL.DEEPBOX.TRAIN_SCALES", (50,)), "use MODEL.DEEPBOX.TEST_SCALES"),
        (("PROPOSALS.REFINE", False), "MODEL.DEEPBOX.KIND is 'fast-deepbox'"),
    ],
)
def test_evaluation_rejects_unused_key(build_config, trained_directory, overrides, message):
    with pytest.raises(InputError, match=f"{overrides[0]} .* would have no effect.*{message}"):
        prepare(build_config(trained_directory, *overrides), eval_only=True)


def test_training_overrides_are_valid_for_inference(build_config, trained_directory, tmp_path):
    overrides = [
        *build_overrides("MODEL", INIT_WEIGHTS=str(trained_directory / "model_final.pth")),
        *build_overrides("MODEL.DEEPBOX", INIT_WEIGHTS=str(trained_directory / "reranker.safetensors")),
        *build_overrides("MODEL.DEEPBOX", TRAIN_SCALES=(96,), TEST_SCALES=(128,), RANDOM_FLIP=True),
        *build_overrides("SOLVER", MAX_ITER=1, BASE_LR=0.0001),
        *build_overrides("PROPOSALS", PROPOSER="grid", POOL_SIZE=200, **{"GRID.MAX_BOXES": 300}),
    ]
    prepare(build_config(tmp_path, *overrides)).run()
    assert prepare(build_config(tmp_path, *overrides), eval_only=True)
    assert build_sweep(build_config(tmp_path, *overrides), [("grid", "none")], [10])
    for option_overrides in ((), NO_RERANKER, ("MODEL.DEEPBOX.WEIGHTS", "paper"), ("PROPOSALS.PROPOSER", "edgeboxes")):
        assert Detector(build_config(tmp_path, *overrides, *option_overrides))


def test_sweep_accepts_keys_of_its_sources(build_config, trained_directory):
    cfg = build_config(trained_directory, *NO_RERANKER, "PROPOSALS.GRID.MAX_BOXES", 50, "PROPOSALS.REFINE", False)
    assert build_sweep(cfg, [("grid", "none")], [10])


def test_dumped_config_is_valid_until_unused_key_is_edited(build_config, tmp_path):

    path = tmp_path / "a.yaml"
    path.write_text(dump_config(prepare(build_config(tmp_path / "run", *TINY_PLUS_OVERRIDES, *NO_DETECTOR)).cfg))
    content = yaml.safe_load(path.read_text())
    content["SOLVER"]["BASE_LR"] = 0.5
    path.write_text(yaml.safe_dump(content))
    assert plan_config(path).cfg.SOLVER.BASE_LR == 0.5

    content["SOLVER"]["WEIGHT_DECAY"] = 0.0001
    path.write_text(yaml.safe_dump(content))
    with pytest.raises(InputError, match=r"^SOLVER.WEIGHT_DECAY \(0.0001\) would have no effect[^\n]*$"):
        plan_config(path)


def test_dump_without_checksums_may_have_unused_values(build_config, tmp_path):
    content = yaml.safe_load(build_config(tmp_path / "run", *TINY_PLUS_OVERRIDES, *NO_DETECTOR).dump())
    content.pop("VALUE_CHECKSUMS", None)  # as 0.4.0 dumped it
    content["SOLVER"]["WEIGHT_DECAY"] = 0.3
    content["TEST"]["PRECISE_BN"]["ENABLED"] = True
    path = tmp_path / "a.yaml"
    path.write_text(yaml.safe_dump(content))
    assert plan_config(path)
    with pytest.raises(InputError, match="SOLVER.WEIGHT_DECAY"):
        plan_config(path, "SOLVER.WEIGHT_DECAY", 0.3)

    content["MODEL"]["MASK_ON"] = True
    path.write_text(yaml.safe_dump(content))
    with pytest.raises(InputError, match="MASK_ON"):
        plan_config(path)


@pytest.mark.parametrize("random_flip", [False, True])
def test_plus_flips_images_only_with_random_flip(build_config, tmp_path, random_flip):
    overrides = build_overrides("MODEL.DEEPBOX.PLUS", RANDOM_FLIP=random_flip, MIN_CROP=1.0, COLOUR_JITTER=0.0)
    run = prepare(build_config(tmp_path, *TINY_PLUS_OVERRIDES, *overrides))
    inputs = chain.from_iterable(build_train_loader(run.cfg, "PLUS", run.train_splits))
    is_unflipped = [
        np.array_equal(sample["original_image"].permute(1, 2, 0), read_image(sample["file_name"]))
        for _, sample in zip(range(12), inputs, strict=False)
    ]
    assert any(is_unflipped) and all(is_unflipped) != random_flip


def tag_nodes(node, prefix=""):
    vars(node)["prefix"] = prefix
    for name, value in node.items():
        if isinstance(value, CfgNode):
            tag_nodes(value, f"{prefix}{name}.")


@pytest.mark.parametrize(
    "overrides",
    [
        ("SOLVER.OPTIMIZER", "SGD", "SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR", "INPUT.CROP.ENABLED", True),
        (*NO_DETECTOR, *TINY_PLUS_OVERRIDES),
        (*RCNN_OVERRIDES, *CROP_OVERRIDES),
        RPN_OVERRIDES,
    ],
    ids=["fast", "plus", "crops", "rpn"],
)
def test_training_reads_every_key_that_is_declared_as_used(build_config, tmp_path, monkeypatch, overrides):

    cfg = build_config(tmp_path, *overrides, "SOLVER.MAX_ITER", 1, "PROPOSALS.TOP_K", 10)
    cfg.DATASETS.TEST = ("custom_test[:1]",)
    cfg.DATASETS.TRAIN = ("custom_train[:2]",)
    used_keys = list_used_keys(cfg)
    tag_nodes(cfg)
    read_keys = set()

    def record_read(node, name):
        read_keys.add(vars(node).get("prefix", "") + name)
        return dict.__getitem__(node, name)

    monkeypatch.setattr(CfgNode, "__getitem__", record_read, raising=False)
    prepare(cfg).run()
    traced_keys = {key for key in flatten_config(cfg) if not matches_key(key, UNTRACED_KEYS)}
    assert {key for key in traced_keys if matches_key(key, used_keys)} - read_keys == set()
