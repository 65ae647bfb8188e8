import cv2
import geopandas
import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image

from tests.geo.raster.variants import write_raster
from visadj_plugin import InputError, vectorize
from visadj_plugin.geo.masks.vectorization import read_mask

ROAD = np.zeros((120, 160), bool)
ROAD[40:45] = ROAD[40:, 90:95] = True
COLLAR = np.arange(160) >= 150
BUILDING = np.zeros_like(ROAD)
BUILDING[70:100, 20:50] = True
GEOREFERENCING = {"crs": "EPSG:32611", "transform": Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)}


def write_mask(path, values, **options):
    return write_raster(path, values.reshape(-1, *values.shape[-2:]), **GEOREFERENCING | options)


def render_image(road_color, background_color):
    return Image.fromarray(np.where(ROAD[..., None], road_color, background_color).astype(np.uint8).squeeze())


def generate_roads(rng, size=256):
    mask, width = np.zeros((size, size), np.uint8), int(rng.integers(3, 10))
    for start, end in rng.integers(0, size, (2, 2)).tolist():
        cv2.line(mask, (0, start), (size, end), 1, width)
        cv2.line(mask, (end, 0), (start, size), 1, width)
    return mask


IMAGES = {
    "ones.png": render_image(1, 0),
    "white.png": render_image(255, 0),
    "one bit.png": Image.fromarray(ROAD),
    "inverted.png": render_image(0, 255),
    "rgb ones.png": render_image((1, 1, 1), (0, 0, 0)),
    "red on black.png": render_image((255, 0, 0), (0, 0, 0)),
    "red on white.png": render_image((255, 0, 0), (255, 255, 255)),
    "transparent.png": render_image((0, 0, 0, 255), (0, 0, 0, 0)),
    "palette.png": render_image((128, 0, 0), (0, 0, 0)).quantize(2),
    "palette.gif": render_image(255, 0),
    "noisy.jpg": render_image(255, 0),
    "noisy color.jpg": render_image((255, 0, 0), (0, 0, 0)),
}
PROBABILITIES = 0.05 + 0.85 * cv2.blur(ROAD.astype(np.float32), (3, 1))
RASTERS = {
    "16 bits": (ROAD * np.uint16(65535), None),
    "one and two": (ROAD + np.uint8(1), None),
    "minus one and one": (np.where(ROAD, 1, -1).astype(np.int8), None),
    "float": (ROAD.astype(np.float32), None),
    "probabilities": (PROBABILITIES, None),
    "background is nodata": (ROAD * np.uint8(255), 0),
    "background is NaN": (np.where(ROAD, 1, np.nan), None),
    "background is undeclared fill": (np.where(ROAD, 1, -9999).astype(np.int16), None),
}


@pytest.mark.parametrize("name", IMAGES)
def test_read_mask_from_image_format_returns_roads(tmp_path, name):
    IMAGES[name].save(tmp_path / name)
    mask, frame = read_mask(tmp_path / name)
    assert np.array_equal(mask, ROAD)
    assert (frame.width, frame.height, frame.crs) == (160, 120, None)


@pytest.mark.parametrize("name", RASTERS)
def test_read_mask_from_raster_encoding_returns_roads(tmp_path, name):
    values, nodata = RASTERS[name]
    assert np.array_equal(read_mask(write_mask(tmp_path / "mask.tif", values, nodata=nodata))[0], ROAD)


