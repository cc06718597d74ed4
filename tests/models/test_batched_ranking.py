"""Batched reranking, on the CPU and, where available, on CUDA."""

import numpy as np
import pytest
import skimage.data
import torch
from helpers import generate_random_boxes

from deepbox_d2 import DeepBox, InputError
from deepbox_d2.ops import soft_nms
from deepbox_d2.ops.boxes import compute_max_iou
from deepbox_d2.pipeline import ranking

IMAGE = skimage.data.astronaut()
IMAGES = [IMAGE, skimage.data.chelsea(), IMAGE[:, ::-1], IMAGE[:500, :500], IMAGE[::-1]]
POOLS = [
    generate_random_boxes(np.random.default_rng(box_count), box_count, *image.shape[1::-1])
    for image, box_count in zip(IMAGES, (1300, 400, 7, 320, 0), strict=True)
]
parametrize_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])


@pytest.fixture(autouse=True)
def enable_float32_batches(monkeypatch):
    monkeypatch.setattr(ranking, "get_inference_batch_size", lambda device: 4)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("DEEPBOX_PRECISION", "float32")


@parametrize_device
@pytest.mark.parametrize(("name", "refine"), [("plus", True), ("plus", False), ("paper", False)])
def test_batch_ranking_matches_single_image_cpu_ranking(device, name, refine):
    batch_results = DeepBox.load(name, device).rerank_batch(IMAGES, POOLS, None, 1200, refine)
    cpu_model = DeepBox.load(name, "cpu")
    for image, pool, actual in zip(IMAGES, POOLS, batch_results, strict=True):
        expected = cpu_model.rerank(image, pool, None, 1200, refine)
        assert sorted(actual.indices) == list(range(len(pool)))
        # A GPU resizes without rounding to integer gray levels, so near ties may swap there.
        tolerance = {"cpu": 1e-4, "cuda": 0.02}[device]
        np.testing.assert_allclose(actual.scores, expected.scores, atol=tolerance)
        max_ious = compute_max_iou(torch.tensor(expected.boxes[:5]), torch.tensor(actual.boxes[:20]))
        assert (max_ious > 1 - 10 * tolerance).all()


def test_plus_ranking_reads_no_values_from_device(monkeypatch):
    def select_boxes_stub(corners, scores, output_count, parameters):
        shape = len(scores), output_count
        return scores.new_empty(shape, dtype=torch.int64), scores.new_empty(shape)

    monkeypatch.setattr(soft_nms, "_select_boxes", select_boxes_stub)
    network = DeepBox.load("plus", "cpu").network.to("meta")  # whose tensors have no values to read
    images = [torch.empty(3, *image.shape[:2], dtype=torch.uint8, device="meta") for image in IMAGES]
    rankings = network.rank(images, [torch.tensor(pool, device="meta") for pool in POOLS], 1200)
    assert [len(result.boxes) for result in rankings] == list(map(len, POOLS))


def test_fast_deepbox_reads_no_values_from_device():
    network = DeepBox.load("paper", "cpu").network.to("meta")
    logits = network.score_boxes(torch.empty(3, 512, 512, dtype=torch.uint8, device="meta"), torch.tensor(POOLS[0]))
    assert (logits.shape, logits.device.type) == ((1300,), "meta")


def test_rerank_batch_rejects_length_mismatch():
    with pytest.raises(InputError, match="5 images and 4 box arrays"):
        DeepBox.load(device="cpu").rerank_batch(IMAGES, POOLS[1:])


@pytest.mark.cuda
@pytest.mark.parametrize("box_count", [1, 80, 2048, 5000])
def test_gpu_soft_nms_matches_cpu(box_count):
    boxes = torch.from_numpy(generate_random_boxes(np.random.default_rng(0), 6 * box_count)).view(3, 2, box_count, 4)
    scores, parameters = torch.rand(3, 2, box_count), soft_nms.SoftNMSParameters(0.5, 0.9, 0.5)
    actual, expected = (
        soft_nms.apply_soft_nms(boxes.to(device), scores.to(device), 50, parameters) for device in ("cuda", "cpu")
    )
    torch.testing.assert_close(tuple(actual), tuple(expected), check_device=False)


@pytest.mark.cuda
def test_default_gpu_precision_matches_cpu_top_box(monkeypatch):
    expected = DeepBox.load(device="cpu").propose(IMAGE, 1, proposer="grid")
    monkeypatch.delenv("DEEPBOX_PRECISION")
    actual = DeepBox.load(device="cuda").propose(IMAGE, 1, proposer="grid")
    assert compute_max_iou(torch.tensor(expected.boxes), torch.tensor(actual.boxes)) > 0.9
