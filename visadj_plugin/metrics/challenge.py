"""CosmiQ's APLS, of the SpaceNet challenge. Its defects are reproduced deliberately."""

from typing import NamedTuple

import numpy as np
from pyproj import CRS

from visadj_plugin.geo.frame import WGS84, has_geodetic_crs, reproject_points
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import project_to_local_crs, project_to_lonlat
from visadj_plugin.graph.chains import Chains, find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import encode_edge_keys
from visadj_plugin.graph.groups import argmin_by_group, expand_counts
from visadj_plugin.graph.lines import Lines, interpolate_points, make_lines
from visadj_plugin.graph.pickles import find_unique_points
from visadj_plugin.graph.simplify import label_components
from visadj_plugin.metrics.kernels.routes import (
    EdgePositions,
    RoutingGraph,
    build_routing_graph,
    compute_path_lengths,
    iter_paired_path_lengths,
)
from visadj_plugin.metrics.result import Score, compute_harmonic_mean, make_directional_details

_SNAP_RADIUS_M, _CONTROL_POINT_SPACING_M, _MIN_PATH_LENGTH_M = 4.0, 50.0, 0.001
_MIN_SAMPLED_NODE_COUNT, _SAMPLE_SIZE = 500, 1000
_EARTH_RADIUS_M = 6_371_009.0


class _Network(NamedTuple):
    lines: Lines
    ends: np.ndarray
    weights: np.ndarray


def score_challenge(truth: RoadNetwork, proposal: RoadNetwork, submissions: tuple[bool, bool]) -> Score:
    """Return APLS. `submissions` marks the networks from pixel WKT tables, which the reference cleans differently."""
    graphs, lonlat_nodes = _project_to_utm(truth, proposal)
    truth_network = _build_network(graphs[0], lonlat_nodes[0], truth.graph.nodes if submissions[0] else None)
    proposal_network = _build_network(graphs[1], lonlat_nodes[1], proposal.graph.nodes if submissions[1] else None)
    is_large = len(np.unique(truth_network.ends)) >= _MIN_SAMPLED_NODE_COUNT
    truth_points = _generate_control_points(truth_network, is_large)
    proposal_points = _generate_control_points(proposal_network, is_large)
    forward = _score_direction(truth_network, truth_points, proposal_network)
    backward = _score_direction(proposal_network, proposal_points, truth_network)
    details = make_directional_details(forward, backward)
    details |= {"truth_points": len(truth_points.road), "proposal_points": len(proposal_points.road)}
    if submissions[1]:
        details["empty_submission"] = not len(proposal_network.ends)
    return Score(compute_harmonic_mean(forward, backward), details=details)


