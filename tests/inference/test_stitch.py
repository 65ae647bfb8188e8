"""Windows, stitching and georeferencing, tested with an oracle model."""

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import CRS

from tests.common import compute_component_lengths
from tests.inference.oracle import OracleModel
from visadj_plugin import extract_roads, length_f1
from visadj_plugin.demo.town import plan_streets
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.raster.dataset import read_frame
from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.draw import render_line_heatmap, render_point_heatmap
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.inference.stitch import WindowGraph, stitch_window_graphs
from visadj_plugin.inference.windows import WindowGrid
from visadj_plugin.model.settings import DecoderSettings, ModelSettings

SMALL_WINDOWS = ModelSettings(normalisation="8-bit", views=4, decoder=DecoderSettings(coord_conv=True))


def write_map_raster(path, graph, width, height, transform, crs, pixel=1.0):
    junctions = render_point_heatmap(graph.nodes[graph.degrees > 2], height, width, 3.5 / pixel)
    road = render_line_heatmap(graph.segments, height, width, 2.5 / pixel)
    with rasterio.open(path, "w", "GTiff", width, height, 3, crs, transform, "uint8") as file:
        file.write(np.round(255 * np.stack([junctions, road, road])).astype(np.uint8))
    return RoadNetwork(graph, read_frame(path))


UTM = Affine(1, 0, 400_000, 0, -1, 5_000_000)
GEOREFERENCES = {
    "utm": (UTM, "EPSG:32633", 1.0),
    "fine": (UTM @ Affine.scale(0.4), "EPSG:32633", 0.4),
    "rotated": (UTM @ Affine.rotation(25) @ Affine.scale(0.7), "EPSG:32633", 0.7),
    "south up": (UTM @ Affine.scale(1, -1), "EPSG:32633", 1.0),
    "lon/lat": (Affine(9e-6, 0, 10, 0, -9e-6, 55), "EPSG:4326", 0.8),
    "feet": (Affine(2, 0, 1_000_000, 0, -2, 200_000), "EPSG:2263", 0.6),
}


@pytest.mark.parametrize("georeference", GEOREFERENCES)
def test_extracted_line_is_within_quarter_pixel_in_any_crs(tmp_path, georeference):
    line = build_graph_from_lines([[(-20, 101.3), (720, 463.8)]])
    truth = write_map_raster(tmp_path / "line.tif", line, 700, 600, *GEOREFERENCES[georeference])
    extract_roads(tmp_path / "line.tif", tmp_path / "roads.geojson", model=OracleModel(None, SMALL_WINDOWS, ""))
    (road,) = shapely.from_geojson((tmp_path / "roads.geojson").read_text()).geoms
    actual = truth.frame.from_map(shapely.get_coordinates(road), CRS.from_epsg(4326))
    errors = shapely.distance(shapely.points(actual), shapely.LineString(line.nodes))
    inner = (actual[:, 0] > 20) & (actual[:, 0] < 680)  # the border cuts the road's profile obliquely
    assert errors[inner].max() < 0.25
    assert errors.max() < 2.5
    assert actual[:, 0].min() < 4
    assert actual[:, 0].max() > 696


@pytest.mark.parametrize("seed", range(3))
def test_stitched_windows_match_single_window_in_length_and_topology(tmp_path, seed):
    streets = plan_streets(900, np.random.default_rng(seed))
    truth = write_map_raster(tmp_path / "streets.tif", streets, 900, 900, *GEOREFERENCES["utm"])
    settings = (SMALL_WINDOWS, ModelSettings(normalisation="8-bit"))
    assert [len(WindowGrid((0, 0, 900, 900), variant)) for variant in settings] == [25, 1]
    stitched, single = (
        extract_roads(tmp_path / "streets.tif", model=OracleModel(None, variant, "")) for variant in settings
    )
    assert length_f1(truth, stitched, 2) > 0.99
    assert stitched.graph.lengths.sum() == pytest.approx(single.graph.lengths.sum(), rel=0.003)
    cycle_counts = [
        len(g.edges) - len(g.nodes) + len(compute_component_lengths(g)) for g in (stitched.graph, single.graph)
    ]
    assert cycle_counts[0] == cycle_counts[1]
    assert len(compute_component_lengths(stitched.graph)) == len(compute_component_lengths(single.graph))


@pytest.mark.parametrize("settings", [SMALL_WINDOWS, ModelSettings()])
def test_window_grid_inner_bounds_partition_scene(settings):
    rng = np.random.default_rng(0)
    for width, height in [(1, 1), (256, 257), *rng.integers(1, 5000, (20, 2)).tolist()]:
        points, window_counts = rng.uniform(0, (width, height), (200, 2)), np.zeros(200)
        for window in WindowGrid((0, 0, width, height), settings):
            is_inside = window.compute_signed_distance(points) > 0
            window_counts += is_inside
            assert (
                (points[is_inside] >= (window.x, window.y))
                & (points[is_inside] <= (window.x + window.width, window.y + window.height))
            ).all()
        assert (window_counts == 1).all()


def test_stitch_keeps_short_road_only_if_it_crosses_image_border():
    roads = [[(0, 12), (100, 12), (200, 12), (300, 12)], [(100, 12), (100, 0)], [(200, 12), (200, 24)]]
    graph = densify_graph(
        build_graph_from_lines([*roads, [(280, 300), (300, 280)], [(140, 160), (160, 140)], [(1, 100), (1, 130)]]), 10
    )
    kept = stitch_window_graphs(
        [WindowGraph(graph, np.full(len(graph.nodes), np.inf), np.empty((0, 2)))], (0, 0, 300, 300), ModelSettings()
    )
    assert kept.lengths.sum() == pytest.approx(300 + 12 + 20 * 2**0.5)


@pytest.mark.parametrize("angle", [0, 20, 45])
def test_stitch_keeps_short_road_that_ends_at_nodata(tmp_path, angle):
    roads = [[(-100, 0), (0, 0), (60, 0), (100, 0)], [(0, 0), (0, -60)], [(60, 0), (60, 13)]]
    transform = Affine.translation(150, 150) @ Affine.rotation(angle)
    graph = build_graph_from_lines([[transform @ point for point in road] for road in roads])
    write_map_raster(tmp_path / "a.tif", graph, 300, 300, *GEOREFERENCES["utm"])
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.write(file.read().clip(1))
        file.write_mask((~transform @ tuple(np.indices((300, 300))[::-1] + 0.5))[1] > -13)
    actual = extract_roads(tmp_path / "a.tif", model=OracleModel(None, ModelSettings(normalisation="8-bit"), "")).graph
    lateral_offsets = (~transform @ tuple(actual.nodes.T))[1]
    assert lateral_offsets.min() == pytest.approx(-13, abs=2)
    assert lateral_offsets.max() < 5
