"""The datasets of a training run: their class order, their digests, and checking their images and pools."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...annotations import Annotations
from ...annotations.categories import match_class_names
from ...errors import InputError, format_truncated_list
from ...files import compute_digest
from ...pipeline.image_validation import check_images_are_readable
from ...proposers import LearnedProposer
from ..data.proposal_pools import Pool, Split, SplitPlan

_MAX_EMPTY_POOL_FRACTION = 0.5  # of the labeled images in a training dataset


def reorder_classes(plan: SplitPlan, classes: Sequence[str], source: object) -> SplitPlan:
    """Renumber a dataset's classes to match another list by name, or raise `InputError` if the names differ.

    Args:
        plan: A training dataset.
        classes: The class names in the required order.
        source: The dataset or checkpoint that has `classes`, for the error message.

    Returns:
        `plan`, in whose dataset each class keeps its category id and its objects.
    """
    dataset = plan.dataset
    if dataset.classes == list(classes):
        return plan
    old_indices = [index for index in match_class_names(classes, dataset.classes) if index is not None]
    if len(old_indices) != len(classes) or sorted(old_indices) != list(range(len(dataset.classes))):
        unshared_names = sorted({*classes} ^ {*dataset.classes})
        cause = f"only one has {format_truncated_list(unshared_names)}" if unshared_names else "a name is repeated"
        raise InputError(f"{dataset.source} and {source} have different classes: {cause}")

    new_indices = np.argsort(old_indices)
    reordered_dataset = replace(
        dataset,
        classes=[dataset.classes[index] for index in old_indices],
        category_ids=[dataset.category_ids[index] for index in old_indices],
        ground_truth=[
            gt_instances._replace(classes=new_indices[gt_instances.classes]) for gt_instances in dataset.ground_truth
        ],
    )
    return replace(plan, dataset=reordered_dataset)


def compute_data_digests(plans: Sequence[SplitPlan]) -> dict[str, str]:
    """Hash the training data, independently of its paths and of the order of images, labels and classes.

    Args:
        plans: The training datasets.

    Returns:
        A digest for each of "images" (their file sizes), "labels" and "proposals".
    """
    file_sizes, label_digests, pool_digests = [], [], []
    for plan in plans:
        dataset, pool = plan.dataset, plan.pool_source
        for image_index, path in enumerate(dataset.image_paths):
            file_sizes.append(path.stat().st_size)
            label_digests.append(compute_digest([path.name, _list_labels(dataset, image_index)]))
            if isinstance(pool, Pool):
                pool_digests.append(hashlib.sha256(path.name.encode() + pool[image_index].boxes.tobytes()).hexdigest())
    parts: dict[str, list] = {"images": file_sizes, "labels": label_digests, "proposals": pool_digests}
    return {name: compute_digest(sorted(values)) for name, values in parts.items()}


def _list_labels(dataset: Annotations, image_index: int) -> list[tuple[str, list[float], bool, bool]]:
    gt_instances = dataset.ground_truth[image_index]
    class_names = [dataset.classes[class_index] for class_index in gt_instances.classes]
    columns = gt_instances.boxes.tolist(), gt_instances.crowd.tolist(), gt_instances.difficult.tolist()
    return sorted(zip(class_names, *columns, strict=True))


def precompute_checked_pools(
    train_plans: Sequence[SplitPlan], test_plans: Sequence[SplitPlan], trains_on_pools: bool, marker_directory: str
) -> tuple[list[Split], list[Split]]:
    """Generate the missing pools, and raise `InputError` for an unreadable image or a damaged or empty pool.

    Args:
        train_plans: The training datasets.
        test_plans: The test datasets.
        trains_on_pools: Whether any stage samples boxes from the training pools.
        marker_directory: Where `check_images_are_readable` records its successes.

    Returns:
        The training splits and the test splits.
    """
    splits = {}
    for plan in sorted([*train_plans, *test_plans], key=_generates_pool):  # generating can take hours, so it is last
        if not _generates_pool(plan):
            check_images_are_readable(plan.dataset, marker_directory)
        split = splits[plan] = plan.precompute_pool()
        if split.pool.store_paths:
            box_counts = [len(split.pool[index]) for index in range(len(split.dataset.images))]  # reading validates
            if trains_on_pools and plan in train_plans:
                _check_pool_is_not_empty(split, box_counts)
    return [splits[plan] for plan in train_plans], [splits[plan] for plan in test_plans]


def _generates_pool(plan: SplitPlan) -> bool:
    return not isinstance(plan.pool_source, Pool | LearnedProposer)


def _check_pool_is_not_empty(split: Split, box_counts: Sequence[int]) -> None:
    labeled_box_counts = [
        box_count
        for box_count, gt_instances in zip(box_counts, split.dataset.ground_truth, strict=True)
        if not gt_instances.crowd.all()
    ]
    empty_count = labeled_box_counts.count(0)
    if empty_count > _MAX_EMPTY_POOL_FRACTION * len(labeled_box_counts):
        raise InputError(
            f"{split.name}: the proposal pool ({', '.join(split.pool.origin['files'])}) is empty for {empty_count} of "
            f"{len(labeled_box_counts)} labeled images, so training cannot learn from it. "
            "Check DATASETS.PROPOSAL_FILES_TRAIN, or the proposer's settings below PROPOSALS."
        )
