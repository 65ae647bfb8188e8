"""A network as a table with one row per road between two junctions or endpoints."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from pyproj import CRS

from visadj_plugin.geo.columns import find_nulls, make_unique_names, parse_numbers, to_python_values
from visadj_plugin.geo.frame import WGS84, Frame, has_geodetic_crs
from visadj_plugin.geo.highways import CLASS_HIGHWAYS, UNKNOWN_HIGHWAY, estimate_speeds
from visadj_plugin.graph.chains import Chains, build_adjacency, find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.groups import argmin_by_group, average_by_group
from visadj_plugin.graph.simplify import label_components

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

# Edge attributes with these names are stale copies of computed fields, or are averaged along each road.
_COMPUTED_FIELDS = ("u", "v", "length_m", "component", "travel_time_s", "width_m")
# The values of OpenStreetMap, of boolean and numeric columns, and of Geofabrik's Shapefiles (F, T).
_ONEWAY_DIRECTIONS = {
    **dict.fromkeys(("yes", "true", "True", "1", "1.0", "F"), 1),
    **dict.fromkeys(("-1", "-1.0", "reverse", "T"), -1),
}
_RESERVED_FIELDS = ("fid", "geom", "geometry")


@dataclass(frozen=True)
class RoadTable:
    """Road i has the vertices `points[offsets[i]:offsets[i + 1]]`, and row i of each array in `columns`.

    `node_indices` identifies the graph node of each vertex, and is equal for vertices that roads share.
    """

    points: np.ndarray
    offsets: np.ndarray
    node_indices: np.ndarray
    columns: dict[str, np.ndarray]
    crs: CRS | None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def u(self) -> np.ndarray:
        """The index of the junction at the start of each road."""
        return self.columns["u"]

    @property
    def v(self) -> np.ndarray:
        """The index of the junction at the end of each road."""
        return self.columns["v"]

    @property
    def length_m(self) -> np.ndarray:
        return self.columns["length_m"]

    @property
    def confidence(self) -> np.ndarray:
        return self.columns["confidence"]

    def get_junctions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates [J, 2] and degrees [J] of the junctions and endpoints."""
        degrees = np.bincount(np.concatenate([self.u, self.v]))
        coordinates = np.empty((len(degrees), 2))
        coordinates[self.u], coordinates[self.v] = self.points[self.offsets[:-1]], self.points[self.offsets[1:] - 1]
        return coordinates, degrees

    def to_linestrings(self) -> np.ndarray:
        """Return one shapely LineString per road."""
        import shapely

        return shapely.linestrings(self.points, indices=np.repeat(np.arange(len(self)), np.diff(self.offsets)))

    def iter_attributes(self, batch_size: int = 10_000) -> Iterator[dict[str, Any]]:
        """Yield the fields of each road as Python objects, with None for null. Batches limit the memory use."""
        for start in range(0, len(self), batch_size):
            columns = [to_python_values(column[start : start + batch_size]) for column in self.columns.values()]
            for values in zip(*columns, strict=True):
                yield dict(zip(self.columns, values, strict=True))

    def iter_slices(self) -> Iterator[slice]:
        """Yield the range of each road in `points` and `node_indices`."""
        return (slice(start, end) for start, end in pairwise(self.offsets.tolist()))

    def to_geodataframe(self) -> "GeoDataFrame":
        from geopandas import GeoDataFrame

        return GeoDataFrame(self.columns, geometry=self.to_linestrings(), crs=self.crs)


