"""The starter model on real imagery: each variant of an image gives the same roads, and edges and water give none."""

import cv2
import numpy as np
import pytest
import rasterio
from pyproj import CRS

from tests.geo.raster.variants import LOSSLESS_VARIANTS, LOSSY_VARIANTS, get_offset_transform, write_raster
from visadj_plugin import extract_roads, length_f1, read_network
from visadj_plugin.graph.simplify import clip_graph, densify_graph

SIDE = 512
# The other variants give the same input to the model as one of these, which test_scene.py checks.
LOSSY_NAMES = ["JPEG with a world file", "0.3 m", "longitude and latitude", "rotated, corners untagged"]
LOSSY_NAMES += ["white collar", "-9999 collar", "sheets with collars", "files in two CRSs"]
VARIANTS = {name: LOSSY_VARIANTS[name] for name in LOSSY_NAMES} | {
    "reflectance": LOSSLESS_VARIANTS["reflectance"],
    "shifted crop": lambda directory, pixels: write_raster(
        directory / "a.tif", pixels[:, 3:, 5:], get_offset_transform(5, 3)
    ),
}


@pytest.fixture(scope="module")
def raster_directory(shared):
    return shared / "data/rasters"


@pytest.fixture(scope="module")
def tile(raster_directory):
    with rasterio.open(raster_directory / "massachusetts_uint8_nodata255.tif") as file:
        return file.read()


@pytest.fixture(scope="module")
def pixels(tile):
    return tile[:, 120 : 120 + SIDE, 100 : 100 + SIDE]


@pytest.fixture(scope="module")
def expected(pixels, tmp_path_factory):
    network = extract_roads(write_raster(tmp_path_factory.mktemp("expected") / "a.tif", pixels))
    assert measure_length(network) > 1000
    return network


def measure_length(network):
    return network.to_geodataframe().length_m.sum()


def measure_length_along_edge(network, compute_edge_distance):
    """Return the length of the roads that are within 8 px of an edge and parallel to it."""
    graph = densify_graph(network.graph, 2)
    start, end = (compute_edge_distance(graph.segments[:, side]) for side in (0, 1))
    return graph.lengths[(np.abs(start) < 8) & (np.abs(end - start) < 0.3 * graph.lengths)].sum()


@pytest.mark.parametrize("variant", VARIANTS)
def test_extract_roads_from_variant_matches_original(tmp_path, pixels, expected, variant):
    assert length_f1(expected, extract_roads(VARIANTS[variant](tmp_path, pixels))) >= 0.95


@pytest.mark.parametrize("edge", ["nodata", "black", "white", "color seam", "black gap", "white gap"])
def test_extract_roads_finds_no_road_along_edge(tmp_path, tile, edge):
    forest = tile[:, 470:726, 640:896]
    y, x = np.indices(forest.shape[1:])
    distances = 0.96 * x + 0.28 * y - 170
    fill = forest * np.reshape([0.6, 0.8, 0.7], (3, 1, 1)) + 25 if edge == "color seam" else 255 * ("black" not in edge)
    pixels = np.where((distances > 0) & (distances < (6 if "gap" in edge else np.inf)), fill, forest).astype(np.uint8)
    network = extract_roads(write_raster(tmp_path / "a.tif", pixels, nodata=255 if edge == "nodata" else None))
    assert measure_length_along_edge(network, lambda points: points @ (0.96, 0.28) - 170) == 0


def test_extract_roads_finds_no_road_on_open_water(tmp_path, tile):
    lake = np.pad(tile[:, 450:500, 925:970], [(0, 0), (0, 250), (0, 255)], "symmetric")
    assert measure_length(extract_roads(write_raster(tmp_path / "lake.tif", lake))) == 0
    shore = write_raster(tmp_path / "shore.tif", tile[:, 300:600, 200:500], get_offset_transform(300, 0))
    network = extract_roads([tmp_path / "lake.tif", shore])
    assert measure_length(network) > 300 and not len(clip_graph(network.graph, (0, 0, 295, 300)).edges)


def test_extract_roads_finds_no_road_in_sensor_banding_of_dark_water(shared, tmp_path):
    lake = cv2.imread(str(shared / "data/massachusetts/train/images/tile_07.tif"))[82:382, 1108:1408]
    cv2.imwrite(str(tmp_path / "lake.png"), lake)
    assert len(extract_roads(tmp_path / "lake.png").graph.edges) == 0


def test_extract_roads_from_state_plane_image_spans_its_bounds(raster_directory):
    path = raster_directory / "massachusetts_uint8_nodata255.tif"
    roads = extract_roads(path).to_geodataframe()
    with rasterio.open(path) as file:
        assert roads.total_bounds == pytest.approx(file.bounds, abs=60)
    assert roads.crs == CRS(26986)
    assert roads.length_m.sum() > 4000


def test_extract_roads_from_8_bit_values_in_uint16_matches_uint8(raster_directory, tmp_path):
    path = raster_directory / "massachusetts_8bit_values_in_uint16.tif"
    with rasterio.open(path) as file:
        cast = write_raster(tmp_path / "a.tif", file.read().astype(np.uint8), file.transform, file.crs, nodata=255)
    assert length_f1(extract_roads(path), extract_roads(cast)) > 0.995


@pytest.mark.parametrize(
    ("name", "min_length"),
    [("vegas_0.27m_utm", 50), ("vegas_img0_4band_4326", 300), ("atlanta_panchromatic_uint16", 300)],
)
def test_extract_roads_from_sample_raster_finds_roads(raster_directory, name, min_length):
    assert measure_length(extract_roads(raster_directory / f"{name}.tif")) > min_length


def test_extract_with_eight_bands_requires_bands_option(raster_directory, visadj, tmp_path):
    arguments = ["extract", raster_directory / "vegas_1521_8band.tif", "-o", tmp_path / "roads.gpkg"]
    result = visadj(*arguments)
    assert result.exit_code == 2 and "--bands" in result.stderr
    assert visadj(*arguments, "--bands", "5,3,2").exit_code == 0
    with rasterio.open(arguments[1]) as file:
        rgb = write_raster(tmp_path / "rgb.tif", file.read([5, 3, 2]), file.transform, file.crs, nodata=file.nodata)
    assert length_f1(extract_roads(rgb), read_network(tmp_path / "roads.gpkg")) > 0.99


@pytest.mark.parametrize(("name", "size"), [("planet_4.8m_int16_4band_3857", "3.8 m"), ("30m_custom_crs", "30.0 m")])
def test_extract_with_coarse_imagery_reports_both_resolutions(raster_directory, visadj, tmp_path, name, size):
    result = visadj("extract", raster_directory / f"{name}.tif", "-o", tmp_path / "roads.gpkg")
    assert result.exit_code == 2 and size in result.stderr and "at 1 m" in result.stderr
