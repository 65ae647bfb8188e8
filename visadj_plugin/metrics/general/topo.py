"""TOPO: the fraction of the road around a control point that the other network has around its match."""

import math

import numpy as np

from visadj_plugin.graph.lines import interpolate_points
from visadj_plugin.jit import compile_kernel
from visadj_plugin.metrics.general.control_points import MATCH_RADIUS_M, SampledNetwork, ScaleFunction
from visadj_plugin.metrics.kernels.headings import MAX_COSINE_DISTANCE, compute_headings
from visadj_plugin.metrics.kernels.matching import count_matches
from visadj_plugin.metrics.kernels.routes import EdgePositions, RoutingGraph, run_dijkstra

_RADIUS_M, _SAMPLE_SPACING_M = 300.0, 5.0
_ROUNDING_MARGIN_M = 0.0037  # Keeps samples off the end of a road of round length, where rounding errors matter.


def compute_matched_fractions(
    source: SampledNetwork,
    target: SampledNetwork,
    matches: EdgePositions,
    seeds: np.ndarray,
    compute_scale: ScaleFunction,
) -> np.ndarray:
    """Return the fraction of matched samples around each of the control points `seeds`."""
    fractions = np.zeros(len(seeds))
    positions = source.points
    points = interpolate_points(source.lines, positions.road[seeds], positions.along[seeds])
    radii = MATCH_RADIUS_M * compute_scale(points)
    distance_buffer = np.full(max(len(source.routing_graph.offsets), len(target.routing_graph.offsets)), np.inf)
    for row, seed in enumerate(seeds):
        if matches.road[seed] >= 0:
            holes = _sample_neighborhood(source, positions.road[seed], positions.along[seed], distance_buffer)
            marbles = _sample_neighborhood(target, matches.road[seed], matches.along[seed], distance_buffer)
            fractions[row] = count_matches(marbles, holes, radii[row], MAX_COSINE_DISTANCE) / len(holes)
    return fractions


def _sample_neighborhood(network: SampledNetwork, road: int, along: float, distance_buffer: np.ndarray) -> np.ndarray:
    roads, offsets = _find_sample_positions(network.routing_graph, road, along, distance_buffer)
    points = interpolate_points(network.lines, roads, offsets)
    return np.column_stack([points, compute_headings(network.lines, roads, offsets), np.ones(len(roads))])


@compile_kernel
def _find_sample_positions(
    routing_graph: RoutingGraph, seed_road: int, seed_along: float, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the seed and all positions within the radius whose path distance is a multiple of the spacing."""
    ends, lengths = routing_graph.ends, routing_graph.forward
    visited_nodes = run_dijkstra(routing_graph, seed_road, seed_along, seed_along, _RADIUS_M, distances)
    # An interval is (road, origin, direction, length, path distance at its start, path distance at its end).
    intervals = [
        (seed_road, seed_along, -1, seed_along, 0.0, distances[ends[seed_road, 0]]),
        (seed_road, seed_along, 1, lengths[seed_road] - seed_along, 0.0, distances[ends[seed_road, 1]]),
        (seed_road, 0.0, 1, seed_along, distances[ends[seed_road, 0]], 0.0),
        (seed_road, lengths[seed_road], -1, lengths[seed_road] - seed_along, distances[ends[seed_road, 1]], 0.0),
    ]
    for node in visited_nodes:
        for slot in range(routing_graph.offsets[node], routing_graph.offsets[node + 1]):
            road = routing_graph.road[slot]
            if road != seed_road:
                # A loop has two consecutive slots, one for each direction.
                is_second_slot = slot > routing_graph.offsets[node] and routing_graph.road[slot - 1] == road
                is_reversed = ends[road, 0] != node or is_second_slot
                origin, direction = lengths[road] * is_reversed, 1 - 2 * is_reversed
                end_distance = distances[routing_graph.neighbors[slot]]
                intervals.append((road, origin, direction, lengths[road], distances[node], end_distance))
    for node in visited_nodes:
        distances[node] = np.inf

    roads, along = [seed_road], [seed_along]
    for road, origin, direction, length, start_distance, end_distance in intervals:
        if start_distance <= _RADIUS_M:
            # The paths through the two ends have equal length at (start + end + length) / 2.
            max_distance = min((start_distance + end_distance + length) / 2, start_distance + length, _RADIUS_M)
            first_step = math.floor((start_distance + _ROUNDING_MARGIN_M) / _SAMPLE_SPACING_M)
            for step in range(first_step, math.floor((max_distance + _ROUNDING_MARGIN_M) / _SAMPLE_SPACING_M)):
                roads.append(road)
                along.append(origin + direction * ((step + 1) * _SAMPLE_SPACING_M - start_distance))
    return np.array(roads), np.array(along)
