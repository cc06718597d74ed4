"""Edge Boxes (Zitnick and Dollár, 2014): OpenCV's box search on the edges of `EdgeNetwork` or a structured forest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import wrap_parse_errors
from ..proposals.types import NO_PROPOSALS, Proposals
from ..weights import fingerprint_weights, resolve_weights_path
from .base import RANKED_POOL_SIZE, Proposer, import_ximgproc
from .edge_network import EdgeNetwork
from .structured_forest import check_forest_file

_MIN_IMAGE_SIDE = 8
# The network's contours are longer, smoother and sparser than the forest's, for which OpenCV's gamma = 2 and
# kappa = 1.5 were tuned. These values were tuned on VOC 2007 trainval.
_NETWORK_SCORING_PARAMETERS = {"gamma": 4.0, "kappa": 1.4}

EdgeDetector = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # Maps an RGB image to thinned edges and normals.


@dataclass(frozen=True, kw_only=True)
class EdgeBoxes(Proposer):
    """Scores boxes by the contours that they enclose. The defaults are those of "Edge Boxes 70".

    Attributes:
        edge_model: The shipped "edges", a file from tools/train_edge_network.py, or OpenCV's structured forest
            (`.yml` or `.yml.gz`).
        alpha: The IoU of neighboring windows in the search.
        beta: The IoU threshold of NMS.
        min_score: The minimum score of a box.
        min_box_area: The minimum area of a search window, in pixels.
        max_boxes: The maximum number of boxes per image.
    """

    name = "edgeboxes"
    edge_model: str = "edges"
    alpha: float = 0.65
    beta: float = 0.75
    min_score: float = 0.01
    min_box_area: float = 1000.0
    max_boxes: int = 10_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_setting("alpha", 0 < self.alpha < 1, "above 0 and below 1")
        self._check_setting("beta", 0 < self.beta <= 1, "above 0 and at most 1")
        self._check_setting("min_box_area", self.min_box_area >= 1, "at least 1")
        self._check_setting("max_boxes", self.max_boxes >= 1, "positive")
        import_ximgproc()
        _ = self._edge_detector  # Loaded here, so that an invalid file fails early and all threads use one instance.

    @property
    def default_pool_size(self) -> int:
        return RANKED_POOL_SIZE

    @cached_property
    def _edge_model_path(self) -> Path:
        return resolve_weights_path(self.edge_model)

    @property
    def _uses_edge_network(self) -> bool:
        return self._edge_model_path.suffix == ".safetensors"

    @cached_property
    def _edge_detector(self) -> EdgeDetector:
        load_detector = _load_network_detector if self._uses_edge_network else _load_forest_detector
        return load_detector(self._edge_model_path)

    @property
    def _scoring_parameters(self) -> dict[str, float]:
        return _NETWORK_SCORING_PARAMETERS if self._uses_edge_network else {}

    def get_settings(self) -> dict[str, Any]:
        fingerprint = fingerprint_weights(self._edge_model_path)
        return {**super().get_settings(), "edge_model": fingerprint, **self._scoring_parameters}

    def generate_proposals(self, image: np.ndarray) -> Proposals:
        if min(image.shape[:2]) < _MIN_IMAGE_SIDE:
            return NO_PROPOSALS
        # One instance per image, because OpenCV's keeps state from the previous image that corrupts the next result.
        box_search = import_ximgproc().createEdgeBoxes(
            alpha=self.alpha,
            beta=self.beta,
            minScore=self.min_score,
            minBoxArea=self.min_box_area,
            maxBoxes=self.max_boxes,
            **self._scoring_parameters,
        )
        edges, normals = self._edge_detector(image)
        xywh_boxes, scores = box_search.getBoundingBoxes(edges, normals)
        if not len(xywh_boxes):
            return NO_PROPOSALS
        # OpenCV keeps MATLAB's convention: x and y are 1-based, and x + w is the last column inside the box.
        boxes = np.hstack([xywh_boxes[:, :2] - 1, xywh_boxes[:, :2] + xywh_boxes[:, 2:]])
        return Proposals.create_sorted(boxes, scores)[: self.max_boxes]


def _load_network_detector(path: Path) -> EdgeDetector:
    from .edge_thinning import compute_edge_normals, thin_edges  # Imports OpenCV, which is optional.

    network = EdgeNetwork.load(path)

    def detect_edges(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        edges = network.detect_edges(image)
        normals = compute_edge_normals(edges)
        return thin_edges(edges, normals), normals

    return detect_edges


def _load_forest_detector(path: Path) -> EdgeDetector:
    with wrap_parse_errors(path, "OpenCV's structured forest"):
        check_forest_file(path)
        forest = import_ximgproc().createStructuredEdgeDetection(str(path))

    def detect_edges(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        edges = forest.detectEdges(image.astype(np.float32) / 255)
        normals = forest.computeOrientation(edges)
        return forest.edgesNms(edges, normals), normals

    return detect_edges
