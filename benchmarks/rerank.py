"""Reranking through the API, compared with three-scale Fast DeepBox on stock float32 operators."""

from functools import partial

from sample_images import Sample, build_task, load_samples
from stock_models import MAX_SIZE, SCALES, StockFastDeepBox
from timing import DEVICE, format_flop_utilization, iterate_precisions, measure_task

from deepbox_d2 import DeepBox
from deepbox_d2.models.paper.fast_deepbox import FastDeepBox


def load_rerankers() -> dict[str, DeepBox]:
    paper_reranker = DeepBox.load("paper", DEVICE)
    assert isinstance(paper_reranker.network, FastDeepBox)
    paper_reranker.network.test_scales = list(SCALES)
    paper_reranker.network.test_max_size = MAX_SIZE
    return {"Fast DeepBox, three scales": paper_reranker, "DeepBox+": DeepBox.load("plus", DEVICE)}


def benchmark_single_images(case_name: str, samples: list[Sample]) -> None:
    stock_task = build_task(StockFastDeepBox().eval().rerank, samples)
    baseline = measure_task(stock_task, repeat_count=3, item_count=len(samples))
    print(f"{case_name}: stock {baseline}")
    for precision in iterate_precisions():
        for name, reranker in load_rerankers().items():
            task = build_task(partial(reranker.rerank, pool_size=None), samples)
            measurement = measure_task(task, repeat_count=5, item_count=len(samples))
            utilization = format_flop_utilization(task, measurement, len(samples))
            print(f"  {name}, {precision}: {measurement.format_with_speedup(baseline)}; {utilization}")


def benchmark_batch(samples: list[Sample]) -> None:
    copy_count = 64 if DEVICE.type == "cuda" else 4
    images, boxes = zip(*samples * copy_count, strict=True)
    task = partial(DeepBox.load("plus", DEVICE).rerank_batch, images, boxes)
    measurement = measure_task(task, item_count=len(images))
    images_per_second = 1 / measurement.seconds
    print(f"DeepBox+, rerank_batch on VOC with 2000 boxes: {images_per_second:.0f} images a second, {measurement}")


def main() -> None:
    samples = load_samples()
    cases = {
        "VOC, 2000 boxes": samples,
        "VOC, 100 boxes": [sample.resize_pool(100) for sample in samples[:4]],
        "VOC, 20,000 boxes": [samples[0].resize_pool(20_000)],
        "12 megapixels, 2000 boxes": [sample.resize_to_12_megapixels() for sample in samples[:2]],
    }
    for case_name, case_samples in cases.items():
        benchmark_single_images(case_name, case_samples)
    benchmark_batch(samples)


if __name__ == "__main__":
    main()