def _project_to_utm(truth: RoadNetwork, proposal: RoadNetwork) -> tuple[list[Graph], list[np.ndarray | None]]:
    """Return both graphs in UTM and their nodes in degrees. Without a geodetic CRS, return metres and None."""
    if not has_geodetic_crs(truth.frame.crs):
        pair = project_to_local_crs(truth, proposal)
        return [pair.truth, pair.proposal], [None, None]
    graphs = [project_to_lonlat(truth), project_to_lonlat(proposal)]
    points = next((graph.nodes for graph in graphs if len(graph.nodes)), np.zeros((1, 2)))
    lon = np.angle(np.exp(1j * np.radians(points[:, 0])).sum(), deg=True)
    utm = CRS.from_epsg(32601 + int((lon + 180) // 6) % 60)
    utm_graphs = [graph.transform_nodes(lambda nodes: reproject_points(nodes, WGS84, utm)) for graph in graphs]
    return utm_graphs, [graph.nodes for graph in graphs]


def _build_network(source_graph: Graph, lonlat: np.ndarray | None, pixels: np.ndarray | None) -> _Network:
    points, node_indices = find_unique_points(source_graph.nodes)
    source_nodes = np.unique(node_indices, return_index=True)[1]
    edges = node_indices[source_graph.edges]
    _, first_edges, copy_counts = np.unique(encode_edge_keys(edges, len(points)), return_index=True, return_counts=True)
    keep_mask = edges[first_edges, 0] != edges[first_edges, 1]
    break_nodes = edges[first_edges[~keep_mask]].ravel()
    if pixels is None:  # Both copies of a duplicate segment are dropped, unless it is the first segment.
        break_nodes = np.concatenate([break_nodes, edges[first_edges[copy_counts > 1]].ravel()])
        keep_mask &= (copy_counts == 1) | (first_edges == 0)
    graph = Graph(points, edges[np.sort(first_edges[keep_mask])])
    if pixels is not None:
        pixel_graph = Graph(pixels[source_nodes], graph.edges)
        graph = Graph(points, graph.edges[~_find_small_component_edges(graph.edges, pixel_graph.lengths, 30, 10)])

    chains = _merge_edges(graph, break_nodes)
    weights = graph.lengths
    if lonlat is not None and pixels is None:
        weights = _compute_haversine_lengths(lonlat[source_nodes], graph.edges)
    weights = np.bincount(chains.of_edge[: len(weights)], weights, minlength=len(chains))
    keep_mask = chains.ends[:, 0] != chains.ends[:, 1]  # Loops are dropped.
    if pixels is None:
        keep_mask[keep_mask] = ~_find_small_component_edges(chains.ends[keep_mask], weights[keep_mask], 100, 5)
    offsets = np.concatenate([[0], np.cumsum(np.diff(chains.offsets)[keep_mask])])
    kept_chains = Chains(chains.nodes[keep_mask[chains.of_vertex]], offsets, np.empty(0, np.int64))
    return _Network(make_lines(graph, kept_chains), kept_chains.ends, weights[keep_mask])


def _merge_edges(graph: Graph, break_nodes: np.ndarray) -> Chains:
    """Return chains that also end at `break_nodes` and at all vertices of a ring. A self-loop forces a junction."""
    components = label_components(graph)
    junction_components = np.concatenate([components[graph.degrees != 2], components[break_nodes]])
    loops = np.concatenate([break_nodes, np.flatnonzero(~np.isin(components, junction_components))])
    return find_chains(Graph(graph.nodes, np.concatenate([graph.edges, np.column_stack([loops, loops])])))


def _compute_haversine_lengths(lonlat: np.ndarray, edges: np.ndarray) -> np.ndarray:
    (lon1, lat1), (lon2, lat2) = np.radians(lonlat[edges]).transpose(1, 2, 0)
    haversine = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return np.round(2 * _EARTH_RADIUS_M * np.arcsin(np.sqrt(haversine)), 3)


def _find_small_component_edges(
    ends: np.ndarray, weights: np.ndarray, max_node_count: int, max_diameter: float
) -> np.ndarray:
    """Return the edge mask of components with at most `max_node_count` nodes and a diameter below `max_diameter`."""
    components = label_components(Graph(np.zeros((ends.max(initial=-1) + 1, 2)), ends))
    node_counts, edge_components = np.bincount(components), components[ends[:, 0]]
    order = np.argsort(edge_components, kind="stable")
    is_small = np.zeros(len(ends), bool)
    for edges in np.split(order, np.flatnonzero(np.diff(edge_components[order])) + 1):
        if len(edges) and node_counts[edge_components[edges[0]]] <= max_node_count:
            nodes = _locate_junctions(ends[edges], weights[edges])
            routing_graph = build_routing_graph(ends[edges], weights[edges])
            diameter = compute_path_lengths(routing_graph, nodes, np.arange(len(nodes.road))).max()
            is_small[edges] = diameter < max_diameter
    return is_small


def _locate_junctions(ends: np.ndarray, lengths: np.ndarray) -> EdgePositions:
    """Return each junction, in index order, as the start or end position of one of its roads."""
    road, at_end = np.divmod(np.unique(ends.ravel(), return_index=True)[1], 2)
    return EdgePositions(road, lengths[road] * at_end, lengths[road] * at_end)


def _generate_control_points(network: _Network, is_large: bool) -> EdgePositions:
    nodes = _locate_junctions(network.ends, network.lines.lengths)
    if is_large:
        sampled_indices = np.random.default_rng(0).permutation(len(nodes.road))[:_SAMPLE_SIZE]
        return EdgePositions(*(column[sampled_indices] for column in nodes))
    weights = network.weights
    interval_counts = np.where(
        weights < 0.75 * _CONTROL_POINT_SPACING_M, 1, np.maximum(np.ceil(weights / _CONTROL_POINT_SPACING_M), 2)
    ).astype(np.int64)
    road, rank = expand_counts(interval_counts - 1)
    along = np.minimum(weights[road] * (rank + 1) / interval_counts[road], network.lines.lengths[road])
    along = np.concatenate([nodes.along, along])
    return EdgePositions(np.concatenate([nodes.road, road]), along, along)


def _insert_positions(network: _Network, positions: EdgePositions) -> tuple[RoutingGraph, EdgePositions]:
    """Build the routing graph. A road with an interior position costs its UTM length, the others their weight."""
    matched_indices = np.flatnonzero(positions.road >= 0)
    road, lengths = positions.road[matched_indices], network.lines.lengths
    costs, along = network.weights.copy(), positions.along.copy()
    split_roads = road[(along[matched_indices] > 0) & (along[matched_indices] < lengths[road])]
    costs[split_roads] = lengths[split_roads]
    along[matched_indices] *= costs[road] / lengths[road]
    return build_routing_graph(network.ends, costs), EdgePositions(positions.road, along, along)


def _snap_points(points: np.ndarray, target: _Network) -> EdgePositions:
    point, vertex, _, along, distance = target.lines.find_near_segments(points, _SNAP_RADIUS_M)
    nearest = argmin_by_group(point, distance, vertex)
    point, road, along = point[nearest], target.lines.road[vertex[nearest]], along[nearest]
    length = target.lines.lengths[road]
    at_start, at_end = along < 1e-7, along > length - 1e-7
    along = np.select([at_start, at_end], [0, length], along)
    # If several points snap to one node, only the last is matched.
    junction = np.column_stack([np.full(len(road), -1), target.ends[road, at_end.astype(int)]])
    position_keys = np.where((at_start | at_end)[:, None], junction, np.column_stack([road, along.round(7)]))
    last_points = argmin_by_group(find_unique_points(position_keys)[1], -point, point)
    roads, offsets = np.full(len(points), -1), np.zeros(len(points))
    roads[point[last_points]], offsets[point[last_points]] = road[last_points], along[last_points]
    return EdgePositions(roads, offsets, offsets)


def _score_direction(source: _Network, control_points: EdgePositions, target: _Network) -> float:
    matches = _snap_points(interpolate_points(source.lines, control_points.road, control_points.along), target)
    indices = np.arange(len(control_points.road))
    penalty, pair_count = 0.0, 0
    for origins, source_lengths, target_lengths in iter_paired_path_lengths(
        *_insert_positions(source, control_points), *_insert_positions(target, matches), indices
    ):
        is_counted = (source_lengths < np.inf) & (indices != origins[:, None])
        is_counted &= (source_lengths >= _MIN_PATH_LENGTH_M) | (matches.road[origins, None] < 0)
        source_lengths, target_lengths = source_lengths[is_counted], target_lengths[is_counted]
        pair_count += len(source_lengths)
        errors = np.abs(source_lengths - target_lengths) / np.maximum(source_lengths, _MIN_PATH_LENGTH_M)
        penalty += np.minimum(errors, 1).sum()
    return float(1 - penalty / pair_count) if pair_count else 0.0
