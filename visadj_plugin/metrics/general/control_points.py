"""A canonical form of a network, which depends only on its geometry, and its control points."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from visadj_plugin.graph.chains import find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.groups import argmin_by_group, expand_counts
from visadj_plugin.graph.join import compute_turn_angles, join_touching_lines
from visadj_plugin.graph.lines import Lines, interpolate_points, make_lines
from visadj_plugin.graph.simplify import label_components
from visadj_plugin.metrics.general.overlaps import merge_overlapping_lines
from visadj_plugin.metrics.kernels.headings import MAX_COSINE_DISTANCE, compute_cosine_distances
from visadj_plugin.metrics.kernels.routes import EdgePositions, RoutingGraph, build_routing_graph

ScaleFunction = Callable[[np.ndarray], np.ndarray]

MATCH_RADIUS_M = 10.0
_JOIN_TOLERANCE_M = 0.1
_CONTROL_POINT_SPACING_M = 50.0
_COLLINEAR_ANGLE = 1e-6


class SampledNetwork(NamedTuple):
    """Control point i is at `points[i]`, and represents `weights[i]` metres of road."""

    lines: Lines
    routing_graph: RoutingGraph
    points: EdgePositions
    weights: np.ndarray


def prepare_network(graph: Graph, compute_scale: ScaleFunction) -> SampledNetwork:
    """Node and canonicalize `graph`, and generate its control points."""
    graph = merge_overlapping_lines(_drop_collinear_vertices(Graph(graph.nodes, graph.edges).merge_coincident_nodes()))
    graph = join_touching_lines(graph, _JOIN_TOLERANCE_M)
    graph = _sort_nodes(_drop_collinear_vertices(graph))
    chains = find_chains(graph)
    lines = make_lines(graph, chains, compute_scale(graph.nodes))
    lengths = lines.lengths
    # An isolated road needs two points to have a path. The margin keeps round lengths off the discontinuity.
    is_isolated = (graph.degrees[chains.ends] <= 2).all(axis=1)
    point_counts = np.maximum(np.ceil(lengths / _CONTROL_POINT_SPACING_M - 0.0037), 1 + is_isolated).astype(np.int64)
    road, rank = expand_counts(point_counts)
    weights = (lengths / point_counts)[road]
    along = (rank + 0.5) * weights
    return SampledNetwork(lines, build_routing_graph(chains.ends, lengths), EdgePositions(road, along, along), weights)


def _drop_collinear_vertices(graph: Graph) -> Graph:
    chains = find_chains(graph)
    keep_mask = compute_turn_angles(graph, chains) > _COLLINEAR_ANGLE
    nodes, road = chains.nodes[keep_mask], chains.of_vertex[keep_mask]
    edges = np.column_stack([nodes[:-1], nodes[1:]])[road[1:] == road[:-1]]
    return Graph(graph.nodes, edges).drop_duplicate_edges()


def _sort_nodes(graph: Graph) -> Graph:
    """Sort by descending distance from the component's centroid, so that a ring's start is invariant to rotation."""
    components = label_components(graph)
    edge_components, lengths = components[graph.edges[:, 0]], graph.lengths
    moments = [np.bincount(edge_components, lengths * midpoints) for midpoints in graph.segments.mean(axis=1).T]
    centroids = np.column_stack(moments) / np.bincount(edge_components, lengths)[:, None]
    x, y = graph.nodes.round(3).T
    order = np.lexsort((y, x, -np.hypot(*(graph.nodes - centroids[components]).T).round(3)))
    edges = np.sort(np.argsort(order)[graph.edges], axis=1)
    return Graph(graph.nodes[order], edges[np.lexsort(edges.T[::-1])])


def match_points(source: SampledNetwork, target: SampledNetwork, compute_scale: ScaleFunction) -> EdgePositions:
    """Return, for each control point, the nearest position on a parallel road of `target` within the radius."""
    positions = source.points
    points = interpolate_points(source.lines, positions.road, positions.along)
    point, vertex, _, along, distance = target.lines.find_near_segments(points, MATCH_RADIUS_M * compute_scale(points))
    road = target.lines.road[vertex]
    cosine_distance = compute_cosine_distances(
        source.lines, positions.road[point], positions.along[point], target.lines, road, along
    )
    candidates = np.flatnonzero(cosine_distance < MAX_COSINE_DISTANCE)
    # Where two roads cross at a shallow angle, the direction breaks the tie.
    nearest = candidates[
        argmin_by_group(point[candidates], (distance + cosine_distance)[candidates], vertex[candidates])
    ]
    roads, offsets = np.full(len(points), -1), np.zeros(len(points))
    roads[point[nearest]], offsets[point[nearest]] = road[nearest], along[nearest]
    return EdgePositions(roads, offsets, offsets)
