"""Decoding of one window's candidate edges into its graph."""

import numpy as np

from visadj_plugin.graph.clean import prune_redundant_edges
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import find_unique_edges
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.model.attributes import decode_attributes
from visadj_plugin.model.settings import ModelSettings

_MIN_CURVE_OFFSET_PX = 0.75  # a flatter curve is written as its chord


def select_edges(candidates: Graph, threshold: float, *, node_spacing: float | None = None) -> Graph:
    """Return the edges with a confidence above `threshold`. Of duplicate edges, the most confident is kept.

    Args:
        candidates: Scored edges. A pair may occur in both directions.
        threshold: The confidence that an edge must exceed.
        node_spacing: The distance between consecutive nodes of a road. If given, redundant edges and isolated nodes
            are removed. Otherwise all nodes are kept.
    """
    indices = np.flatnonzero(candidates.confidence > threshold)
    if node_spacing is not None:
        return prune_redundant_edges(candidates.keep_edges(indices), node_spacing)
    indices = indices[np.argsort(-candidates.confidence[indices], kind="stable")]
    edges, first_indices, _ = find_unique_edges(candidates.edges[indices], len(candidates.nodes))
    return candidates.derive_graph(candidates.nodes, edges, indices[first_indices])


def trace_skeleton_candidates(road_map: np.ndarray, settings: ModelSettings) -> Graph:
    """Return the skeleton of the thresholded `road_map` [H, W]. An edge's confidence is the map at its midpoint."""
    from visadj_plugin.graph.tracing.trace import trace_mask

    graph = densify_graph(trace_mask(road_map > settings.thresholds.road), settings.nodes.road_radius)
    confidence = sample_nearest(road_map, graph.segments.mean(axis=1))
    return Graph(graph.nodes, graph.edges, confidence, {"curve_offset": np.zeros(graph.edges.shape)})


def decode_road_graph(
    candidates: Graph, road_map: np.ndarray, valid_mask: np.ndarray, settings: ModelSettings
) -> Graph:
    """Return a window's roads in window coordinates. `road_map` and `valid_mask` are [H, W]."""
    if not valid_mask.all():
        start, end = candidates.segments.transpose(1, 0, 2)
        samples = [sample_nearest(valid_mask, start + t * (end - start)) for t in np.linspace(0, 1, 9)]
        candidates = candidates.keep_edges(np.all(samples, axis=0))
    graph = select_edges(candidates, settings.thresholds.edge, node_spacing=settings.nodes.road_radius)
    return _extend_endpoints_to_boundary(_insert_curve_vertices(graph), road_map, valid_mask, settings)


def add_road_attributes(graph: Graph, logits: np.ndarray, window_height: int) -> Graph:
    """Add the edge attributes `class_probabilities` and `bridge`, from a window's attribute `logits` [C, h, w]."""
    _, height, width = logits.shape
    cells = (graph.segments.mean(axis=1) * height / window_height).astype(int).clip(0, (width - 1, height - 1))
    class_probabilities, bridge = decode_attributes(logits[:, cells[:, 1], cells[:, 0]].T)
    attributes = graph.edge_attributes | {"class_probabilities": class_probabilities, "bridge": bridge}
    return Graph(graph.nodes, graph.edges, graph.confidence, attributes)


def sample_nearest(raster: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the value of `raster` [H, W] at each of `points` [..., 2], or zero outside it."""
    x, y = np.moveaxis(np.floor(points).astype(np.int64), -1, 0)
    is_inside = (x >= 0) & (y >= 0) & (x < raster.shape[1]) & (y < raster.shape[0])
    return raster[y * is_inside, x * is_inside] * is_inside


def _insert_curve_vertices(graph: Graph) -> Graph:
    """Split each curved edge at its offset midpoint. The result has no `curve_offset` attribute."""
    attributes = dict(graph.edge_attributes)
    curve_offset = attributes.pop("curve_offset")
    is_curved = np.hypot(*curve_offset.T) > _MIN_CURVE_OFFSET_PX
    straight, curved = np.flatnonzero(~is_curved), np.flatnonzero(is_curved)
    new_nodes = len(graph.nodes) + np.arange(len(curved))
    halves = [np.column_stack([graph.edges[curved, end], new_nodes]) for end in (0, 1)]
    return Graph(graph.nodes, graph.edges, graph.confidence, attributes).derive_graph(
        np.concatenate([graph.nodes, (graph.segments.mean(axis=1) + curve_offset)[curved]]),
        np.concatenate([graph.edges[straight], *halves]),
        np.concatenate([straight, curved, curved]),
    )


def _extend_endpoints_to_boundary(
    graph: Graph, road_map: np.ndarray, valid_mask: np.ndarray, settings: ModelSettings
) -> Graph:
    """Extend a road straight to the boundary of the valid area, where NMS left its last node short of it."""
    edge, end = np.nonzero(graph.degrees[graph.edges] == 1)
    endpoints = graph.edges[edge, end]
    direction = (graph.nodes[endpoints] - graph.nodes[graph.edges[edge, 1 - end]]) / graph.lengths[edge, None]
    distances = np.arange(0, 1.5 * settings.nodes.road_radius, 0.5)
    rays = graph.nodes[endpoints, None] + distances[:, None] * direction[:, None]
    last_valid = np.argmin(sample_nearest(valid_mask, rays), axis=1) - 1
    # Without road at the extension's midpoint, this is a true dead end near the boundary.
    midpoints = rays[np.arange(len(endpoints)), last_valid // 2]
    is_extended = (last_valid > 1) & (sample_nearest(road_map, midpoints) > settings.thresholds.road)
    new_nodes = len(graph.nodes) + np.arange(is_extended.sum())
    return graph.derive_graph(
        np.concatenate([graph.nodes, rays[is_extended, last_valid[is_extended]]]),
        np.concatenate([graph.edges, np.column_stack([endpoints[is_extended], new_nodes])]),
        np.concatenate([np.arange(len(graph.edges)), edge[is_extended]]),
    )
