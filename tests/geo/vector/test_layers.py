import json

import geopandas
import networkx
import numpy as np
import pytest
import shapely
from affine import Affine
from pyproj import CRS

from tests.common import DEGENERATE
from visadj_plugin import Graph, InputError, RoadNetwork, read_network
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.projection import as_network
from visadj_plugin.geo.vector.wkt_csv import read_wkt_csv

LINE = shapely.LineString([(500_000, 5_000_000), (500_100, 5_000_000)])
TABLE = 'ImageId,WKT_Pix\na,"LINESTRING (1 2, 4 6)"\nb,LINESTRING EMPTY\n'


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".fgb", ".shp", ".parquet", ".graphml"])
def test_read_network_round_trips_confidence_and_empty_layer(tmp_path, suffix):
    graph = Graph([(1, 1), (9, 1), (1, 5), (9, 5)], [(0, 1), (2, 3)], [0.25, 0.75])
    loaded = read_network(RoadNetwork(graph, Frame(10, 10)).save(tmp_path / f"a{suffix}"))
    assert loaded.frame.crs is None
    assert sorted(zip(loaded.graph.segments[:, 0, 1], loaded.graph.confidence, strict=True)) == [
        (1, 0.25),
        (5, 0.75),
    ]
    assert not len(read_network(RoadNetwork(Graph(), Frame(10, 10)).save(tmp_path / f"b{suffix}")).graph.edges)


def test_read_network_mixed_geometry_types_returns_only_lines(tmp_path, caplog):
    shapes = [
        {
            "type": "MultiLineString",
            "coordinates": [[[1, 1, 9], [2, 1, 9]], [[2, 1, 9], [2, 2, 9]], [[5, 5, 9]]],
        },
        {
            "type": "GeometryCollection",
            "geometries": [{"type": "LineString", "coordinates": [[2, 2], [3, 2]]}],
        },
        {"type": "LineString", "coordinates": [[7, 7]]},
        {"type": "Point", "coordinates": [1, 1]},
        None,
    ]
    features = [{"type": "Feature", "properties": {"confidence": "high"}, "geometry": shape} for shape in shapes]
    (tmp_path / "a.GeoJSON").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert sorted(read_network(tmp_path / "a.GeoJSON").graph.degrees) == [1, 1, 2, 2]
    assert "points are ignored" in caplog.text


def test_read_network_multiple_line_layers_requires_layer_name(tmp_path):
    path = tmp_path / "a.gpkg"
    for name, shape in (("stops", LINE.centroid), ("roads", LINE)):
        geopandas.GeoSeries([shape], crs=32632).to_file(path, layer=name)
    assert read_network(path).graph.lengths.tolist() == [100]
    geopandas.GeoSeries([LINE], crs=32632).to_file(path, layer="rivers")
    with pytest.raises(InputError, match="roads, rivers"):
        read_network(path)
    assert read_network(f"{path}:roads").frame.crs.to_epsg() == 32632


