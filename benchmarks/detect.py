"""Fast R-CNN VGG-16 at 600 px, and a training step of each network, compared with stock modules in float32.

The weights are random. As in a trained detector, the classifier is biased to predict background for nearly every box.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from detectron2.config import CfgNode
from detectron2.data.detection_utils import build_augmentation
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone, build_model
from detectron2.solver import build_optimizer as build_stock_optimizer
from detectron2.structures import Instances
from detectron2.utils.events import EventStorage
from sample_images import Sample, build_task, load_samples
from stock_models import StockFastDeepBox
from timing import DEVICE, format_flop_utilization, iterate_precisions, measure_task
from torch import Tensor, nn

from deepbox_d2 import DeepBox, Proposals
from deepbox_d2.models.paper.fast_deepbox import FastDeepBox
from deepbox_d2.models.precision import optimize_for_inference, resolve_compute_dtype
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.data.dataset_mappers import create_inference_inputs
from deepbox_d2.plugin.engine.launch import keep_freed_memory
from deepbox_d2.plugin.engine.solver import build_optimizer
from deepbox_d2.plugin.modeling.meta_arch import resize_proposals
from deepbox_d2.training.criterion import TrainingBatch
from deepbox_d2.training.paper_criterion import ClassificationCriterion

IMAGES_PER_BATCH = 2
GT_BOXES_PER_IMAGE = 3
RERANKER_SCALE = 600
RERANKER_BOXES_PER_IMAGE = 64
RERANKER_POSITIVES_PER_IMAGE = 16

PLUGIN_CFG = load_config("voc/baseline_edgebox.yaml", ["MODEL.DEVICE", str(DEVICE), "MODEL.ROI_HEADS.NUM_CLASSES", 20])
STOCK_CFG = PLUGIN_CFG.clone()
STOCK_CFG.MODEL.META_ARCHITECTURE = "GeneralizedRCNN"
STOCK_CFG.MODEL.BACKBONE.NAME = "StockVGG16"
STOCK_CFG.MODEL.ROI_HEADS.NAME = "StandardROIHeads"
STOCK_CFG.MODEL.ROI_BOX_HEAD.NAME = "FastRCNNConvFCHead"
STOCK_CFG.MODEL.ROI_BOX_HEAD.NUM_FC = 2


@BACKBONE_REGISTRY.register()
class StockVGG16(Backbone):
    """torchvision's VGG-16 without its last pooling layer, and with its first two blocks frozen."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        self.features = torchvision.models.vgg16().features[:-1]
        self.features[:10].requires_grad_(False)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"conv5_3": self.features(images.contiguous())}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"conv5_3": ShapeSpec(channels=512, stride=16)}


def build_model_input(image: np.ndarray, boxes: np.ndarray) -> dict[str, Any]:
    """Build an input for both the plugin's and the stock detector, for inference and for training."""
    augmentations = build_augmentation(PLUGIN_CFG, is_train=False)
    model_input = create_inference_inputs(image, Proposals.create_sorted(boxes), augmentations)
    proposals = resize_proposals(model_input["pool"], model_input["image"].shape[1:])
    proposals.objectness_logits = model_input["pool"].objectness_logits
    gt_instances = Instances(
        proposals.image_size,
        gt_boxes=proposals.proposal_boxes[:GT_BOXES_PER_IMAGE],
        gt_classes=torch.arange(GT_BOXES_PER_IMAGE),
    )
    return {**model_input, "proposals": proposals, "top_proposals": proposals, "instances": gt_instances}


def build_inference_model(cfg: CfgNode) -> nn.Module:
    model = build_model(cfg).eval()
    classifier = model.roi_heads.box_predictor.cls_score
    classifier.weight.data /= 100
    classifier.bias.data[-1] = 5  # the background logit
    return model


@torch.inference_mode()
def detect_objects(model: nn.Module, image: np.ndarray, boxes: np.ndarray) -> None:
    model([build_model_input(image, boxes)])


def rerank_and_detect(reranker: DeepBox, model: nn.Module, image: np.ndarray, boxes: np.ndarray) -> None:
    detect_objects(model, image, reranker.rerank(image, boxes, top_k=50).boxes)


