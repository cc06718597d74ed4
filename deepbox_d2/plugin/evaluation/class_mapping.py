"""Matching a model's classes to those of a test dataset."""

from collections.abc import Sequence

import numpy as np

from ...annotations import Annotations
from ...annotations.categories import match_class_names, normalize_class_name
from ...errors import InputError, format_truncated_list
from ...metrics.protocols import select_evaluated_gt
from ...models.model_card import ModelCard, find_unseen_classes


def build_class_mapping(detector_classes: Sequence[str], dataset: Annotations) -> np.ndarray:
    """Map a detector's class indices to a dataset's, by class name in any spelling.

    Args:
        detector_classes: the C class names that the detector was trained on.
        dataset: the test dataset. The detector must know every class that has an annotation in it.

    Returns:
        int[C]: an index into `dataset.classes`, or -1 where the dataset has no class of that name.
    """
    if list(detector_classes) == dataset.classes or not dataset.classes:
        return np.arange(len(detector_classes))

    # A category without annotations can share its name with another, as in Roboflow's exports, so it is matched last.
    annotated_indices = np.unique(
        np.concatenate([gt_instances.classes for gt_instances in dataset.ground_truth])
    ).tolist()
    search_order = list(dict.fromkeys([*annotated_indices, *range(len(dataset.classes))]))
    positions = match_class_names(detector_classes, [dataset.classes[index] for index in search_order])
    class_mapping = [-1 if position is None else search_order[position] for position in positions]

    unmatched_indices = set(annotated_indices or search_order) - set(class_mapping)
    unmatched_names = sorted({dataset.classes[index] for index in unmatched_indices})
    detector_keys = set(map(normalize_class_name, detector_classes))
    if unknown_names := [name for name in unmatched_names if normalize_class_name(name) not in detector_keys]:
        raise InputError(
            f"{dataset.source} has classes that the detector is not trained on: {format_truncated_list(unknown_names)}"
        )
    if unmatched_names and annotated_indices:
        raise InputError(
            f"{dataset.source}: its classes differ from the detector's and cannot be matched by name, "
            f"because two classes are named {unmatched_names[0]!r}"
        )
    return np.array(class_mapping)


def select_recall_classes(dataset: Annotations, card: ModelCard | None, unseen_only: bool) -> list[int] | None:
    """Select the classes that recall is measured on.

    Args:
        dataset: the test dataset.
        card: the reranker's model card, or None without a reranker.
        unseen_only: TEST.UNSEEN_ONLY, which excludes the classes that the reranker was trained on.

    Returns:
        Indices into `dataset.classes`, or None for all classes.
    """
    if not unseen_only or card is None:
        return None
    unseen_classes = find_unseen_classes(dataset, card)
    if not has_evaluated_gt(dataset, unseen_classes):
        raise InputError(
            f"TEST.UNSEEN_ONLY: {dataset.source} has no object of a class that is new to both the reranker and its "
            "initial weights"
        )
    return unseen_classes


def has_evaluated_gt(dataset: Annotations, class_indices: Sequence[int] | None = None) -> bool:
    """Return whether a dataset has a ground-truth box that is neither a crowd nor difficult.

    Args:
        dataset: the test dataset.
        class_indices: the classes to consider, or None for all.
    """
    return any(len(select_evaluated_gt(gt_instances, class_indices).boxes) for gt_instances in dataset.ground_truth)
