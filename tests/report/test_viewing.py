import io
import json
import re
import shutil
from itertools import pairwise

import geopandas
import networkx as nx
import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from pyproj import CRS

from tests.common import DEGENERATE
from tests.disk import limit_file_size, read_directory_files
from tests.metrics.towns import generate_town
from visadj_plugin import Graph, InputError, RoadNetwork, read_network, view
from visadj_plugin.geo.raster.dataset import read_frame
from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.report import viewing
from visadj_plugin.report.content import CLASS_COLORS, CONFIDENCE_COLORS

GRASS, ROOF = (70, 100, 60), (200, 170, 150)
NORTH_UP = Affine(1, 0, 500_000, 0, -1, 4_000_000)
# A main road from border to border, a low-confidence street, and a false positive. The truth has another street.
ROADS = Graph(
    [(0, 300), (400, 300), (800, 300), (1200, 300), (400, 600), (800, 95)],
    [(0, 1), (1, 2), (2, 3), (1, 4), (2, 5)],
    [1, 1, 1, 0.3, 0.6],
)
TRUTH = build_graph_from_lines(
    [
        [(-900, 300), (400, 300), (1000, 300), (1200, 300)],
        [(400, 300), (400, 600)],
        [(1000, 300), (1000, 555)],
    ]
)
EXPECTED_COLORS = {
    (200, 300): CONFIDENCE_COLORS[-1],
    (400, 450): CONFIDENCE_COLORS[6],
    (800, 200): CLASS_COLORS["false"],
    (1000, 450): CLASS_COLORS["missed"],
    (400, 600): (255, 255, 255),
    (200, 500): GRASS,
    (1100, 620): ROOF,
}


def write_image(path, transform=NORTH_UP):
    pixels = np.full((700, 1200, 3), GRASS, np.uint8)
    pixels[600:640, 1080:1120] = ROOF
    with rasterio.open(path, "w", "GTiff", 1200, 700, 3, "EPSG:32611", transform, "uint8") as dataset:
        dataset.write(pixels.transpose(2, 0, 1))
    return path


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("town")
    image = write_image(directory / "town.tif")
    frame = read_frame(image)
    roads, truth = RoadNetwork(ROADS, frame), RoadNetwork(TRUTH, frame)
    return image, roads.save(directory / "roads.gpkg"), truth.save(directory / "truth.geojson")


@pytest.fixture(scope="module")
def browser(program):
    chromium = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_map(browser):
    """Return a function that opens a map offline. A request, an error or a dialog fails the test."""
    page, problems = browser.new_page(offline=True, viewport={"width": 1540, "height": 900}), []
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog), dialog.dismiss()))
    yield lambda path: (page.goto(path.as_uri()), page)[1]
    page.close()
    assert problems == []


def get_screen_position(page, point):
    return page.evaluate("([x, y]) => Object.values(map.latLngToContainerPoint([y, x]))", point)


def read_colors(page, points):
    page.wait_for_function(
        "() => !imagery.isLoading() && !document.querySelector('.leaflet-zoom-anim, .leaflet-pan-anim')"
    )
    screenshot = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    return np.array([screenshot.getpixel(get_screen_position(page, point)) for point in points], float)


def test_map_offline_shows_layers_totals_and_threshold(inputs, tmp_path, visadj, open_map):
    image, roads, truth = inputs
    assert visadj("view", image, roads, "--truth", truth, "-o", tmp_path / "map.html").exit_code == 0
    page = open_map(tmp_path / "map.html")
    assert read_colors(page, EXPECTED_COLORS) == pytest.approx(np.array(list(EXPECTED_COLORS.values())), abs=10)
    expect(page.locator("#totals")).to_have_text("5 roads, 1.71 km")
    expect(page.locator("#dead-count")).to_have_text("2")
    expect(page.locator("#missed-length")).to_have_text("0.25 km")
    expect(page.locator("#false-length")).to_have_text("0.20 km")
    expect(page.locator("#scores")).to_contain_text("APLS")
    expect(page.locator("#scores tr", has_text="Length F1")).to_contain_text("0.87")

    page.mouse.click(*get_screen_position(page, (402, 450)))
    expect(page.locator("#properties tr", has_text="length_m")).to_contain_text("300.1")
    page.mouse.click(*get_screen_position(page, (200, 500)))

    page.locator("#threshold").fill("0.5")
    expect(page.locator("#totals")).to_have_text("4 roads, 1.41 km")
    expect(page.locator("#dead-count")).to_have_text("1")
    page.uncheck("#show-false")
    assert read_colors(page, [(400, 450), (800, 200)]) == pytest.approx(
        np.array([GRASS, CONFIDENCE_COLORS[12]]), abs=10
    )


