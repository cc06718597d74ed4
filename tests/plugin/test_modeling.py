import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from helpers import NO_RERANKER, build_proposal_file_overrides, generate_random_boxes

from deepbox_d2 import InputError
from deepbox_d2.models.precision import autocast_to, optimize_for_inference

POOL = torch.from_numpy(generate_random_boxes(np.random.default_rng(0), 3000, 192, 128))


def create_inputs():
    return {
        "image": torch.zeros(3, 256, 384),
        "original_image": torch.randint(256, (3, 128, 192), dtype=torch.uint8),
        "pool": Instances((128, 192), proposal_boxes=Boxes(POOL.clone())),
    }


@pytest.mark.parametrize("overrides", [(), ("PROPOSALS.POOL_SIZE", 2048), NO_RERANKER])
@torch.no_grad()
def test_detector_receives_top_k_of_full_pool(build_config, tmp_path, overrides):
    cfg = build_config(tmp_path, *overrides)
    model = optimize_for_inference(build_model(cfg))
    inputs = create_inputs()
    roi_head_boxes = []

    def record_proposals(module, arguments):
        _, _, proposals, _ = arguments
        roi_head_boxes.append(proposals[0].proposal_boxes.tensor)

    model.roi_heads.register_forward_pre_hook(record_proposals)
    (output,) = model([inputs])

    expected_order = torch.arange(3000)
    if overrides != NO_RERANKER:
        network = model.proposal_generator.network
        scored_boxes = POOL[: cfg.PROPOSALS.POOL_SIZE or None]
        with autocast_to(network.compute_dtype, network.device):
            logits = network.score_boxes(inputs["original_image"], scored_boxes)
        expected_order[: len(scored_boxes)] = logits.argsort(descending=True, stable=True)
        assert expected_order[:100].max() > 1000
    assert torch.equal(output["proposals"].proposal_boxes.tensor, POOL[expected_order])
    assert torch.equal(roi_head_boxes[0], 2 * POOL[expected_order[:100]])
    assert torch.equal(inputs["pool"].proposal_boxes.tensor, POOL)
    assert output["instances"].image_size == (128, 192)


@torch.no_grad()
def test_empty_pool_gives_no_detections(cfg):
    inputs = create_inputs()
    inputs["pool"] = inputs["pool"][:0]
    (output,) = build_model(cfg).eval()([inputs])
    assert len(output["instances"]) == 0


def test_reranker_is_frozen_while_detector_trains(cfg):
    model = build_model(cfg).train()
    assert model.roi_heads.training
    assert not any(module.training for module in model.proposal_generator.modules())
    assert not any(parameter.requires_grad for parameter in model.proposal_generator.parameters())


def test_proposal_generator_rejects_stock_meta_architecture(cfg):
    cfg.MODEL.META_ARCHITECTURE = "GeneralizedRCNN"
    with pytest.raises(InputError, match="stock meta-architecture"):
        build_model(cfg).eval()([create_inputs()])


@pytest.mark.parametrize("training", [True, False])
def test_model_rejects_inputs_of_stock_mapper(cfg, training):
    with pytest.raises(InputError, match="not a stock mapper"):
        build_model(cfg).train(training)([{"image": torch.zeros(3, 64, 64), "proposals": None, "instances": None}])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ("MODEL.PROPOSAL_GENERATOR.NAME", "RPN", *build_proposal_file_overrides("a.h5")),
            "would ignore the proposals",
        ),
        (("MODEL.PIXEL_STD", [1.0, 1.0, 1.0]), "VGG-16 needs"),
    ],
)
def test_incompatible_stock_defaults_are_rejected(build_config, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        build_model(build_config(tmp_path, *overrides))
