"""Restriction of two networks to the area that both describe."""

from dataclasses import replace

import numpy as np
import shapely

from visadj_plugin.geo.aoi import Aoi
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import ProjectedPair
from visadj_plugin.graph.core import Graph

_BORDER_MARGIN_PX = 1.0
# A point is outside a network's extent if it is this far from the convex hull, or this far from the nearest road.
_HULL_MARGIN_M, _MAX_ROAD_DISTANCE_M = 100.0, 500.0
_MAX_OUTSIDE_FRACTION = 1 / 3
_SAMPLE_COUNT, _SAMPLE_SPACING_M = 1000, 100.0


def convert_to_aoi(polygon: shapely.Geometry, frame: Frame) -> Aoi:
    """Convert a polygon in the pixel coordinates of `frame` to an area of interest."""
    return Aoi(shapely.transform(polygon, frame.to_map), frame.crs)


def clip_to_polygon(graph: Graph, polygon: shapely.Geometry) -> Graph:
    """Return the part of `graph` in `polygon`. An edge that crosses the boundary ends in a new node on it."""
    shapely.prepare(polygon)
    edges = np.flatnonzero(find_edges_in_bounds(graph, shapely.bounds(polygon)))
    lines = shapely.linestrings(graph.nodes[graph.edges[edges]])
    is_covered = shapely.covers(polygon, lines)
    if is_covered.sum() == len(graph.edges):
        return graph
    is_crossing = ~is_covered
    is_crossing[is_crossing] = shapely.intersects(polygon, lines[is_crossing])
    parts, line_indices = shapely.get_parts(shapely.intersection(lines[is_crossing], polygon), return_index=True)
    is_line = shapely.length(parts) > 0
    source_edges = edges[is_crossing][line_indices[is_line]]
    # GEOS preserves the direction of a line and the coordinates of its end points.
    points = np.stack([shapely.get_coordinates(shapely.get_point(parts[is_line], i)) for i in (0, -1)], axis=1)
    clipped_edges = graph.edges[source_edges]
    is_new = (points != graph.nodes[clipped_edges]).any(axis=2)
    clipped_edges[is_new] = len(graph.nodes) + np.arange(is_new.sum())
    return graph.derive_graph(
        np.concatenate([graph.nodes, points[is_new]]),
        np.concatenate([graph.edges[edges[is_covered]], clipped_edges]),
        np.concatenate([edges[is_covered], source_edges]),
    ).keep_edges(slice(None))


def find_edges_in_bounds(graph: Graph, bounds: np.ndarray) -> np.ndarray:
    """Return the mask [E] of edges whose bounding box intersects `bounds` (x0, y0, x1, y1)."""
    starts, ends = graph.nodes[graph.edges.T]
    return np.all((np.maximum(starts, ends) >= bounds[:2]) & (np.minimum(starts, ends) <= bounds[2:]), axis=1)


def clip_to_aoi(network: RoadNetwork, aoi: Aoi) -> RoadNetwork:
    """Return the part of `network` in `aoi`."""
    if not len(network.graph.edges):
        return network
    return replace(network, graph=clip_to_polygon(network.graph, aoi.to_pixels(network.frame, network.graph.nodes)))


def clip_to_raster(network: RoadNetwork, frame: Frame) -> RoadNetwork:
    """Clip `network` to the raster `frame`, unless it exceeds the raster only by rounding errors."""
    points = network.graph.nodes if network.frame == frame else network.in_frame(frame).graph.nodes
    size = np.array([frame.width, frame.height])
    if (np.abs(points - size / 2) <= size / 2 + _BORDER_MARGIN_PX).all():
        return network
    return clip_to_aoi(network, convert_to_aoi(shapely.box(0, 0, *size), frame))


def describe_extent_mismatch(pair: ProjectedPair) -> str | None:
    """Return a message if a large fraction of one network's length lies outside the extent of the other."""
    graphs = {"truth": pair.truth, "proposal": pair.proposal}
    if not all(graph.lengths.any() for graph in graphs.values()):
        return None
    for name, other_name in (("truth", "proposal"), ("proposal", "truth")):
        fraction = _compute_outside_fraction(graphs[name], graphs[other_name])
        if fraction > _MAX_OUTSIDE_FRACTION:
            return (
                f"{fraction:.0%} of the {name}'s length lies outside the extent of the {other_name}. "
                "Set aoi (--aoi) or image (--image) to the area to be scored."
            )
    return None


def _compute_outside_fraction(graph: Graph, other_graph: Graph) -> float:
    # Imported here, because extraction uses this module for clipping and must start quickly.
    from scipy.spatial import KDTree

    from visadj_plugin.metrics.length import sample_points_on_edges

    points = sample_points_on_edges(graph, _SAMPLE_COUNT)
    other_count = max(_SAMPLE_COUNT, int(other_graph.lengths.sum() / _SAMPLE_SPACING_M))
    other_points = sample_points_on_edges(other_graph, other_count)
    hull = shapely.convex_hull(shapely.linestrings(other_points))
    is_near_hull = shapely.dwithin(hull, shapely.points(points), _HULL_MARGIN_M)
    is_near_road = KDTree(other_points, balanced_tree=False).query(points)[0] <= _MAX_ROAD_DISTANCE_M
    return float(1 - (is_near_hull & is_near_road).mean())
