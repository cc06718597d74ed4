import logging

import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.modeling import build_model
from helpers import CONFIGS, NO_DETECTOR, build_overrides, create_custom_dataset_overrides, read_evaluations, write_coco

from deepbox_d2 import DeepBox, InputError, read_proposals
from deepbox_d2.annotations.categories import CLASS_GROUPS
from deepbox_d2.models.backbones.alexnet_weights import AlexNetWeights
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.engine.stages import plan_stages
from deepbox_d2.plugin.main import prepare
from deepbox_d2.weights import read_weights, save_weights

PAPER_CHANNELS = "MODEL.DEEPBOX.CHANNELS", (96, 256)


def build_crop_overrides(backbone_name, channels, crop_size):
    return [
        *build_overrides("MODEL.DEEPBOX", KIND="crop-deepbox", CHANNELS=channels, BATCH_SIZE_PER_IMAGE=24),
        *build_overrides("SOLVER", BASE_LR=0.001),
        *build_overrides("MODEL.DEEPBOX.CROP", TRUNK=backbone_name, SIZE=crop_size, CONTEXT=crop_size // 8),
    ]


def build_stage_overrides(**iteration_counts):
    values = {f"{stage_name}.ITERS": iteration_count for stage_name, iteration_count in iteration_counts.items()}
    return build_overrides("SOLVER.STAGES", **values)


VARIANT_OVERRIDES = {
    "three scales": build_overrides("MODEL.DEEPBOX", TRAIN_SCALES=(128, 192, 288), TRAIN_MAX_SIZE=480),
    "one stage": build_stage_overrides(WINDOWS=0),
    "ranking stage": [
        *build_stage_overrides(WINDOWS=0, HARD_NEGATIVES=0, RANKING=200),
        *build_overrides("MODEL.DEEPBOX", SCALE_JITTER=1.2),
    ],
    "shipped convolutions": [*PAPER_CHANNELS, "MODEL.DEEPBOX.FREEZE_CONV1", True],
    "torchvision layout": ["MODEL.DEEPBOX.LAYOUT", "torchvision"],
    "crops": build_crop_overrides("deepbox", (16, 32), 48),
    "alexnet": build_crop_overrides("alexnet", (16, 32, 32, 32, 32), 67),
    "vgg16": build_crop_overrides("vgg16", (8, 16, 16, 32, 32), 32),
}


@pytest.fixture(scope="module")
def dataset_overrides(tmp_path_factory):
    directory = tmp_path_factory.mktemp("variants")
    return [
        *create_custom_dataset_overrides("TRAIN", directory / "train", 60, 1),
        *create_custom_dataset_overrides("TEST", directory / "test", 15, 2),
    ]


@pytest.mark.parametrize("variant", VARIANT_OVERRIDES)
def test_variant_learns_to_rank_grid_boxes_and_reloads(build_config, dataset_overrides, tmp_path, variant):
    overrides = *NO_DETECTOR, *dataset_overrides, "PROPOSALS.PROPOSER", "grid", "PROPOSALS.GRID.MAX_BOXES", 600
    run = prepare(build_config(tmp_path, *overrides, "SOLVER.MAX_ITER", 600, *VARIANT_OVERRIDES[variant]))
    (result,) = run.run()
    recall = result["recall"]
    # The grid lists common box sizes first, so its order is already far better than a random one.
    assert recall["after"]["auc@0.5"] > recall["before"]["auc@0.5"] + 0.08

    (split,) = run.test_splits
    reranker = DeepBox.load(tmp_path / "reranker.safetensors", "cpu")
    proposals = reranker.rerank(split.dataset.image_paths[0], split.pool[0].boxes, 100)
    assert proposals.boxes.tolist() == read_proposals(result["outputs"] + "/proposals.h5")[0].boxes.tolist()
    (eval_only_result,) = prepare(build_config(tmp_path, *overrides), eval_only=True).run()
    assert eval_only_result["recall"] == recall


@pytest.mark.parametrize(
    ("name", "parameter_count", "feature_size"),
    [("crop", 67_454_338, 16), ("alexnet", 56_876_418, 6), ("vgg16", 134_268_738, 7)],
)
def test_crop_network_has_published_size_and_schedule(name, parameter_count, feature_size):
    with torch.device("meta"):
        cfg = load_config(CONFIGS / f"paper/voc_{name}.yaml", ["MODEL.DEVICE", "cpu"])
        cfg.MODEL.DEVICE = "meta"  # `load_config` rejects this device
        network = build_model(cfg).proposal_generator.network
        features = network.trunk.extract_features(torch.zeros(1, 3, network.size, network.size))
    assert features.shape[2:] == (feature_size, feature_size)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameter_count
    schedules = [(stage.cfg.SOLVER.MAX_ITER, stage.cfg.SOLVER.STEPS) for stage in plan_stages(cfg, 1)]
    assert schedules == [(60_000, (20_000, 40_000))] * 2


@pytest.mark.parametrize(("backbone_source", "initialization"), [("auto", "convolutions"), ("", "random")])
def test_training_starts_from_shipped_convolutions_by_default(build_config, tmp_path, backbone_source, initialization):
    run = prepare(build_config(tmp_path, *NO_DETECTOR, *PAPER_CHANNELS, "MODEL.DEEPBOX.INIT_TRUNK", backbone_source))
    shipped_weight = AlexNetWeights.read("convolutions").state_dict["conv2.weight"].float()
    assert run.model.proposal_generator.network.trunk.conv2.weight.equal(shipped_weight) == bool(backbone_source)
    run.run()
    assert DeepBox.load(tmp_path / "reranker.safetensors").card["initialisation"] == initialization


def test_alexnet_weights_determine_layout_and_channels(build_config, tmp_path):
    shapes = {"0.weight": (4, 3, 11, 11), "0.bias": (4,), "3.weight": (6, 4, 5, 5), "3.bias": (6,)}
    torch.save({f"features.{key}": torch.randn(shape) / 20 for key, shape in shapes.items()}, tmp_path / "a.pth")
    prepare(build_config(tmp_path, *NO_DETECTOR, "MODEL.DEEPBOX.INIT_TRUNK", str(tmp_path / "a.pth"))).run()
    architecture = DeepBox.load(tmp_path / "reranker.safetensors").card["architecture"]
    assert (architecture["layout"], architecture["channels"]) == ("torchvision", [4, 6])


def test_imagenet_group_splits_coco_into_36_and_44_classes():
    coco_classes = set(MetadataCatalog.get("coco_2014_train").thing_classes)
    imagenet_classes = set(CLASS_GROUPS["imagenet"])
    assert (len(coco_classes & imagenet_classes), len(coco_classes - imagenet_classes)) == (36, 44)


def test_unseen_only_excludes_classes_of_initial_weights(build_config, tmp_path):
    annotations = [
        (1, [10 * index, 0, 50, 40], {"category_id": category_id})
        for index, category_id in enumerate((1, 2, 2, 3, 3, 3, 3))
    ]
    json_path = str(write_coco(tmp_path / "a.json", [(1, "0001.png", 192, 128)], annotations, ("a", "b", "c")))
    json_overrides = build_overrides("DATASETS.CUSTOM", TRAIN_JSON=json_path, TEST_JSON=json_path)

    def prepare_run(name, train_categories, initial_weights=""):
        overrides = build_overrides("MODEL.DEEPBOX", TRAIN_CATEGORIES=train_categories, INIT_WEIGHTS=initial_weights)
        cfg = build_config(tmp_path / name, *NO_DETECTOR, *json_overrides, *overrides, "TEST.UNSEEN_ONLY", True)
        return prepare(cfg)

    first_weights = str(tmp_path / "first/reranker.safetensors")
    (first_result,) = prepare_run("first", "a").run()
    (second_result,) = prepare_run("second", "b", first_weights).run()
    assert [result["recall"]["after"]["objects"] for result in (first_result, second_result)] == [6, 4]
    with pytest.raises(InputError, match="has no object of a class that is new"):
        prepare_run("third", "b,c", first_weights)


def test_proposer_mismatch_warning_stops_after_fine_tuning(
    build_config, trained_directory, tmp_path, caplog, monkeypatch
):
    # Detectron2's `setup_logger` disables propagation, so capture the records at the package's logger.
    monkeypatch.setattr(logging.getLogger("deepbox_d2"), "handlers", [caplog.handler])
    weights = str(trained_directory / "reranker.safetensors")
    overrides = *NO_DETECTOR, "PROPOSALS.PROPOSER", "selective-search"

    evaluation_cfg = build_config(tmp_path, *overrides, "MODEL.DEEPBOX.WEIGHTS", weights)
    (original_result,) = prepare(evaluation_cfg, eval_only=True).run()
    assert "trained on boxes from edgeboxes, and these are from selective-search" in caplog.text
    assert original_result["proposals"]["reranker_trained_on"] == "edgeboxes"

    caplog.clear()
    fine_tuning_overrides = "MODEL.DEEPBOX.INIT_WEIGHTS", weights, *build_stage_overrides(WINDOWS=0)
    (fine_tuned_result,) = prepare(build_config(tmp_path, *overrides, *fine_tuning_overrides)).run()
    assert "trained on boxes" not in caplog.text
    assert fine_tuned_result["proposals"]["reranker_trained_on"] == "selective-search"


def test_model_card_without_layout_defaults_to_caffenet(build_config, trained_directory, tmp_path):
    checkpoint = torch.load(trained_directory / "model_final.pth")
    card = checkpoint["deepbox"]["reranker"]
    del card["architecture"]["layout"]
    torch.save(checkpoint, tmp_path / "model_final.pth")
    (result,) = prepare(build_config(tmp_path), resume=True).run()
    assert result["recall"] == read_evaluations(trained_directory)[0]["recall"]

    state_dict, _ = read_weights(trained_directory / "reranker.safetensors", "fast-deepbox")
    save_weights(tmp_path / "old.safetensors", state_dict, card)
    assert DeepBox.load(tmp_path / "old.safetensors").network.trunk.layout == "caffenet"
