import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.solver import build_lr_scheduler
from helpers import CONFIGS, NO_DETECTOR, NO_RERANKER

from deepbox_d2 import InputError, add_deepbox_config
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.engine.stages import plan_stages

MAIN_CONFIG = CONFIGS / "deepbox_edgebox.yaml"
NO_DOWNLOAD = "MODEL.DEEPBOX.PLUS.PRETRAINED", False, "MODEL.DEEPBOX.PLUS.FROZEN_STRIDE", 0
RUNNABLE_CONFIGS = sorted(set(CONFIGS.rglob("*.yaml")) - {CONFIGS / "base.yaml"})


def plan_main_stages(*overrides, world_size=1):
    return plan_stages(load_config(MAIN_CONFIG, overrides), world_size)


def get_schedules(*overrides):
    return [(stage.cfg.SOLVER.MAX_ITER, stage.cfg.SOLVER.STEPS) for stage in plan_main_stages(*overrides)]


def get_stage_names(*overrides):
    return [stage.name for stage in plan_main_stages(*overrides)]


@pytest.mark.parametrize("path", RUNNABLE_CONFIGS, ids=lambda path: path.relative_to(CONFIGS).as_posix())
def test_shipped_config_builds_and_has_unique_output_dir(path):
    cfg = load_config(path, ["MODEL.DEVICE", "cpu", *NO_DOWNLOAD])
    cfg.MODEL.DEVICE = "meta"  # `load_config` rejects this device
    with torch.device("meta"):
        assert type(build_model(cfg)).__name__ == cfg.MODEL.META_ARCHITECTURE
    assert f"output/{path.relative_to(CONFIGS).with_suffix('').as_posix()}" == cfg.OUTPUT_DIR
    assert plan_stages(cfg, 8)
    assert not cfg.MODEL.WEIGHTS


def test_main_config_matches_paper():
    cfg = load_config(MAIN_CONFIG)
    assert get_schedules() == [(120_000, (40_000, 80_000))] * 2 + [(240_000, (160_000,))]
    assert (cfg.PROPOSALS.POOL_SIZE, cfg.PROPOSALS.TOP_K, cfg.MODEL.DEEPBOX.TRAIN_SCALES) == (0, 500, (400, 600, 900))
    assert cfg.SOLVER.IMS_PER_BATCH * cfg.MODEL.DEEPBOX.BATCH_SIZE_PER_IMAGE == 128
    assert (cfg.SOLVER.BASE_LR, cfg.SOLVER.WEIGHT_DECAY, cfg.SOLVER.WARMUP_ITERS) == (0.001, 0.0005, 0)
    assert ("cuda" if torch.cuda.is_available() else "cpu") == cfg.MODEL.DEVICE
    assert load_config(CONFIGS / "voc/deepbox_edgebox.yaml").PROPOSALS.POOL_SIZE == 2048


def test_max_iter_scales_every_stage_proportionally():
    assert get_schedules("SOLVER.MAX_ITER", 240) == [(120, (40, 80))] * 2 + [(240, (160,))]
    assert get_schedules("SOLVER.MAX_ITER", 1) == [(1, ())] * 3
    assert get_schedules("SOLVER.MAX_ITER", 240, "SOLVER.STEPS", (200,))[-1] == (240, (200,))


