"""The scored area, and lines that coincide."""

import json

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import CRS

from tests.metrics.towns import generate_town
from visadj_plugin import Graph, InputError, RoadNetwork, length_f1, score, score_files, score_tiles
from visadj_plugin.geo.frame import Frame
from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.simplify import clip_graph, densify_graph
from visadj_plugin.metrics.coverage import clip_to_polygon
from visadj_plugin.metrics.general.overlaps import merge_overlapping_lines

CITY = generate_town(0, side=16, drop_fraction=0.1)
DISTRICT = clip_graph(CITY, (0, 0, 500, 500))
FRAME = Frame(500, 500, Affine(1, 0, 500_000, 0, -1, 5_000_000), CRS(32632))


def make_layer(graph):
    return RoadNetwork(graph, FRAME).to_geodataframe()


def write_image(path, valid_width=500):
    pixels = np.zeros((1, 500, 500), np.uint8)
    pixels[..., :valid_width] = 100
    with rasterio.open(path, "w", "GTiff", 500, 500, 1, FRAME.crs, FRAME.transform, "uint8", nodata=0) as dataset:
        dataset.write(pixels)
    return path


@pytest.mark.parametrize("names", [("city", "district"), ("district", "city")])
def test_score_with_different_extents_requires_image_or_aoi(visadj, tmp_path, names):
    make_layer(CITY).to_file(tmp_path / "city.gpkg")
    make_layer(DISTRICT).to_crs(4326).to_file(tmp_path / "district.geojson")
    paths = [next(tmp_path.glob(f"{name}.*")) for name in names]
    result = visadj("score", *paths)
    assert (result.exit_code, "--aoi" in result.stderr) == (2, True)
    image = write_image(tmp_path / "image.tif")
    for option in (("--image", image), ("--aoi", image), ("--aoi", "9.0001,45.150,9.005,45.153")):
        scores = json.loads(visadj("score", *paths, *option, "--json").stdout)
        assert min(scores["apls"], scores["topo_f1"]) > 0.995


def test_score_files_with_image_ignores_truth_on_nodata(tmp_path):
    truth = RoadNetwork(CITY, FRAME).save(tmp_path / "truth.gpkg")
    proposal = RoadNetwork(clip_graph(CITY, (0, 0, 300, 500)), FRAME).save(tmp_path / "proposal.gpkg")
    assert score_files(truth, proposal, image=write_image(tmp_path / "image.tif", 300)).means["apls"] > 0.995
    assert score_files(truth, proposal, image=write_image(tmp_path / "image.tif")).means["apls"] < 0.8


def test_score_clips_to_raster_grid_of_proposal():
    assert score(make_layer(CITY), RoadNetwork(DISTRICT, FRAME)).apls > 0.995


def test_score_accepts_poor_empty_and_pixel_proposals_without_aoi():
    assert 0 < score(make_layer(CITY), make_layer(generate_town(0, side=16, drop_fraction=0.8))).apls < 0.3
    assert score(make_layer(CITY), make_layer(CITY).iloc[:0]).apls == 0
    assert 0 < score(CITY, DISTRICT).apls < 0.3


def test_score_tiles_raises_only_if_most_extents_differ():
    city, district = make_layer(CITY), make_layer(DISTRICT)
    assert score_tiles([("a", district, district), ("b", city, district)], topo=False).means["apls"] < 0.7
    with pytest.raises(InputError, match=r"^a: .* outside the extent"):
        score_tiles([("a", city, district), ("b", city, district)], topo=False)


def test_score_accepts_osmnx_graph_and_geodataframe():
    network = RoadNetwork(DISTRICT, FRAME)
    assert score(network.to_networkx(), network.to_geodataframe()).apls > 0.999


@pytest.mark.parametrize("seed", range(5))
def test_clip_to_polygon_matches_shapely_length_and_keeps_junctions(seed):
    graph = generate_town(seed)
    polygon = shapely.Point(200, 180).buffer(140).difference(shapely.box(150, 150, 180, 190))
    clipped = clip_to_polygon(graph, polygon)
    expected = shapely.length(shapely.intersection(shapely.linestrings(graph.segments), polygon)).sum()
    assert clipped.lengths.sum() == pytest.approx(expected)
    assert (clipped.degrees > 2).sum() == (graph.degrees[shapely.contains_xy(polygon, *graph.nodes.T)] > 2).sum()


@pytest.mark.parametrize(("crs", "grid_size"), [(4326, 1e-7), (4326, 1e-6), (4326, 1e-5), (3857, 0.1), (2263, 0.01)])
@pytest.mark.parametrize("copy_count", [2, 3])
def test_score_counts_coincident_lines_once_at_any_precision(crs, grid_size, copy_count):
    truth = make_layer(DISTRICT)
    copies = [truth.geometry, truth.segmentize(7), truth.segmentize(23).reverse()][:copy_count]
    lines = geopandas.GeoSeries(np.concatenate(copies), crs=truth.crs).to_crs(crs)
    proposal = lines.transform(lambda points: np.round(points / grid_size) * grid_size)
    result = score(truth, proposal)
    assert min(result.apls, result.topo_f1) > 0.98
    assert result.details["proposal_km"] == pytest.approx(result.details["truth_km"], rel=0.02)


def test_score_counts_partly_shared_route_once():
    truth = build_graph_from_lines(
        [[(0, 0), (100, 0), (300, 0), (400, 0)], [(100, 0), (100, 90)], [(300, 0), (300, 90)]]
    )
    routes = [[(0, 0), (400, 0)], [(100, 90), (100, 0.3), (170, -0.2), (300, 0.3), (300, 90)]]
    assert score(truth, build_graph_from_lines(routes)).apls > 0.99


def test_length_f1_counts_coincident_lines_once():
    road, false_road = [(0, 0), (300, 0)], [(0, 90), (300, 90)]
    proposal = build_graph_from_lines([road, [(0, 0.1), (150, 0.2), (300, 0.1)], false_road])
    assert length_f1(build_graph_from_lines([road]), proposal) == pytest.approx(2 / 3, abs=1e-3)


@pytest.mark.parametrize(
    "lines",
    [
        [[(0, 0), (100, 0), (300, 0)], [(100, 0), (300, 17)]],
        [[(0, 0), (300, 0)], [(0, 3), (300, 3)]],
        [[(0, 0), (99.8, 0)], [(100.2, 0), (200, 0)]],
        [[(0, 0), (100, 0), (100.8, 0), (200, 0)], [(100, 0), (100, 90)], [(100.8, 0), (100.8, -90)]],
    ],
    ids=["narrow fork", "parallel roads", "gap", "short link"],
)
def test_merge_overlapping_lines_keeps_distinct_roads(lines):
    graph = densify_graph(build_graph_from_lines(lines), 3)
    assert merge_overlapping_lines(graph) is graph


def test_merge_overlapping_lines_accepts_empty_graph():
    assert not len(merge_overlapping_lines(Graph()).edges)
