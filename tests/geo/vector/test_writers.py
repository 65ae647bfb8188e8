import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import geopandas
import networkx
import numpy as np
import osmnx
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import CRS

from tests.common import DEGENERATE
from tests.disk import limit_file_size, read_directory_files
from visadj_plugin import InputError, RoadNetwork
from visadj_plugin.geo.columns import parse_numbers
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.projection import as_network
from visadj_plugin.geo.vector.layers import read_network
from visadj_plugin.geo.vector.writers import OUTPUT_SUFFIXES, check_network_output
from visadj_plugin.graph.core import Graph, build_graph_from_lines, concatenate_graphs
from visadj_plugin.graph.simplify import densify_graph

UTM = Frame(200, 200, Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000), CRS.from_epsg(32611))
CUSTOM = CRS("+proj=laea +lat_0=47.3 +lon_0=8.1 +x_0=1234 +ellps=GRS80 +units=us-ft")
FRAMES = {
    "utm": UTM,
    "lonlat": Frame(200, 200, Affine(1e-5, 0, 18.9, 0, -1e-5, 69.6), CRS.from_epsg(4326)),
    "no code": Frame(200, 200, Affine.translation(9e3, 7e3) @ Affine.rotation(30) @ Affine.scale(3), CUSTOM),
    "world file": Frame(200, 200, Affine(2, 0, 5000, 0, -2, 9000)),
    "plain": Frame(200, 200),
}
TOWN = concatenate_graphs([DEGENERATE[name] for name in ("ring", "two ways round", "lollipop")])
LAYER_SUFFIXES = [".geojson", ".gpkg", ".fgb", ".parquet", ".shp"]


def read_table(path):
    return geopandas.read_parquet(path) if path.suffix == ".parquet" else geopandas.read_file(path)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_save_round_trips_geometry_in_every_format(tmp_path, suffix, frame):
    if suffix == ".osm" and FRAMES[frame].crs is None:
        with pytest.raises(InputError, match="has no CRS"):
            RoadNetwork(TOWN, FRAMES[frame]).save(tmp_path / "roads.osm")
        return
    path = RoadNetwork(TOWN, FRAMES[frame]).save(tmp_path / f"roads{suffix}")
    loaded = read_network(path, frame=FRAMES[frame], join_lines=False).graph
    assert (len(loaded.nodes), len(loaded.edges)) == (len(TOWN.nodes), len(TOWN.edges))
    lines = [shapely.multilinestrings(graph.segments) for graph in (loaded, TOWN)]
    assert shapely.hausdorff_distance(*lines) < (0.02 if suffix == ".osm" else 0.01)


@pytest.mark.parametrize("name", DEGENERATE)
@pytest.mark.parametrize("suffix", LAYER_SUFFIXES)
def test_save_writes_one_feature_per_road_with_identical_junction_coordinates(tmp_path, suffix, name):
    graph = DEGENERATE[name].drop_duplicate_edges()
    table = read_table(RoadNetwork(densify_graph(graph, 9), UTM).save(tmp_path / f"roads{suffix}"))
    counts = {"empty": 0, "overpass": 2, "crossroads": 4, "lollipop": 2, "two ways round": 4}
    assert len(table) == counts.get(name, 1)
    assert table.crs.to_epsg() == (4326 if suffix == ".geojson" else 32611)
    junctions = {}
    for road in table.itertuples():
        assert junctions.setdefault(road.u, road.geometry.coords[0]) == road.geometry.coords[0]
        assert junctions.setdefault(road.v, road.geometry.coords[-1]) == road.geometry.coords[-1]
    if len(table):
        assert table.length_m.sum() == pytest.approx(graph.lengths.sum() * 0.5 / 0.9996, abs=0.01)