def test_map_after_pan_and_zoom_keeps_roads_aligned_with_imagery(inputs, tmp_path, open_map):
    page = open_map(view(inputs[0], inputs[1], tmp_path / "map.html"))
    expect(page.locator("#truth")).to_be_hidden()
    before = get_screen_position(page, (1100, 620))
    page.mouse.move(900, 500)
    page.mouse.down()
    page.mouse.move(500, 400, steps=4)
    page.mouse.up()
    read_colors(page, [])
    assert get_screen_position(page, (1100, 620))[0] < before[0] - 300
    page.click(".leaflet-control-zoom-out")
    page.wait_for_function("() => map.getZoom() === -1")
    assert read_colors(page, [(1100, 620), (1060, 620)]) == pytest.approx(np.array([ROOF, GRASS]), abs=15)
    page.evaluate("() => { map.setView([450, 1100], 1, {animate: false}) }")
    expected = np.array([ROOF, CONFIDENCE_COLORS[-1], GRASS])
    assert read_colors(page, [(1100, 620), (1100, 300), (1100, 304)]) == pytest.approx(expected, abs=10)


def test_map_of_empty_network_escapes_file_name(inputs, tmp_path, open_map):
    name = "<img src=x onerror=alert(1)><!--<script>$data \"é' &amp;.tif"
    image = shutil.copy(inputs[0], tmp_path / name)
    page = open_map(view(image, RoadNetwork(Graph(), read_frame(image)), tmp_path / "map.html"))
    assert page.title() == page.text_content("#title") == name
    expect(page.locator("#totals")).to_have_text("0 roads, 0.00 km")


def test_map_of_large_scene_reduces_resolution(inputs, tmp_path, open_map, monkeypatch):
    monkeypatch.setattr(viewing, "MAX_MAP_PIXELS", 1200 * 700 / 4)
    page = open_map(view(inputs[0], inputs[1], tmp_path / "map.html"))
    expect(page.locator("#subtitle")).to_have_text("1.20 by 0.70 km, shown at 2.00 m per pixel")
    assert read_colors(page, [(550, 310), (100, 150)]) == pytest.approx(np.array([ROOF, CONFIDENCE_COLORS[-1]]), abs=10)


@pytest.mark.parametrize(("option", "weight"), [("travel_time_s", "travel_time"), ("length_m", "length")])
def test_map_route_between_two_clicks_equals_networkx(inputs, tmp_path, open_map, option, weight):
    streets = generate_town(1, side=7, block_size=90, drop_fraction=0.15)
    rng = np.random.default_rng(0)
    attributes = {
        "highway": rng.choice(np.array(["primary", "residential", "track"], object), len(streets.edges)),
        "oneway": rng.random(len(streets.edges)) < 0.2,
    }
    network = RoadNetwork(Graph(streets.nodes, streets.edges, edge_attributes=attributes), read_frame(inputs[0]))
    graph = network.to_networkx()
    page = open_map(view(inputs[0], network, tmp_path / "map.html"))
    page.select_option("#weight", option)
    junctions = sorted(node for node in max(nx.strongly_connected_components(graph), key=len))
    for source, target in ((junctions[0], junctions[-1]), (junctions[-3], junctions[4])):
        for node in (source, target):
            lonlat = np.array([[graph.nodes[node]["x"], graph.nodes[node]["y"]]])
            page.mouse.click(*get_screen_position(page, network.frame.from_map(lonlat, CRS(4326))[0].tolist()))
        latitude = float(page.text_content("#coordinates").split()[1].rstrip(","))
        assert latitude == pytest.approx(graph.nodes[target]["y"], abs=2e-5)
        path = nx.shortest_path(graph, source, target, weight)
        legs = page.evaluate(
            """() => state.route.filter(({from, to}) => Math.abs(to - from) > 0.5)
                .map(({line, from, to}) => roads.fields[from < to ? "v" : "u"][line])"""
        )
        assert legs == path[1:]
        edges = [min(graph[u][v].values(), key=lambda edge: edge[weight]) for u, v in pairwise(path)]
        kilometres, minutes, seconds = map(float, re.findall(r"[\d.]+", page.text_content("#route")))
        assert kilometres == pytest.approx(sum(edge["length"] for edge in edges) / 1000, abs=0.01)
        assert 60 * minutes + seconds == pytest.approx(sum(edge["travel_time"] for edge in edges), abs=1.5)
    expect(page.locator(".leaflet-control-scale")).to_contain_text(" m")


def test_map_download_contains_roads_above_threshold(inputs, tmp_path, open_map):
    page = open_map(view(inputs[0], inputs[1], tmp_path / "map.html"))
    page.locator("#threshold").fill("0.5")
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(tmp_path / "download.geojson")
    actual, expected = geopandas.read_file(tmp_path / "download.geojson"), geopandas.read_file(inputs[1])
    expected = expected[expected.confidence >= 0.5]
    assert sorted(actual.length_m) == pytest.approx(sorted(expected.length_m))
    assert actual.to_crs(expected.crs).union_all().hausdorff_distance(expected.union_all()) < 0.02
    assert (read_network(tmp_path / "download.geojson").graph.degrees == 3).sum() == 1


