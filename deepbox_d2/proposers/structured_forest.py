"""Validation of OpenCV's structured forest files. OpenCV reads a missing value as 0, and then crashes the process."""

from collections.abc import Iterator
from pathlib import Path

_POSITIVE_OPTIONS = (
    "stride",
    "shrinkNumber",
    "patchSize",
    "patchInnerSize",
    "numberOfGradientOrientations",
    "selfsimilarityGridSize",
    "numberOfTrees",
    "numberOfTreesToEvaluate",
)
_NODE_TABLES = ("childs", "featureIds", "thresholds")


def check_forest_file(path: Path) -> None:
    """Raise `ValueError`, or OpenCV's parse error, unless `path` has the options and tables of a structured forest."""
    import cv2

    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    options = storage.getNode("options")
    for name in _POSITIVE_OPTIONS:
        if not options.isMap() or not options.getNode(name).isInt() or options.getNode(name).real() < 1:
            raise ValueError(f"options.{name} is missing, or is not a positive integer")

    def iterate_row_lengths(table_name: str) -> Iterator[int]:
        table = storage.getNode(table_name)
        if not table.isSeq() or not table.size():
            raise ValueError(f"the table {table_name} is missing")
        return (table.at(row_index).size() for row_index in range(table.size()))  # `at` is linear in `row_index`.

    node_counts = {sum(iterate_row_lengths(name)) for name in _NODE_TABLES}
    if len(node_counts) > 1 or min(node_counts) < options.getNode("numberOfTrees").real():
        raise ValueError(f"the tables {', '.join(_NODE_TABLES)} do not have one value for each node of each tree")
    if sum(iterate_row_lengths("edgeBoundaries")) < min(node_counts) or not any(iterate_row_lengths("edgeBins")):
        raise ValueError("the table edgeBoundaries or edgeBins is truncated")