def test_to_geodataframe_returns_geodesic_length_and_length_weighted_confidence():
    at_60_north = Frame(200, 200, Affine(1, 0, 0, 0, -1, 8_399_738), CRS.from_epsg(3857))
    graph = Graph([(0, 0), (150, 0), (200, 0)], [(0, 1), (1, 2)], [1.0, 0.2])
    (road,) = RoadNetwork(graph, at_60_north).to_geodataframe().itertuples()
    assert road.length_m == pytest.approx(100, rel=0.005)
    assert road.confidence == 0.8


@pytest.mark.parametrize("suffix", LAYER_SUFFIXES[1:])
def test_save_preserves_custom_crs_and_absent_crs(tmp_path, suffix):
    network = RoadNetwork(TOWN, FRAMES["no code"])
    table = read_table(network.save(tmp_path / f"a{suffix}"))
    assert table.total_bounds == pytest.approx(network.to_geodataframe().total_bounds)
    assert table.to_crs(CUSTOM).total_bounds == pytest.approx(table.total_bounds, abs=1e-3)
    assert read_table(RoadNetwork(TOWN, FRAMES["plain"]).save(tmp_path / f"b{suffix}")).crs is None


def test_save_geojson_without_crs_declares_coordinate_space(tmp_path):
    def get_foreign_members(frame):
        document = json.loads(RoadNetwork(TOWN, FRAMES[frame]).save(tmp_path / f"{frame}.geojson").read_text())
        return {key: value for key, value in document.items() if key not in ("type", "features")}

    assert get_foreign_members("utm") == {}
    assert get_foreign_members("plain") == {"coordinate_space": "pixels"}
    assert get_foreign_members("world file") == {"coordinate_space": "map"}


def test_save_geojson_splits_lines_at_antimeridian(tmp_path):
    fiji = Frame(200, 200, Affine(1e-5, 0, 179.999, 0, -1e-5, -16.8), CRS.from_epsg(4326))
    table = read_table(RoadNetwork(DEGENERATE["one edge"], fiji).save(tmp_path / "roads.geojson"))
    west, east = table.geometry[0].geoms
    assert [x for x, _ in (*west.coords, *east.coords)] == [179.9991, 180, -180, -179.9991]


def test_save_graphml_is_routable_by_length_in_osmnx(tmp_path):
    network = RoadNetwork(DEGENERATE["two ways round"], UTM)
    loaded = osmnx.load_graphml(network.save(tmp_path / "roads.graphml"))
    assert networkx.utils.edges_equal(loaded.edges(keys=True), network.to_networkx().edges(keys=True))
    for graph in (loaded, network.to_networkx()):
        x, y = UTM.to_map(np.array([(0, 99), (200, 99)])).T
        west, east = osmnx.nearest_nodes(osmnx.project_graph(graph), x, y)
        for ends in ((west, east), (east, west)):
            route = osmnx.routing.route_to_gdf(graph, osmnx.shortest_path(graph, *ends, weight="length"))
            assert route["length"].sum() == pytest.approx(95, abs=0.1)
            assert shapely.line_merge(shapely.multilinestrings(route.geometry), directed=True).is_simple
        for u, _, line in graph.edges(data="geometry"):
            assert line.coords[0] == (graph.nodes[u]["x"], graph.nodes[u]["y"])


