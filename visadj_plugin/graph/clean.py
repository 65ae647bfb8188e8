"""Pruning of scored candidate edges to a routable network."""

import heapq

import numpy as np

from visadj_plugin.graph.chains import build_adjacency, find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.groups import argmin_by_group
from visadj_plugin.jit import compile_adaptive_kernel

# Bounds one detour search, to about 10 km of road. Only the graph of a noise image reaches it.
_MAX_VISITED_NODE_COUNT = 1000


def build_greedy_spanner(graph: Graph, stretch: float, slack: float, *, shortest_first: bool = False) -> Graph:
    """Add edges by descending confidence, skipping those whose nodes are connected within `stretch * length + slack`.

    Of several candidates for one connection, one remains. `shortest_first` orders by length instead, separately
    above and below confidence 0.5, so that two low-confidence edges across a median cannot replace a carriageway.
    """
    graph = graph.drop_duplicate_edges()
    priority = graph.confidence < 0.5 if shortest_first else -graph.confidence
    return _drop_edges_with_detour(graph, priority, stretch * graph.lengths + slack)


def prune_redundant_edges(graph: Graph, spacing: float, *, shortest_first: bool = False) -> Graph:
    """Apply `build_greedy_spanner` to a road network whose nodes are `spacing` apart."""
    return build_greedy_spanner(graph, 1.5, 2 * spacing, shortest_first=shortest_first)


def prune_low_confidence_links(graph: Graph, detour: float) -> Graph:
    """Drop each edge that has an alternative path of at most `detour * (1 - confidence) / confidence`.

    A low-confidence edge that closes a gap in a long road is kept, and one that crosses a small block is not.
    """
    return _drop_edges_with_detour(graph, -graph.confidence, detour * (1 / graph.confidence.clip(0.02) - 1))


def _drop_edges_with_detour(graph: Graph, priority: np.ndarray, max_detours: np.ndarray) -> Graph:
    """Add edges by ascending `priority`, then length, unless the earlier ones connect their nodes in `max_detours`."""
    lengths = graph.lengths
    order = np.lexsort((lengths, priority))
    return graph.keep_edges(_select_spanner_edges(*build_adjacency(graph), graph.edges, lengths, order, max_detours))


@compile_adaptive_kernel
def _select_spanner_edges(
    offsets: np.ndarray,
    neighbors: np.ndarray,
    edge_indices: np.ndarray,
    edges: np.ndarray,
    lengths: np.ndarray,
    order: np.ndarray,
    max_detours: np.ndarray,
) -> np.ndarray:
    keep_mask = np.zeros(len(order), np.bool_)
    last_visitor = np.full(len(offsets), -1)
    heap = [(0.0, 0)]  # one for all searches, most of which take less time than an allocation
    for candidate in order:
        keep_mask[candidate], visited_count = True, 0
        heap.clear()
        heap.append((0.0, edges[candidate, 0]))
        while heap and visited_count < _MAX_VISITED_NODE_COUNT:
            distance, node = heapq.heappop(heap)
            if node == edges[candidate, 1]:
                keep_mask[candidate] = False
                break
            if last_visitor[node] == candidate:
                continue
            last_visitor[node], visited_count = candidate, visited_count + 1
            for slot in range(offsets[node], offsets[node + 1]):
                edge = edge_indices[slot]
                if keep_mask[edge] and edge != candidate and distance + lengths[edge] <= max_detours[candidate]:
                    heapq.heappush(heap, (distance + lengths[edge], neighbors[slot]))
    return keep_mask


def cut_high_cost_segments(graph: Graph, max_cost: float) -> Graph:
    """Drop the lowest-confidence edge of each chain whose cost exceeds `max_cost`.

    The cost is the sum of `length * log(0.5 / confidence)` over the chain's edges with a confidence below 0.5.
    """
    chains = find_chains(graph)
    costs = chains.sum_edge_values(graph.lengths * -np.log((2 * graph.confidence).clip(1e-6, 1)))
    cut_candidates = argmin_by_group(chains.of_edge, graph.confidence, graph.lengths)
    keep_mask = np.ones(len(graph.edges), bool)
    keep_mask[cut_candidates] = costs[chains.of_edge[cut_candidates]] <= max_cost
    return graph.keep_edges(keep_mask)


def prune_low_confidence_dangles(graph: Graph, min_confidence: float) -> Graph:
    """Iteratively drop edges below `min_confidence` that end in a node of degree 1."""
    return graph.keep_edges(_prune_leaf_edges(*build_adjacency(graph), graph.confidence < min_confidence))


@compile_adaptive_kernel
def _prune_leaf_edges(
    offsets: np.ndarray, neighbors: np.ndarray, edge_indices: np.ndarray, prunable_mask: np.ndarray
) -> np.ndarray:
    keep_mask = np.ones(len(prunable_mask), np.bool_)
    degrees = offsets[1:] - offsets[:-1]
    leaves = list(np.flatnonzero(degrees == 1))
    while leaves:
        leaf = leaves.pop()
        for slot in range(offsets[leaf], offsets[leaf + 1]):
            if keep_mask[edge_indices[slot]] and prunable_mask[edge_indices[slot]]:
                keep_mask[edge_indices[slot]] = False
                degrees[neighbors[slot]] -= 1
                if degrees[neighbors[slot]] == 1:
                    leaves.append(neighbors[slot])
    return keep_mask