@pytest.mark.parametrize("seed", range(40))
def test_read_mask_of_random_probabilities_in_any_range_matches_threshold(tmp_path, seed):
    rng = np.random.default_rng(seed)
    roads = generate_roads(rng)
    probabilities = 1 / (1 + np.exp(-12 * (cv2.GaussianBlur(roads.astype(np.float32), (0, 0), 1) - 0.5)))
    noise = rng.choice([0, 0.1, 0.3]) * rng.random(roads.shape)
    probabilities = np.maximum(probabilities * rng.choice([1, 1.04]), noise)
    scale, dtype = [
        (1, "f4"),
        (1, "f8"),
        (8, "f4"),
        (100, "u1"),
        (245, "u1"),
        (10_000, "i2"),
        (60_000, "u2"),
        (16, "u1"),
    ][seed % 8]
    values = np.pad((probabilities * scale).astype(dtype), ((0, 0), (0, 100)))
    nodata = None
    if rng.random() < 0.5:
        values[:, -100:] = fill = {"u1": 255, "u2": 65535}.get(dtype, -9999)
        nodata = fill if dtype[0] == "u" else None
    mask = read_mask(write_mask(tmp_path / "mask.tif", values, nodata=nodata))[0]
    assert not mask[:, -100:].any()
    assert np.count_nonzero(mask[:, :-100] != (probabilities > 0.5)) < 0.05 * roads.sum()


@pytest.mark.parametrize("seed", range(30))
def test_read_mask_of_random_binary_mask_with_any_polarity_and_collar_returns_roads(tmp_path, seed):
    rng = np.random.default_rng(seed)
    roads = generate_roads(rng)
    road_value, background_value = rng.permutation([0, rng.choice([1, 255])])
    fill, nodata = [(7, 7), (-9999, None), (road_value, None), (background_value, None), (-1, -1)][seed % 5]
    values = np.where(roads, road_value, background_value).astype(np.int16)
    values = np.pad(values, ((0, 0), (0, rng.choice([100, 800]))), constant_values=fill)
    mask = read_mask(write_mask(tmp_path / "mask.tif", values, nodata=nodata))[0]
    assert not mask[:, 256:].any()
    assert np.array_equal(mask[:, :220], roads[:, :220])


@pytest.mark.parametrize("fill", [255, 9999, -1])
def test_read_mask_ignores_undeclared_fill_next_to_probabilities(tmp_path, fill):
    noise = np.random.default_rng(0).uniform(0, 0.05, ROAD.shape)
    path = write_mask(tmp_path / "mask.tif", np.where(COLLAR, fill, PROBABILITIES + noise))
    assert np.array_equal(read_mask(path)[0], ROAD & ~COLLAR)


def test_read_mask_of_logits_uses_threshold_zero(tmp_path):
    logits = 16 * PROBABILITIES - 10 + np.random.default_rng(0).uniform(-0.3, 0.3, ROAD.shape)
    assert np.array_equal(read_mask(write_mask(tmp_path / "mask.tif", logits))[0], logits > 0)


@pytest.mark.parametrize(
    "values", [np.zeros(ROAD.shape), np.ones(ROAD.shape), np.random.default_rng(0).random(ROAD.shape) / 5]
)
def test_read_mask_without_foreground_is_empty(tmp_path, values):
    assert not read_mask(write_mask(tmp_path / "mask.tif", values))[0].any()


@pytest.mark.parametrize(
    ("classes", "road_values", "listed"),
    [
        ([0, 1, 2], "1", "0, 1, 2"),
        ([0, 1, 255], [1], "0, 1, 255"),
        ([0, 127, 255], 127, "0, 127, 255"),
        ([10, 30, 20], "30", "10, 20, 30"),
        ([(0, 0, 0), (128, 128, 0), (192, 128, 0)], "#808000", "#000000, #808000, #c08000"),
    ],
)
def test_read_mask_with_several_classes_requires_road_values(tmp_path, classes, road_values, listed):
    values = np.array(classes, np.uint8).reshape(3, -1)[ROAD + 2 * BUILDING].transpose(2, 0, 1)
    path = write_mask(tmp_path / "mask.tif", values)
    with pytest.raises(InputError, match=rf"mask.tif: has several classes \({listed}\).*--road-values"):
        read_mask(path)
    assert np.array_equal(read_mask(path, road_values=road_values)[0], ROAD)


