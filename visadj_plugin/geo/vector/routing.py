"""Conversion to the graph model of OSMnx: longitude and latitude, with one edge per road and direction."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from visadj_plugin.geo.columns import format_xml_text, to_uniform_type
from visadj_plugin.geo.roads import RoadTable, parse_oneway

if TYPE_CHECKING:
    from networkx import MultiDiGraph

_GRAPHML_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}


def to_networkx(roads: RoadTable) -> "MultiDiGraph":
    import networkx
    import shapely

    lines = roads.to_linestrings()
    geometries = lines, shapely.reverse(lines)
    graph = networkx.MultiDiGraph(**_get_graph_attributes(roads))
    graph.add_nodes_from(_iter_nodes(roads))
    graph.add_edges_from(
        (u, v, key, attributes | {"reversed": is_reversed, "geometry": geometries[is_reversed][index]})
        for index, (attributes, edges) in enumerate(_iter_roads(_convert_to_osmnx_columns(roads)))
        for u, v, key, is_reversed in edges
    )
    return graph


def write_graphml(roads: RoadTable, path: Path, *, typed: bool) -> None:
    """Stream GraphML. NetworkX's writer holds the whole document in memory, and XMLGenerator is several times slower.

    `networkx.read_graphml` needs `typed` attributes for routing, but `osmnx.load_graphml` accepts only strings.
    """
    from xml.sax.saxutils import escape, quoteattr  # Slow to import.

    import shapely

    roads = _convert_to_osmnx_columns(roads)
    edge_types = {name: _GRAPHML_TYPES.get(values.dtype.kind, "string") for name, values in roads.columns.items()}
    del edge_types["u"], edge_types["v"]
    key_types = {
        "graph": {"crs": "string", "simplified": "boolean"},
        "node": {"x": "double", "y": "double", "street_count": "long"},
        "edge": edge_types | {"oneway": "boolean", "reversed": "boolean", "geometry": "string"},
    }
    if not typed:
        key_types = {domain: dict.fromkeys(types, "string") for domain, types in key_types.items()}
    key_ids = {
        domain: {name: f"{domain[0]}{index}" for index, name in enumerate(types)} for domain, types in key_types.items()
    }
    formatters: dict[type, Callable[[Any], str]] = {
        str: lru_cache(maxsize=1024)(lambda text: escape(format_xml_text(text))),
        bool: (lambda value: str(value).lower()) if typed else str,
    }

    def format_data(domain: str, values: dict[str, Any]) -> str:
        ids = key_ids[domain]
        return "".join(
            [
                f'<data key="{ids[name]}">{formatters.get(type(value), str)(value)}</data>'
                for name, value in values.items()
            ]
        )

    lines = roads.to_linestrings()
    wkt = shapely.to_wkt([lines, shapely.reverse(lines)], rounding_precision=-1).tolist()
    direction_data = [format_data("edge", {"reversed": is_reversed}) for is_reversed in (False, True)]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for domain, types in key_types.items():
            for name, value_type in types.items():
                declaration = f'attr.name={quoteattr(format_xml_text(name))} attr.type="{value_type}"'
                file.write(f'<key id="{key_ids[domain][name]}" for="{domain}" {declaration}/>\n')
        file.write(f'<graph edgedefault="directed">{format_data("graph", _get_graph_attributes(roads))}\n')
        for node, values in _iter_nodes(roads):
            file.write(f'<node id="{node}">{format_data("node", values)}</node>\n')
        for index, (attributes, edges) in enumerate(_iter_roads(roads)):
            road_data = format_data("edge", attributes)
            for u, v, key, is_reversed in edges:
                file.write(f'<edge source="{u}" target="{v}" id="{key}">{road_data}{direction_data[is_reversed]}')
                file.write(f'<data key="{key_ids["edge"]["geometry"]}">{wkt[is_reversed][index]}</data></edge>\n')
        file.write("</graph>\n</graphml>\n")


def _convert_to_osmnx_columns(roads: RoadTable) -> RoadTable:
    """Add the attributes that OSMnx expects. `oneway` becomes 1, 0 or -1, as `parse_oneway` returns it."""
    columns = {name: to_uniform_type(values) for name, values in roads.columns.items()}
    columns["length"] = columns.pop("length_m")
    columns["travel_time"] = columns["travel_time_s"]
    columns.pop("reversed", None)
    columns["osmid"] = np.arange(len(roads))
    columns["oneway"] = parse_oneway(columns.get("oneway", np.zeros(len(roads))))
    return RoadTable(roads.points, roads.offsets, roads.node_indices, columns, roads.crs)


def _get_graph_attributes(roads: RoadTable) -> dict[str, Any]:
    return {"simplified": True} if roads.crs is None else {"crs": "epsg:4326", "simplified": True}


def _iter_nodes(roads: RoadTable) -> Iterator[tuple[int, dict[str, Any]]]:
    coordinates, degrees = roads.get_junctions()
    for node, ((x, y), degree) in enumerate(zip(coordinates.tolist(), degrees.tolist(), strict=True)):
        yield node, {"x": x, "y": y, "street_count": degree}


def _iter_roads(roads: RoadTable) -> Iterator[tuple[dict[str, Any], list[tuple[int, int, int, bool]]]]:
    """Yield the non-null attributes of each road, and (u, v, key, is_reversed) of each permitted direction."""
    edge_counts: Counter[tuple[int, int]] = Counter()
    for fields in roads.iter_attributes():
        u, v, direction = fields.pop("u"), fields.pop("v"), fields["oneway"]
        fields["oneway"] = direction != 0
        edges = []
        for pair, sign in (((u, v), 1), ((v, u), -1)):
            if direction != -sign:
                edges.append((*pair, edge_counts[pair], sign < 0))
                edge_counts[pair] += 1
        yield {name: value for name, value in fields.items() if value is not None}, edges
