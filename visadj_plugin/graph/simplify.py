"""Simplification, densification and clipping of a graph, and removal of its spurs and small components."""

import numpy as np

from visadj_plugin.graph.chains import find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import find_edge_indices, find_unique_edges
from visadj_plugin.graph.groups import argmin_by_group, average_by_group, expand_counts
from visadj_plugin.jit import compile_adaptive_kernel


def simplify_graph(graph: Graph, tolerance: float) -> Graph:
    """Drop vertices with the Douglas-Peucker algorithm, so that no line moves by more than `tolerance`.

    Junctions, endpoints, rings and parallel chains are preserved. The confidence and the float attributes of an edge
    are the length-weighted means of the edges that it replaces. Other attributes come from the longest of them.
    """
    graph = graph.drop_duplicate_edges()
    chains = find_chains(graph)
    ends = chains.ends
    pair_indices = find_unique_edges(ends, len(graph.nodes))[2]
    # A ring needs two inner vertices and a parallel chain needs one, or they would collapse.
    min_depths = np.where(ends[:, 0] == ends[:, 1], 2, np.bincount(pair_indices)[pair_indices] > 1)
    keep_mask = _run_douglas_peucker(graph.nodes[chains.nodes], chains.offsets, min_depths, float(tolerance))

    starts_edge = np.ones(len(keep_mask), bool)
    starts_edge[chains.offsets[1:] - 1] = False
    node_pairs = chains.nodes[np.flatnonzero(starts_edge)[:, None] + np.arange(2)]
    old_edges = find_edge_indices(graph.edges, node_pairs, len(graph.nodes))
    new_edges = np.cumsum(keep_mask[starts_edge]) - 1
    weights = graph.lengths[old_edges] + 1e-12

    def aggregate_values(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f":
            return values[old_edges[argmin_by_group(new_edges, -weights)]]
        return average_by_group(new_edges, values[old_edges], weights)

    edges = chains.nodes[keep_mask][np.flatnonzero(starts_edge[keep_mask])[:, None] + np.arange(2)]
    attributes = {name: aggregate_values(values) for name, values in graph.edge_attributes.items()}
    return Graph(graph.nodes, edges, aggregate_values(graph.confidence), attributes).keep_edges(slice(None))


@compile_adaptive_kernel
def _run_douglas_peucker(
    points: np.ndarray, offsets: np.ndarray, min_depths: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return the mask of points to keep. Line i is split to at least the recursion depth `min_depths[i]`."""
    keep_mask = np.zeros(len(points), np.bool_)
    for line in range(len(offsets) - 1):
        spans = [(offsets[line], offsets[line + 1] - 1, min_depths[line])]
        while spans:
            first, last, min_depth = spans.pop()
            keep_mask[first] = keep_mask[last] = True
            dx, dy = points[last, 0] - points[first, 0], points[last, 1] - points[first, 1]
            max_error, farthest = -1.0, first
            for i in range(first + 1, last):
                x, y = points[i, 0] - points[first, 0], points[i, 1] - points[first, 1]
                fraction = min(max((x * dx + y * dy) / max(dx * dx + dy * dy, 1e-300), 0.0), 1.0)
                squared_error = (x - fraction * dx) ** 2 + (y - fraction * dy) ** 2
                if squared_error > max_error + 1e-9 * abs(max_error):  # A tie goes to the first point, a corner.
                    max_error, farthest = squared_error, i
            if max_error > (1e-18 if min_depth > 0 else tolerance**2):
                spans.append((first, farthest, min_depth - 1))
                spans.append((farthest, last, min_depth - 1))
    return keep_mask


def densify_graph(graph: Graph, spacing: float) -> Graph:
    """Split every edge into equal segments no longer than `spacing`. Existing nodes keep their indices."""
    segment_counts = np.maximum(np.ceil(graph.lengths / spacing), 1).astype(np.int64)
    source_edges, ranks = expand_counts(segment_counts)
    is_inner = ranks > 0
    starts, ends = graph.segments[source_edges[is_inner]].transpose(1, 0, 2)
    new_points = starts + (ends - starts) * (ranks / segment_counts[source_edges])[is_inner, None]
    tails = np.where(is_inner, len(graph.nodes) + np.cumsum(is_inner) - 1, graph.edges[source_edges, 0])
    heads = np.where(ranks == segment_counts[source_edges] - 1, graph.edges[source_edges, 1], np.roll(tails, -1))
    return graph.derive_graph(np.concatenate([graph.nodes, new_points]), np.column_stack([tails, heads]), source_edges)


def clip_graph(graph: Graph, box: tuple[float, float, float, float]) -> Graph:
    """Clip to `box` (x0, y0, x1, y1). An edge that crosses the boundary ends in a new node on it."""
    low, high = np.array(box[:2], float), np.array(box[2:], float)
    starts, ends = graph.nodes[graph.edges[:, 0]], graph.nodes[graph.edges[:, 1]]
    candidates = np.flatnonzero(((np.maximum(starts, ends) >= low) & (np.minimum(starts, ends) <= high)).all(axis=1))
    starts, directions = starts[candidates], ends[candidates] - starts[candidates]
    with np.errstate(divide="ignore", invalid="ignore"):
        t_low, t_high = (low - starts) / directions, (high - starts) / directions
    t_entry = np.where(directions == 0, 0, np.minimum(t_low, t_high)).max(axis=1, initial=0)
    t_exit = np.where(directions == 0, 1, np.maximum(t_low, t_high)).min(axis=1, initial=1)
    fractions = np.column_stack([t_entry, t_exit])
    is_clipped = fractions != [0, 1]
    new_points = np.clip((starts[:, None] + fractions[..., None] * directions[:, None])[is_clipped], low, high)
    edges = graph.edges[candidates]
    edges[is_clipped] = len(graph.nodes) + np.arange(len(new_points))
    clipped_graph = graph.derive_graph(np.concatenate([graph.nodes, new_points]), edges, candidates)
    return clipped_graph.keep_edges(t_entry < t_exit)


def prune_spurs(graph: Graph, min_length: float | np.ndarray) -> Graph:
    """Drop the edges that `find_spurs` marks. This is one pass, so a road is never shortened iteratively."""
    return graph.keep_edges(~find_spurs(graph, min_length))


def find_spurs(graph: Graph, min_length: float | np.ndarray) -> np.ndarray:
    """Return the edge mask of chains from a junction to an endpoint that are shorter than `min_length`.

    `min_length` is a scalar, or an array [N] that is read at the junction.
    """
    chains = find_chains(graph)
    ends, lengths = chains.ends, chains.sum_edge_values(graph.lengths)
    degrees = graph.degrees[ends]
    junctions = np.where(degrees[:, 0] > degrees[:, 1], ends[:, 0], ends[:, 1])
    min_lengths = np.broadcast_to(min_length, len(graph.nodes))[junctions]
    is_spur = (degrees.min(axis=1) == 1) & (degrees.max(axis=1) > 2) & (lengths < min_lengths)
    return is_spur[chains.of_edge]


def label_components(graph: Graph) -> np.ndarray:
    """Return the zero-based connected component index of each node."""
    return np.unique(_find_roots(len(graph.nodes), graph.edges), return_inverse=True)[1]


@compile_adaptive_kernel
def _find_roots(node_count: int, edges: np.ndarray) -> np.ndarray:
    parents = np.arange(node_count)
    for edge in range(len(edges)):
        u, v = edges[edge, 0], edges[edge, 1]
        while parents[u] != parents[v]:  # Rem's union-find: a parent's index never exceeds its child's.
            if parents[u] < parents[v]:
                u, v = v, u
            old_parent = parents[u]
            parents[u] = parents[v]
            u = old_parent
    for node in range(node_count):
        parents[node] = parents[parents[node]]
    return parents


def drop_small_components(graph: Graph, min_length: float) -> Graph:
    """Drop the connected components whose total edge length is below `min_length`."""
    components = label_components(graph)[graph.edges[:, 0]]
    return graph.keep_edges(np.bincount(components, graph.lengths)[components] >= min_length)
