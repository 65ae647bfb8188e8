"""Construction of a connected graph from the lines of a layer."""

import logging

import numpy as np
import shapely
from pyproj.exceptions import ProjError

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.columns import find_nulls, parse_numbers
from visadj_plugin.geo.frame import WGS84, Frame, has_geodetic_crs
from visadj_plugin.geo.longitudes import create_local_projection, get_x_period, transform_to_frame, unwrap_longitudes
from visadj_plugin.geo.vector.layer import Layer
from visadj_plugin.graph.core import Graph

log = logging.getLogger(__name__)

JOIN_TOLERANCE_M = 1.0
# Larger than any coordinate on Earth in millimetres, and small enough that squared distances cannot overflow.
_MAX_COORDINATE = 1e12


def build_layer_graph(layer: Layer, source: PathLike, *, weld: bool) -> Graph:
    """Return one edge per line segment, with its feature's attributes. With `weld`, shared vertices are merged."""
    parts, features = layer.get_parts()
    dimensions = shapely.get_dimensions(parts)
    is_line = dimensions == 1
    ignored_types = " and ".join(name for name, value in (("points", 0), ("polygons", 2)) if value in dimensions)
    if ignored_types and not is_line.any():
        raise InputError(f"{source}: contains {ignored_types} and no lines. Specify a layer of road centre lines.")
    if ignored_types:
        log.warning("%s: its %s are ignored; only lines are roads.", source, ignored_types)
    points, line_indices = shapely.get_coordinates(parts[is_line], return_index=True)
    if not (np.abs(points) < _MAX_COORDINATE).all():
        raise InputError(f"{source}: has a coordinate that is NaN or exceeds {_MAX_COORDINATE:g}. Remove that feature.")
    if (period := get_x_period(layer.crs)) and (np.abs(points[:, 0]) <= 0.5000001 * period).all():
        points = unwrap_longitudes(points, period)

    starts = np.flatnonzero(line_indices[1:] == line_indices[:-1])
    edge_features = features[is_line][line_indices[starts]]
    attributes = dict(layer.attributes)
    confidence = _pop_confidence(attributes, len(layer.geometries))[edge_features]
    edge_attributes = {name: values[edge_features] for name, values in attributes.items()}
    graph = Graph(points, np.column_stack([starts, starts + 1]), confidence, edge_attributes)
    if not weld:
        return graph
    if layer.node_ids is None:
        return graph.merge_coincident_nodes()
    _, first_vertices, node_indices = np.unique(layer.node_ids, return_index=True, return_inverse=True)
    return graph.derive_graph(points[first_vertices], node_indices[graph.edges]).drop_duplicate_edges()


def check_not_degrees(graph: Graph, source: PathLike, *, in_pixels: bool) -> None:
    """Raise InputError if a graph without a CRS may be in degrees, since it would be measured as pixels or metres.

    If the format declares pixel coordinates (`in_pixels`), only several segments far below one pixel count.
    """
    if not len(graph.edges) or (np.abs(graph.nodes) > ((360, 360) if in_pixels else (360, 90))).any():
        return
    median_length = np.median(graph.lengths)
    if in_pixels:
        is_ambiguous = len(graph.edges) >= 3 and 0 < median_length < 0.01
    else:
        is_ambiguous = median_length < 0.5 or graph.nodes.min() < -5
    if is_ambiguous:
        x, y = graph.nodes[0]
        raise InputError(
            f"{source}: has no CRS, and its coordinates, such as ({x:.6g}, {y:.6g}), may be degrees or pixels. "
            "Assign a CRS to it, such as EPSG:4326; a Shapefile needs its .prj file."
        )


def join_line_ends(graph: Graph, frame: Frame, source: PathLike) -> Graph:
    """Apply `join_touching_lines` in metres. Nodes that it does not move keep their exact coordinates."""
    from visadj_plugin.graph.join import join_touching_lines

    if not len(graph.edges):
        return graph
    if not has_geodetic_crs(frame.crs):
        return join_touching_lines(graph, JOIN_TOLERANCE_M / frame.measure_pixel_size()[0])
    try:
        lonlat = frame.to_map(graph.nodes, WGS84)
    except ProjError as error:
        raise InputError(
            f"{source}: its CRS cannot be converted to WGS 84 ({error}). Assign a CRS on Earth."
        ) from error
    if not np.isfinite(lonlat).all():
        raise InputError(f"{source}: has coordinates outside the domain of its CRS. Check the CRS.")
    projection = create_local_projection(lonlat)
    projected = graph.transform_nodes(lambda _: np.column_stack(projection(*lonlat.T)))
    joined = join_touching_lines(projected, JOIN_TOLERANCE_M)

    original_keys, joined_keys = projected.nodes @ [1, 1j], joined.nodes @ [1, 1j]
    order = np.argsort(original_keys)
    matches = order[np.searchsorted(original_keys[order], joined_keys).clip(max=len(order) - 1)]
    nodes, is_new = graph.nodes[matches], original_keys[matches] != joined_keys
    new_lonlat = np.column_stack(projection(joined.nodes[is_new, 0], joined.nodes[is_new, 1], inverse=True))
    nodes[is_new] = transform_to_frame(new_lonlat, Frame(0, 0, crs=WGS84), frame, near=graph.nodes)
    return joined.derive_graph(nodes, joined.edges)


def _pop_confidence(attributes: dict[str, np.ndarray], feature_count: int) -> np.ndarray:
    """Remove and return the `confidence` column, with 1 for null. A non-numeric column stays an attribute."""
    column = attributes.get("confidence", np.ones(feature_count))
    confidence = parse_numbers(column)
    if (np.isnan(confidence) & ~find_nulls(column)).any():
        return np.ones(feature_count)
    attributes.pop("confidence", None)
    return np.nan_to_num(confidence, nan=1.0)
