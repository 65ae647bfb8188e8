"""The `strokes` features of candidate edges: the evidence that separates overlapping, collinear edges.

If node B lies beside the chord AC by a fraction of a pixel, the stroke from A to B is centered on AB, on AC, or
between them if both are drawn. Every measure is relative to the drawing itself, so none assumes a renderer.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from visadj_plugin.model.heads.candidates import Nodes
from visadj_plugin.model.heads.stroke_profiles import Scanlines, measure_scanlines

STROKE_FEATURE_COUNT = 65
_SECTION_COUNT = 4
_MAX_OVERLAP_DISTANCE_PX = 6.0  # from a path to a node that it passes through
_NODE_PRIOR_SCANLINES = 2.0  # weight of a node's detected position in its refinement
_OUTLIER_RESIDUAL_PX = 0.1
_SIMILAR_ANGLE = np.radians(1.5)


class _Overlaps(NamedTuple):
    """For each edge [E, 3]: a longer candidate beyond its first end, one beyond its second, and a node inside it.

    Attributes:
        offset: The other path's distance from the edge at that node, towards the edge's normal; inf if none.
        t: The node's position on the longer of the two, from the end that they share.
    """

    offset: np.ndarray
    t: np.ndarray


def compute_stroke_features(maps: np.ndarray, nodes: Nodes, pairs: np.ndarray, curve_offsets: np.ndarray) -> np.ndarray:
    """Return features [E, 2, STROKE_FEATURE_COUNT] of `pairs` [E, 2] in both directions, from `maps` [B, C, H, W]."""
    features = np.zeros((len(pairs), 2, STROKE_FEATURE_COUNT), np.float32)
    for batch_index in np.unique(edge_windows := nodes.batch_index[pairs[:, 0]]):
        mask, node_indices = edge_windows == batch_index, np.flatnonzero(nodes.batch_index == batch_index)
        points, window_pairs = nodes.points[node_indices].astype(float), pairs[mask] - node_indices[0]
        features[mask] = _compute_window_features(maps[batch_index], points, window_pairs, curve_offsets[mask])
    return features


def _compute_window_features(
    maps: np.ndarray, points: np.ndarray, pairs: np.ndarray, curve_offsets: np.ndarray
) -> np.ndarray:
    chords = (points[pairs[:, 1]] - points[pairs[:, 0]]) @ (1, 1j) + 1e-6
    curvatures = (curve_offsets @ (1, 1j) / chords).imag
    scanlines = measure_scanlines(maps[-1], maps[1], points[pairs], curvatures)
    is_isolated = np.isinf(_find_overlaps(points, pairs, curvatures).offset).all(axis=1)
    points, scanlines = refine_nodes(points, pairs, scanlines, is_isolated & (curvatures == 0))
    overlaps = _find_overlaps(points, pairs, curvatures)

    edge_means, edge_counts = _group_means(scanlines.edge_index, len(pairs))
    weights = np.minimum(edge_counts, 30) * np.where(is_isolated, 1, 0.01) + 1e-9
    widths, peaks = edge_means(scanlines.width), edge_means(scanlines.peak)
    typical_width, typical_peak = (_compute_weighted_median(values, weights) + 1e-3 for values in (widths, peaks))
    # A rasterizer's line width depends on the angle from the nearest axis.
    angles = np.abs((np.angle(chords) + np.pi / 4) % (np.pi / 2) - np.pi / 4)
    similarity = weights / (1 + ((angles[:, None] - angles) / _SIMILAR_ANGLE) ** 2) ** 2
    np.fill_diagonal(similarity, 0)
    support = similarity.sum(axis=1) + 0.01
    expected_widths = (similarity @ widths + 0.01 * typical_width) / support
    excess = (scanlines.width - expected_widths[scanlines.edge_index]) / typical_peak

    sections = np.minimum((scanlines.t * _SECTION_COUNT).astype(int), _SECTION_COUNT - 1)
    section_means, section_counts = _group_means(
        scanlines.edge_index * _SECTION_COUNT + sections, len(pairs) * _SECTION_COUNT
    )
    section_offsets = np.abs(section_means(scanlines.offset))
    per_section = np.column_stack(
        [
            np.log1p(section_counts) / 2 - 1,
            np.tanh(3 * section_means(excess)),
            np.tanh(5 * section_means(scanlines.width - widths[scanlines.edge_index]) / typical_peak),
            np.tanh(2 * section_means(scanlines.width / typical_width - 1)),
            np.tanh(5 * section_means(scanlines.peak / typical_peak - 1)),
            np.log(section_offsets + 0.03) / 2 + 1,
        ]
    ).reshape(len(pairs), _SECTION_COUNT, -1)

    offset_errors = np.sqrt(np.square(section_offsets).reshape(len(pairs), -1).mean(axis=1))
    lengths = np.abs(chords)
    per_edge = np.broadcast_arrays(
        np.log(lengths / _compute_weighted_median(lengths, weights)) * 2,
        np.log(support) / 3,
        np.tanh(2 * (expected_widths - typical_width) / typical_peak),
        3 * angles - 1,
        np.tanh(np.abs(chords.real * chords.imag) / lengths / 3),
        np.tanh(20 * np.abs(curvatures)),
        np.mean(curvatures != 0) * 2,
        np.tanh(np.abs(np.abs(curvatures) - _compute_weighted_median(np.abs(curvatures), weights)) * lengths / 4),
        np.log(typical_width / typical_peak + 0.1) - 1,
        np.tanh(20 * _compute_weighted_median(np.abs(widths / typical_width - 1), weights)),
        np.log(_compute_weighted_median(offset_errors, weights) + 0.01) / 2 + 1.5,
    )
    per_overlap = _match_overlaps(scanlines, excess, overlaps)
    per_end, per_pair = _encode_neighborhoods(len(points), pairs, np.abs(overlaps.offset[:, 2]) > 2, is_isolated)
    directed = np.concatenate([per_overlap[:, :2], per_end], axis=2)
    shared = np.column_stack([*per_edge, per_overlap[:, 2], per_pair])
    return np.stack(
        [
            np.column_stack([*per_section.swapaxes(0, 1)[::order], *directed.swapaxes(0, 1)[::order], shared])
            for order in (1, -1)
        ],
        axis=1,
    )


def _group_means(groups: np.ndarray, group_count: int) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """Return a function from values [S] to their mean in each group, which is 0 if it is empty, and the group sizes."""
    counts = np.bincount(groups, minlength=group_count)
    return lambda values: np.bincount(groups, values, group_count) / np.maximum(counts, 1), counts


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    return values[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]]


def _find_overlaps(points: np.ndarray, pairs: np.ndarray, curvatures: np.ndarray) -> _Overlaps:
    positions = points @ (1, 1j)
    chords = positions[pairs[:, 1]] - positions[pairs[:, 0]] + 1e-6
    relative = (positions - positions[pairs[:, :1]]) / chords[:, None]  # [E, N], with the chord from 0 to 1
    t = relative.real
    distances = (relative.imag - 4 * t * (1 - t) * curvatures[:, None]) * np.abs(chords[:, None])
    edges, inner_nodes = np.nonzero((np.abs(t - 0.5) < 0.49) & (np.abs(distances) < _MAX_OVERLAP_DISTANCE_PX))
    edge_indices = {(first, second): index for index, (first, second) in enumerate(pairs.tolist())}
    overlaps = _Overlaps(np.full((len(pairs), 3), np.inf), np.full((len(pairs), 3), 0.5))

    def keep_nearest(edge: int | None, column: int, offset: float, position: float) -> None:
        if edge is not None and abs(offset) < abs(overlaps.offset[edge, column]):
            overlaps.offset[edge, column], overlaps.t[edge, column] = offset, position

    for edge, node in zip(edges.tolist(), inner_nodes.tolist(), strict=True):
        (first, second), distance, position = pairs[edge].tolist(), distances[edge, node], t[edge, node]
        keep_nearest(edge, 2, distance, position)
        keep_nearest(edge_indices.get((first, node)), 1, -distance, position)
        keep_nearest(edge_indices.get((node, first)), 0, distance, position)
        keep_nearest(edge_indices.get((node, second)), 0, -distance, 1 - position)
        keep_nearest(edge_indices.get((second, node)), 1, distance, 1 - position)
    return overlaps


def refine_nodes(
    points: np.ndarray, pairs: np.ndarray, scanlines: Scanlines, is_reliable: np.ndarray
) -> tuple[np.ndarray, Scanlines]:
    """Move `points` [N, 2] onto the center lines of the reliable edges, by iteratively reweighted least squares.

    Returns:
        The points, and `scanlines` with their offsets from the new paths.
    """
    chords = points[pairs[:, 1]] - points[pairs[:, 0]]
    normals = chords[:, ::-1] * (-1, 1) / (np.linalg.norm(chords, axis=1, keepdims=True) + 1e-6)
    edge_index, basis = scanlines.edge_index, (1 - scanlines.t, scanlines.t)
    edge_means, counts = _group_means(edge_index, len(pairs))
    gram = np.array([[edge_means(first * second) for first in basis] for second in basis]).T
    targets = np.array([edge_means(scanlines.offset * function) for function in basis]).T
    # The unknowns of an edge are x and y of its two ends.
    unknowns = (2 * pairs[..., None] + (0, 1)).reshape(-1, 4)
    blocks = np.einsum("eij,ek,el->eikjl", gram, normals, normals).reshape(-1, 4, 4)
    vectors = (targets[..., None] * normals[:, None]).reshape(-1, 4)
    weights = counts * is_reliable
    for _ in range(2):
        matrix = _NODE_PRIOR_SCANLINES * np.eye(points.size)
        np.add.at(matrix, (unknowns[:, :, None], unknowns[:, None]), weights[:, None, None] * blocks)
        vector = np.bincount(unknowns.ravel(), (weights[:, None] * vectors).ravel(), points.size)
        shifts = np.linalg.solve(matrix, vector).reshape(-1, 2)
        end_shifts = (shifts[pairs] * normals[:, None]).sum(axis=2)
        residuals = 2 * np.abs(targets - (gram * end_shifts[:, None]).sum(axis=2)).max(axis=1)
        weights = counts * is_reliable / (1 + (residuals / _OUTLIER_RESIDUAL_PX) ** 2)
    offsets = scanlines.offset - basis[0] * end_shifts[edge_index, 0] - basis[1] * end_shifts[edge_index, 1]
    return points + shifts, scanlines._replace(offset=offsets)


def _match_overlaps(scanlines: Scanlines, excess: np.ndarray, overlaps: _Overlaps) -> np.ndarray:
    """Return features [E, 3, 7] that compare the stroke with the path of each overlapping candidate.

    The regression of the stroke's offset on that path's is 0 if only the edge is drawn, 1 if only the other is, and
    0.5 if both are. That of `excess`, the stroke's excess width, is 1 if both are drawn and otherwise 0. It is also
    fitted with an intercept, which does not depend on the expected width.
    """
    exists, (edge_index, t) = np.isfinite(overlaps.offset), scanlines[:2]
    offsets, apex = np.where(exists, overlaps.offset, 0), overlaps.t[edge_index, 2]
    edge_means, counts = _group_means(edge_index, len(offsets))
    features = []
    for column, ramp in enumerate((1 - t, t, np.minimum(t / apex, (1 - t) / (1 - apex)))):
        template = ramp * offsets[edge_index, column]
        energy = edge_means(template**2)
        offset_slope = edge_means(template * scanlines.offset) / (energy + 1e-4)
        width_slope = edge_means(np.abs(template) * excess) / (energy + 1e-3)
        taper = np.abs(template) - edge_means(np.abs(template))[edge_index]
        taper_slope = edge_means(taper * excess) / (edge_means(taper**2) + 1e-3)
        position = np.abs(overlaps.t[:, column] - 0.5) if column == 2 else overlaps.t[:, column] - 0.5
        log_distance, log_energy = np.log(np.abs(offsets[:, column]) + 0.03), np.log(energy * counts + 0.01)
        slopes = 2 * np.tanh([2 * offset_slope - 1, width_slope - 0.5, taper_slope - 0.5])
        features.append([exists[:, column], log_distance / 2, log_energy / 3, *slopes, 3 * position])
    return np.transpose(features, (2, 0, 1)) * exists[..., None]


def _encode_neighborhoods(
    node_count: int, pairs: np.ndarray, is_direct: np.ndarray, is_isolated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return counts that attention cannot compute: the degrees [E, 2, 3] and the common neighbors [E, 3]."""
    adjacency = np.zeros((node_count, node_count), np.float32)
    adjacency[tuple(pairs[is_direct].T)] = 1
    adjacency += adjacency.T
    degrees, isolated_degrees = adjacency.sum(axis=1), np.bincount(pairs[is_isolated].ravel(), minlength=node_count)
    median_degree = np.median(degrees)
    per_node = np.column_stack(
        [
            np.tanh((degrees - median_degree) / 2),
            np.tanh((isolated_degrees - median_degree) / 3),
            np.log1p(degrees) - 1.5,
        ]
    )
    common_counts = (adjacency @ adjacency)[tuple(pairs.T)]
    regularity = np.full(len(pairs), np.mean(degrees == median_degree))
    return per_node[pairs], np.column_stack(
        [np.log1p(common_counts), np.full(len(pairs), np.log1p(common_counts).mean()), 2 * regularity - 1]
    )
