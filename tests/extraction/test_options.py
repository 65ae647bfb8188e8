"""In-memory inputs and the options of `extract_roads`."""

import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT

from tests.geo.raster.variants import write_raster
from visadj_plugin import InputError, extract_roads, length_f1, vectorize
from visadj_plugin.inference.windows import WindowGrid
from visadj_plugin.model.settings import DecoderSettings, ModelSettings


@pytest.fixture(scope="module")
def expected(town):
    return extract_roads(town / "town.tif")


@pytest.fixture
def dataset(town):
    with rasterio.open(town / "town.tif") as file:
        yield file


IN_MEMORY_INPUTS = {
    "dataset": lambda dataset: (dataset, {}),
    "warped dataset": lambda dataset: (WarpedVRT(dataset), {}),
    "bands first": lambda dataset: (dataset.read(), {"transform": dataset.transform, "crs": dataset.crs}),
    "bands last": lambda dataset: (
        dataset.read().transpose(1, 2, 0),
        {"transform": dataset.transform, "crs": dataset.crs.to_string()},
    ),
    "rioxarray": lambda dataset: (rioxarray.open_rasterio(dataset.name).transpose("y", "x", "band"), {}),
}


@pytest.mark.parametrize("kind", IN_MEMORY_INPUTS)
def test_extract_roads_from_object_matches_file(dataset, expected, kind):
    image, options = IN_MEMORY_INPUTS[kind](dataset)
    network = extract_roads(image, **options)
    assert network.frame.crs == expected.frame.crs
    assert network.to_geodataframe().total_bounds == pytest.approx(expected.to_geodataframe().total_bounds, abs=0.01)
    assert np.array_equal(network.graph.edges, expected.graph.edges)


def test_extract_roads_from_memory_file_matches_file(town, expected):
    with MemoryFile((town / "town.tif").read_bytes()) as file, file.open() as dataset:
        assert np.array_equal(extract_roads(dataset).graph.edges, expected.graph.edges)


def test_extract_roads_from_masked_array_finds_no_road_under_mask(dataset):
    pixels = np.ma.array(dataset.read())
    pixels[..., 400:] = np.ma.masked
    assert 300 < extract_roads(pixels, gsd=0.5).graph.nodes[:, 0].max() <= 402


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.zeros(5), {}, r"shape \(5,\)"),
        (np.zeros((9, 9)), {"crs": 4326}, "requires transform"),
        (np.zeros((9, 9)), {"transform": (0, 1, 0, 0, 0, -1)}, "must be an Affine"),
        (np.zeros((9, 9)), {"transform": rasterio.Affine.scale(2), "crs": "nowhere"}, "crs"),
        ("a.tif", {"crs": 4326}, "only if images is one NumPy array"),
        ([[1, 2]], {}, "type list"),
    ],
)
def test_extract_roads_with_invalid_object_raises_input_error(images, options, message):
    with pytest.raises(InputError, match=message):
        extract_roads(images, **options)


def test_min_confidence_removes_exactly_the_roads_below_it(town, expected):
    roads = expected.to_geodataframe()
    threshold = np.unique(roads.confidence)[2:4].mean()
    kept = extract_roads(town / "town.tif", min_confidence=threshold).to_geodataframe()
    assert kept.confidence.min() >= threshold
    assert kept.length_m.sum() == pytest.approx(roads.length_m[roads.confidence >= threshold].sum(), abs=1)


def test_speeds_option_replaces_default_speeds(town, expected, visadj, tmp_path):
    highways = set(expected.to_geodataframe().highway)
    (tmp_path / "speeds.csv").write_text("highway,speed_kph\n" + "".join(f"{name},7\n" for name in highways))
    result = visadj("extract", town / "town.tif", "-o", tmp_path / "roads.gpkg", "--speeds", tmp_path / "speeds.csv")
    assert result.exit_code == 0 and set(geopandas.read_file(tmp_path / "roads.gpkg").speed_kph) == {7}


def test_probability_raster_is_cog_whose_vectorization_matches_network(dataset, expected, visadj, tmp_path):
    write_raster(tmp_path / "image.tif", dataset.read([2]), dataset.transform, dataset.crs)
    arguments = [tmp_path, "-o", tmp_path / "roads.gpkg", "--probability-raster", tmp_path / "a.tif", "--overwrite"]
    for _ in range(2):  # The second run finds the raster in its input directory.
        assert visadj("extract", *arguments).exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "image.tif", "roads.gpkg"]
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.crs == dataset.crs
        assert file.bounds == pytest.approx(dataset.bounds, abs=1)
        assert np.nanmin(file.read()) >= 0 and 0.8 < np.nanmax(file.read()) <= 1
    assert length_f1(expected, vectorize(tmp_path / "a.tif"), 3) > 0.85


def test_extract_roads_from_blank_image_logs_its_name(tmp_path, caplog):
    assert not len(extract_roads(write_raster(tmp_path / "a.tif", np.zeros((3, 99, 99), np.uint8))).graph.edges)
    assert "a.tif: is blank" in caplog.text


@pytest.mark.parametrize("has_fixed_size", [False, True])
def test_anchored_windows_cover_box_and_keep_map_position_in_any_crop(has_fixed_size):
    settings = ModelSettings(normalisation="local", decoder=DecoderSettings(coord_conv=has_fixed_size))
    stride = 192 if has_fixed_size else 1472
    rng = np.random.default_rng(0)
    for origin, width in zip(rng.integers(-(10**6), 10**6, 300), rng.integers(1, 6000, 300), strict=True):
        axis = WindowGrid((0, 0, width, 1), settings, (origin, 0)).x_axis
        assert axis.starts[0] <= 0 < axis.ends[0] and axis.starts[-1] < width <= axis.ends[-1]
        assert ((axis.ends - axis.starts) % settings.window == 0).all() and (axis.ends - axis.starts).max() <= 2048
        assert (axis.ends[:-1] - axis.starts[1:] == 64).all()
        assert ((axis.starts[1:] + origin) % stride == 0).all()
        assert has_fixed_size or (axis.starts[0] + origin) % 32 == 0


def test_extract_roads_with_more_passes_gives_similar_but_not_identical_roads(town, expected):
    network = extract_roads(town / "town.tif", passes=3)
    assert not np.array_equal(network.graph.nodes, expected.graph.nodes)
    assert length_f1(expected, network) > 0.9


@pytest.mark.parametrize("passes", [0, 5, 1.5])
def test_extract_roads_with_invalid_passes_raises_input_error(town, passes):
    with pytest.raises(InputError, match="must be from 1 to 4"):
        extract_roads(town / "town.tif", passes=passes)
