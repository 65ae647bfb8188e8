"""The VisAdj paper's scores of a recovered graph: isomorphism, edit distance, two-hop TOPO, and F1."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.neighbors import assign_nodes
from visadj_plugin.metrics.adjacency_distance import compute_edit_distance, is_isomorphic


@dataclass(frozen=True)
class AdjacencyScores:
    """Fractions from 0 to 1, micro-averaged over all graphs.

    `gir` is the fraction of graphs that are isomorphic to their truth. `ged` is the mean edit distance, or an upper
    bound if `ged_bounds` searches timed out. `edge_f1` counts edges between matched nodes, as in the paper.
    `strict_edge_f1` also counts the edges of unmatched nodes.
    """

    graphs: int
    gir: float
    ged: float
    ged_bounds: int
    topo_precision: float
    topo_recall: float
    topo_f1: float
    node_f1: float
    edge_f1: float
    strict_edge_f1: float


def score_adjacency(
    truths: Iterable[Graph], proposals: Iterable[Graph], *, radius: float = 8.0, seconds: float = 1.0
) -> AdjacencyScores:
    """Score graphs that were extracted from drawings, with the metrics of the VisAdj paper.

    Args:
        truths: The ground-truth graphs, in pixels.
        proposals: One predicted graph for each truth.
        radius: The maximum distance in pixels of the one-to-one node matching.
        seconds: The timeout of each edit distance search.

    Returns:
        The isomorphism rate, edit distance, two-hop TOPO, and node and edge F1.

    Raises:
        InputError: `truths` is empty, or its length differs from that of `proposals`.
    """
    truths, proposals = list(truths), list(proposals)
    if len(truths) != len(proposals) or not truths:
        raise InputError(
            f"truths has {len(truths)} graphs and proposals has {len(proposals)}. Expected equal counts > 0."
        )
    isomorphic_flags, distances, counts = [], [], []
    for truth, proposal in zip(truths, proposals, strict=True):
        expected, predicted = _align_graphs(truth, proposal, radius)
        edge_difference_count = (expected.matrix != predicted.matrix).sum() // 2
        if edge_difference_count:
            is_match = is_isomorphic(expected.submatrix, predicted.submatrix)
        else:
            is_match = expected.node_mask.sum() == predicted.node_mask.sum()
        unmatched_node_count = len(expected.node_mask) - (expected.node_mask & predicted.node_mask).sum()
        upper_bound = int(unmatched_node_count + edge_difference_count)
        matrices = expected.submatrix, predicted.submatrix
        isomorphic_flags.append(is_match)
        distances.append((0, True) if is_match else compute_edit_distance(*matrices, upper_bound, seconds))
        counts.append(_count_matches(expected, predicted))
    topo_counts, node_counts, edge_counts, strict_counts = np.sum(counts, axis=0)
    return AdjacencyScores(
        len(truths),
        float(np.mean(isomorphic_flags)),
        float(np.mean([distance for distance, _ in distances])),
        sum(not is_exact for _, is_exact in distances),
        _compute_ratio(topo_counts[0], topo_counts[2], strict_counts),
        _compute_ratio(topo_counts[0], topo_counts[1], strict_counts),
        _compute_f1(topo_counts, strict_counts),
        _compute_f1(node_counts, node_counts),
        _compute_f1(edge_counts, strict_counts),
        _compute_f1(strict_counts, strict_counts),
    )


@dataclass(frozen=True)
class _AlignedGraph:
    """A graph's adjacency `matrix` over the union of both node sets. `node_mask` marks the graph's nodes."""

    matrix: np.ndarray
    node_mask: np.ndarray

    @property
    def submatrix(self) -> np.ndarray:
        return self.matrix[np.ix_(self.node_mask, self.node_mask)]

    def compute_two_hop_reachability(self) -> np.ndarray:
        step = self.matrix + np.eye(len(self.matrix))
        return step @ step > 0


def _align_graphs(truth: Graph, proposal: Graph, radius: float) -> tuple[_AlignedGraph, _AlignedGraph]:
    proposal_indices, truth_indices = assign_nodes(proposal.nodes, truth.nodes, radius)
    union_indices = np.full(len(proposal.nodes), -1)
    union_indices[proposal_indices] = truth_indices
    union_size = len(truth.nodes) + len(proposal.nodes) - len(proposal_indices)
    union_indices[union_indices < 0] = np.arange(len(truth.nodes), union_size)

    def embed_graph(graph: Graph, node_indices: np.ndarray) -> _AlignedGraph:
        matrix = np.zeros((union_size, union_size), bool)
        matrix[tuple(node_indices[graph.edges].T)] = True
        node_mask = np.isin(np.arange(union_size), node_indices)
        return _AlignedGraph((matrix | matrix.T) & ~np.eye(union_size, dtype=bool), node_mask)

    return embed_graph(truth, np.arange(len(truth.nodes))), embed_graph(proposal, union_indices)


def _count_matches(expected: _AlignedGraph, predicted: _AlignedGraph) -> np.ndarray:
    """Return counts [4, 3]: (TOPO, nodes, edges of matched nodes, all edges) by (both, truth, proposal)."""
    is_matched = expected.node_mask & predicted.node_mask
    matrices = (expected.matrix & predicted.matrix, expected.matrix, predicted.matrix)
    neighborhoods = [graph.compute_two_hop_reachability()[is_matched] for graph in (expected, predicted)]

    def count_induced_edges(members: np.ndarray, matrix: np.ndarray) -> float:
        return ((members @ matrix.astype(float)) * members).sum() / 2

    topo_counts = list(map(count_induced_edges, (np.logical_and(*neighborhoods), *neighborhoods), matrices))
    node_counts = [is_matched.sum(), expected.node_mask.sum(), predicted.node_mask.sum()]
    edge_counts = [count_induced_edges(is_matched, matrix) for matrix in matrices]
    return np.array([topo_counts, node_counts, edge_counts, [matrix.sum() / 2 for matrix in matrices]])


def _compute_ratio(numerator: float, denominator: float, total_counts: np.ndarray) -> float:
    """Divide. For a zero denominator, return 1 if `total_counts` are all zero, otherwise 0."""
    return float(numerator / denominator) if denominator else float(not total_counts.any())


def _compute_f1(counts: np.ndarray, total_counts: np.ndarray) -> float:
    return _compute_ratio(2 * counts[0], counts[1] + counts[2], total_counts)
