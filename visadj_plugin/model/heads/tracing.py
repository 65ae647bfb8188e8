"""A candidate filter for drawings: it keeps the node pairs that a straight or curved stroke connects."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from visadj_plugin.graph.edge_keys import find_edge_indices, find_unique_edges
from visadj_plugin.jit import compile_kernel
from visadj_plugin.model.heads.candidates import Nodes, find_nearest_neighbors

_FOREGROUND_THRESHOLD = 0.17  # on the stroke map; passes strokes and node markers
_STROKE_THRESHOLD = 0.65  # passes strokes only
_MIN_COVERAGE, _FULL_COVERAGE = 0.8, 0.95  # fractions of a path that lie on foreground
_MAX_CURVATURE = 0.3  # midpoint offset as a fraction of the chord
_MIN_RESIDUAL_COVERAGE = 0.12  # fraction of an arc on strokes that no straight edge covers
_STRAIGHT_EDGE_WIDTH_PX = 7


def trace_neighbors(
    stroke_maps: np.ndarray, points: Sequence[np.ndarray], count: int, max_distance: float
) -> tuple[Nodes, Callable[[np.ndarray], np.ndarray]]:
    """Find nearest neighbors, and mask those that no stroke in `stroke_maps` [B, H, W] connects.

    Returns:
        The nodes, and a function from node pairs [E, 2] to the curve offsets [E, 2] of their strokes.
    """
    nodes = find_nearest_neighbors(points, min(count, max(1, *map(len, points))), max_distance)
    node_count, rank_count = nodes.neighbor_indices.shape
    directed_pairs = np.column_stack([np.arange(node_count).repeat(rank_count), nodes.neighbor_indices.ravel()])
    pairs, _, inverse = find_unique_edges(directed_pairs, node_count)
    is_connected, curve_offsets = np.zeros(len(pairs), bool), np.zeros(pairs.shape, np.float32)
    for batch_index, strokes in enumerate(stroke_maps):
        if (mask := (nodes.batch_index[pairs[:, 0]] == batch_index) & (pairs[:, 0] != pairs[:, 1])).any():
            segments = nodes.points[pairs[mask]]
            is_connected[mask], curve_offsets[mask] = trace_strokes(np.ascontiguousarray(strokes), segments)
    nodes = nodes._replace(neighbor_mask=is_connected[inverse.reshape(node_count, rank_count)])
    return nodes, lambda queries: curve_offsets[find_edge_indices(pairs, queries, node_count)]


def trace_strokes(strokes: np.ndarray, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether a stroke in `strokes` [H, W] connects each of `segments` [E, 2, 2], and its curve offset [E, 2].

    Arcs are fitted only to strokes that no straight edge covers, so straight edges stay straight.
    """
    foreground = cv2.dilate((strokes > _FOREGROUND_THRESHOLD).view(np.uint8), np.ones((3, 3), np.uint8))
    coverage = _compute_straight_coverage(foreground, segments)
    is_straight = coverage >= _FULL_COVERAGE
    residual = (strokes > _STROKE_THRESHOLD).view(np.uint8)
    cv2.polylines(residual, list(segments[is_straight].astype(np.int32)), False, (0,), _STRAIGHT_EDGE_WIDTH_PX)
    curvatures = np.zeros(len(segments))
    if cv2.countNonZero(residual) > 10:
        curvatures[~is_straight] = _fit_arcs(strokes, foreground, residual, segments[~is_straight])
    curve_offsets = curvatures[:, None] * (segments[:, 1] - segments[:, 0])[:, ::-1] * (-1, 1)
    return (coverage >= _MIN_COVERAGE) | (curvatures != 0), curve_offsets


@compile_kernel
def _compute_arc_mean(grid: np.ndarray, ends: np.ndarray, curvature: float, count: int, min_mean: float) -> float:
    """Return the mean of `count` samples of `grid` (at most 1) on an arc, or 0 if it is below `min_mean`."""
    dx, dy, deficit = ends[1, 0] - ends[0, 0], ends[1, 1] - ends[0, 1], 0.0
    for step in range(count):
        t = (step + 0.5) / count
        offset = 4 * t * (1 - t) * curvature
        x, y = int(ends[0, 0] + t * dx - offset * dy), int(ends[0, 1] + t * dy + offset * dx)
        deficit += 1 - grid[min(max(y, 0), grid.shape[0] - 1), min(max(x, 0), grid.shape[1] - 1)]
        if deficit > (1 - min_mean) * count:
            return 0.0
    return 1 - deficit / count


@compile_kernel
def _compute_straight_coverage(foreground: np.ndarray, segments: np.ndarray) -> np.ndarray:
    return np.array([_compute_arc_mean(foreground, segments[i], 0.0, 100, _MIN_COVERAGE) for i in range(len(segments))])


@compile_kernel
def _fit_arcs(strokes: np.ndarray, foreground: np.ndarray, residual: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Return each segment's best curvature, searched in steps of one pixel, or 0 if no arc has enough coverage."""
    curvatures = np.zeros(len(segments))
    for i in range(len(segments)):
        ends = segments[i]
        length = np.hypot(ends[1, 0] - ends[0, 0], ends[1, 1] - ends[0, 1]) + 1e-6
        best_score, max_offset = _compute_arc_mean(strokes, ends, 0.0, 64, 0.0), int(_MAX_CURVATURE * length)
        for offset in range(-max_offset, max_offset + 1):
            curvature = offset / length
            if _compute_arc_mean(foreground, ends, curvature, 64, 0.9) == 0:
                continue
            if _compute_arc_mean(residual, ends, curvature, 64, _MIN_RESIDUAL_COVERAGE) == 0:
                continue
            score = _compute_arc_mean(strokes, ends, curvature, 64, best_score)
            if score > best_score:
                best_score, curvatures[i] = score, curvature
    return curvatures