def test_read_network_wrong_or_missing_crs_raises_input_error(tmp_path):
    geopandas.GeoSeries([LINE], crs=4326).to_file(tmp_path / "wrong.gpkg")
    with pytest.raises(InputError, match="not longitude and latitude"):
        read_network(tmp_path / "wrong.gpkg")
    geopandas.GeoSeries([LINE], crs=32632).to_file(tmp_path / "a.shp")
    with pytest.raises(InputError, match="no georeferencing"):
        read_network(tmp_path / "a.shp", frame=Frame(10, 10))
    (tmp_path / "a.prj").unlink()
    with pytest.raises(InputError, match="assign a CRS"):
        read_network(tmp_path / "a.shp", frame=Frame(10, 10))


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(" 2", "\xa02") + "Total,\n",
        "\ufeffMy labels\n\n" + TABLE.replace("\n", "\r\n,\r\n"),
        "wkt_pix;imageid;length_m\nlinestring (1 2, 4 6);A;5\n",
        '"ImageId"\t"WKT_Pix"\n a \t"LINESTRING (1 2, 4 6)"',
    ],
)
def test_read_network_csv_dialects_return_same_nodes(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8", newline="")
    network = read_network(tmp_path / "a.csv", image_id="a", frame=Frame(5, 5), drawn_at=(10, 10))
    assert network.graph.nodes.tolist() == [[0.5, 1], [2, 3]]
    assert "Total" not in read_wkt_csv(tmp_path / "a.csv")


def test_read_network_csv_with_multiple_images_requires_image_id(tmp_path):
    (tmp_path / "a.csv").write_text(TABLE)
    for image_id in (None, "c"):
        with pytest.raises(InputError, match="one of a, b"):
            read_network(tmp_path / "a.csv", image_id=image_id)


@pytest.mark.parametrize("crs", [32632, 4326, 2263, None])
def test_read_network_joins_line_that_ends_on_another_and_keeps_attributes(tmp_path, crs):
    lines = [[(0, 0), (100, 0)], [(50, 0.5), (50, 80)], [(80, -40), (80, 40)], [(20, 3), (20, 80)]]
    geometries = shapely.linestrings(np.add(lines, (500_000, 5_000_000)))
    table = geopandas.GeoDataFrame({"name": ["main", "side", "bridge", None]}, geometry=geometries, crs=crs and 32632)
    table = table.to_crs(crs) if crs in (4326,) else table.set_crs(crs, allow_override=True)
    if crs == 2263:  # US survey feet
        table.geometry = table.translate(-500_000, -5_000_000).scale(3.28, 3.28, origin=(0, 0))
    table.to_parquet(tmp_path / "a.parquet")
    for network in (read_network(tmp_path / "a.parquet"), as_network(table)):
        roads = network.to_geodataframe().fillna("")
        assert sorted(zip(roads.name, roads.component, strict=True)) == [
            ("", 2),
            ("bridge", 1),
            ("main", 0),
            ("main", 0),
            ("side", 0),
        ]
        assert set(table.geometry[0].coords) <= set(map(tuple, network.graph.nodes.tolist()))
    assert len(read_network(tmp_path / "a.parquet", join_lines=False).graph.edges) == 4


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("suffix", [".shp", ".gpkg", ".fgb"])
@pytest.mark.parametrize("coordinates", [[(8, 50), (8.001, 50)], [(-71, 42), (-73, 41)]])
def test_read_network_degrees_without_crs_raises_input_error(tmp_path, suffix, coordinates):
    geopandas.GeoSeries([shapely.LineString(coordinates)]).to_file(tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match="may be degrees"):
        read_network(tmp_path / f"a{suffix}")


@pytest.mark.parametrize("suffix", [".geojson", ".graphml", ".osm", ".gpkg"])
@pytest.mark.parametrize(
    "frame",
    [
        Frame(200, 200, Affine(1e-5, 0, 179.999, 0, -1e-5, -16.8), CRS(4326)),
        Frame(200, 200, Affine(1e-5, 0, -180.001, 0, -1e-5, -16.8), CRS(4326)),
        Frame(200, 200, Affine(1, 0, 20_037_408, 0, -1, -1_900_000), CRS(3857)),
    ],
)
def test_read_network_across_antimeridian_is_connected_and_fits_frame(tmp_path, suffix, frame):
    path = RoadNetwork(Graph([(10, 10), (190, 50)], [(0, 1)]), frame).save(tmp_path / f"a{suffix}")
    (road,) = read_network(path).to_geodataframe().itertuples()
    assert road.length_m == pytest.approx(185, rel=0.1)
    assert read_network(path, frame=frame).graph.lengths.sum() == pytest.approx(np.hypot(180, 40), abs=0.05)


def test_as_network_converts_osmnx_graph():
    frame = Frame(200, 200, Affine(1, 0, 500_000, 0, -1, 5_000_000), CRS(32632))
    expected = RoadNetwork(DEGENERATE["two ways round"], frame)
    graph = expected.to_networkx()
    networkx.set_edge_attributes(graph, dict.fromkeys(graph.edges, ("service", "track")), "highway")
    actual = as_network(graph).with_speeds({}).to_geodataframe()
    assert sorted(actual.length_m) == pytest.approx(sorted(expected.to_geodataframe().length_m), abs=0.01)
    assert set(actual.speed_kph) == {20}
    with pytest.raises(InputError, match="numeric x and y"):
        as_network(networkx.path_graph(2))
