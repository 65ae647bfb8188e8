"""Node detectors."""

import cv2
import numpy as np
from skimage.segmentation import slic

from eval.graph_construction.data import IMAGE_SIZE
from eval.graph_construction.store import load_or_compute

MAX_NODE_COUNT = 50
_MARGIN, _UPSAMPLING_FACTOR = 2, 4


def _compute_grid_nodes(image: np.ndarray) -> np.ndarray:
    centers = (np.arange(7) + 0.5) * IMAGE_SIZE / 7
    return np.stack(np.meshgrid(centers, centers), axis=-1).reshape(-1, 2)


def _compute_superpixel_centroids(image: np.ndarray) -> np.ndarray:
    """Return the SLIC centroids in descending order of area."""
    labels = slic(image, n_segments=49, compactness=0.25, channel_axis=None, start_label=0).ravel()
    sizes = np.bincount(labels)
    sums = [np.bincount(labels, axis.ravel()) for axis in np.indices(image.shape)[::-1]]
    return (np.column_stack(sums) / sizes[:, None] + 0.5)[np.argsort(-sizes, kind="stable")]


def _detect_harris_corners(image: np.ndarray) -> np.ndarray:
    """Return the strongest corners, at least 2 px apart, or the image center if there is none."""
    # Pad because the detector misses corners on the border, and upsample because 28 px allow few local maxima.
    upsampled = cv2.resize(
        np.pad(image, _MARGIN), None, fx=_UPSAMPLING_FACTOR, fy=_UPSAMPLING_FACTOR, interpolation=cv2.INTER_CUBIC
    )
    detections = cv2.goodFeaturesToTrack(
        upsampled, MAX_NODE_COUNT, 1e-4, 2 * _UPSAMPLING_FACTOR, useHarrisDetector=True
    )
    if detections is None:
        return np.full((1, 2), IMAGE_SIZE / 2)
    return ((detections.reshape(-1, 2) + 0.5) / _UPSAMPLING_FACTOR - _MARGIN).clip(0, IMAGE_SIZE)


NODES = {"grid": _compute_grid_nodes, "slic": _compute_superpixel_centroids, "harris": _detect_harris_corners}


def find_nodes(images: np.ndarray, kind: str) -> np.ndarray:
    """Return (x, y) in pixels, [B, 50, 2]. Rows after an image's last node are NaN."""

    def detect_nodes() -> np.ndarray:
        points = np.full((len(images), MAX_NODE_COUNT, 2), np.nan, np.float32)
        for row, image in zip(points, images, strict=True):
            detections = NODES[kind](image)[:MAX_NODE_COUNT]
            row[: len(detections)] = detections
        return points

    return load_or_compute(kind, images, detect_nodes)