def compute_road_confidence(chains: Chains, confidence: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the length-weighted mean of the edge confidences of each chain."""
    return average_by_group(chains.of_edge, confidence, lengths + 1e-12)


def list_roads(
    graph: Graph, frame: Frame, *, lonlat: bool = False, speeds: Mapping[str, float] | None = None
) -> RoadTable:
    """Return the roads in the frame's CRS, or in WGS 84 if `lonlat`. Without a geodetic CRS, `crs` is None.

    Every one-dimensional edge attribute becomes a column, and a road ends where one of them changes.
    `speeds` overrides the default speeds and a `speed_kph` attribute.
    """
    graph = graph.drop_duplicate_edges()
    fields = {
        name: values
        for name, values in graph.edge_attributes.items()
        if values.ndim == 1 and name not in _COMPUTED_FIELDS
    }
    chains = _find_uniform_chains(graph, fields) if fields else find_chains(graph)
    first_edges = argmin_by_group(chains.of_edge)
    fields = {name: values[first_edges] for name, values in fields.items()}

    edge_lengths = frame.measure_distance(graph.nodes[graph.edges[:, 0]], graph.nodes[graph.edges[:, 1]])
    lengths = chains.sum_edge_values(edge_lengths)
    ends = np.unique(chains.ends.ravel(), return_inverse=True)[1].reshape(-1, 2)
    highways = _assign_highways(graph, chains, edge_lengths, fields.pop("highway", None))
    speeds_kph = estimate_speeds(highways, speeds)
    if "speed_kph" in fields:
        stored_speeds = parse_numbers(fields.pop("speed_kph"))
        speeds_kph = np.where((stored_speeds > 0) & (speeds is None), stored_speeds, speeds_kph)
    columns = {
        "u": ends[:, 0].copy(),
        "v": ends[:, 1].copy(),
        "length_m": lengths.round(3),
        "confidence": compute_road_confidence(chains, graph.confidence, edge_lengths).round(4),
        "component": _rank_components(ends, lengths),
        "highway": highways,
        "speed_kph": speeds_kph,
        "travel_time_s": (lengths * 3.6 / speeds_kph).round(3),
    }
    if "width_m" in graph.edge_attributes:
        widths = parse_numbers(graph.edge_attributes["width_m"])
        columns["width_m"] = average_by_group(chains.of_edge, widths, edge_lengths + 1e-12).round(2)
    columns.update(zip(make_unique_names(fields, (*columns, *_RESERVED_FIELDS)), fields.values(), strict=True))

    crs = None if not has_geodetic_crs(frame.crs) else WGS84 if lonlat else frame.crs
    # Each node is converted once, so roads that share a junction have identical coordinates there.
    nodes = frame.to_map(graph.nodes, crs)
    if lonlat and crs is not None:
        nodes[:, 0] -= 360 * np.round(nodes[:, 0] / 360)
        nodes = nodes.round(8)  # About 1 mm.
    return RoadTable(nodes[chains.nodes], chains.offsets, chains.nodes, columns, crs)


def _find_uniform_chains(graph: Graph, fields: dict[str, np.ndarray]) -> Chains:
    """Return chains along which all `fields` are constant, and which follow the direction of one-way edges."""
    starts, _, incident_edges = build_adjacency(graph)
    nodes = np.flatnonzero(graph.degrees == 2)
    first, second = incident_edges[starts[nodes]], incident_edges[starts[nodes] + 1]
    is_split = np.zeros(len(nodes), bool)
    for values in fields.values():
        is_null = find_nulls(values)
        is_split |= (values[first] != values[second]) & ~(is_null[first] & is_null[second])
    if "oneway" in fields:
        is_opposed = (graph.edges[first, 0] == nodes) == (graph.edges[second, 0] == nodes)
        is_split |= is_opposed & (parse_oneway(fields["oneway"])[first] != 0)

    # Attaching the second edge to a copy of the node ends both chains there.
    nodes, second = nodes[is_split], second[is_split]
    source_nodes = np.concatenate([np.arange(len(graph.nodes)), nodes])
    edges = graph.edges.copy()
    edges[second, (edges[second, 1] == nodes).astype(int)] = len(graph.nodes) + np.arange(len(nodes))
    chains = find_chains(Graph(graph.nodes[source_nodes], edges))

    # Reverse each chain whose first segment runs against its edge.
    first_segments = chains.nodes[chains.offsets[:-1, None] + (0, 1)]
    is_forward = np.zeros(len(chains), bool)
    is_forward[chains.of_edge[(edges == first_segments[chains.of_edge]).all(axis=1)]] = True
    order, chain_indices = np.arange(len(chains.nodes)), chains.of_vertex
    reversed_order = chains.offsets[chain_indices] + chains.offsets[chain_indices + 1] - 1 - order
    order = np.where(is_forward[chain_indices], order, reversed_order)
    return Chains(source_nodes[chains.nodes[order]], chains.offsets, chains.of_edge)


def parse_oneway(values: np.ndarray) -> np.ndarray:
    """Return 1 for one-way along the line, -1 for one-way against it, and 0 for two-way."""
    return np.array([_ONEWAY_DIRECTIONS.get(str(value), 0) for value in values.tolist()], np.int8)


def _assign_highways(
    graph: Graph, chains: Chains, edge_lengths: np.ndarray, stored_highways: np.ndarray | None
) -> np.ndarray:
    """Return each road's stored `highway` value, else its most probable class by length, else "road"."""
    highways = np.full(len(chains), UNKNOWN_HIGHWAY, object)
    probabilities = graph.edge_attributes.get("class_probabilities")
    if probabilities is not None and probabilities.ndim == 2:
        means = average_by_group(chains.of_edge, probabilities, edge_lengths + 1e-12)
        is_predicted = means.sum(axis=1) > 0
        highways[is_predicted] = np.array(CLASS_HIGHWAYS, object)[means[is_predicted].argmax(axis=1)]
    if stored_highways is not None:
        is_stored = ~find_nulls(stored_highways)
        highways[is_stored] = [str(value) for value in stored_highways[is_stored].tolist()]
    return highways


def _rank_components(ends: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the connected component of each road, numbered by descending total length."""
    junction_graph = Graph(np.zeros((ends.max(initial=-1) + 1, 2)), ends)
    components = label_components(junction_graph)[ends[:, 0]]
    order = np.argsort(-np.bincount(components, lengths), kind="stable")
    return np.argsort(order)[components]