def test_save_geojson_and_pickle_does_not_import_pandas(tmp_path):
    script = (
        "import sys; from visadj_plugin import Graph, RoadNetwork\n"
        "from visadj_plugin.geo.frame import Frame\n"
        "roads = RoadNetwork(Graph([(0, 0), (1, 1)], [(0, 1)]), Frame(2, 2))\n"
        "roads.save(sys.argv[1] + '/a.geojson'); roads.save(sys.argv[1] + '/a.p')\n"
        "assert not {'pandas', 'pyogrio', 'networkx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_save_existing_file_requires_overwrite(tmp_path, suffix):
    path = RoadNetwork(TOWN, UTM).save(tmp_path / f"Straßen 1.5{suffix.upper()}")
    before, other = read_directory_files(tmp_path), RoadNetwork(DEGENERATE["one edge"], UTM)
    with pytest.raises(InputError, match=r"Straßen.*already exists.*--overwrite"):
        other.save(path)
    assert read_directory_files(tmp_path) == before
    other.save(path, overwrite=True)
    assert read_directory_files(tmp_path).keys() == before.keys()
    assert len(read_network(path).graph.edges) == 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_save_on_full_disk_preserves_existing_file(tmp_path, suffix):
    large = RoadNetwork(build_graph_from_lines([[(0, y), (200, y)] for y in range(200)]), UTM)
    size = max(map(len, read_directory_files(large.save(tmp_path / "large" / f"roads{suffix}").parent).values()))
    path = RoadNetwork(TOWN, UTM).save(tmp_path / "out" / f"roads{suffix}")
    before = read_directory_files(path.parent)
    for size_limit in (0, size // 2, size - 20):
        with pytest.raises(InputError, match=rf"roads\{suffix}: cannot be written"), limit_file_size(size_limit):
            large.save(path, overwrite=True)
        assert read_directory_files(path.parent) == before


def test_save_shapefile_removes_stale_sidecar_files(tmp_path):
    path = RoadNetwork(TOWN, UTM).save(tmp_path / "roads.shp")
    for name in ("roads.qix", "roads.qml"):
        (tmp_path / name).write_text("old")
    RoadNetwork(TOWN, FRAMES["plain"]).save(path, overwrite=True)
    assert {file.suffix for file in tmp_path.iterdir()} == {".shp", ".shx", ".dbf", ".cpg", ".qml"}
    assert pyogrio.read_info(path)["crs"] is None
    path.unlink()
    with pytest.raises(InputError, match=r"roads\.shx: already exists"):
        check_network_output(path)


def test_check_network_output_invalid_path_raises_input_error(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "directory.gpkg").mkdir()
    for name, cause in {
        "roads.kml": r"unsupported output extension.*\.geojson",
        "roads": "unsupported output extension",
        "directory.gpkg": "is a directory",
        "file/roads.gpkg": "cannot be written",
        "n" * 300 + ".shp": "cannot be written",
    }.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            check_network_output(tmp_path / name, UTM)
    with pytest.raises(InputError, match="no raster grid"):
        check_network_output(tmp_path / "roads.p", Frame(0, 0, crs=UTM.crs))


def create_project(path):
    for name in ("buildings", "Roads"):
        geopandas.GeoDataFrame({"label": [name]}, geometry=[shapely.Point(1, 2)], crs=4326).to_file(path, layer=name)
    return path


@pytest.mark.parametrize("directory", ["plain", "with!mark"])
def test_save_geopackage_replaces_one_layer_and_keeps_other_tables(tmp_path, directory):
    source = create_project(tmp_path / "project.gpkg")
    profile = {"width": 4, "height": 4, "count": 1, "dtype": "uint8", "crs": UTM.crs, "transform": UTM.transform}
    with rasterio.open(source, "w", "GPKG", **profile, raster_table="ortho", append_subdataset="YES") as dataset:
        dataset.write(np.full((1, 4, 4), 7, np.uint8))
    (tmp_path / directory).mkdir()
    path = source.rename(tmp_path / directory / source.name)
    network = RoadNetwork(TOWN, UTM)
    network.save(path, overwrite=True)
    network.save(f"{path}:second", overwrite=True)
    with pytest.raises(InputError, match="'ortho' contains tiles"):
        network.save(f"{path}:ortho", overwrite=True)
    assert len(read_network(f"{path}:second", join_lines=False).graph.edges) == len(TOWN.edges)
    path.rename(source)
    assert dict(pyogrio.list_layers(source)) == {"buildings": "Point", "Roads": "LineString", "second": "LineString"}
    assert geopandas.read_file(source, layer="buildings").label.tolist() == ["buildings"]
    with rasterio.open(source) as dataset:
        assert (dataset.read(1) == 7).all()


def test_save_geopackage_with_open_write_ahead_log_raises_input_error(tmp_path):
    path = create_project(tmp_path / "project.gpkg")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text); INSERT INTO notes VALUES (1)")
        with pytest.raises(InputError, match="open for editing"):
            RoadNetwork(TOWN, UTM).save(path, overwrite=True)
    RoadNetwork(TOWN, UTM).save(path, overwrite=True)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT * FROM notes").fetchall() == [(1,)]


@pytest.mark.parametrize("suffix", [*LAYER_SUFFIXES, ".graphml", ".nx.graphml", ".osm"])
def test_save_round_trips_routing_fields_and_text_attributes(tmp_path, suffix):
    name = '<Straße> & "x"\'s'
    attributes = {
        "class_probabilities": [(0, 0, 0.1, 0.9), (0.9, 0.1, 0, 0)],
        "width_m": [4.5, np.nan],
        "name": np.array([name, None], object),
        "lanes": np.array([2, None], object),
    }
    graph = Graph([(0, 0), (200, 0), (0, 50), (100, 50)], [(0, 1), (2, 3)], [0.5, 0.25], attributes)
    loaded = read_network(RoadNetwork(graph, UTM).save(tmp_path / f"roads{suffix}"))
    order = np.argsort(-loaded.graph.confidence)
    stored = {key: values[order] for key, values in loaded.graph.edge_attributes.items()}
    assert stored["highway"].tolist() == ["track", "secondary"]
    assert str(stored["lanes"][0]) == "2" and stored["lanes"][1] is None
    assert stored["name"].tolist() == [name, None]
    assert parse_numbers(stored["speed_kph"]).tolist() == [15, 50]
    assert parse_numbers(stored["width_m"]) == pytest.approx([4.5, np.nan], nan_ok=True)
    if suffix != ".osm":  # The OSM reader skips derived tags; test_osm.py checks them.
        assert parse_numbers(stored["component"]).tolist() == [0, 1]
        assert parse_numbers(stored["travel_time_s"]) == pytest.approx([24, 3.6], rel=1e-3)


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".fgb", ".parquet"])
def test_save_colliding_field_names_keeps_every_column(tmp_path, suffix):
    names = ["fid", "geometry", "HIGHWAY", "a_very_long_name_1", "a_very_long_name_2"]
    graph = Graph([(0, 0), (9, 0)], [(0, 1)], None, {name: [100 + index] for index, name in enumerate(names)})
    row = read_table(RoadNetwork(graph, UTM).save(tmp_path / f"roads{suffix}")).iloc[0]
    assert row.tolist()[-6:-1] == [100, 101, 102, 103, 104]


def test_save_graphml_is_routable_by_travel_time_in_osmnx_and_networkx(tmp_path):
    lines = [[(0, 99), (20, 99)], [(20, 99), (180, 99)], [(20, 99), (99, 20), (180, 99)], [(180, 99), (200, 99)]]
    highways = ["service", "track", "primary", "service"]
    table = geopandas.GeoDataFrame({"highway": highways}, geometry=[*map(shapely.LineString, lines)], crs=32611)
    network = as_network(table)
    osmnx_graph = osmnx.load_graphml(network.save(tmp_path / "roads.graphml"))
    networkx_graph = networkx.read_graphml(network.save(tmp_path / "roads.nx.graphml"), node_type=int)
    for graph in (osmnx_graph, networkx_graph, network.to_networkx()):
        start, end = (node for node, count in graph.nodes(data="street_count") if count == 1)
        seconds = networkx.shortest_path_length(graph, start, end, weight="travel_time")
        assert seconds == pytest.approx(40 / 20 * 3.6 + 224.9 / 60 * 3.6, rel=0.01)
        assert networkx.shortest_path_length(graph, end, start, weight="length") == pytest.approx(200, rel=0.01)
