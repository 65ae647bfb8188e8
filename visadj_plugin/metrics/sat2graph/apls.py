"""APLS between control points on graphs with a node every 2 m."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from visadj_plugin.graph.chains import build_adjacency, find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.groups import expand_counts
from visadj_plugin.graph.lines import accumulate_along_chains
from visadj_plugin.graph.pickles import ListedGraph, find_unique_points
from visadj_plugin.jit import compile_kernel
from visadj_plugin.metrics.kernels.routes import (
    EdgePositions,
    RoutingGraph,
    build_routing_graph,
    iter_paired_path_lengths,
)
from visadj_plugin.metrics.sat2graph.sphere import (
    METRES_PER_DEGREE,
    ORIGIN_LATITUDE,
    ORIGIN_LONGITUDE,
    ProtocolSettings,
    compute_distance,
    convert_to_degrees,
)

_SUPPRESSION_HOP_COUNT = 4
_CANDIDATE_COUNT = 10
_SNAP_RADIUS_M = 10


class _DenseGraph(NamedTuple):
    """`positions` has one entry per node. Costs are integer centimetres."""

    points: np.ndarray
    offsets: np.ndarray
    neighbors: np.ndarray
    routing_graph: RoutingGraph
    positions: EdgePositions


def compute_directional_apls(
    truth: ListedGraph, proposal: ListedGraph, settings: ProtocolSettings
) -> tuple[float, float]:
    """Return APLS from truth to proposal and from proposal to truth. It is NaN if no pair of points qualifies."""
    dense_truth, dense_proposal = _densify_graph(truth), _densify_graph(proposal)
    forward = _score_direction(dense_truth, dense_proposal, settings)
    return forward, _score_direction(dense_proposal, dense_truth, settings)


def _densify_graph(graph: ListedGraph) -> _DenseGraph:
    a, b = convert_to_degrees(graph.keys)[graph.edges.T]
    lengths_m = METRES_PER_DEGREE * compute_distance(a, b)
    segment_counts = np.where(lengths_m > 3, (lengths_m / 2).astype(np.int64) + 1, 1)
    edge, rank = expand_counts(segment_counts + 1)
    fraction = (rank / segment_counts[edge])[:, None]
    points = a[edge] * (1 - fraction) + b[edge] * fraction
    node_indices = find_unique_points(np.round(points * 1e7))[1]
    points = points[np.unique(node_indices, return_index=True)[1]]
    edges = np.sort(np.column_stack([node_indices[:-1], node_indices[1:]])[rank[1:] > 0], axis=1)
    keys = np.unique(edges[edges[:, 0] != edges[:, 1]] @ [len(points), 1])
    dense = Graph(points, np.column_stack(np.divmod(keys, max(len(points), 1))))

    chains = find_chains(dense)
    p, q = points[chains.nodes[:-1]], points[chains.nodes[1:]]
    along, reverse_along = (
        accumulate_along_chains(chains, np.floor(compute_distance(*point_pair) * METRES_PER_DEGREE * 100))
        for point_pair in ((p, q), (q, p))
    )
    last_vertices = chains.offsets[1:] - 1
    positions = EdgePositions(np.full(len(points), -1), np.zeros(len(points)), np.zeros(len(points)))
    for column, values in zip(positions, (chains.of_vertex, along, reverse_along), strict=True):
        column[chains.nodes] = values
    routing_graph = build_routing_graph(chains.ends, along[last_vertices], reverse_along[last_vertices])
    return _DenseGraph(points, *build_adjacency(dense)[:2], routing_graph, positions)


def _score_direction(source: _DenseGraph, target: _DenseGraph, settings: ProtocolSettings) -> float:
    cells = find_unique_points(np.trunc(source.points * METRES_PER_DEGREE / 2))[1]
    candidates = _list_control_candidates(
        source.offsets, source.neighbors, settings.max_unsplit_node_count, settings.spacing
    )
    candidates = candidates[_is_in_window(source.points[candidates[:, 0]], settings)]
    control_nodes = np.sort(_select_control_points(candidates, cells, target.offsets, target.neighbors))
    matched_nodes = _match_points(source.points[control_nodes], target, settings.exclusion_hops)

    is_matched = matched_nodes >= 0
    pair_count = math.comb(len(control_nodes), 2) - math.comb(int(is_matched.sum()), 2)
    penalty = float(pair_count)
    points = EdgePositions(*(column[control_nodes[is_matched]] for column in source.positions))
    matches = EdgePositions(*(column[matched_nodes[is_matched]] for column in target.positions))
    indices = np.arange(is_matched.sum())
    for origins, source_lengths, target_lengths in iter_paired_path_lengths(
        source.routing_graph, points, target.routing_graph, matches, indices
    ):
        is_long = source_lengths > 100 * settings.min_path_length
        is_counted = (indices > origins[:, None]) & is_long & (source_lengths < np.inf)
        source_lengths, target_lengths = source_lengths[is_counted], target_lengths[is_counted]
        pair_count += len(source_lengths)
        penalty += np.minimum(np.abs(source_lengths - target_lengths) / source_lengths, 1).sum()
    return float(1 - penalty / pair_count) if pair_count else math.nan


def _is_in_window(points: np.ndarray, settings: ProtocolSettings) -> np.ndarray:
    cosine = math.cos(ORIGIN_LATITUDE / 180 * 3.1415926)
    size, margin = settings.window_size / METRES_PER_DEGREE, settings.window_margin / METRES_PER_DEGREE
    low = (ORIGIN_LATITUDE - size + margin, ORIGIN_LONGITUDE + margin / cosine)
    high = (ORIGIN_LATITUDE - margin, ORIGIN_LONGITUDE + size / cosine - margin / cosine)
    return np.asarray(((points > low) & (points < high)).all(axis=1))


@compile_kernel
def _list_control_candidates(
    offsets: np.ndarray, neighbors: np.ndarray, max_unsplit_node_count: int, spacing: int
) -> np.ndarray:
    """Return rows of (node, is_endpoint) in the order in which they are considered as control points."""
    is_visited = np.zeros(len(offsets) - 1, np.bool_)
    candidates = []
    for node in range(len(is_visited)):
        degree = offsets[node + 1] - offsets[node]
        if degree == 2:
            continue
        for next_node in neighbors[offsets[node] : offsets[node + 1]]:
            if is_visited[next_node]:
                continue
            chain = follow_chain(offsets, neighbors, node, next_node)
            interval_count = len(chain) // spacing + 1 if len(chain) > max_unsplit_node_count else 1
            for interval in range(1, interval_count):
                candidates.append((chain[len(chain) * interval // interval_count], 0))
            is_visited[chain] = True
        candidates.append((node, int(degree == 1)))
    return np.array(candidates).reshape(-1, 2) if candidates else np.empty((0, 2), np.int64)


@compile_kernel
def follow_chain(offsets: np.ndarray, neighbors: np.ndarray, node: int, next_node: int) -> np.ndarray:
    """Return the nodes from `node` through `next_node` to the next node whose degree is not 2."""
    chain = [node, next_node]
    while offsets[chain[-1] + 1] - offsets[chain[-1]] == 2:
        slot = offsets[chain[-1]]
        chain.append(neighbors[slot + (neighbors[slot] == chain[-2])])
    return np.array(chain)


@compile_kernel
def _select_control_points(
    candidates: np.ndarray, cells: np.ndarray, offsets: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """Select control points. Like the reference, suppress the neighbors of each index in the *target* graph."""
    is_suppressed = np.zeros(max(len(cells), len(offsets)), np.bool_)
    is_cell_occupied = np.zeros(len(cells), np.bool_)
    selected = []
    for node, is_endpoint in candidates:
        if (is_endpoint or not is_suppressed[node]) and not is_cell_occupied[cells[node]]:
            is_cell_occupied[cells[node]] = is_suppressed[node] = True
            selected.append(node)
            if node < len(offsets) - 1:
                _mark_neighborhood(offsets, neighbors, node, _SUPPRESSION_HOP_COUNT, is_suppressed)
    return np.array(selected)


@compile_kernel
def _mark_neighborhood(offsets: np.ndarray, neighbors: np.ndarray, node: int, hop_count: int, mask: np.ndarray) -> None:
    visited, expanded_count = [node], 0
    for _ in range(hop_count):
        frontier, expanded_count = visited[expanded_count:], len(visited)
        for frontier_node in frontier:
            for neighbor in neighbors[offsets[frontier_node] : offsets[frontier_node + 1]]:
                if neighbor not in visited:
                    visited.append(neighbor)
    for neighbor in visited:
        mask[neighbor] = True


def _match_points(points: np.ndarray, target: _DenseGraph, hop_count: int) -> np.ndarray:
    """Return the matching node of `target` for each point, or -1."""
    if not len(points) or not len(target.points):
        return np.full(len(points), -1)
    # The reference ranks by the distance to a small box around each node, so query extra candidates and re-rank.
    ranks = np.arange(min(2 * _CANDIDATE_COUNT, len(target.points))) + 1
    nodes = KDTree(target.points, balanced_tree=False, compact_nodes=False).query(points, ranks)[1]
    candidate_points, query_points = target.points[nodes], points[:, None]
    low, high = candidate_points - 1e-6, candidate_points + 1e-6
    box_offsets = np.maximum(np.maximum(low - query_points, query_points - high), 0)
    order = np.lexsort((nodes, (box_offsets * box_offsets).sum(axis=2)))
    nodes = np.take_along_axis(nodes, order[:, :_CANDIDATE_COUNT], axis=1)
    nodes[METRES_PER_DEGREE * compute_distance(target.points[nodes], query_points) >= _SNAP_RADIUS_M] = -1
    return _assign_candidates(nodes, target.offsets, target.neighbors, hop_count)


@compile_kernel
def _assign_candidates(
    candidates: np.ndarray, offsets: np.ndarray, neighbors: np.ndarray, hop_count: int
) -> np.ndarray:
    is_excluded = np.zeros(len(offsets), np.bool_)
    matched_nodes = np.full(len(candidates), -1)
    for point in range(len(candidates)):
        for node in candidates[point]:
            if node >= 0 and not is_excluded[node]:
                matched_nodes[point] = node
                _mark_neighborhood(offsets, neighbors, node, hop_count, is_excluded)
                break
    return matched_nodes
