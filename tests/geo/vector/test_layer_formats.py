import json
import math
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import geopandas
import pyarrow.parquet
import pyogrio
import pytest
import shapely

from visadj_plugin import InputError, read_network
from visadj_plugin.geo.vector.gdal_access import RemoteReferenceError, block_network_access

COORDINATES = [[8.0, 50.0], [8.001, 50.0], [8.001, 50.001]]
LINE = {"type": "LineString", "coordinates": COORDINATES}
TABLE = geopandas.GeoDataFrame({"highway": ["track"]}, geometry=[shapely.LineString(COORDINATES)], crs=4326)


def format_feature(geometry=LINE, **properties):
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def format_collection(*features, **members):
    return json.dumps({"type": "FeatureCollection", **members, "features": features or [format_feature()]})


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def assert_reads_line(path):
    network = read_network(path)
    assert sorted(network.graph.nodes.round(7).tolist()) == COORDINATES
    assert network.frame.crs.is_geographic and len(network.graph.edges) == 2
    return network


@pytest.mark.parametrize(
    ("name", "driver"),
    [("a.gdb", "OpenFileGDB"), ("a.shp.zip", None), ("a.kml", "LIBKML"), ("a.kmz", "LIBKML"), ("a.geojsonl", None)],
)
def test_read_network_gdal_format_returns_line_and_attributes(tmp_path, name, driver):
    TABLE.to_file(tmp_path / name, driver=driver)
    assert assert_reads_line(tmp_path / name).graph.edge_attributes["highway"].tolist() == ["track"] * 2


def test_read_network_zip_selects_line_layer_in_subdirectory(tmp_path):
    TABLE.to_file(tmp_path / "roads.shp")
    geopandas.GeoSeries([shapely.Point(8, 50)], crs=4326).to_file(tmp_path / "stops.shp")
    files = {f"data/{file.name}": file.read_bytes() for file in tmp_path.iterdir()}
    files |= {"__MACOSX/data/._roads.shp": "", "metadata.json": "{}"}
    assert_reads_line(write_zip(tmp_path / "a.zip", files))
    path = write_zip(tmp_path / "b.zip", files | {"rivers.geojson": format_collection()})
    with pytest.raises(InputError, match=r"several line layers \(roads, rivers\)"):
        read_network(path)
    assert_reads_line(f"{path}:roads")


