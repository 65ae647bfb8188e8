"""Isomorphism and edit distance between simple graphs, given as boolean matrices."""

import time

import networkx as nx
import numpy as np


def _convert_to_networkx(matrix: np.ndarray) -> nx.Graph:
    return nx.from_numpy_array(matrix, edge_attr=None)


def _compute_degree_distance(first: np.ndarray, second: np.ndarray) -> int:
    """Return the L1 distance between the sorted degree sequences."""
    node_count = max(len(first), len(second))
    first_degrees, second_degrees = (
        np.sort(np.pad(matrix.sum(axis=1), (0, node_count - len(matrix)))) for matrix in (first, second)
    )
    return int(np.abs(first_degrees - second_degrees).sum())


def is_isomorphic(first: np.ndarray, second: np.ndarray) -> bool:
    if len(first) != len(second) or _compute_degree_distance(first, second):
        return False
    return not first.any() or nx.vf2pp_is_isomorphic(_convert_to_networkx(first), _convert_to_networkx(second))


def compute_edit_distance(
    first: np.ndarray, second: np.ndarray, upper_bound: int, timeout_seconds: float
) -> tuple[int, bool]:
    """Return the edit distance between two graphs that are not isomorphic, and whether it is exact.

    `upper_bound` is the cost of a known edit path. After `timeout_seconds`, the best bound so far is returned.
    """
    min_edge_edits = _compute_degree_distance(first, second) // 2
    min_node_edits = abs(len(first) - len(second))
    min_edge_edits = max(min_edge_edits, min_node_edits == 0)
    # Each edit changes the edge count by one, which determines the parity.
    min_edge_edits += (min_edge_edits + (int(first.sum()) - int(second.sum())) // 2) % 2
    if upper_bound == min_node_edits + min_edge_edits or timeout_seconds <= 0:
        return upper_bound, upper_bound == min_node_edits + min_edge_edits
    start_time = time.perf_counter()
    for _, _, cost in nx.optimize_edit_paths(
        _convert_to_networkx(first), _convert_to_networkx(second), upper_bound=upper_bound - 1, timeout=timeout_seconds
    ):
        if (upper_bound := int(cost)) == min_node_edits + min_edge_edits:
            return upper_bound, True
    return upper_bound, time.perf_counter() - start_time < timeout_seconds
