"""Integer keys of undirected edges, for deduplication and lookup."""

import numpy as np


def encode_edge_keys(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return an int64 key [...] for each of `edges` [..., 2] that is the same for both directions.

    `np.divmod(keys, node_count)` gives the lower and the higher node index.
    """
    sources, targets = np.moveaxis(np.asarray(edges, np.int64), -1, 0)
    return np.minimum(sources, targets) * node_count + np.maximum(sources, targets)


def find_unique_edges(edges: np.ndarray, node_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Deduplicate undirected `edges` [E, 2], like `np.unique`. Self-loops are kept.

    Returns:
        The unique edges [U, 2] as (lower, higher) node index in ascending order, the index of each one's
        first occurrence [U], and the index of each input edge among the unique edges [E].
    """
    keys, first_indices, inverse = np.unique(encode_edge_keys(edges, node_count), True, True)
    return np.column_stack(np.divmod(keys, max(node_count, 1))), first_indices, inverse


def find_edge_indices(edges: np.ndarray, queries: np.ndarray, node_count: int) -> np.ndarray:
    """Return the index in undirected `edges` [E, 2] of each of `queries` [..., 2], or -1 if it is absent."""
    keys, query_keys = encode_edge_keys(edges, node_count), encode_edge_keys(queries, node_count)
    if not len(keys):
        return np.full(query_keys.shape, -1)
    order = np.argsort(keys, kind="stable")
    indices = order.take(np.searchsorted(keys[order], query_keys), mode="clip")
    return np.where(keys[indices] == query_keys, indices, -1)
