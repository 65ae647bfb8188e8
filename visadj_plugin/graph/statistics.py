"""Density, clustering and mean path length of an undirected graph. Self-loops and duplicates are ignored."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

_MAX_CHUNK_DISTANCE_COUNT = 1 << 22


def density(nodes: int, pairs: np.ndarray) -> float:
    """Return the fraction of node pairs that are adjacent.

    Args:
        nodes: Number of nodes.
        pairs: Undirected edges [E, 2] as node indices.

    Returns:
        The density, from 0 to 1.
    """
    return _build_adjacency_matrix(nodes, pairs).nnz / max(nodes * (nodes - 1), 1)


def clustering(nodes: int, pairs: np.ndarray) -> float:
    """Return the mean local clustering coefficient.

    Args:
        nodes: Number of nodes.
        pairs: Undirected edges [E, 2] as node indices.

    Returns:
        The mean over all nodes, from 0 to 1. A node of degree below 2 counts as 0.
    """
    adjacency = _build_adjacency_matrix(nodes, pairs)
    degrees, closed_triplets = adjacency.sum(axis=1), ((adjacency @ adjacency) * adjacency).sum(axis=1)
    return float((closed_triplets / np.maximum(degrees * (degrees - 1), 1)).sum() / max(nodes, 1))


def mean_path_length(nodes: int, pairs: np.ndarray) -> float:
    """Return the mean number of edges on a shortest path, in O(NE) time.

    Args:
        nodes: Number of nodes.
        pairs: Undirected edges [E, 2] as node indices.

    Returns:
        The mean over connected node pairs, or 0 if there are none.
    """
    adjacency, chunk_size = _build_adjacency_matrix(nodes, pairs), max(_MAX_CHUNK_DISTANCE_COUNT // max(nodes, 1), 1)
    total_hops = path_count = 0.0
    for start in range(0, nodes, chunk_size):
        hops = shortest_path(adjacency, "D", unweighted=True, indices=np.arange(start, min(start + chunk_size, nodes)))
        hops = hops[np.isfinite(hops) & (hops > 0)]
        total_hops, path_count = total_hops + hops.sum(), path_count + len(hops)
    return float(total_hops / max(path_count, 1))


def _build_adjacency_matrix(nodes: int, pairs: np.ndarray) -> csr_array:
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    ends = np.concatenate([pairs, pairs[:, ::-1]]).T.astype(np.int32)
    return csr_array((np.ones(ends.shape[1]), ends), shape=(nodes, nodes)).sign()
