"""TOPO's one-to-one matching of the samples on two networks."""

import numpy as np

from visadj_plugin.jit import compile_kernel

_GRID_SIZE = 128  # Cell indices wrap around, so that the grid has a fixed size.


@compile_kernel
def count_matches(marbles: np.ndarray, holes: np.ndarray, radius: float, max_cosine_distance: float) -> int:
    """Return the size of a maximum matching of pairs within `radius` that have 1 - |cos| < `max_cosine_distance`.

    A row [5] has a position, a unit direction (NaN is compatible with all), and the scale of the second axis.
    """
    if len(marbles) == 0 or len(holes) == 0:
        return 0
    offsets, neighbors = _find_compatible_pairs(marbles, holes, radius, max_cosine_distance)
    return _compute_maximum_matching(offsets, neighbors, len(holes))


@compile_kernel
def _find_compatible_pairs(
    marbles: np.ndarray, holes: np.ndarray, radius: float, max_cosine_distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the compatible holes of each marble in CSR format."""
    cell_height, cell_width = radius, radius / marbles[:, 4].min()
    cell_heads, next_holes = np.full((_GRID_SIZE, _GRID_SIZE), -1, np.int32), np.empty(len(holes), np.int32)
    for hole in range(len(holes)):
        i = int(np.floor(holes[hole, 0] / cell_height)) % _GRID_SIZE
        j = int(np.floor(holes[hole, 1] / cell_width)) % _GRID_SIZE
        next_holes[hole], cell_heads[i, j] = cell_heads[i, j], hole
    offsets, neighbors = np.zeros(len(marbles) + 1, np.int64), np.empty(8 * len(marbles), np.int32)
    pair_count = 0
    for marble in range(len(marbles)):
        if pair_count + len(holes) > len(neighbors):
            neighbors = np.concatenate((neighbors, np.empty(pair_count + len(holes), np.int32)))
        marble_0, marble_1, u, v = marbles[marble, 0], marbles[marble, 1], marbles[marble, 2], marbles[marble, 3]
        axis_scale = marbles[marble, 4]
        row, column = int(np.floor(marble_0 / cell_height)), int(np.floor(marble_1 / cell_width))
        for i in range(row - 1, row + 2):
            for j in range(column - 1, column + 2):
                hole = cell_heads[i % _GRID_SIZE, j % _GRID_SIZE]
                while hole >= 0:
                    offset_0, offset_1 = marble_0 - holes[hole, 0], (marble_1 - holes[hole, 1]) * axis_scale
                    is_near = offset_0**2 + offset_1**2 < radius**2
                    if is_near and not 1 - abs(u * holes[hole, 2] + v * holes[hole, 3]) >= max_cosine_distance:
                        neighbors[pair_count] = hole
                        pair_count += 1
                    hole = next_holes[hole]
        offsets[marble + 1] = pair_count
    return offsets, neighbors


@compile_kernel
def _compute_maximum_matching(offsets: np.ndarray, neighbors: np.ndarray, hole_count: int) -> int:
    """Count augmenting paths by breadth-first search. Holes that a failed search visited stay marked."""
    marble_count = len(offsets) - 1
    marble_of_hole, hole_of_marble = np.full(hole_count, -1), np.full(marble_count, -1)
    predecessors, queue = np.full(hole_count, -1), np.empty(hole_count, np.int64)
    match_count = 0
    for root in range(marble_count):
        marble, head, tail, unmatched_hole = root, 0, 0, -1
        while True:
            for slot in range(offsets[marble], offsets[marble + 1]):
                hole = neighbors[slot]
                if predecessors[hole] < 0:
                    predecessors[hole], queue[tail] = marble, hole
                    tail += 1
                    if marble_of_hole[hole] < 0:
                        unmatched_hole = hole
                        break
            if unmatched_hole >= 0 or head == tail:
                break
            marble = marble_of_hole[queue[head]]
            head += 1
        if unmatched_hole >= 0:
            match_count += 1
            while unmatched_hole >= 0:
                marble = marble_of_hole[unmatched_hole] = predecessors[unmatched_hole]
                hole_of_marble[marble], unmatched_hole = unmatched_hole, hole_of_marble[marble]
            for k in range(tail):
                predecessors[queue[k]] = -1
    return match_count