def benchmark_inference() -> None:
    image_count = 2
    samples_2000 = load_samples()[:image_count]
    samples_500 = [sample.resize_pool(500) for sample in samples_2000]
    detect_with_stock_model = partial(detect_objects, build_inference_model(STOCK_CFG))
    baseline_500 = measure_task(build_task(detect_with_stock_model, samples_500), 1, image_count)
    baseline_2000 = measure_task(build_task(detect_with_stock_model, samples_2000), 1, image_count)
    print(f"Stock Fast R-CNN: 500 boxes {baseline_500}; 2000 boxes {baseline_2000}")

    for precision in iterate_precisions():
        model = optimize_for_inference(build_inference_model(PLUGIN_CFG))
        reranker = DeepBox.load("plus", DEVICE)

        task = build_task(partial(detect_objects, model), samples_500)
        measurement = measure_task(task, item_count=image_count)
        utilization = format_flop_utilization(task, measurement, image_count)
        print(f"  500 boxes, {precision}: {measurement.format_with_speedup(baseline_500)}; {utilization}")

        task = build_task(partial(rerank_and_detect, reranker, model), samples_2000)
        measurement = measure_task(task, item_count=image_count)
        print(f"  DeepBox+ and its top 50, {precision}: {measurement.format_with_speedup(baseline_2000)}")


def select_training_samples() -> list[Sample]:
    """Return a batch of landscape images, because training groups images by aspect ratio."""
    landscape_samples = [sample for sample in load_samples() if sample.image.shape[0] < sample.image.shape[1]]
    return landscape_samples[:IMAGES_PER_BATCH]


def run_training_step(compute_losses: Callable[[], dict[str, Tensor]], optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    with EventStorage():
        torch.stack(list(compute_losses().values())).sum().backward()
    optimizer.step()


def build_detector_step(stock: bool) -> Callable[[], None]:
    model = build_model(STOCK_CFG if stock else PLUGIN_CFG).train()
    optimizer = build_stock_optimizer(STOCK_CFG, model) if stock else build_optimizer(PLUGIN_CFG, model)
    for group in optimizer.param_groups:
        group["lr"] = 1e-9  # training from random weights would diverge
    batch = [build_model_input(*sample.resize_pool(500)) for sample in select_training_samples()]
    return partial(run_training_step, partial(model, batch), optimizer)


def build_reranker_batch() -> TrainingBatch:
    images, boxes, labels = [], [], []
    for sample in select_training_samples():
        sampled_boxes = sample.boxes[::30][:RERANKER_BOXES_PER_IMAGE].copy()
        is_positive = torch.arange(RERANKER_BOXES_PER_IMAGE, device=DEVICE) < RERANKER_POSITIVES_PER_IMAGE
        images.append(torch.from_numpy(sample.image).to(DEVICE).permute(2, 0, 1))
        boxes.append(torch.from_numpy(sampled_boxes).to(DEVICE))
        labels.append(is_positive.long())
    return TrainingBatch(images, boxes, labels=labels)


def compute_stock_reranker_losses(network: StockFastDeepBox, batch: TrainingBatch) -> dict[str, Tensor]:
    pooled_features = []
    for image, boxes in zip(batch.images, batch.boxes, strict=True):
        pooled_features.append(network.pool_features(image, boxes, RERANKER_SCALE / image.shape[1]))
    logits = network.head(torch.cat(pooled_features))
    return {"loss_objectness": F.cross_entropy(logits, torch.cat(list(batch.labels)))}


def build_reranker_step(stock: bool) -> Callable[[], None]:
    batch = build_reranker_batch()
    if stock:
        stock_network = StockFastDeepBox()
        compute_losses = partial(compute_stock_reranker_losses, stock_network, batch)
        return partial(run_training_step, compute_losses, build_stock_optimizer(STOCK_CFG, stock_network))
    network = FastDeepBox.from_architecture(channels=(96, 256), hidden=1024, scales=[RERANKER_SCALE], max_size=1000)
    network.to(DEVICE)
    criterion = ClassificationCriterion(resolve_compute_dtype(DEVICE))
    return partial(run_training_step, partial(criterion, network, batch), build_optimizer(PLUGIN_CFG, network))


def benchmark_training_step(name: str, build_step: Callable[..., Callable[[], None]], repeat_count: int) -> None:
    baseline = measure_task(build_step(stock=True), repeat_count)
    print(f"A step of {name} on 2 images and 128 boxes: stock {baseline}")
    for precision in iterate_precisions():
        task = build_step(stock=False)
        measurement = measure_task(task, repeat_count)
        utilization = format_flop_utilization(task, measurement)
        print(f"  Ours, {precision}: {measurement.format_with_speedup(baseline)}; {utilization}")


def main() -> None:
    benchmark_inference()
    keep_freed_memory()  # as tools/train_net.py does; it speeds up the baselines too
    benchmark_training_step("Fast DeepBox", build_reranker_step, repeat_count=7)
    benchmark_training_step("Fast R-CNN", build_detector_step, repeat_count=2)


if __name__ == "__main__":
    main()
