import subprocess
from xml.etree import ElementTree

import networkx
import numpy as np
import osmium
import osmnx
import pytest
from affine import Affine
from pyproj import CRS

from tests.common import DEGENERATE
from visadj_plugin import InputError, RoadNetwork, read_network
from visadj_plugin.geo.frame import Frame
from visadj_plugin.graph.simplify import densify_graph

UTM = Frame(200, 200, Affine(1, 0, 500_000, 0, -1, 4_000_000), CRS(32611))
# Nodes 2 and 5 have the same location: a bridge over a street.
LOCATIONS = {1: (0, 1), 2: (1, 1), 3: (2, 1), 4: (1, 0), 5: (1, 1), 6: (1, 2), 7: (3, 1), 8: (4, 1)}
WAYS = [
    ([1, 2, 3], {"highway": "residential", "name": "Main Street"}),
    ([4, 5, 6], {"highway": "primary", "bridge": "yes"}),
    ([3, 99, 7, 8], {"highway": "track"}),  # Node 99 is outside the extract.
    ([1, 4], {"highway": "footway"}),
    ([1, 6, 3, 1], {"highway": "service", "area": "yes"}),
]


def write_extract(path, sign=1, ways_first=False):
    nodes = [f'<node id="{sign * id}" lon="{x / 1000}" lat="{y / 1000}"/>' for id, (x, y) in LOCATIONS.items()]
    ways = [
        f'<way id="{sign * id}">'
        + "".join(f'<nd ref="{sign * reference}"/>' for reference in references)
        + "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items())
        + "</way>"
        for id, (references, tags) in enumerate(WAYS, 1)
    ]
    path.write_text(f'<osm version="0.6">{"".join(ways + nodes[::-1] if ways_first else nodes + ways)}</osm>')
    return path


@pytest.mark.parametrize("variant", ["xml", "pbf", "negative IDs", "ways first"])
def test_read_network_osm_keeps_drivable_ways_and_node_topology(tmp_path, variant):
    path = write_extract(tmp_path / "a.osm", -1 if variant == "negative IDs" else 1, variant == "ways first")
    if variant == "pbf":
        with osmium.SimpleWriter(tmp_path / "a.osm.pbf") as writer:
            for entity in osmium.FileProcessor(path):
                writer.add(entity)
        path = tmp_path / "a.osm.pbf"
    table = read_network(path).to_geodataframe().set_index("highway")
    assert table.length_m.round().to_dict() == {"residential": 223, "primary": 221, "track": 111}
    assert table.component.nunique() == 3
    assert (table.name["residential"], table.bridge["primary"]) == ("Main Street", "yes")


def test_read_network_osm_without_nodes_raises_input_error(tmp_path):
    (tmp_path / "a.osm").write_text(
        '<osm version="0.6"><way id="1"><nd ref="1"/><nd ref="2"/><tag k="highway" v="road"/></way></osm>'
    )
    with pytest.raises(InputError, match="no node locations"):
        read_network(tmp_path / "a.osm")


def test_save_osm_writes_new_objects_with_shared_nodes(tmp_path):
    path = RoadNetwork(DEGENERATE["crossroads"], UTM).save(tmp_path / "new.osm")
    root = ElementTree.parse(path).getroot()
    assert root.get("upload") == "false"
    assert [len(root.findall(tag)) for tag in ("node", "way")] == [5, 4]
    assert all(int(element.get("id")) < 0 and element.get("version") is None for element in root)
    tags = {tag.get("k"): tag.get("v") for tag in root.find("way").iter("tag")}
    assert (tags["highway"], tags["component"], tags["speed_kph"]) == ("road", "0", "30.0")
    assert float(tags["travel_time_s"]) == pytest.approx(10.8, abs=0.01)
    graph = osmnx.graph_from_xml(path, retain_all=True)
    assert len(graph.edges) == 8 and networkx.is_strongly_connected(graph)


def test_save_osm_splits_long_ways_and_passes_osmium_reference_check(tmp_path, program):
    path = RoadNetwork(densify_graph(DEGENERATE["one edge"], 0.08), UTM).save(tmp_path / "new.osm")
    assert max(len(way.findall("nd")) for way in ElementTree.parse(path).iter("way")) == 2000
    assert np.count_nonzero(read_network(path).graph.degrees == 1) == 2
    subprocess.run([program("osmium"), "check-refs", path], check=True, capture_output=True)
