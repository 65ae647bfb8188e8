"""Edge labels: which of a crop's nodes are adjacent in its true graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import find_edge_indices
from visadj_plugin.graph.neighbors import assign_nodes
from visadj_plugin.graph.simplify import densify_graph

_MAX_DETOUR_RATIO = 2.0  # a true path this many times longer than its chord is no edge
_MAX_NODE_COUNT = 1 << 31
_MAX_JUNCTION_OFFSET_PX = 3.0  # a node farther than this from a junction does not represent it


def _build_empty_pairs() -> np.ndarray:
    return np.empty((0, 2), np.int64)


@dataclass(frozen=True)
class Adjacency:
    """True node `pairs` [T, 2], with the `curve_offsets` [T, 2] from the middle of each chord to its road.

    `equivalent_pairs` [Q, 2] are not in `pairs`, but would connect the same roads equally well.
    """

    pairs: np.ndarray = field(default_factory=_build_empty_pairs)
    curve_offsets: np.ndarray = field(default_factory=_build_empty_pairs)
    equivalent_pairs: np.ndarray = field(default_factory=_build_empty_pairs)

    def find_rows(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the row in `pairs` of each pair of node indices, in either order, or -1."""
        queries = np.stack(np.broadcast_arrays(first, second), axis=-1)
        return find_edge_indices(self.pairs, queries, _MAX_NODE_COUNT)


def match_nodes(points: np.ndarray, truth: Graph, radius: float) -> Adjacency:
    """Return the paper's labels, from a one-to-one (Hungarian) matching to the true nodes within `radius`."""
    point_indices, true_indices = assign_nodes(points, truth.nodes, radius)
    matched_point = np.full(len(truth.nodes), -1)
    matched_point[true_indices] = point_indices
    pairs = matched_point[truth.edges]
    pairs = pairs[(pairs >= 0).all(axis=1)]
    return Adjacency(pairs, np.zeros(pairs.shape))


def snap_nodes(points: np.ndarray, truth: Graph, radius: float) -> Adjacency:
    """Return labels for nodes at any position along the roads.

    Each node within `radius` of a road snaps to it. Two nodes are adjacent if their Voronoi cells along the road
    touch. So the path between them passes no third node, and a junction without a node becomes a star, not a cycle.
    """
    if len(points) == 0 or len(truth.edges) == 0:
        return Adjacency()
    dense_truth = densify_graph(truth, 1.0)
    vertex_count = len(dense_truth.nodes)
    tree = cKDTree(dense_truth.nodes, balanced_tree=False, compact_nodes=False)
    distances, nearest_vertex = tree.query(points, distance_upper_bound=radius)
    snapped = np.argsort(-distances)[np.isinf(distances).sum() :]
    if len(snapped) == 0:
        return Adjacency()
    node_at_vertex = np.full(vertex_count, -1)
    node_at_vertex[nearest_vertex[snapped]] = snapped  # of two nodes at one vertex, the nearer is written last

    weights = coo_array((dense_truth.lengths + 1e-9, dense_truth.edges.T.astype(np.int32)), (vertex_count,) * 2)
    sources = np.flatnonzero(node_at_vertex >= 0)
    path_lengths, _, cell = dijkstra(weights.tocsr(), False, sources, return_predecessors=True, min_only=True)
    boundaries = dense_truth.edges[cell[dense_truth.edges[:, 0]] != cell[dense_truth.edges[:, 1]]]
    endpoints = dense_truth.nodes[cell[boundaries]]
    chord_lengths = np.hypot(*(endpoints[:, 1] - endpoints[:, 0]).T)
    is_direct = path_lengths[boundaries].sum(axis=1) <= _MAX_DETOUR_RATIO * chord_lengths
    curve_offsets = dense_truth.nodes[boundaries].mean(axis=1) - endpoints.mean(axis=1)
    pairs = node_at_vertex[cell[boundaries]][is_direct]

    is_offset_junction = (dense_truth.degrees > 2) & (cell >= 0) & (path_lengths > _MAX_JUNCTION_OFFSET_PX)
    hubs = node_at_vertex[cell[is_offset_junction]]
    return Adjacency(pairs, curve_offsets[is_direct], _list_neighbor_pairs(pairs, hubs))


def _list_neighbor_pairs(pairs: np.ndarray, hubs: np.ndarray) -> np.ndarray:
    """Return the pairs of nodes that are both adjacent to one of `hubs`."""
    arcs = np.concatenate([pairs, pairs[:, ::-1]])
    hub, neighbor = arcs[np.isin(arcs[:, 0], hubs)].T
    first, second = np.nonzero((hub[:, None] == hub) & (neighbor[:, None] < neighbor))
    return np.column_stack([neighbor[first], neighbor[second]])


def label_windows(
    points: Sequence[np.ndarray], truths: Sequence[Graph], radius: float, matching: str = "snap"
) -> Adjacency:
    """Return one adjacency for a batch, whose nodes are indexed consecutively across its windows."""
    label_window = snap_nodes if matching == "snap" else match_nodes
    labels = [label_window(nodes, truth, radius) for nodes, truth in zip(points, truths, strict=True)]
    offsets = np.cumsum([0, *map(len, points)])[:-1]
    return Adjacency(
        np.concatenate([label.pairs + offset for label, offset in zip(labels, offsets, strict=True)]),
        np.concatenate([label.curve_offsets for label in labels]),
        np.concatenate([label.equivalent_pairs + offset for label, offset in zip(labels, offsets, strict=True)]),
    )