def test_read_mask_with_two_bands_accepts_softmax_and_rejects_two_classes(tmp_path):
    softmax = np.stack([1 - PROBABILITIES, PROBABILITIES])
    assert np.array_equal(read_mask(write_mask(tmp_path / "softmax.tif", softmax))[0], ROAD)
    with pytest.raises(InputError, match="Save the road band alone"):
        read_mask(write_mask(tmp_path / "classes.tif", np.stack([BUILDING, ROAD]).astype(np.uint8)))


def test_read_mask_with_several_classes_in_jpeg_raises_input_error(tmp_path):
    Image.fromarray((120 * ROAD + 250 * BUILDING).astype(np.uint8)[::1].repeat(2, 0).repeat(2, 1)).save(
        tmp_path / "a.jpg"
    )
    with pytest.raises(InputError, match="several classes"):
        read_mask(tmp_path / "a.jpg")


def test_vectorize_command_merges_road_values_and_rejects_invalid_ones(tmp_path, visadj):
    path = write_mask(tmp_path / "mask.tif", (ROAD * (1 + (np.arange(160) > 60)) + 3 * BUILDING).astype(np.uint8))
    arguments = ["vectorize", path, "-o", tmp_path / "roads.geojson", "--road-values"]
    assert "'road', which is neither" in visadj(*arguments, "1,road").stderr
    assert "3 roads, 0.12 km" in visadj(*arguments, "1, 2").stdout


@pytest.mark.parametrize("kind", ["color", "dark with a glint", "mostly collar"])
def test_read_mask_of_imagery_raises_input_error(tmp_path, kind):
    values = np.random.default_rng(0).gamma(9, 10, (3, 120, 160)).astype(np.uint16)
    if kind == "dark with a glint":
        values[:, 0, :9] = 2047
    if kind == "mostly collar":
        values[:, 20:] = 0
    with pytest.raises(InputError, match=r"photo.tif: .*not a road mask.*visadj extract"):
        read_mask(write_mask(tmp_path / "photo.tif", values))


@pytest.mark.parametrize(("scale", "dtype"), [(255, "u1"), (2047, "u2"), (1, "f4")])
@pytest.mark.parametrize("quantiles", [(0, 0.3), (0, 0.05), (0.3, 0.6), (0.7, 1), (0.8, 0.95)])
def test_read_mask_of_saturated_one_band_imagery_raises_input_error(tmp_path, quantiles, scale, dtype):
    noise = np.random.default_rng(0).normal(size=(3, 200, 200))
    texture = sum(sigma * cv2.GaussianBlur(plane, (0, 0), sigma) for plane, sigma in zip(noise, (1, 3, 9), strict=True))
    values = np.interp(texture, np.quantile(texture, quantiles), (0, scale)).astype(dtype)
    with pytest.raises(InputError, match="not a road mask"):
        read_mask(write_mask(tmp_path / "photo.tif", values))


@pytest.mark.parametrize(("block_size", "width"), [(10, 2), (40, 1)])
def test_read_mask_of_dense_or_thin_street_grid_with_noise_returns_roads(tmp_path, block_size, width):
    roads = (np.indices((200, 200)) % block_size < width).any(axis=0)
    values = 0.9 * roads + np.random.default_rng(0).uniform(0, 0.1, roads.shape)
    assert np.array_equal(read_mask(write_mask(tmp_path / "mask.tif", values))[0], roads)


def test_read_mask_rejects_real_imagery_and_accepts_real_labels(shared):
    data = shared / "data"
    for path in [*data.glob("rasters/*.tif"), *data.glob("*/val/images/*")]:
        with pytest.raises(InputError, match="road mask"):
            read_mask(path)
    for path in data.glob("massachusetts/val/labels/*"):
        assert np.array_equal(read_mask(path)[0], np.array(Image.open(path).convert("L")) > 0)


