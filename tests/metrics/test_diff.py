import json

import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine
from pyproj import CRS

from tests.common import DEGENERATE
from tests.metrics.towns import generate_degenerate_graph, generate_town
from visadj_plugin import Graph, InputError, RoadNetwork, diff, read_network
from visadj_plugin.geo.frame import Frame
from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.simplify import label_components

FRAME = Frame(1000, 1000, Affine(1, 0, 500_000, 0, 1, 5_000_000), CRS(32632))
MAIN_ROAD, CROSS_ROAD = [(0, 500), (1000, 500)], [(900, 0), (900, 1000)]


def make_layer(lines, shift=(0, 0), **columns):
    geometries = [shapely.LineString(FRAME.to_map(np.array(line, float) + shift)) for line in lines]
    return geopandas.GeoDataFrame(columns, geometry=geometries, crs=FRAME.crs)


def assert_lengths(result, new=0.0, missing=0.0, matched=0.0):
    assert [result.new_km, result.missing_km, result.matched_km] == pytest.approx([new, missing, matched], abs=0.008)


@pytest.mark.parametrize("seed", range(3))
def test_diff_with_removed_roads_and_offset_finds_them(seed):
    streets = make_layer(generate_town(seed, side=12).segments)
    is_removed = np.random.default_rng(seed + 10).random(len(streets)) < 0.1
    reference = streets[~is_removed].translate(2.4, -1.8).to_crs(4326)
    result = diff(reference, streets)
    new = result.select_status("new").to_geodataframe().to_crs(streets.crs).union_all()
    removed = streets[is_removed].union_all()
    assert new.intersection(removed.buffer(2)).length > 0.95 * max(new.length, removed.length)
    assert result.missing_km == 0
    assert diff(streets, reference).missing_km == pytest.approx(removed.length / 1000, rel=0.1)


@pytest.mark.parametrize("angle", [90, 45, 15])
@pytest.mark.parametrize("shift", [(0, 0), (2, 3), (-2, -3)])
def test_diff_keeps_side_street_whole_and_snaps_it(angle, shift):
    end = (300 + 200 * np.cos(np.radians(angle)), 500 + 200 * np.sin(np.radians(angle)))
    result = diff(make_layer([MAIN_ROAD, CROSS_ROAD]), make_layer([MAIN_ROAD, CROSS_ROAD, [(300, 500), end]], shift))
    assert_lengths(result, new=0.2, matched=2)
    assert len(result.select_status("new").to_geodataframe()) == 1
    assert (result.network.graph.degrees == 3).sum() == 1


@pytest.mark.parametrize("half_width", [4, 8])
def test_diff_matches_divided_road_with_its_center_line(half_width):
    carriageways = [[(0, 500 + offset), (1000, 500 + offset)] for offset in (-half_width, half_width)]
    crossover = [(400, 500 - half_width), (400, 500 + half_width)]
    assert_lengths(diff(make_layer([MAIN_ROAD]), make_layer([*carriageways, crossover], (0, 3))), matched=1)
    assert_lengths(diff(make_layer(carriageways), RoadNetwork(Graph(MAIN_ROAD, [(0, 1)]), FRAME)), matched=2)


def test_diff_reports_parallel_road_beside_matched_road_as_new():
    service_road = [(200, 508), (500, 508)]
    assert_lengths(diff(make_layer([MAIN_ROAD]), make_layer([MAIN_ROAD, service_road], (0, 2))), new=0.3, matched=1)


def test_diff_connects_extension_to_end_of_mapped_road():
    result = diff(make_layer([[(0, 500), (600, 500)]]), make_layer([MAIN_ROAD], (0, 3)))
    assert_lengths(result, new=0.4, matched=0.6)
    assert label_components(result.network.graph).max() == 0


def test_diff_beyond_tolerance_reports_new_and_missing():
    roads = RoadNetwork(Graph([(0, 508), (1000, 508)], [(0, 1)]), FRAME)
    assert_lengths(diff(make_layer([MAIN_ROAD]), roads, tolerance=5), new=1, missing=1)
    assert_lengths(diff(make_layer([MAIN_ROAD]), roads), matched=1)


def test_diff_reports_missing_roads_only_in_imaged_area():
    reference = make_layer([[(-3000, 500), (4000, 500)], [(200, -3000), (200, 4000)], [(5000, 0), (5000, 900)]])
    roads = make_layer([MAIN_ROAD, CROSS_ROAD])
    assert_lengths(diff(reference, roads), new=1, missing=1, matched=1)
    aoi = geopandas.GeoSeries([shapely.box(500_000, 5_000_300, 500_500, 5_000_700)], crs=FRAME.crs)
    assert_lengths(diff(reference, roads, aoi=aoi), missing=0.4, matched=0.5)
    assert_lengths(diff(reference, RoadNetwork(Graph(), FRAME)), missing=2)
    with pytest.raises(InputError, match="aoi"):
        diff(reference, roads.iloc[:0])


def test_diff_accepts_osmnx_graph():
    network = RoadNetwork(generate_town(0), FRAME)
    assert_lengths(diff(network.to_networkx(), network), matched=network.graph.lengths.sum() / 1000)


