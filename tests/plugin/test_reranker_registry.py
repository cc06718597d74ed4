"""A new reranker kind needs only a model class and a spec."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from helpers import NO_DETECTOR, build_overrides
from torch import nn

from deepbox_d2 import DeepBox, InputError, read_proposals
from deepbox_d2.models.registry import RERANKER_CLASSES
from deepbox_d2.models.reranker import Ranking, Reranker
from deepbox_d2.ops.boxes import compute_max_iou
from deepbox_d2.plugin.data.reranker_mappers import RankingMapper
from deepbox_d2.plugin.main import prepare
from deepbox_d2.plugin.modeling.reranker_registry import RERANKER_SPECS, RerankerSpec, StageSpec, register_reranker_spec

TOY_OVERRIDES = [
    *build_overrides("MODEL.DEEPBOX", KIND="toy"),
    *build_overrides("MODEL.DEEPBOX.TOY", HIDDEN=12),
    *build_overrides("PROPOSALS", PROPOSER="grid"),
]


class ToyReranker(Reranker):
    """Scores a box from the color saturation at its center."""

    kind = "toy"

    def __init__(self, hidden):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, hidden), nn.Tanh(), nn.Linear(hidden, 1))

    def get_architecture(self):
        return {"hidden": self.layers[0].out_features}

    def forward(self, image, boxes):
        x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).long().T
        saturation = image[:, y, x].float().std(0) / 64
        return self.layers(saturation[:, None].to(self.compute_dtype))[:, 0].float()

    def rank_pools(self, images, pools, top_k, refine):
        rankings = []
        for image, boxes in zip(images, pools, strict=True):
            logits, indices = self(image, boxes).sort(descending=True, stable=True)
            rankings.append(Ranking(boxes[indices[:top_k]], logits[:top_k], indices[:top_k]))
        return rankings


def compute_toy_losses(network, batch):
    logits = torch.cat(list(map(network, batch.images, batch.boxes)))
    max_iou = torch.cat(list(map(compute_max_iou, batch.boxes, batch.gt_boxes)))
    return {"loss_toy": F.binary_cross_entropy_with_logits(logits, max_iou)}


TOY_STAGE = StageSpec(
    name="TOY",
    directory_name="stage1_toy",
    # The test config scales each stage by 12 / 600, which gives 30 iterations.
    default_schedule={"ITERS": 1500, "STEPS": (), "LR_FACTOR": 20.0},
    build_mapper=lambda cfg, pools: RankingMapper(pools=pools, pool_size=None, boxes_per_image=64, random_flip=False),
    build_criterion=lambda cfg: compute_toy_losses,
)


class ToySpec(RerankerSpec):
    kind = ToyReranker.kind
    stages = (TOY_STAGE,)

    def add_config(self, cfg):
        cfg.MODEL.DEEPBOX.TOY = CfgNode({"HIDDEN": 8})

    def find_config_errors(self, cfg):
        if cfg.MODEL.DEEPBOX.TOY.HIDDEN < 1:
            yield f"MODEL.DEEPBOX.TOY.HIDDEN must be positive; got {cfg.MODEL.DEEPBOX.TOY.HIDDEN}"

    def build_network(self, cfg):
        return ToyReranker(cfg.MODEL.DEEPBOX.TOY.HIDDEN)

    def set_architecture_keys(self, cfg, architecture):
        cfg.MODEL.DEEPBOX.TOY.HIDDEN = architecture["hidden"]


@pytest.fixture
def toy_model_class(monkeypatch):
    """Register the model class for the duration of a test."""
    monkeypatch.setitem(RERANKER_CLASSES, ToyReranker.kind, ToyReranker)
    yield
    RERANKER_SPECS.pop(ToyReranker.kind, None)


@pytest.fixture
def toy_kind(toy_model_class):
    """Register the model class and the spec for the duration of a test."""
    register_reranker_spec(ToySpec)


def test_new_kind_trains_evaluates_and_reloads(toy_kind, build_config, tmp_path):
    run = prepare(build_config(tmp_path, *NO_DETECTOR, *TOY_OVERRIDES))
    initial_state = {key: value.clone() for key, value in run.model.state_dict().items()}
    (result,) = run.run()

    checkpoint = torch.load(tmp_path / "model_final.pth")
    assert (checkpoint["deepbox"]["stage"], checkpoint["iteration"] + 1) == ("TOY", 30)
    assert not any(checkpoint["model"][key].equal(value) for key, value in initial_state.items())
    assert result["recall"]["after"]["auc@0.5"] > result["recall"]["before"]["auc@0.5"] + 0.05

    # The checkpoint supplies KIND and TOY.HIDDEN.
    (eval_only_result,) = prepare(build_config(tmp_path, *NO_DETECTOR, "PROPOSALS.PROPOSER", "grid"), True).run()
    assert eval_only_result["recall"] == result["recall"]

    reranker = DeepBox.load(tmp_path / "reranker.safetensors", "cpu")
    card = reranker.card
    assert (card["kind"], card["architecture"], card["initialisation"]) == ("toy", {"hidden": 12}, "random")
    (split,) = run.test_splits
    proposals = reranker.rerank(split.dataset.image_paths[0], split.pool[0].boxes, 100, pool_size=None)
    assert proposals.boxes.tolist() == read_proposals(result["outputs"] + "/proposals.h5")[0].boxes.tolist()


def test_new_kind_provides_proposals_to_detector(toy_kind, build_config, tmp_path):
    (result,) = prepare(build_config(tmp_path, *TOY_OVERRIDES)).run()
    assert (tmp_path / "stage1_toy/model_final.pth").is_file()
    assert result["recall"].keys() == {"before", "after"}
    assert "detection" in result


def test_load_config_validates_keys_of_new_kind(toy_kind, build_config, tmp_path):
    with pytest.raises(InputError, match="TOY.HIDDEN must be positive; got 0"):
        build_config(tmp_path, *TOY_OVERRIDES, "MODEL.DEEPBOX.TOY.HIDDEN", 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((*TOY_OVERRIDES, "MODEL.DEEPBOX.HIDDEN", 5), r"DEEPBOX.HIDDEN \(5\) .*: use MODEL.DEEPBOX.TOY.HIDDEN"),
        (("MODEL.DEEPBOX.TOY.HIDDEN", 5), r"TOY.HIDDEN \(5\) .*: use MODEL.DEEPBOX.HIDDEN"),
        (("SOLVER.STAGES.TOY.LR_FACTOR", 5.0), "use .*SOLVER.STAGES.WINDOWS.LR_FACTOR"),
    ],
)
def test_training_rejects_unused_keys_of_and_with_new_kind(toy_kind, build_config, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        prepare(build_config(tmp_path, *overrides))


def test_every_model_class_has_discovered_spec():
    assert RERANKER_SPECS.keys() == RERANKER_CLASSES.keys()


def test_registration_rejects_spec_without_model_class():
    with pytest.raises(ValueError, match="'toy' has no model class"):
        register_reranker_spec(ToySpec)


def test_registration_rejects_duplicate_kind(toy_kind):
    with pytest.raises(ValueError, match="'toy' already has a spec"):
        register_reranker_spec(ToySpec)


def test_registration_rejects_conflicting_stage_schedule(toy_model_class):
    class ConflictingSpec(ToySpec):
        stages = (replace(TOY_STAGE, name="PLUS"),)

    with pytest.raises(ValueError, match="different default schedules for the stage 'PLUS'"):
        register_reranker_spec(ConflictingSpec)
