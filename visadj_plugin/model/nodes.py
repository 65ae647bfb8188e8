"""Node detection on the probability maps: local maxima, non-maximum suppression (NMS) and soft-argmax."""

import numpy as np

from visadj_plugin.jit import compile_adaptive_kernel
from visadj_plugin.model.settings import NodeSettings, Thresholds


def find_nodes(maps: np.ndarray, settings: NodeSettings, thresholds: Thresholds) -> np.ndarray:
    """Return points [N, 2] for probabilities `maps` [2, H, W]: the node map's peaks, then the road map's ridge."""
    maps = np.ascontiguousarray(maps[:2], np.float32)
    peaks = _apply_nms(_find_local_maxima(maps[0], thresholds.junction, 4), settings.junction_radius)
    points = _compute_soft_argmax(maps[0], peaks, settings.refine_radius, settings.temperature)
    if not settings.along_roads:
        return points
    candidates = np.concatenate([peaks, _find_local_maxima(maps[1], thresholds.road, 2)])
    ridge = _apply_nms(candidates, settings.road_radius, len(peaks))[len(peaks) :]
    return np.concatenate([points, _compute_soft_argmax(maps[1], ridge, settings.refine_radius, settings.temperature)])


def _find_local_maxima(scores: np.ndarray, threshold: float, min_direction_count: int) -> np.ndarray:
    """Return the pixels (x, y) that are maximal along at least `min_direction_count` of 4 directions, best first.

    A peak is maximal along 4 and a ridge along 2. The slope of a ridge is neither, so no road is duplicated.
    """
    stride, padded = scores.shape[1] + 2, np.pad(scores, 1, "edge").ravel()
    y, x = np.divmod(np.flatnonzero(scores > np.float64(threshold)), scores.shape[1])
    indices = (y + 1) * stride + x + 1
    values = padded[indices]
    direction_counts = sum(
        values >= np.maximum(padded[indices + step], padded[indices - step])
        for step in (1, stride, stride + 1, stride - 1)
    )
    maxima = np.flatnonzero(direction_counts >= min_direction_count)
    maxima = maxima[np.argsort(-values[maxima], kind="stable")]
    return np.column_stack([x[maxima], y[maxima]])


def _apply_nms(pixels: np.ndarray, radius: float, fixed_count: int = 0) -> np.ndarray:
    """Return the `pixels` [N, 2] with no earlier kept pixel within `radius`. The first `fixed_count` are all kept."""
    offsets = np.arange(-int(radius), int(radius) + 1)
    disc = offsets**2 + offsets[:, None] ** 2 <= radius**2
    suppressed = np.zeros(pixels.max(axis=0, initial=0)[::-1] + len(disc), bool)
    return pixels[_select_unsuppressed(pixels, disc, suppressed, fixed_count)]


@compile_adaptive_kernel
def _select_unsuppressed(pixels: np.ndarray, disc: np.ndarray, suppressed: np.ndarray, fixed_count: int) -> np.ndarray:
    """`suppressed` is padded by the radius of `disc` on each side."""
    keep_mask, size = np.zeros(len(pixels), np.bool_), len(disc)
    centers = suppressed[size // 2 :, size // 2 :]
    for i in range(len(pixels)):
        x, y = pixels[i, 0], pixels[i, 1]
        if i < fixed_count or not centers[y, x]:
            keep_mask[i] = True
            suppressed[y : y + size, x : x + size] |= disc
    return keep_mask


def _compute_soft_argmax(scores: np.ndarray, pixels: np.ndarray, radius: int, temperature: float) -> np.ndarray:
    """Scores are divided by the central score, so the refinement does not depend on the confidence."""
    offsets = np.argwhere(np.ones((2 * radius + 1,) * 2))[:, ::-1] - radius
    neighbors = pixels[:, None] + offsets[(offsets**2).sum(axis=1) <= radius * (radius + 1)]
    clipped = neighbors.clip(0, np.array(scores.shape[::-1]) - 1)
    ratios = scores[clipped[..., 1], clipped[..., 0]] / scores[pixels[:, 1], pixels[:, 0], None]
    weights = np.exp((np.minimum(ratios.astype(float), 1) - 1) / temperature) * (clipped == neighbors).all(axis=-1)
    return (weights[..., None] * neighbors).sum(axis=1) / weights.sum(axis=1, keepdims=True) + 0.5
