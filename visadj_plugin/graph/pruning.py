"""The k-nearest-neighbor graph and rules that sparsify it, for points of any dimension."""

from functools import cache
from typing import Literal, get_args

import numpy as np

from visadj_plugin.graph.edge_keys import find_unique_edges
from visadj_plugin.graph.groups import argmin_by_group

Rule = Literal["none", "mean", "lsp", "mst"]
RULES: tuple[Rule, ...] = get_args(Rule)

HASH_COUNT = 3  # Locality-sensitive pruning keeps at most this many edges per node.


def nearest_pairs(points: np.ndarray, count: int = 6) -> np.ndarray:
    """Build the undirected k-nearest-neighbor graph.

    Args:
        points: Coordinates [N, D].
        count: Number of neighbors per point.

    Returns:
        Sorted index pairs [E, 2] in which either point is among the other's `count` nearest neighbors.
    """
    from scipy.spatial import cKDTree  # SciPy is imported lazily, because every extraction imports this module.

    point_count = len(points)
    if point_count < 2:
        return np.empty((0, 2), np.int64)
    neighbors = cKDTree(points).query(points, range(1, min(count + 1, point_count) + 1))[1]
    # Among coincident points, a point is not necessarily its own first neighbor.
    is_other_point = neighbors != np.arange(point_count)[:, None]
    sources, ranks = np.nonzero(is_other_point & (is_other_point.cumsum(axis=1) <= count))
    return find_unique_edges(np.column_stack([sources, neighbors[sources, ranks]]), point_count)[0]


def prune(points: np.ndarray, pairs: np.ndarray, rule: Rule) -> np.ndarray:
    """Sparsify one graph by a pruning rule. Ties go to the earlier pair.

    Args:
        points: Coordinates [N, D].
        pairs: Undirected edges [E, 2] as indices into `points`.
        rule: `none` keeps all edges. `mean` keeps those no longer than the mean length. `lsp` (locality-sensitive
            pruning) keeps each node's minimum edge under each of 3 hashes. `mst` keeps the minimum spanning forest.

    Returns:
        The mask [E] of the edges to keep.

    Raises:
        ValueError: `rule` is unknown.
    """
    if rule not in RULES:
        raise ValueError(f"rule={rule!r} is not one of {', '.join(RULES)}.")
    if rule == "none" or len(pairs) == 0:
        return np.ones(len(pairs), bool)
    points, pairs = np.asarray(points, np.float64), np.asarray(pairs, np.int64)
    offsets = points[pairs[:, 1]] - points[pairs[:, 0]]
    lengths = np.sqrt(np.einsum("ed,ed->e", offsets, offsets))
    if rule == "lsp":
        # Without normalization, the longest edges would have the smallest hashes.
        return _select_min_hash_edges(pairs, offsets / np.maximum(lengths, 1e-300)[:, None])
    if rule == "mean":
        return lengths <= lengths.mean() * (1 + 1e-9)  # The mean of equal lengths can be rounded down.
    return _select_spanning_forest(pairs, lengths, len(points))


@cache
def _generate_projections(dimension_count: int) -> np.ndarray:
    # RandomState's stream is frozen across NumPy versions, so a trained model keeps its candidates.
    return np.random.RandomState(0).normal(size=(HASH_COUNT, dimension_count))


def _select_min_hash_edges(pairs: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """A hash is a fixed random projection of an edge's direction, so similar neighborhoods keep similar edges."""
    edge_indices, keep_mask = np.tile(np.arange(len(pairs)), 2), np.zeros(len(pairs), bool)
    for hashes in _generate_projections(directions.shape[1]) @ directions.T:
        minima = argmin_by_group(pairs.T.ravel(), np.concatenate([hashes, -hashes]), edge_indices)
        keep_mask[edge_indices[minima]] = True
    return keep_mask


def _select_spanning_forest(pairs: np.ndarray, lengths: np.ndarray, node_count: int) -> np.ndarray:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    # The weights are ranks, not lengths: SciPy treats weight 0 as no edge, and a rank identifies its pair.
    order = np.argsort(lengths, kind="stable")
    unique_pairs, ranks, _ = find_unique_edges(pairs[order], node_count)
    ends = unique_pairs.T.astype(np.int32)
    tree = minimum_spanning_tree(csr_array((ranks + 1.0, ends), shape=(node_count, node_count)), overwrite=True)
    keep_mask = np.zeros(len(pairs), bool)
    keep_mask[order[tree.data.astype(np.int64) - 1]] = True
    return keep_mask
