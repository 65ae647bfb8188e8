"""OpenStreetMap XML and PBF files."""

import itertools
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np
import shapely

from visadj_plugin.geo.columns import format_xml_text, normalize_column
from visadj_plugin.geo.frame import WGS84
from visadj_plugin.geo.highways import DRIVABLE_HIGHWAYS
from visadj_plugin.geo.roads import RoadTable, parse_oneway
from visadj_plugin.geo.vector.layer import Layer

# An extract has thousands of distinct keys, so only these become attributes.
_READ_TAGS = (
    *("highway", "name", "ref", "oneway", "junction", "bridge", "tunnel", "layer", "lanes", "maxspeed", "width"),
    *("surface", "access", "service", "tracktype", "confidence", "speed_kph", "width_m", "status"),
)
_UNWRITTEN_FIELDS = ("u", "v", "osm_id", "osmid")
# Limits of the OpenStreetMap API.
_MAX_WAY_NODE_COUNT = 2000
_MAX_TAG_LENGTH = 255


def read_osm(path: Path, layer_name: str | None, dimension: int) -> Layer:
    """Read the drivable ways. A way is split where the file lacks one of its nodes, as at the edge of an extract."""
    import osmium

    file = osmium.io.File(str(path.absolute()), path.suffix.lower().lstrip("."))
    # Two passes, since Overpass lists the ways before their nodes.
    locations = osmium.NodeLocationsForWays(osmium.index.create_map("flex_mem"))
    locations.ignore_errors()
    with osmium.io.Reader(file, osmium.osm.NODE) as reader:
        osmium.apply(reader, locations)
    highway_filter = osmium.filter.TagFilter(*(("highway", value) for value in DRIVABLE_HIGHWAYS))
    rows: list[dict[str, Any]] = []
    vertices: list[tuple[int, int, int, int]] = []
    way: Any
    for way in osmium.FileProcessor(file, osmium.osm.WAY).with_filter(highway_filter).with_filter(locations):
        tags = dict(way.tags)
        if tags.get("area") != "yes" and not way.deleted:
            vertices += [(len(rows), node.ref, node.x, node.y) for node in way.nodes]
            rows.append({"osm_id": way.id} | {key: tags[key] for key in _READ_TAGS if key in tags})
    table = np.array(vertices, np.int64).reshape(-1, 4)
    way_indices, node_ids, points = table[:, 0], table[:, 1], table[:, 2:] / 1e7
    if (is_new := node_ids < 0).any():  # The location index ignores negative IDs, which editors give to new nodes.
        nodes: Any = osmium.FileProcessor(file, osmium.osm.NODE)
        new_points = {node.id: (node.location.x / 1e7, node.location.y / 1e7) for node in nodes if node.id < 0}
        points[is_new] = [new_points.get(node_id, (np.nan, np.nan)) for node_id in node_ids[is_new].tolist()]
    return _build_layer(rows, way_indices, node_ids, points)


def _build_layer(rows: list[dict], way_indices: np.ndarray, node_ids: np.ndarray, points: np.ndarray) -> Layer:
    """Return one line per run of at least two consecutive way nodes with valid locations."""
    is_valid = (np.abs(points) <= (180, 90)).all(axis=1)
    runs = way_indices + np.cumsum(~is_valid)
    is_kept = is_valid & (np.bincount(runs, is_valid)[runs] >= 2)
    if rows and not is_kept.any():
        raise ValueError("its ways have no node locations; include the nodes in the export")
    _, first_vertices, line_indices = np.unique(runs[is_kept], return_index=True, return_inverse=True)
    line_ways = way_indices[is_kept][first_vertices]
    names = dict.fromkeys(name for row in rows for name in row)
    attributes = {name: normalize_column([row.get(name) for row in rows])[line_ways] for name in names}
    lines = shapely.linestrings(points[is_kept], indices=line_indices)
    return Layer(lines, attributes, WGS84, is_noded=True, node_ids=node_ids[is_kept])


def write_osm(roads: RoadTable, path: Path) -> None:
    """Write roads in WGS 84 as new objects, with negative IDs and `upload="false"`, on which JOSM warns.

    It does not use libosmium's writer, which can abort the process after a failed write.
    """
    _, first_vertices, node_indices = np.unique(roads.node_indices, return_index=True, return_inverse=True)
    node_ids = -1 - node_indices
    directions = parse_oneway(roads.columns.get("oneway", np.zeros(len(roads)))).tolist()
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n')
        file.write('<osm version="0.6" generator="visadj-road" upload="false">\n')
        for index, (lon, lat) in enumerate(roads.points[first_vertices].tolist()):
            file.write(f'<node id="{-1 - index}" lat="{lat:.7f}" lon="{lon:.7f}"/>\n')
        way_ids = itertools.count(-1, -1)
        for vertices, fields, direction in zip(roads.iter_slices(), roads.iter_attributes(), directions, strict=True):
            tags = _format_tags(fields | {"oneway": {1: "yes", 0: None, -1: "-1"}[direction]})
            references = [f'<nd ref="{node_id}"/>\n' for node_id in node_ids[vertices].tolist()]
            for start in range(0, len(references) - 1, _MAX_WAY_NODE_COUNT - 1):
                nodes = "".join(references[start : start + _MAX_WAY_NODE_COUNT])
                file.write(f'<way id="{next(way_ids)}">\n{nodes}{tags}</way>\n')
        file.write("</osm>\n")


def _format_tags(attributes: dict[str, Any]) -> str:
    tags = {
        format_xml_text(name): "yes" if value is True else format_xml_text(value)[:_MAX_TAG_LENGTH]
        for name, value in attributes.items()
        if name not in _UNWRITTEN_FIELDS and value is not None and value is not False
    }
    return "".join(f"<tag k={quoteattr(key)} v={quoteattr(value)}/>\n" for key, value in tags.items())
