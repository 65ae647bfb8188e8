"""Projection of two networks into one metric coordinate system."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.frame import WGS84, Frame, has_geodetic_crs
from visadj_plugin.geo.longitudes import create_local_projection
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.vector.layers import NO_FRAME, convert_layer_to_network, georeference_graph, read_network
from visadj_plugin.geo.vector.objects import convert_object_to_layer
from visadj_plugin.graph.core import Graph

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries
    from networkx import MultiGraph

type Roads = Graph | RoadNetwork | GeoDataFrame | GeoSeries | MultiGraph
_EARTH_DIAMETER_M = 12_742_000.0


@dataclass(frozen=True)
class ProjectedPair:
    """Two graphs in metres. If `is_geodetic`, the projection is stereographic, and therefore conformal."""

    truth: Graph
    proposal: Graph
    is_geodetic: bool

    def compute_scale(self, points: np.ndarray) -> np.ndarray:
        """Return the projection's scale factor [N] at `points` [N, 2]."""
        return 1 + self.is_geodetic * np.square(points / _EARTH_DIAMETER_M).sum(axis=1)


def load_network(source: Roads | PathLike, frame: Frame | None = None) -> RoadNetwork:
    """Read a road file in `frame`, or convert an object with `as_network`."""
    return read_network(source, frame=frame) if isinstance(source, str | os.PathLike) else as_network(source)


def as_network(roads: object) -> RoadNetwork:
    """Convert a Graph, a GeoDataFrame or GeoSeries of lines, or an OSMnx graph to a network."""
    if isinstance(roads, RoadNetwork):
        return roads
    if isinstance(roads, Graph):
        return RoadNetwork(roads, NO_FRAME)
    if (layer := convert_object_to_layer(roads)) is None:
        raise InputError(
            f"Expected a Graph, RoadNetwork, GeoDataFrame or OSMnx graph, got {type(roads).__name__}. "
            "Read a file with read_network, or score files with score_files."
        )
    return convert_layer_to_network(layer, type(roads).__name__)


def align_coordinate_systems(
    truth: Roads, proposal: Roads, *, names: tuple[str, str] = ("truth", "proposal")
) -> tuple[RoadNetwork, RoadNetwork]:
    """Return `truth` and `proposal` as networks that either both have a geodetic CRS or both have none.

    A network in pixel coordinates with no raster grid takes the grid of the other network.
    `names` are the parameter names for error messages.
    """
    truth, proposal = as_network(truth), as_network(proposal)
    truth = _inherit_frame(truth, proposal, names[0])
    proposal = _inherit_frame(proposal, truth, names[1])
    if has_geodetic_crs(truth.frame.crs) != has_geodetic_crs(proposal.frame.crs):
        with_crs, without_crs = names if has_geodetic_crs(truth.frame.crs) else names[::-1]
        raise InputError(
            f"{with_crs} has a geodetic CRS, but {without_crs} is in pixel coordinates or has no CRS. "
            f"Set image (--image) to the georeferenced raster, or assign a CRS to {without_crs}."
        )
    return truth, proposal


def _inherit_frame(network: RoadNetwork, other: RoadNetwork, name: str) -> RoadNetwork:
    if not len(network.graph.edges) and not network.frame.width:
        return RoadNetwork(network.graph, other.frame)
    if network.frame == NO_FRAME and other.frame.crs is None and not other.frame.transform.is_identity:
        return replace(network, frame=replace(NO_FRAME, unit=other.frame.unit))  # Both are in map coordinates.
    if network.frame == NO_FRAME and (other.frame.width or other.frame.crs is None):
        return georeference_graph(network.graph, name, other.frame)
    return network


def project_to_lonlat(network: RoadNetwork) -> Graph:
    graph = network.graph.transform_nodes(lambda points: network.frame.to_map(points, WGS84))
    if not np.isfinite(graph.nodes).all():
        raise InputError(
            f"The network has coordinates outside the domain of its CRS ({network.frame.crs}). Check the CRS."
        )
    return graph


def project_to_local_crs(truth: Roads, proposal: Roads) -> ProjectedPair:
    """Project both networks to metres, on a plane that is tangent at the centre of `truth`."""
    networks = truth, proposal = align_coordinate_systems(truth, proposal)
    if not has_geodetic_crs(truth.frame.crs):
        unit = truth.frame.unit if truth.frame.unit != 1 else proposal.frame.unit
        graphs = [network.graph.transform_nodes(network.frame.to_map) for network in networks]
        graphs = [graph.transform_nodes(lambda points: points * unit) for graph in graphs]
        return ProjectedPair(graphs[0], graphs[1], False)
    graphs = [project_to_lonlat(network) for network in networks]
    projection = create_local_projection(graphs[0].nodes if len(graphs[0].nodes) else graphs[1].nodes)
    graphs = [graph.transform_nodes(lambda points: np.column_stack(projection(*points.T))) for graph in graphs]
    return ProjectedPair(graphs[0], graphs[1], True)
