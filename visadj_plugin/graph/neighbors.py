"""Neighbor search and matching of points.

Extraction searches on a grid, because importing `scipy.spatial` takes longer than searching a small image.
"""

import numpy as np

from visadj_plugin.graph.groups import argmin_by_group, expand_counts


def find_close_pairs(
    points: np.ndarray, other_points: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (index, other index, distance) for all pairs of `points` and `other_points` [N, 2] within `radius`.

    The pairs are ordered by index. The cost is proportional to their count.
    """
    cells, other_cells = (np.floor(array / max(radius, 1e-3)).astype(np.int64) for array in (points, other_points))
    # The 3 x 3 cells around a point are three ranges of the keys in row-major order.
    stride = 2 * max(np.abs(cells).max(initial=0), np.abs(other_cells).max(initial=0)) + 4
    other_keys = other_cells @ (1, stride)
    order = np.argsort(other_keys, kind="stable")
    row_keys = ((cells @ (1, stride))[:, None] + [-stride, 0, stride]).ravel()
    starts, stops = np.searchsorted(other_keys[order], [row_keys - 1, row_keys + 2])
    ranges, ranks = expand_counts(stops - starts)
    indices, other_indices = ranges // 3, order[starts[ranges] + ranks]
    distances = np.abs((points @ (1, 1j))[indices] - (other_points @ (1, 1j))[other_indices])
    is_close = distances <= radius
    return indices[is_close], other_indices[is_close], distances[is_close]


def find_nearest_points(points: np.ndarray, other_points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the index [N] of each point's nearest of `other_points`, and the distance; -1 and inf beyond `radius`."""
    indices, other_indices, distances = find_close_pairs(points, other_points, radius)
    nearest_pairs = argmin_by_group(indices, distances)
    nearest_indices, nearest_distances = np.full(len(points), -1), np.full(len(points), np.inf)
    nearest_indices[indices[nearest_pairs]] = other_indices[nearest_pairs]
    nearest_distances[indices[nearest_pairs]] = distances[nearest_pairs]
    return nearest_indices, nearest_distances


def find_k_nearest(points: np.ndarray, count: int, radius: float) -> np.ndarray:
    """Return each point's `count` nearest others closer than `radius`, as [N, count] padded with its own index."""
    indices, neighbors, distances = find_close_pairs(points, points, radius)
    is_neighbor = (indices != neighbors) & (distances < radius)
    rows, columns = expand_counts(np.bincount(indices[is_neighbor], minlength=len(points)))
    shape = len(points), max(columns.max(initial=0) + 1, count)
    distance_table, neighbor_table = np.full(shape, np.inf), np.indices(shape)[0]
    distance_table[rows, columns], neighbor_table[rows, columns] = distances[is_neighbor], neighbors[is_neighbor]
    return np.take_along_axis(neighbor_table, np.argsort(distance_table, axis=1, kind="stable")[:, :count], axis=1)


def assign_nodes(points: np.ndarray, other_points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in both point sets of the Hungarian assignment's pairs that are within `radius`."""
    from scipy.optimize import linear_sum_assignment  # Imported here because it is slow to import.

    distances = np.linalg.norm(points[:, None] - other_points, axis=-1)
    # The cost is capped so that an outlier cannot displace a near pair.
    indices, other_indices = linear_sum_assignment(np.minimum(distances, 2 * radius))
    is_near = distances[indices, other_indices] <= radius
    return indices[is_near], other_indices[is_near]