def test_diff_report_without_image_shows_classes_and_escapes_attributes(inputs, tmp_path, visadj, open_map):
    text = "</script><img src=x onerror=alert(1)>"
    geopandas.read_file(inputs[2]).assign(**{"name": text, "__proto__": text}).to_file(tmp_path / "map.gpkg")
    outputs = "-o", tmp_path / "diff.gpkg", "--report", tmp_path / "diff.html", "--json"
    lengths = json.loads(visadj("diff", tmp_path / "map.gpkg", inputs[1], *outputs).stdout)
    page = open_map(tmp_path / "diff.html")
    for status in ("new", "missing", "matched"):
        displayed_km = float(page.text_content(f"#{status}-length").split()[0])
        assert 0 < displayed_km == pytest.approx(lengths[f"{status}_km"], abs=0.006)
        midpoint = page.evaluate(
            """(status) => {
                const start = roads.offsets[roads.fields.status.indexOf(status)];
                return Object.values(roads.getVertex(start).add(roads.getVertex(start + 1)).divideBy(2));
            }""",
            status,
        )
        assert read_colors(page, [midpoint])[0] == pytest.approx(CLASS_COLORS[status], abs=40)
    page.mouse.click(*get_screen_position(page, midpoint))
    expect(page.locator("#properties tr", has_text="name")).to_contain_text(text)


def test_view_with_input_as_output_keeps_the_input(inputs, tmp_path, visadj):
    image = tmp_path / "plain.png"
    Image.new("RGB", (1200, 700), GRASS).save(image)
    roads, content = RoadNetwork(ROADS, read_frame(image)).save(tmp_path / "roads.p"), image.read_bytes()
    assert visadj("view", image, roads, "-o", image, "--overwrite").exit_code == 2
    assert image.read_bytes() == content


def test_overlay_shows_roads_and_errors(inputs, tmp_path):
    overlay = Image.open(view(inputs[0], inputs[1], tmp_path / "overlay.png", truth=inputs[2]))
    assert overlay.size == (1200, 700)
    assert np.array([overlay.getpixel(point) for point in EXPECTED_COLORS]) == pytest.approx(
        np.array(list(EXPECTED_COLORS.values())), abs=10
    )


def test_overlay_of_south_up_image_is_flipped_with_its_roads(tmp_path):
    image = write_image(tmp_path / "flipped.tif", NORTH_UP @ Affine.scale(1, -1))
    overlay = Image.open(view(image, RoadNetwork(ROADS, read_frame(image)), tmp_path / "overlay.png"))
    assert overlay.getpixel((1100, 80)) == ROOF
    assert overlay.getpixel((200, 400)) == pytest.approx(CONFIDENCE_COLORS[-1], abs=10)


@pytest.mark.parametrize("name", DEGENERATE)
def test_overlay_without_georeferencing_accepts_pixel_roads(tmp_path, name, monkeypatch):
    monkeypatch.setattr(viewing, "MAX_OVERLAY_SIZE", 100)
    Image.new("RGB", (200, 200), GRASS).save(tmp_path / "plain.png")
    roads = RoadNetwork(DEGENERATE[name], read_frame(tmp_path / "plain.png")).save(tmp_path / "roads.p")
    overlay = Image.open(view(tmp_path / "plain.png", roads, tmp_path / "overlay.png", truth=roads))
    assert overlay.size == (100, 100)
    assert all(overlay.getpixel(tuple(ends.mean(axis=0) // 2)) != GRASS for ends in DEGENERATE[name].segments)
    assert overlay.getpixel((0, 99)) == GRASS


def test_view_with_invalid_input_exits_2_and_writes_nothing(inputs, tmp_path, visadj):
    image, roads, _ = inputs
    distant_image = write_image(tmp_path / "elsewhere.tif", Affine.translation(9000, 0) @ NORTH_UP)
    (tmp_path / "old.html").write_text("mine")
    before = read_directory_files(tmp_path)
    for arguments, message in {
        ("none.tif", roads, "map.pdf"): "map.pdf: unsupported extension",
        ("none.tif", roads, "old.html"): "old.html: already exists",
        ("none.tif", roads, "old.html/map.html"): "map.html: cannot be written",
        ("none.tif", roads, "map.html"): "none.tif: no such file",
        (image, "none.gpkg", "map.html"): "none.gpkg: no such file",
        (distant_image, roads, "map.html"): "roads.gpkg: has no road on the image",
    }.items():
        result = visadj("view", *arguments[:2], "-o", tmp_path / arguments[2])
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    with pytest.raises(InputError, match=r"old\.html: cannot be written"), limit_file_size(100_000):
        view(image, roads, tmp_path / "old.html", overwrite=True)
    assert read_directory_files(tmp_path) == before
