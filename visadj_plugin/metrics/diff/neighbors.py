"""Search for the nearest parallel segment on each side of a segment."""

import math
from typing import NamedTuple

import numpy as np

from visadj_plugin.jit import compile_kernel
from visadj_plugin.metrics.diff.segments import SEGMENT_LENGTH_M

MIN_PARALLEL_COSINE = math.cos(math.radians(35))
_MAX_OVERSHOOT_M = 1.5  # Closes the wedge between two segments on the outside of a curve.


class Neighbors(NamedTuple):
    """The nearest target segment on the left (column 0) and right (column 1) of each query, or -1 and infinity."""

    indices: np.ndarray
    distances: np.ndarray

    def select_nearest(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the side [N], index [N] and distance [N] of the nearer of each query's two neighbors."""
        is_right = self.distances[:, 1] < self.distances[:, 0]
        indices = np.where(is_right, self.indices[:, 1], self.indices[:, 0])
        return is_right.astype(np.int8), indices, np.minimum(*self.distances.T)


def find_parallel_neighbors(queries: np.ndarray, targets: np.ndarray, radius: float) -> Neighbors:
    """Find the `targets` [M, 2, 2] within `radius` of the midpoints of `queries` [N, 2, 2] that are parallel."""
    return Neighbors(
        *_search_grid(np.ascontiguousarray(queries), targets, radius, MIN_PARALLEL_COSINE, _MAX_OVERSHOOT_M)
    )


def find_nearest_segments(points: np.ndarray, targets: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the index [N] of the nearest of `targets` in any direction, or -1, and the distance [N] to it."""
    queries = np.stack([points, points], axis=1)
    return Neighbors(*_search_grid(queries, targets, radius, 0.0, math.inf)).select_nearest()[1:]


@compile_kernel
def _search_grid(
    queries: np.ndarray, targets: np.ndarray, radius: float, min_cosine: float, max_overshoot: float
) -> tuple[np.ndarray, np.ndarray]:
    """Search a spatial hash of the targets' midpoints, in which each bucket is a linked list."""
    cell_size, bucket_count = radius + SEGMENT_LENGTH_M / 2, 2 * len(targets) + 3
    row_stride = 1_000_003
    bucket_heads, next_targets = np.full(bucket_count, -1, np.int32), np.empty(len(targets), np.int32)
    for index in range(len(targets)):
        column = math.floor((targets[index, 0, 0] + targets[index, 1, 0]) / 2 / cell_size)
        row = math.floor((targets[index, 0, 1] + targets[index, 1, 1]) / 2 / cell_size)
        bucket = (row * row_stride + column) % bucket_count
        next_targets[index], bucket_heads[bucket] = bucket_heads[bucket], index

    indices, distances = np.full((len(queries), 2), -1, np.int32), np.full((len(queries), 2), np.inf, np.float32)
    for query in range(len(queries)):
        query_dx, query_dy = queries[query, 1, 0] - queries[query, 0, 0], queries[query, 1, 1] - queries[query, 0, 1]
        x, y = queries[query, 0, 0] + query_dx / 2, queries[query, 0, 1] + query_dy / 2
        min_product = min_cosine * math.sqrt(query_dx**2 + query_dy**2)
        column, row = math.floor(x / cell_size), math.floor(y / cell_size)
        for cell in range(9):
            next_index = bucket_heads[((row + cell // 3 - 1) * row_stride + column + cell % 3 - 1) % bucket_count]
            while next_index >= 0:
                index, next_index = next_index, next_targets[next_index]
                start_x, start_y = targets[index, 0, 0] - x, targets[index, 0, 1] - y
                dx, dy = targets[index, 1, 0] - targets[index, 0, 0], targets[index, 1, 1] - targets[index, 0, 1]
                length = max(math.sqrt(dx**2 + dy**2), 1e-9)
                if abs(query_dx * dx + query_dy * dy) < min_product * length:
                    continue
                along = -(start_x * dx + start_y * dy) / length
                if not -max_overshoot <= along <= length + max_overshoot:
                    continue
                fraction = min(max(along / length, 0.0), 1.0)
                offset_x, offset_y = start_x + fraction * dx, start_y + fraction * dy
                distance = math.sqrt(offset_x**2 + offset_y**2)
                side = int(query_dx * offset_y < query_dy * offset_x)
                if distance <= radius and distance < distances[query, side]:
                    indices[query, side], distances[query, side] = index, distance
    return indices, distances