@pytest.mark.parametrize("max_iter", [1, 2, 5, 240_000])
def test_world_size_scales_every_stage_linearly(max_iter):
    stages = plan_main_stages("SOLVER.MAX_ITER", max_iter, world_size=8)
    for stage, relative_length in zip(stages, (1, 1, 2), strict=True):
        solver_cfg = stage.cfg.SOLVER
        assert (solver_cfg.IMS_PER_BATCH, solver_cfg.BASE_LR) == (16, 0.008)
        assert max(1, max_iter * relative_length // 16) == solver_cfg.MAX_ITER
        optimizer = torch.optim.SGD([torch.zeros(1)], solver_cfg.BASE_LR)
        has_warmup = build_lr_scheduler(stage.cfg, optimizer).get_last_lr()[0] < 0.001
        assert has_warmup == (max_iter > 5)


def test_config_determines_stages():
    assert get_stage_names("MODEL.DEEPBOX.WEIGHTS", "paper") == get_stage_names(*NO_RERANKER) == ["DETECTOR"]
    assert get_stage_names(*NO_DETECTOR) == ["WINDOWS", "HARD_NEGATIVES"]
    assert get_stage_names("MODEL.DEEPBOX.KIND", "deepbox-plus") == ["PLUS", "DETECTOR"]
    assert get_stage_names("SOLVER.STAGES.WINDOWS.ITERS", 0) == ["HARD_NEGATIVES", "DETECTOR"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST", 500), "no effect: use PROPOSALS.POOL_SIZE"),
        (("PROPOSALS.POOL_SIZE", 100), r"POOL_SIZE \(100\) is smaller"),
        (("PROPOSALS.TOP_K", -1), "must be positive"),
        (("MODEL.LOAD_PROPOSALS", False), "LOAD_PROPOSALS"),
        (("MODEL.META_ARCHITECTURE", "GeneralizedRCNN"), "stock ones"),
        (("INPUT.FORMAT", "BGR"), "RGB"),
        (("MODEL.VGG.INIT_WEIGHTS", ""), "would keep layers random"),
        (("MODEL.DEVICE", "gpu"), "not a device"),
        (("PROPOSALS.TOPK", 5), "TOPK"),
        (("DATASETS.CUSTOM.TRAIN_JSON", "a.json"), "Set both DATASETS.CUSTOM.TRAIN_JSON and"),
        (("MODEL.DEEPBOX.KIND", "plus"), "one of crop-deepbox, deepbox-plus, fast-deepbox; got plus"),
        (("MODEL.DEEPBOX.LAYOUT", "keras"), "LAYOUT must be one of caffenet, torchvision; got keras"),
        (("MODEL.DEEPBOX.CHANNELS", (8, 8, 8)), "CHANNELS must have 2 widths"),
        (("MODEL.DEEPBOX.KIND", "crop-deepbox", "MODEL.DEEPBOX.CROP.TRUNK", "vgg16"), "CHANNELS must have 5 widths"),
        (("MODEL.DEEPBOX.KIND", "crop-deepbox", "MODEL.DEEPBOX.CROP.TRUNK", "resnet"), "CROP.TRUNK must be one of"),
        (("MODEL.DEEPBOX.PLUS.WIDTHS", (8, 8)), "three WIDTHS"),
        (("MODEL.DEEPBOX.PLUS.TRAIN_SIZES", ()), "one or more TRAIN_SIZES"),
        (("MODEL.DEEPBOX.PLUS.TEST_SIZES", (448,)), r"TEST_SIZES must be empty, or a positive \(minimum, maximum\)"),
        (("SOLVER.STAGES.PLUS.SOLVER.OPTIMIZER", "ADAM"), "PLUS.SOLVER.OPTIMIZER must be one of SGD"),
        (("SOLVER.LR_SCHEDULER_NAME", "Cosine"), "SOLVER.LR_SCHEDULER_NAME must be one of WarmupMultiStepLR, "),
        (("SOLVER.STAGES.PLUS.SOLVER.LR_SCHEDULER_NAME", "Cosine"), "PLUS.SOLVER.LR_SCHEDULER_NAME must be one of"),
        (("SOLVER.WARMUP_METHOD", "cosine"), "WARMUP_METHOD must be one of linear, constant; got cosine"),
        (("INPUT.RANDOM_FLIP", "both"), "RANDOM_FLIP must be one of horizontal, vertical, none; got both"),
        (("MODEL.ROI_BOX_HEAD.NAME", "VGG"), "ROI_BOX_HEAD.NAME must be one of .*VGG16BoxHead.*; got VGG"),
        (("SOLVER.MAX_CHECKPOINTS", -1), "MAX_CHECKPOINTS must be positive, or 0"),
    ],
)
def test_load_config_rejects_invalid_value_in_one_line(overrides, message):
    with pytest.raises(InputError, match=message) as error:
        load_config(MAIN_CONFIG, overrides)
    assert len(str(error.value).splitlines()) == 1


def test_load_config_reports_all_errors_together():
    invalid_values = {"MODEL.DEVICE": "gpu", "INPUT.FORMAT": "BGR", "MODEL.DEEPBOX.PLUS.MIN_CROP": 1.5}
    overrides = [item for key_and_value in invalid_values.items() for item in key_and_value]
    with pytest.raises(InputError) as error:
        load_config(MAIN_CONFIG, overrides)
    for line, value in zip(str(error.value).splitlines(), invalid_values.values(), strict=True):
        assert str(value) in line


def test_load_config_accepts_byte_order_mark_and_crlf(tmp_path):
    content = f"_BASE_: {MAIN_CONFIG}\n\n# é\nPROPOSALS:\n  TOP_K: 7\n"
    (tmp_path / "a.yaml").write_text(content, "utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "a.yaml") == load_config(MAIN_CONFIG, ["PROPOSALS.TOP_K", 7])


def test_load_config_does_not_execute_code(tmp_path):
    (tmp_path / "a.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{tmp_path}/executed']")
    with pytest.raises(InputError, match="a.yaml"):
        load_config(tmp_path / "a.yaml")
    assert not (tmp_path / "executed").exists()


def test_add_deepbox_config_preserves_global_defaults():
    expected = get_cfg()
    add_deepbox_config(get_cfg())
    assert get_cfg() == expected
