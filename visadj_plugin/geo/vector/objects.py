"""Conversion of GeoPandas and NetworkX objects to layers."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from visadj_plugin.errors import InputError
from visadj_plugin.geo.columns import normalize_column
from visadj_plugin.geo.vector.layer import Layer, parse_wkt

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from networkx import Graph as NetworkxGraph

# Edge attributes that describe one direction of a road, or that are recomputed from its geometry.
_DERIVED_EDGE_ATTRIBUTES = ("geometry", "id", "key", "reversed", "length", "travel_time")


def convert_object_to_layer(value: Any) -> Layer | None:
    """Convert a GeoDataFrame, GeoSeries or NetworkX graph. Returns None for any other type."""
    # An instance can only exist if its library has been imported, so neither is imported here.
    geopandas, networkx = sys.modules.get("geopandas"), sys.modules.get("networkx")
    if geopandas and isinstance(value, geopandas.GeoSeries):
        return Layer(value.to_numpy(), crs=value.crs)
    if geopandas and isinstance(value, geopandas.GeoDataFrame):
        return convert_geodataframe(value)
    if networkx and isinstance(value, networkx.Graph):
        try:
            return convert_networkx_graph(value)
        except (KeyError, TypeError, ValueError, CRSError) as error:
            raise InputError(
                f"The graph needs numeric x and y on every node, and a valid crs, as in OSMnx ({error!r})."
            ) from error
    return None


def convert_geodataframe(table: "GeoDataFrame") -> Layer:
    if table.active_geometry_name not in table.columns:
        raise InputError("The GeoDataFrame has no active geometry column. Call set_geometry().")
    attributes = {
        str(name): normalize_column(
            column.to_numpy() if str(column.dtype).startswith("float") else column.to_numpy(object, na_value=None)
        )
        for name, column in table.items()
        if column.dtype != "geometry"
    }
    return Layer(table.geometry.to_numpy(), attributes, table.crs)


def convert_networkx_graph(graph: "NetworkxGraph") -> Layer:
    """Convert a graph whose nodes have `x` and `y`, and whose edges may have a `geometry`."""
    coordinates = {node: (float(data["x"]), float(data["y"])) for node, data in graph.nodes(data=True)}
    edges = list(graph.edges(data=True))
    rows = [data for _, _, data in edges]
    ends = np.reshape([(coordinates[u], coordinates[v]) for u, v, _ in edges], (-1, 2, 2))
    lines = _snap_lines_to_ends([row.get("geometry") or None for row in rows], ends)
    names = dict.fromkeys(name for row in rows for name in row if name not in _DERIVED_EDGE_ATTRIBUTES)
    attributes = {str(name): normalize_column([row.get(name) for row in rows]) for name in names}
    crs = graph.graph.get("crs")
    crs = None if str(crs).lower() in ("", "none", "pixels") else CRS.from_user_input(crs)
    return Layer(lines, attributes, crs, is_noded=True)


def _snap_lines_to_ends(geometries: list, ends: np.ndarray) -> np.ndarray:
    """Return lines from `ends[:, 0]` to `ends[:, 1]` through the inner vertices of `geometries` (WKT, lines or None).

    The nodes define the topology, and a geometry may be absent, rounded or reversed.
    """
    lines = np.array(geometries, object)
    is_wkt = np.array([isinstance(geometry, str) for geometry in geometries], bool)
    lines[is_wkt] = parse_wkt(lines[is_wkt])
    with np.errstate(all="ignore"):
        is_absent = shapely.get_num_points(lines) < 2
        lines[is_absent] = shapely.linestrings(ends[is_absent])
        first_points = shapely.get_coordinates(shapely.get_point(lines, 0))
        distances = np.linalg.norm(ends - first_points[:, None], axis=2)
        lines = np.where(distances[:, 0] > distances[:, 1], shapely.reverse(lines), lines)
        points, line_indices = shapely.get_coordinates(lines, return_index=True)
        points[np.diff(line_indices, prepend=-1) != 0] = ends[:, 0]
        points[np.diff(line_indices, append=-1) != 0] = ends[:, 1]
        return shapely.linestrings(points, indices=line_indices)
