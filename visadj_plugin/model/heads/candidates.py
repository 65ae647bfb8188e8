"""Index arrays of the nodes and candidate edges that a head scores. NumPy only, so that every backend can use them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from visadj_plugin.graph.edge_keys import find_unique_edges
from visadj_plugin.graph.neighbors import find_k_nearest
from visadj_plugin.graph.pruning import RULES, prune


class Nodes(NamedTuple):
    """The nodes of a batch of windows, each with its nearest neighbors in the same window.

    Attributes:
        points: Positions [N, 2], ordered by window.
        batch_index: The window [N] of each node.
        neighbor_indices: Node indices [N, P], nearest first.
        neighbor_mask: [N, P], False for padding.
    """

    points: np.ndarray
    batch_index: np.ndarray
    neighbor_indices: np.ndarray
    neighbor_mask: np.ndarray

    def keep_nearest(self, count: int) -> "Nodes":
        """Return the nodes with only their first `count` unmasked neighbors."""
        ranks = np.argsort(~self.neighbor_mask, axis=1, kind="stable")[:, :count]
        indices, mask = (np.take_along_axis(table, ranks, 1) for table in (self.neighbor_indices, self.neighbor_mask))
        return self._replace(neighbor_indices=indices, neighbor_mask=mask)


class Candidates(NamedTuple):
    """Undirected candidate edges and their incidence table. End k of edge e has the index 2e + k.

    Attributes:
        pairs: Node indices [E, 2].
        incident_ends: The edge ends [N, D] at each node.
        incident_mask: [N, D], False for padding.
        end_slots: The flat index [E, 2] of each edge end in `incident_ends`.
    """

    pairs: np.ndarray
    incident_ends: np.ndarray
    incident_mask: np.ndarray
    end_slots: np.ndarray


def find_nearest_neighbors(points: Sequence[np.ndarray], count: int, max_distance: float) -> Nodes:
    """Find up to `count` neighbors for each window's `points` [n, 2]. A padding entry is the node's own index."""
    tables, node_count = [], 0
    for window_points in points:
        tables.append(node_count + find_k_nearest(np.asarray(window_points, np.float64), count, max_distance))
        node_count += len(window_points)
    indices = np.concatenate(tables).astype(np.int64)
    batch_index = np.repeat(np.arange(len(points)), [len(window_points) for window_points in points])
    mask = indices != np.arange(node_count)[:, None]
    return Nodes(np.concatenate(points).astype(np.float32), batch_index, indices, mask)


def select_candidates(nodes: Nodes, scores: np.ndarray, count: int, sampler: str = "asns") -> Candidates:
    """Return every pair in which either node has the other among its `count` highest `scores` [N, P].

    If `sampler` names a pruning rule, the rule is then applied to each window's pairs.
    """
    # Ranked by score, because the zeros of entmax would tie.
    best = np.argsort(np.where(nodes.neighbor_mask, -scores, np.inf), axis=1, kind="stable")[:, :count]
    source, rank = np.nonzero(np.take_along_axis(nodes.neighbor_mask, best, axis=1))
    target = nodes.neighbor_indices[source, best[source, rank]]
    pairs = find_unique_edges(np.column_stack([source, target]), len(nodes.points))[0]
    if sampler in RULES:
        by_window = np.split(pairs, np.flatnonzero(np.diff(nodes.batch_index[pairs[:, 0]])) + 1)
        pairs = np.concatenate([window_pairs[prune(nodes.points, window_pairs, sampler)] for window_pairs in by_window])
    return index_edges(pairs, len(nodes.points))


def index_edges(pairs: np.ndarray, node_count: int) -> Candidates:
    """Return `pairs` [E, 2] with their incidence table."""
    degrees = np.bincount(pairs.ravel(), minlength=node_count)
    incident_mask = np.arange(degrees.max(initial=1)) < degrees[:, None]
    order = np.argsort(pairs.ravel(), kind="stable")
    incident_ends, end_slots = np.zeros(incident_mask.shape, np.int64), np.empty(pairs.size, np.int64)
    incident_ends[incident_mask] = order
    end_slots[order] = np.flatnonzero(incident_mask)
    return Candidates(pairs, incident_ends, incident_mask, end_slots.reshape(-1, 2))