@pytest.mark.parametrize("graph", [*DEGENERATE.values(), *map(generate_degenerate_graph, range(10))])
def test_diff_of_degenerate_graph_partitions_its_length(graph):
    network, empty = (RoadNetwork(item, Frame(300, 300)) for item in (graph, Graph()))
    length_km = graph.drop_duplicate_edges().lengths.sum() / 1000
    assert_lengths(diff(network, network), matched=length_km)
    assert_lengths(diff(empty, network), new=length_km)
    assert_lengths(diff(network, empty), missing=length_km)


def test_diff_command_keeps_reference_attributes_and_guards_inputs(visadj, tmp_path):
    reference, roads = tmp_path / "map.gpkg", tmp_path / "roads.geojson"
    columns = {"name": ["Main", "Lane"], "osm_id": [2**53 + 1, 7], "status": ["open", "planned"]}
    make_layer([MAIN_ROAD, [(100, 500), (100, 800)]], **columns).to_file(reference)
    make_layer([MAIN_ROAD, [(300, 500), (300, 900)]], (1, 2), confidence=[1, 0.7]).to_crs(4326).to_file(roads)
    lengths = json.loads(visadj("diff", reference, roads, "-o", tmp_path / "diff.gpkg", "--json").stdout)
    assert lengths == pytest.approx({"new_km": 0.4, "missing_km": 0.3, "matched_km": 1}, abs=0.008)
    table = geopandas.read_file(tmp_path / "diff.gpkg").set_index("status")
    assert set(table.loc["matched", "name"]) == {"Main"}
    assert (table.loc["missing", "status_1"], table.loc["new", "confidence"]) == ("planned", 0.7)
    assert set(geopandas.read_file(tmp_path / "diff.gpkg", where="status = 'matched'").osm_id) == {2**53 + 1}

    assert visadj("diff", reference, roads, "-o", tmp_path / "new.osm").exit_code == 0
    assert read_network(tmp_path / "new.osm").format_summary() == "1 road, 0.40 km"
    content = reference.read_bytes()
    assert visadj("diff", reference, roads, "-o", reference, "--overwrite").exit_code == 2
    assert visadj("diff", reference, roads, "-o", tmp_path / "x.gpkg", "--tolerance", "nan").exit_code == 2
    assert reference.read_bytes() == content


@pytest.mark.parametrize("suffix", [".html", ".png"])
def test_diff_across_antimeridian_matches_lines_in_two_crs(visadj, tmp_path, suffix):
    frame = Frame(1000, 1000, Affine(1, 0, 819_300, 0, -1, 8_140_500), CRS(32760))  # Centered on 180 degrees.
    roads = RoadNetwork(build_graph_from_lines([MAIN_ROAD, CROSS_ROAD]), frame).save(tmp_path / "roads.geojson")
    lines = [MAIN_ROAD, [(100, 500), (100, 800)]]
    reference = RoadNetwork(build_graph_from_lines(lines), frame).save(tmp_path / "map.gpkg")
    assert np.ptp(geopandas.read_file(roads).total_bounds[::2]) > 359
    assert_lengths(diff(roads, reference), new=0.3, missing=0.3, matched=1)
    outputs = "-o", tmp_path / "diff.geojson", "--report", tmp_path / f"diff{suffix}"
    lengths = json.loads(visadj("diff", reference, roads, *outputs, "--json").stdout)
    assert lengths == pytest.approx({"new_km": 1, "missing_km": 0.3, "matched_km": 1}, abs=0.008)


def test_diff_command_without_differences_writes_empty_osm_file(visadj, tmp_path):
    make_layer([MAIN_ROAD]).to_file(path := tmp_path / "roads.gpkg")
    assert visadj("diff", path, path, "-o", tmp_path / "new.osm").exit_code == 0
    assert "<way" not in (tmp_path / "new.osm").read_text()


def test_diff_of_distant_networks_reports_all_roads_as_new():
    assert_lengths(diff(make_layer([MAIN_ROAD], (90_000, 0)), make_layer([MAIN_ROAD, CROSS_ROAD])), new=2)


@pytest.mark.parametrize("crs", [4326, 3857])
@pytest.mark.parametrize(("west", "east", "fraction"), [(179.9, 180, 0.25), (-180, -179.9, 0.75), (179.9, -179.9, 1)])
def test_diff_across_antimeridian_is_clipped_to_aoi_on_either_side(crs, west, east, fraction):
    road = geopandas.GeoSeries([shapely.LineString([(179.999, 0), (-179.997, 0)])], crs=4326).to_crs(crs)
    assert_lengths(diff(road, road, aoi=(west, -1, east, 1)), matched=0.445 * fraction)


@pytest.mark.parametrize("crs", [4326, 3857])
def test_diff_of_roads_east_of_antimeridian_joins_reference_that_crosses_it(crs):
    lines = [
        [(179.999, 0), (-179.997, 0)],
        [(-179.9995, 0), (-179.998, 0), (-179.997, 0)],
        [(-179.998, 0), (-179.998, 0.001)],
    ]
    layer = geopandas.GeoSeries(map(shapely.LineString, lines), crs=4326).to_crs(crs)
    result = diff(layer[:1], layer[1:], aoi=(179.9, -1, -179.9, 1))
    assert_lengths(result, new=0.111, missing=0.167, matched=0.278)
    assert label_components(result.network.graph).max() == 0
