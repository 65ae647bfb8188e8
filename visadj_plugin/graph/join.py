"""Noding of lines that touch without a shared vertex."""

import numpy as np

from visadj_plugin.graph.chains import Chains, find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import find_edge_indices
from visadj_plugin.graph.groups import argmin_by_group
from visadj_plugin.graph.lines import make_lines
from visadj_plugin.graph.simplify import label_components

_MIN_CORNER_ANGLE = np.radians(3)
_FRACTION_EPSILON = 1e-9


def compute_turn_angles(graph: Graph, chains: Chains) -> np.ndarray:
    """Return the turn angle in radians at each of `chains.nodes`. It is infinite at both ends of a chain."""
    steps = np.diff(graph.nodes[chains.nodes] @ [1, 1j])
    angles = np.zeros(len(chains.nodes))
    angles[1:-1] = np.abs(np.angle(steps[1:] * steps[:-1].conj()))
    angles[chains.offsets[:-1]] = angles[chains.offsets[1:] - 1] = np.inf
    return angles


def join_touching_lines(graph: Graph, tolerance: float) -> Graph:
    """Snap endpoints and junctions to lines within `tolerance`, and corners to lines within `tolerance / 10`.

    Lines that cross without a vertex stay unconnected, because that represents an overpass.
    """
    graph = graph.merge_coincident_nodes()
    chains = find_chains(graph)
    lines = make_lines(graph, chains)
    corners = np.flatnonzero(compute_turn_angles(graph, chains) > _MIN_CORNER_ANGLE)
    radii = np.where(graph.degrees[chains.nodes[corners]] == 2, tolerance / 10, tolerance)
    query_indices, vertices, fractions, positions, distances = lines.find_near_segments(lines.points[corners], radii)
    sources, roads = corners[query_indices], lines.road[vertices]
    # Exclude the segments that are adjacent to the source vertex on its own road.
    candidates = np.flatnonzero(
        (roads != lines.road[sources]) | (abs(positions - lines.along[sources]) > 2 * tolerance)
    )
    nearest = candidates[argmin_by_group((sources * len(chains) + roads)[candidates], distances[candidates])]
    target_edges = chains.nodes[vertices[nearest, None] + np.arange(2)]
    return _snap_nodes_to_edges(graph, chains.nodes[sources[nearest]], target_edges, fractions[nearest])


def _snap_nodes_to_edges(graph: Graph, nodes: np.ndarray, target_edges: np.ndarray, fractions: np.ndarray) -> Graph:
    """Move each of `nodes` [K] to the point at `fractions` [K] of `target_edges` [K, 2], and split the edge there."""
    is_interior = (fractions > _FRACTION_EPSILON) & (fractions < 1 - _FRACTION_EPSILON)
    split_pairs, split_fractions = target_edges[is_interior], fractions[is_interior]
    starts, ends = graph.nodes[split_pairs.T]
    points = np.concatenate([graph.nodes, starts + split_fractions[:, None] * (ends - starts)])
    new_nodes = np.arange(len(graph.nodes), len(points))
    target_nodes = np.where(fractions < 0.5, *target_edges.T)
    target_nodes[is_interior] = new_nodes

    # List the vertices of every edge in order: its start, its split points, its end.
    split_edges = find_edge_indices(graph.edges, split_pairs, len(graph.nodes))
    split_positions = np.where(graph.edges[split_edges, 0] == split_pairs[:, 0], split_fractions, 1 - split_fractions)
    all_edges = np.arange(len(graph.edges))
    vertex_edges = np.concatenate([all_edges, split_edges, all_edges])
    positions = np.concatenate([np.zeros(len(all_edges)), split_positions, np.ones(len(all_edges))])
    order = np.lexsort((positions, vertex_edges))
    vertex_edges = vertex_edges[order]
    vertices = np.concatenate([graph.edges[:, 0], new_nodes, graph.edges[:, 1]])[order]
    segment_starts = np.flatnonzero(vertex_edges[1:] == vertex_edges[:-1])

    # Merged nodes take the coordinates of the highest index among them, which lies on the target edge.
    clusters = label_components(Graph(points, np.column_stack([nodes, target_nodes])))
    representatives = argmin_by_group(clusters, -np.arange(len(points)))
    edges = clusters[vertices[segment_starts[:, None] + np.arange(2)]]
    return graph.derive_graph(points[representatives], edges, vertex_edges[segment_starts]).merge_coincident_nodes()
