"""Stitching of the windows' graphs into one network."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from visadj_plugin.graph.chains import find_chains
from visadj_plugin.graph.clean import (
    cut_high_cost_segments,
    prune_low_confidence_dangles,
    prune_low_confidence_links,
    prune_redundant_edges,
)
from visadj_plugin.graph.core import Graph, concatenate_graphs
from visadj_plugin.graph.groups import average_by_group
from visadj_plugin.graph.neighbors import find_close_pairs, find_nearest_points
from visadj_plugin.graph.overpasses import separate_overpasses
from visadj_plugin.graph.road_classes import ROAD_CLASSES
from visadj_plugin.graph.simplify import drop_small_components, prune_spurs
from visadj_plugin.inference.windows import Window
from visadj_plugin.jit import compile_adaptive_kernel
from visadj_plugin.model.settings import ModelSettings

_MERGE_TOLERANCE_PX = 2.0  # distance between two windows' detections of one node
_MIN_EXIT_SINE = 0.3  # of the angle at which a road leaves the scene
_SENTINEL_OFFSET_PX = 1e6  # longer than any edge or detour


class WindowGraph(NamedTuple):
    """A window's part of the network, in scene coordinates.

    Attributes:
        graph: The edges in the window's inner bounds and a margin around them.
        signed_distances: Each node's distance [N] into the inner bounds.
        nodata_boundary: The centers [R, 2] of the nodata pixels nearest to the nodes.
    """

    graph: Graph
    signed_distances: np.ndarray
    nodata_boundary: np.ndarray


def crop_window_graph(graph: Graph, window: Window, valid_mask: np.ndarray, settings: ModelSettings) -> WindowGraph:
    """Keep the edges in the window's inner bounds and a margin, so that adjacent windows overlap on every road."""
    origin = np.array([window.x, window.y])
    nodata_boundary = _find_nodata_boundary(graph.nodes, valid_mask, settings.head.reach) + origin
    graph = graph.transform_nodes(lambda points: points + origin)
    margin = 0.8 * settings.nodes.road_radius
    graph = graph.keep_edges(window.compute_signed_distance(graph.segments.mean(axis=1)) > -margin)
    return WindowGraph(graph, window.compute_signed_distance(graph.nodes), nodata_boundary)


