"""The local normalization depends only on nearby imagery."""

import numpy as np
import pytest
from affine import Affine

from tests.geo.raster.variants import TRANSFORM, generate_texture, get_offset_transform, read_scene, write_raster

SIDE = 320
PIXELS = generate_texture(SIDE, SIDE)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return read_scene(write_raster(tmp_path_factory.mktemp("expected") / "a.tif", PIXELS))[1]


def test_local_stretch_of_uniform_texture_matches_scene_level_stretch(tmp_path, expected):
    assert np.abs(expected - read_scene(write_raster(tmp_path / "a.tif", PIXELS), "stretch")[1]).mean() < 8


def test_local_stretch_ignores_imagery_beyond_320_px(tmp_path):
    pixels = generate_texture(128, 1000)
    changed = pixels.copy()
    changed[..., 600:] //= 3
    original, modified = (
        read_scene(write_raster(tmp_path / f"{i}.tif", p))[1] for i, p in enumerate([pixels, changed])
    )
    assert (original[:, :280] == modified[:, :280]).all()
    assert (original[:, 500:600] != modified[:, 500:600]).any()


@pytest.mark.parametrize("cloud_width", [8, 20, 100])
def test_local_stretch_ignores_adjacent_cloud(tmp_path, expected, cloud_width):
    cloud = np.random.default_rng(0).normal(8000, 100, (3, SIDE, cloud_width))
    pixels = np.concatenate([PIXELS * 8.0, cloud], axis=2).astype(np.uint16)
    assert np.abs(read_scene(write_raster(tmp_path / "a.tif", pixels))[1][:, :SIDE] - expected).mean() < 2


def test_local_stretch_preserves_village_and_bounds_gain_in_surrounding_canopy(tmp_path, expected):
    pixels = np.random.default_rng(0).normal(45, 1.5, (3, 1200, 1200)).astype(np.uint8)
    pixels[:, 100 : 100 + SIDE, 100 : 100 + SIDE] = PIXELS
    image = read_scene(write_raster(tmp_path / "a.tif", pixels, get_offset_transform(-100, -100)))[1]
    assert np.abs(image[100 : 100 + SIDE, 100 : 100 + SIDE] - expected).mean() < 15
    assert image[800:, 800:].std() < 5


def test_local_stretch_is_continuous_across_cells(tmp_path):
    ramp = np.broadcast_to(np.linspace(100, 3000, 1500, dtype=np.float32), (3, 64, 1500))
    assert np.abs(np.diff(read_scene(write_raster(tmp_path / "a.tif", ramp))[1], axis=1)).max() <= 2


@pytest.mark.parametrize(("pixel_size", "shift"), [(1, 7), (0.5, 1), (0.3, 5)])
def test_crop_with_shifted_origin_has_same_lattice_and_interior(tmp_path, pixel_size, shift):
    pixels, transform = generate_texture(900, 900), TRANSFORM @ Affine.scale(pixel_size)
    scene, image, _ = read_scene(write_raster(tmp_path / "a.tif", pixels, transform))
    crop_path = write_raster(
        tmp_path / "b.tif", pixels[:, shift:, shift:], transform @ Affine.translation(shift, shift)
    )
    crop_scene, crop_image, _ = read_scene(crop_path)
    x, y = np.subtract(crop_scene.lattice_origin, scene.lattice_origin)
    assert crop_scene.grid.transform.almost_equals(scene.grid.transform @ Affine.translation(x, y), 1e-6)
    values = scene.layers[0].read_values(x + 10, y + 10, 200, 200)[0]
    assert np.abs(crop_scene.layers[0].read_values(10, 10, 200, 200)[0] - values).mean() < 0.05
    assert np.abs(crop_image - image[y:, x:])[5:-5, 5:-5].mean() < 1.5  # The crop removes some samples.


@pytest.mark.parametrize("scale", [np.uint16(257), np.float32(1 / 255)])
def test_local_stretch_of_banded_dark_water_has_unit_gain_at_any_bit_depth(tmp_path, scale):
    water = (8 + np.random.default_rng(0).integers(0, 6, (1, SIDE, 1)) + np.zeros((3, 1, SIDE))).astype(np.uint8)
    assert np.ptp(read_scene(write_raster(tmp_path / "a.tif", water * scale))[1]) <= 6