def test_read_network_kml_merges_folders(tmp_path):
    folders = "".join(
        f"<Folder><name>{name}</name><Placemark><LineString><coordinates>{coordinates}</coordinates></LineString>"
        "</Placemark></Folder>"
        for name, coordinates in (("a", "8,50,0 8.001,50,0"), ("b", "8.001,50 8.001,50.001"))
    )
    (tmp_path / "a.kml").write_text(f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{folders}</Document></kml>')
    assert_reads_line(tmp_path / "a.kml")


GEOJSON_VARIANTS = {
    "M values": format_collection(format_feature(LINE | {"coordinates": [[*point, 5, 7] for point in COORDINATES]})),
    "mixed dimensions": format_collection(format_feature(LINE | {"coordinates": [[8, 50, 5], *COORDINATES[1:]]})),
    "EPSG crs": format_collection(crs={"type": "EPSG", "properties": {"code": 4326}}),
    "OGC crs": format_collection(crs={"type": "OGC", "properties": {"urn": "urn:ogc:def:crs:OGC:1.3:CRS84"}}),
    "null crs": format_collection(crs=None),
    "list confidence": format_collection(format_feature(confidence=[0.5, 0.9])),
    "leading whitespace": "\r\n  " + format_collection(),
    "bare geometry": json.dumps(LINE),
    "bare feature": json.dumps(format_feature()),
    "record separators": "".join(f"\x1e{json.dumps(format_feature())}\n" for _ in range(2)),
    "sorted keys": json.dumps(json.loads(format_collection(format_feature(note="x" * 20_000))), sort_keys=True),
}


@pytest.mark.parametrize("variant", GEOJSON_VARIANTS)
def test_read_network_valid_geojson_variant_returns_line(tmp_path, variant):
    (tmp_path / "a.geojson").write_text(GEOJSON_VARIANTS[variant])
    assert_reads_line(tmp_path / "a.geojson")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_network_geojson_with_byte_order_mark_returns_line(tmp_path, encoding):
    (tmp_path / "a.geojson").write_text(format_collection(), encoding=encoding)
    assert_reads_line(tmp_path / "a.geojson")


NESTED_WKT = "GEOMETRYCOLLECTION(" * 50_000 + "LINESTRING(0 0,1 1)" + ")" * 50_000
INVALID_FILES = {
    "text_coordinate.geojson": format_collection(format_feature(LINE | {"coordinates": [[8, 50], ["9", 50]]})),
    "null_coordinate.geojson": format_collection(format_feature(LINE | {"coordinates": [[8, 50], [None, 50]]})),
    "short_position.geojson": format_collection(format_feature(LINE | {"coordinates": [[8, 50], [9]]})),
    "invalid_part.geojson": format_collection(
        format_feature({"type": "MultiLineString", "coordinates": [COORDINATES, [[8, 50], [None, 50]]]})
    ),
    "no_coordinates.geojson": format_collection(format_feature({"type": "LineString"})),
    "unknown_type.geojson": format_collection(format_feature(LINE | {"type": "Line"})),
    "truncated.geojsonl": "\n".join([json.dumps(format_feature())] * 3)[:-9],
    "lowercase_type.geojson": format_collection(format_feature() | {"type": "feature"}),
    "settings.json": '{"threshold": 0.5}',
    "edge_index.json": "[[[41, -71]], [[0, 1]]]",
    "nested.geojson": '{"type":"GeometryCollection","geometries":[' * 50_000 + "]}" * 50_000,
    "nested.csv": f'ImageId,WKT_Pix\na,"{NESTED_WKT}"',
    "nested.kml": f"<kml><Placemark>{'<MultiGeometry>' * 50_000}{'</MultiGeometry>' * 50_000}</Placemark></kml>",
    "nested.graphml": '<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><key id="g" attr.name="geometry" '
    f'attr.type="string"/><key id="x" attr.name="x" attr.type="double"/><key id="y" attr.name="y" attr.type="double"/>'
    '<graph><node id="0"><data key="x">0</data><data key="y">0</data></node>'
    f'<edge source="0" target="0"><data key="g">{NESTED_WKT}</data></edge></graph></graphml>',
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_read_network_invalid_file_raises_input_error(tmp_path, name):
    (tmp_path / name).write_text(INVALID_FILES[name])
    with pytest.raises(InputError, match=name):
        read_network(tmp_path / name)


def test_read_network_parquet_with_nested_wkb_raises_input_error(tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "a.parquet")
    wkb = b"\1\7\0\0\0\1\0\0\0" * 200_000 + b"\1\7\0\0\0\0\0\0\0"
    pyarrow.parquet.write_table(table.set_column(1, "geometry", [[wkb]]), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="nested too deeply"):
        read_network(tmp_path / "a.parquet")


def test_read_network_zip_above_size_limit_raises_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr("visadj_plugin.geo.vector.layer_formats._MAX_EXTRACTED_BYTES", 1000)
    with pytest.raises(InputError, match="expands to 1,000,000 bytes"):
        read_network(write_zip(tmp_path / "a.zip", {"a.geojson": " " * 1_000_000}))


def test_read_network_apls_json_returns_pixel_centers(tmp_path):
    keys = [(10, 20), (10, 300), (2000, 300)]
    nodes = [[41 - row / 111111, -71 + column / 111111 / math.cos(math.radians(41))] for row, column in keys]
    (tmp_path / "a.json").write_text(json.dumps([nodes, [[0, 1], [1, 0], [1, 2]]]))
    network = read_network(tmp_path / "a.json")
    assert network.graph.nodes.tolist() == [[20.5, 10.5], [300.5, 10.5], [300.5, 2000.5]]
    assert network.frame.crs is None and len(network.graph.edges) == 2
    (tmp_path / "b.json").write_text(json.dumps([[point[::-1] for point in COORDINATES], [[0, 1], [1, 2]]]))
    assert_reads_line(tmp_path / "b.json")


@pytest.fixture
def server():
    """A loopback HTTP server that records the requested paths."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            http_server.requested_paths.append(self.path)

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.requested_paths = []
        http_server.url = f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


def format_remote_documents(url):
    link = {"type": "link", "properties": {"href": f"{url}/crs", "type": "proj4"}}
    return [
        format_collection(crs=link),
        json.dumps(LINE | {"crs": link}),
        f"<OGRVRTDataSource><OGRVRTLayer name='a'><SrcDataSource>/vsicurl/{url}/a.geojson</SrcDataSource>"
        "</OGRVRTLayer></OGRVRTDataSource>",
        f"<OGRWFSDataSource><URL>{url}/wfs</URL></OGRWFSDataSource>",
        '<wfs:FeatureCollection xmlns:wfs="http://www.opengis.net/wfs" xmlns:gml="http://www.opengis.net/gml" '
        'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xmlns:xlink="http://www.w3.org/1999/xlink" '
        f'xsi:schemaLocation="a {url}/wfs?SERVICE=WFS&amp;REQUEST=DescribeFeatureType&amp;TYPENAME=a">'
        f'<gml:featureMember xlink:href="{url}/a.gml#1"/></wfs:FeatureCollection>',
    ]


@pytest.mark.parametrize("suffix", [".geojson", ".geojsonl", ".gpkg", ".sqlite", ".fgb", ".shp", ".kml", ".osm"])
def test_read_network_remote_reference_sends_no_request(tmp_path, server, suffix):
    for document in format_remote_documents(server.url):
        (tmp_path / f"a{suffix}").write_text(document)
        for path in (tmp_path / f"a{suffix}", write_zip(tmp_path / "a.zip", {f"a{suffix}": document})):
            with pytest.raises(InputError):
                read_network(path)
    assert server.requested_paths == []


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_block_network_access_blocks_requests_only_inside_block(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    document = format_remote_documents(server.url)[0].encode()
    with pytest.raises(RemoteReferenceError, match="/crs"), block_network_access():
        with pytest.raises(pyogrio.errors.DataSourceError):
            pyogrio.read_info(f"/vsicurl/{server.url}/a.fgb")
        pyogrio.read_info(document)
    assert server.requested_paths == []
    pyogrio.read_info(document)
    assert "/crs" in server.requested_paths


def test_read_network_truncated_shapefile_raises_input_error(tmp_path):
    TABLE.to_file(tmp_path / "a.shp")
    (tmp_path / "a.shp").write_bytes((tmp_path / "a.shp").read_bytes()[:-8])
    with pytest.raises(InputError, match="is truncated"):
        read_network(tmp_path / "a.shp")


def test_read_network_with_missing_library_raises_import_error(tmp_path, monkeypatch):
    TABLE.to_file(tmp_path / "a.gpkg")
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(ImportError, match="pyogrio"):
        read_network(tmp_path / "a.gpkg")


def test_read_network_shapefile_with_wrong_encoding_returns_line(tmp_path):
    TABLE.assign(name="Straße").to_file(tmp_path / "a.shp", encoding="ISO-8859-1")
    (tmp_path / "a.cpg").write_text("UTF-8")
    assert assert_reads_line(tmp_path / "a.shp").graph.edge_attributes["name"][0] == "Straße"


def test_read_network_unknown_layer_name_lists_line_layers(tmp_path):
    TABLE.to_file(tmp_path / "a.gpkg", layer="roads")
    with pytest.raises(InputError, match=r"no layer 'streets' among its line layers \(roads\)"):
        read_network(f"{tmp_path}/a.gpkg:streets")
