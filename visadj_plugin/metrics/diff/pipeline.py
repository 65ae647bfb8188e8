"""The steps of a diff: cropping, alignment, classification and assembly."""

from dataclasses import replace

import numpy as np
import shapely

from visadj_plugin.errors import InputError
from visadj_plugin.geo.longitudes import transform_to_frame
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import project_to_local_crs
from visadj_plugin.geo.roads import parse_oneway
from visadj_plugin.graph.core import Graph
from visadj_plugin.metrics.coverage import find_edges_in_bounds
from visadj_plugin.metrics.diff.area import ImagedArea
from visadj_plugin.metrics.diff.assembly import ClassifiedNetwork, assemble_graph
from visadj_plugin.metrics.diff.classification import (
    MATCHED,
    OUTSIDE,
    UNMATCHED,
    find_runs,
    match_segments,
    smooth_states,
)
from visadj_plugin.metrics.diff.neighbors import find_parallel_neighbors
from visadj_plugin.metrics.diff.offsets import estimate_offsets
from visadj_plugin.metrics.diff.segments import Segments, divide_roads

MAX_LENGTH_KM = 200_000


def build_diff_graph(reference: RoadNetwork, roads: RoadNetwork, area: ImagedArea, tolerance: float) -> Graph:
    """Return the lines of both networks with their `status`, in the coordinates of `reference`."""
    (reference, reference_segments), (roads, road_segments) = _divide_networks([reference, roads], area, tolerance)
    offsets = estimate_offsets(road_segments.points, reference_segments.points, tolerance)
    road_segments.points[:] += offsets[:, None]
    forward = find_parallel_neighbors(road_segments.points, reference_segments.points, tolerance)
    backward = find_parallel_neighbors(reference_segments.points, road_segments.points, tolerance)

    def classify_network(
        network: RoadNetwork, segments: Segments, is_matched: np.ndarray, is_shared: np.ndarray, is_limited: bool
    ) -> ClassifiedNetwork:
        states = np.where(is_matched, np.int8(MATCHED), np.int8(UNMATCHED))
        unmatched = np.flatnonzero(~is_matched)
        if is_limited and len(unmatched):
            states[unmatched[~area.find_inside(network, segments, unmatched, road_segments)]] = OUTSIDE
        graph = network.graph
        if network is not reference and (network.frame != reference.frame or not reference.frame.width):
            graph = graph.transform_nodes(
                lambda points: transform_to_frame(points, network.frame, reference.frame, reference.graph.nodes)
            )
        return ClassifiedNetwork(graph, segments, find_runs(segments, smooth_states(segments, states, is_shared)))

    has_match, is_shared, is_redundant = match_segments(reference_segments, backward, road_segments, forward)
    # A model often traces one carriageway of a divided road, which is no evidence that the other one is absent.
    is_redundant &= ~_find_oneway_segments(reference.graph, reference_segments)
    classified_reference = classify_network(reference, reference_segments, has_match & ~is_redundant, is_shared, True)
    has_match, is_shared, is_redundant = match_segments(road_segments, forward, reference_segments, backward)
    is_limited = not area.is_inferred
    classified_roads = classify_network(roads, road_segments, has_match & ~is_redundant, is_shared, is_limited)
    return assemble_graph(classified_reference, classified_roads, offsets, tolerance)


def _find_oneway_segments(graph: Graph, segments: Segments) -> np.ndarray:
    """Return the mask of segments whose road has a one-way edge."""
    values = graph.edge_attributes.get("oneway", np.zeros(0))
    oneway_roads = segments.chains.of_edge[np.flatnonzero(parse_oneway(values))]
    return np.isin(segments.roads, oneway_roads)


def _divide_networks(
    networks: list[RoadNetwork], area: ImagedArea, tolerance: float
) -> list[tuple[RoadNetwork, Segments]]:
    """Crop the reference and the roads to the surroundings of `area`, and divide them into segments in metres."""
    networks = [replace(network, graph=network.graph.drop_duplicate_edges()) for network in networks]
    pair = project_to_local_crs(networks[1], networks[0])
    metric_graphs = [Graph(graph.nodes, graph.edges) for graph in (pair.proposal, pair.truth)]
    inside_points = []
    for network, metric_graph in zip(networks, metric_graphs, strict=True):
        polygon = area.aoi.to_pixels(network.frame, network.graph.nodes)
        is_inside = find_edges_in_bounds(network.graph, shapely.bounds(polygon))
        inside_points.append(metric_graph.nodes[metric_graph.edges[is_inside].ravel()])
    points, margin = np.concatenate(inside_points), 4 * tolerance
    bounds = np.concatenate([points.min(axis=0, initial=np.inf) - margin, points.max(axis=0, initial=-np.inf) + margin])
    results = []
    for name, network, metric_graph in zip(("reference", "roads"), networks, metric_graphs, strict=True):
        if not (keep_mask := find_edges_in_bounds(metric_graph, bounds)).all():
            network = replace(network, graph=network.graph.keep_edges(keep_mask))
            metric_graph = metric_graph.keep_edges(keep_mask)
        if not (length_km := metric_graph.lengths.sum() / 1000) <= MAX_LENGTH_KM:
            raise InputError(
                f"{name} has {length_km:,.0f} km of road, which exceeds the limit of {MAX_LENGTH_KM:,} km. "
                "Check its CRS and units, or set aoi (--aoi) to a smaller area."
            )
        results.append((network, divide_roads(metric_graph)))
    return results
