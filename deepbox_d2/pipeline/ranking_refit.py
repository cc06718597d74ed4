"""Refitting the ranking and the score calibration of a DeepBox+ weights file."""

import logging
from collections.abc import Sequence

import torch
from tqdm import tqdm

from ..annotations import Annotations
from ..distributed import get_usable_cpu_count
from ..errors import InputError
from ..files import PathLike
from ..images import read_image
from ..metrics.protocols import select_evaluated_gt
from ..models.device import get_device_lock, select_device
from ..models.plus.model import LEARNED_RANKING, MAX_LEARNED_POOL_SIZE, POOL_RANKING, DeepBoxPlus
from ..models.plus.scoring import Predictions
from ..models.precision import create_inference_copy
from ..models.registry import load_reranker
from ..ops.threads import map_in_thread_pool
from ..proposals.store import open_store
from ..proposals.types import check_image_size
from ..proposers import EdgeBoxes
from ..training.ranking_fit import FitDataset, fit_ranking
from ..weights import save_weights
from .cache import generate_cached_pool

logger = logging.getLogger(__name__)


def refit_ranking(
    weights_name: PathLike, datasets: Sequence[tuple[Annotations, float]], output_path: PathLike, half: bool = False
) -> None:
    """Fit the ranking of Edge Boxes and, with a dense head, that of the learned pool. No tensor changes.

    Args:
        weights_name: The name or path of DeepBox+ weights.
        datasets: Labeled images that the weights were not trained on, and the weight of each in the objective.
        output_path: The new weights file.
        half: Whether to store the tensors as float16.
    """
    network, card = load_reranker(weights_name)
    if not isinstance(network, DeepBoxPlus):
        raise InputError(f"{weights_name}: holds a {network.kind}, but only {DeepBoxPlus.kind} has ranking parameters")
    for dataset, _ in datasets:
        if not any(len(select_evaluated_gt(gt_instances).boxes) for gt_instances in dataset.ground_truth):
            raise InputError(f"{dataset.source}: has no objects to fit a ranking to")

    inference_network = create_inference_copy(network.to(select_device()))
    for key in (LEARNED_RANKING, POOL_RANKING) if network.generates_pool else (POOL_RANKING,):
        logger.info("Fitting the %s ranking", key)
        fit_datasets = [_predict_dataset(inference_network, dataset, weight, key) for dataset, weight in datasets]
        network.ranking[key] = fit_ranking(fit_datasets, network.get_ranking_parameters(key))
    save_weights(output_path, network.state_dict(), {**card, "architecture": network.get_architecture()}, half)


def _predict_dataset(network: DeepBoxPlus, dataset: Annotations, weight: float, ranking_key: str) -> FitDataset:
    proposer = EdgeBoxes()
    pools = open_store(generate_cached_pool(proposer, dataset, None)) if ranking_key == POOL_RANKING else None

    def predict_image(index: int) -> Predictions:
        image = read_image(dataset.image_paths[index])
        check_image_size(dataset.image_paths[index], dataset.images[index], image)
        images = [torch.from_numpy(image).permute(2, 0, 1).to(network.device)]
        with torch.no_grad(), get_device_lock(network.device):
            if pools is None:
                return network.predict_learned_pool(images, MAX_LEARNED_POOL_SIZE, refine=True).to_cpu()
            pool = torch.tensor(pools[index].boxes[: proposer.default_pool_size], device=network.device)
            return network.predict_on_pools(images, [pool], refine=True).to_cpu()

    indices = [index for index in range(len(dataset.images)) if pools is None or len(pools[index])]
    with map_in_thread_pool(predict_image, indices, get_usable_cpu_count()) as results:
        predictions = list(tqdm(results, total=len(indices), unit="image", mininterval=5))
    gt_boxes = [select_evaluated_gt(dataset.ground_truth[index]).boxes for index in indices]
    return FitDataset(predictions, gt_boxes, weight)
