"""Collars and gaps are nodata. Snow, shadows and overexposed roads are not."""

import cv2
import numpy as np
import pytest
from affine import Affine

from tests.geo.raster.variants import TRANSFORM, generate_texture, get_offset_transform, read_scene, write_raster

SIDE = 256
PIXELS = generate_texture(SIDE, SIDE)
Y, X = np.indices((SIDE, SIDE))
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("normalization", ["local", "stretch"])
@pytest.mark.parametrize("fill", [0, 255])
@pytest.mark.parametrize("is_declared", [False, True])
def test_jpeg_collar_is_masked_with_its_ringing(tmp_path, normalization, fill, is_declared):
    is_collar = X + Y / 3 < 110
    options = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True, "nodata": fill if is_declared else None}
    path = write_raster(tmp_path / "a.tif", np.where(is_collar, fill, PIXELS).astype(np.uint8), **options)
    valid_mask = read_scene(path, normalization)[2]
    assert not valid_mask[is_collar].any()
    assert valid_mask[X + Y / 3 > 116].all()


@pytest.mark.parametrize("normalization", ["local", "stretch"])
def test_shadow_next_to_black_collar_stays_valid(tmp_path, normalization):
    pixels = PIXELS.copy()
    pixels[..., :60], pixels[:, 100:140, 60:90] = 0, 15
    valid_mask = read_scene(write_raster(tmp_path / "a.tif", pixels), normalization)[2]
    assert valid_mask[:, 62:].all() and not valid_mask[:, :60].any()


@pytest.mark.parametrize("normalization", ["local", "stretch"])
@pytest.mark.parametrize("fill", [0, 255])
def test_car_with_nodata_value_is_filled(tmp_path, normalization, fill):
    pixels = PIXELS.copy()
    pixels[:, 50:53, 50:54] = fill
    assert read_scene(write_raster(tmp_path / "a.tif", pixels, nodata=fill), normalization)[2].all()


@pytest.mark.parametrize("normalization", ["local", "stretch"])
def test_overexposed_road_with_irregular_edges_keeps_its_pixels(tmp_path, normalization):
    half_width = 6 + np.random.default_rng(0).integers(0, 3, SIDE // 4).repeat(4)
    pixels = np.where(np.abs(Y - 110) < half_width, 255, PIXELS).astype(np.uint8)
    _, image, valid_mask = read_scene(write_raster(tmp_path / "a.tif", pixels), normalization)
    assert valid_mask.all() and image[110].min() > 200


@pytest.mark.parametrize(("dtype", "snow_level"), [(np.uint8, 253), (np.uint8, 255), (np.uint16, 2047)])
def test_saturated_snow_around_roads_stays_valid(tmp_path, dtype, snow_level):
    is_road = (np.abs(Y - 100 - 20 * np.sin(X / 40)) < 8) | (np.abs(X - 150) < 5)
    pixels = np.where(is_road, (0.8 + PIXELS / 1500) * snow_level, snow_level).astype(dtype)
    valid_mask = read_scene(write_raster(tmp_path / "a.tif", pixels))[2]
    assert valid_mask[cv2.dilate(is_road.view(np.uint8), np.ones((81, 81))) > 0].all()


GAPS = {
    "column": np.abs(X - 120) < 2,
    "wide row": np.abs(Y - 100) < 5,
    "cross": (X == 120) | (Y == 100),
    "oblique": np.abs(X - 100 - Y / 7) < 2,
}


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize(("dtype", "fill"), [(np.uint8, 0), (np.uint8, 255), (np.int16, -9999)])
def test_undeclared_gap_is_filled_with_adjacent_texture(tmp_path, gap, dtype, fill):
    pixels = np.where(GAPS[gap], fill, PIXELS.astype(int)).astype(dtype)
    _, image, valid_mask = read_scene(write_raster(tmp_path / "a.tif", pixels))
    interior = np.s_[9:-9, 9:-9]
    assert valid_mask[interior].all()
    gap_pixels = image[interior][GAPS[gap][interior]]
    assert gap_pixels.mean() == pytest.approx(image.mean(), abs=15) and gap_pixels.std() > 0.7 * image.std()


def test_gap_narrower_than_model_pixel_leaves_no_line(tmp_path):
    pixels, transform = generate_texture(800, 800), TRANSFORM @ Affine.scale(0.3)
    expected = read_scene(write_raster(tmp_path / "a.tif", pixels, transform))[1]
    pixels[..., 400:402] = 0
    difference = read_scene(write_raster(tmp_path / "b.tif", pixels, transform))[1] - expected
    assert np.abs(difference[9:-9].mean(axis=(0, 2))).max() < 15


def test_gap_between_files_is_valid(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS[..., :120])
    write_raster(tmp_path / "b.tif", PIXELS[..., 128:], get_offset_transform(128, 0))
    assert read_scene(tmp_path)[2][9:-9].all()


@pytest.mark.parametrize("normalization", ["local", "stretch"])
def test_collar_outside_real_validity_mask_is_masked(shared, normalization):
    path = shared / "data/massachusetts/train/images/25828765_15.tif"
    _, image, valid_mask = read_scene(path, normalization)
    assert 250_000 < read_scene(path, "8-bit")[2].sum() - valid_mask.sum() < 300_000
    assert (image[valid_mask].min(axis=1) > 250).mean() < 0.005