def test_vectorize_command_writes_georeferenced_roads_with_width(tmp_path, visadj):
    result = visadj("vectorize", write_mask(tmp_path / "mask.tif", ROAD * np.uint8(1)), "-o", tmp_path / "roads.gpkg")
    assert result.exit_code == 0
    assert "3 roads, 0.12 km" in result.stdout
    roads = geopandas.read_file(tmp_path / "roads.gpkg")
    assert roads.total_bounds == pytest.approx([500_000, 3_999_940, 500_080, 3_999_978.75], abs=0.05)
    assert roads.width_m.tolist() == [2.5] * 3


@pytest.mark.parametrize("pixel_size", [(0.5, 0.5), (0.3, 0.6)])
@pytest.mark.parametrize(("degrees", "width_m"), [(0, 6), (25, 4), (45, 9), (90, 12)])
def test_vectorize_measures_width_at_any_angle_and_pixel_shape(tmp_path, pixel_size, degrees, width_m):
    y, x = (np.indices((200, 200)) - 99.5) * np.reshape(pixel_size[::-1], (2, 1, 1))
    mask = np.abs(x * np.sin(np.radians(degrees)) - y * np.cos(np.radians(degrees))) < width_m / 2
    transform = Affine(pixel_size[0], 0, 500_000, 0, -pixel_size[1], 4_000_000)
    roads = vectorize(write_mask(tmp_path / "mask.tif", mask.astype(np.uint8), transform=transform)).to_geodataframe()
    assert roads.width_m[roads.length_m.idxmax()] == pytest.approx(width_m, abs=0.35)


def test_vectorize_command_with_empty_mask_writes_empty_layer(tmp_path, visadj):
    path = write_mask(tmp_path / "mask.tif", ROAD * np.uint8(0))
    assert visadj("vectorize", path, "-o", tmp_path / "roads.geojson").exit_code == 0
    assert geopandas.read_file(tmp_path / "roads.geojson").empty


def test_vectorize_command_with_invalid_file_exits_2(tmp_path, visadj):
    content = write_mask(tmp_path / "whole.tif", ROAD * np.uint8(1)).read_bytes()
    for name, invalid_content in {"empty": b"", "partial": content[: len(content) // 2], "page": b"<html>"}.items():
        (tmp_path / f"{name}.tif").write_bytes(invalid_content)
    (tmp_path / "masks.tif").mkdir()
    rasterio.open(
        tmp_path / "huge.tif", "w", "GTiff", 60_000, 60_000, 1, dtype="uint8", sparse_ok=True, **GEOREFERENCING
    ).close()
    causes = {"empty": "empty", "partial": "truncated", "page": "web page", "none": "no such", "huge": "limit"}
    for name, cause in (causes | {"masks": "is a directory"}).items():
        result = visadj("vectorize", tmp_path / f"{name}.tif", "-o", tmp_path / "roads.gpkg")
        assert result.exit_code == 2
        assert cause in result.stderr.partition(f"{name}.tif:")[2]
    assert not (tmp_path / "roads.gpkg").exists()


def test_vectorize_command_never_replaces_its_input(tmp_path, visadj):
    path = write_mask(tmp_path / "mask.gpkg", ROAD * np.uint8(255), driver="GPKG")
    content = path.read_bytes()
    assert "is an input" in visadj("vectorize", path, "-o", path, "--overwrite").stderr
    assert path.read_bytes() == content


@pytest.mark.parametrize("noise", [0, 0.25])
@pytest.mark.parametrize(("scale", "dtype"), [(1, np.float32), (255, np.uint8)])
def test_read_mask_with_more_uncertain_than_confident_pixels_uses_threshold(tmp_path, scale, dtype, noise):
    rng = np.random.default_rng(0)
    confidence = cv2.resize(rng.uniform(0.3, 1, (6, 6)), (256, 256))
    probabilities = cv2.GaussianBlur(generate_roads(rng).astype(float), (0, 0), 2) * confidence
    probabilities = np.maximum(probabilities, rng.uniform(0, noise, probabilities.shape))
    values = (probabilities / probabilities.max() * scale).astype(dtype)
    assert np.array_equal(read_mask(write_mask(tmp_path / "mask.tif", values))[0], values > scale / 2)