def _find_nodata_boundary(nodes: np.ndarray, valid_mask: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the center of each node's nearest nodata pixel, where one is within `max_distance`."""
    if valid_mask.all():
        return np.empty((0, 2))
    is_boundary = cv2.dilate(valid_mask.astype(np.uint8), np.ones((3, 3), np.uint8)) > valid_mask
    pixels = np.argwhere(is_boundary)[:, ::-1] + 0.5
    nearest = find_nearest_points(nodes, pixels, max_distance)[0]
    return pixels[np.unique(nearest[nearest >= 0])]


def stitch_window_graphs(
    window_graphs: Sequence[WindowGraph], box: tuple[int, int, int, int], settings: ModelSettings
) -> Graph:
    """Return the post-processed network of the scene in `box`. Merging nodes, not dropping them, keeps connectivity."""
    if not window_graphs:
        return Graph()
    radius = settings.nodes.road_radius
    graphs, window_distances, nodata_boundaries = zip(*window_graphs, strict=True)
    graph, signed_distances = concatenate_graphs(graphs), np.concatenate(window_distances)
    window_index = np.repeat(np.arange(len(graphs)), [len(distances) for distances in window_distances])
    seam_nodes = np.flatnonzero(signed_distances < settings.head.reach + radius)
    pairs = seam_nodes[np.column_stack(find_close_pairs(graph.nodes[seam_nodes], graph.nodes[seam_nodes], radius)[:2])]
    pairs = pairs[window_index[pairs[:, 0]] < window_index[pairs[:, 1]]]
    gaps = np.hypot(*(graph.nodes[pairs[:, 0]] - graph.nodes[pairs[:, 1]]).T)
    order = np.lexsort((*pairs.T, gaps))
    merge_targets = _find_merge_targets(pairs[order], gaps[order], signed_distances)
    graph = Graph(graph.nodes, merge_targets[graph.edges], graph.confidence, graph.edge_attributes)
    # Two windows' nodes alternate along a road. The short edges chain them; a long one would leave a spur.
    graph = prune_redundant_edges(graph, radius, shortest_first=True)
    return _postprocess_graph(_anchor_boundary_endpoints(graph, box, np.concatenate(nodata_boundaries)), settings)


def _postprocess_graph(graph: Graph, settings: ModelSettings) -> Graph:
    radius, thresholds = settings.nodes.road_radius, settings.thresholds
    graph = prune_low_confidence_dangles(graph, thresholds.dead_end)
    graph = prune_low_confidence_dangles(prune_low_confidence_links(graph, thresholds.detour), thresholds.dead_end)
    graph = prune_low_confidence_dangles(cut_high_cost_segments(graph, thresholds.doubt), thresholds.dead_end)
    graph = drop_small_components(prune_spurs(graph, 1.6 * radius), 4 * radius)
    graph = graph.keep_edges(graph.lengths < _SENTINEL_OFFSET_PX / 2)
    if settings.decoder.attributes:
        graph = _select_classes(separate_overpasses(graph, thresholds.bridge, 1.5 * radius), settings.classes)
    return drop_small_components(graph, 2 * radius)


def _select_classes(graph: Graph, classes: Sequence[str]) -> Graph:
    """Give each road one class distribution, and keep the roads whose most probable class is in `classes`."""
    chain_indices = find_chains(graph).of_edge
    weights = graph.lengths + 1e-9
    probabilities = average_by_group(chain_indices, graph.edge_attributes["class_probabilities"], weights)[
        chain_indices
    ]
    is_selected = np.isin(ROAD_CLASSES, classes)[probabilities.argmax(axis=1)]
    return Graph(graph.nodes, graph.edges, graph.confidence, {"class_probabilities": probabilities}).keep_edges(
        is_selected
    )


def _anchor_boundary_endpoints(graph: Graph, box: tuple[int, int, int, int], nodata_boundary: np.ndarray) -> Graph:
    """Connect the roads that leave the valid area to a sentinel node, so that they are not pruned as dead ends."""
    box_distances = np.minimum(graph.nodes - box[:2], box[2:] - graph.nodes).min(axis=1)
    search_radius = graph.lengths.max(initial=0) + 2 * _MERGE_TOLERANCE_PX  # covers both ends of every exit edge
    nodata_distances = find_nearest_points(graph.nodes, nodata_boundary, search_radius)[1]
    distances = np.minimum(box_distances, nodata_distances - 0.5)[graph.edges]
    # The maps are least reliable at the border, so an edge parallel to it is not an exit.
    is_steep = distances[:, ::-1] - distances > _MIN_EXIT_SINE * graph.lengths[:, None]
    edge, end = np.nonzero((distances < _MERGE_TOLERANCE_PX) & is_steep & (graph.degrees[graph.edges] == 1))
    return Graph(
        np.vstack([graph.nodes, (-_SENTINEL_OFFSET_PX, -_SENTINEL_OFFSET_PX)]),
        np.vstack([graph.edges, np.column_stack([graph.edges[edge, end], np.full(len(edge), len(graph.nodes))])]),
        np.concatenate([graph.confidence, np.ones(len(edge))]),
        {name: np.concatenate([values, values[edge]]) for name, values in graph.edge_attributes.items()},
    )


@compile_adaptive_kernel
def _find_merge_targets(pairs: np.ndarray, gaps: np.ndarray, signed_distances: np.ndarray) -> np.ndarray:
    """Map each node outside its inner bounds to the nearest node of another window with a larger signed distance."""
    targets = np.arange(len(signed_distances))
    is_confirmed = np.zeros(len(signed_distances), np.bool_)
    for i in range(len(pairs)):
        outer, inner = pairs[i, 0], pairs[i, 1]
        if signed_distances[outer] > signed_distances[inner]:
            outer, inner = inner, outer
        is_duplicate = gaps[i] < _MERGE_TOLERANCE_PX
        is_mergeable = targets[outer] == outer and signed_distances[outer] < _MERGE_TOLERANCE_PX
        if is_mergeable and (is_duplicate or not is_confirmed[outer]):
            targets[outer] = inner
            # Where four windows meet, two may agree on a node that lies in the inner bounds of a third.
            is_confirmed[inner] |= is_duplicate and signed_distances[inner] >= 0
    for node in range(len(targets)):
        while targets[targets[node]] != targets[node]:
            targets[node] = targets[targets[node]]
    return targets
