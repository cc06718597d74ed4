"""Orientation and thinning of an edge map. OpenCV provides both only as methods of a loaded structured forest."""

import cv2
import numpy as np

_SMOOTHING_RADIUS = 4
_NEIGHBOR_OFFSETS = (-2, -1, 1, 2)  # In pixels, along the normal.


def compute_edge_normals(edges: np.ndarray) -> np.ndarray:
    """Estimate the direction across the edge at each pixel, from the Hessian of the smoothed edge map.

    Args:
        edges: float32[H, W], edge strength.

    Returns:
        float32[H, W], angles in [0, π], where x points right and y points down.
    """
    dy, dx = np.gradient(_apply_triangle_filter(edges, _SMOOTHING_RADIUS))
    dxx = np.gradient(dx, axis=1)
    dyy, dxy = np.gradient(dy)
    # The curvature has its largest magnitude across a ridge: negative at the center, and positive on both sides.
    major_axis = 0.5 * np.arctan2(2 * dxy, dxx - dyy)
    return np.where(dxx + dyy < 0, major_axis + np.pi / 2, major_axis % np.pi).astype(np.float32)


def thin_edges(edges: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Set each pixel to 0 that has a stronger neighbor within two pixels along its normal.

    Args:
        edges: float32[H, W], edge strength.
        normals: float32[H, W], from `compute_edge_normals`.

    Returns:
        float32[H, W].
    """
    y, x = np.indices(edges.shape, dtype=np.float32)
    normal_x, normal_y = np.cos(normals), np.sin(normals)
    is_local_maximum = np.ones(edges.shape, bool)
    for offset in _NEIGHBOR_OFFSETS:
        neighbors = cv2.remap(
            edges, x + offset * normal_x, y + offset * normal_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        is_local_maximum &= edges >= neighbors
    return edges * is_local_maximum


def _apply_triangle_filter(image: np.ndarray, radius: int) -> np.ndarray:
    weights = radius + 1.0 - np.abs(np.arange(-radius, radius + 1))
    weights /= weights.sum()
    return cv2.sepFilter2D(image, -1, weights, weights, borderType=cv2.BORDER_REFLECT)
