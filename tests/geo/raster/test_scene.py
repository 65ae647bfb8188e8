"""A model's input is independent of how the imagery was saved."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import rasterio
from affine import Affine
from pyproj import CRS, Geod
from rasterio.rpc import RPC

from tests.disk import limit_file_size
from tests.geo.raster.variants import (
    LOSSLESS_VARIANTS,
    LOSSY_VARIANTS,
    TRANSFORM,
    generate_texture,
    read_scene,
    write_copy,
    write_quadrants,
    write_raster,
    write_vrt,
    write_with_world_file,
)
from visadj_plugin import InputError
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.longitudes import transform_to_frame
from visadj_plugin.geo.raster import mosaic, rows
from visadj_plugin.geo.raster.dataset import read_frame
from visadj_plugin.geo.raster.scene import open_scene
from visadj_plugin.geo.raster.stretch import NODATA_GRAY

SIDE = 256
PIXELS = generate_texture(SIDE, SIDE)


@pytest.fixture(scope="module", params=["local", "stretch"])
def normalization(request):
    return request.param


@pytest.fixture(scope="module")
def reference(tmp_path_factory, normalization):
    return read_scene(write_raster(tmp_path_factory.mktemp("reference") / "a.tif", PIXELS), normalization)


@pytest.mark.parametrize("variant", LOSSLESS_VARIANTS)
def test_read_lossless_variant_returns_reference_image(tmp_path, reference, normalization, variant):
    scene, image, valid_mask = read_scene(LOSSLESS_VARIANTS[variant](tmp_path, PIXELS), normalization)
    assert scene.grid.transform.almost_equals(TRANSFORM, 1e-3) and scene.grid.crs == reference[0].grid.crs
    assert valid_mask.all()
    assert np.abs(image - reference[1]).max() <= 1


@pytest.mark.parametrize("variant", LOSSY_VARIANTS)
def test_read_lossy_variant_returns_similar_image_at_same_position(tmp_path, reference, normalization, variant):
    scene, image, valid_mask = read_scene(LOSSY_VARIANTS[variant](tmp_path, PIXELS), normalization)
    assert scene.grid.measure_pixel_size() == pytest.approx((1, 1), rel=0.02)
    centers = np.indices(valid_mask.shape)[::-1].reshape(2, -1).T + 0.5
    points = transform_to_frame(centers, scene.grid, reference[0].grid).reshape(*valid_mask.shape, 2)
    assert np.abs(points[valid_mask] - SIDE / 2).max() < SIDE / 2 + 1.5, "part of the collar is valid"
    assert valid_mask.sum() > 0.94 * SIDE**2
    assert (image[~valid_mask] == NODATA_GRAY).all()
    expected = cv2.remap(reference[1].astype(np.uint8), (points - 0.5).astype(np.float32), None, cv2.INTER_LINEAR)
    differences = (image - expected)[valid_mask]
    offsets = differences.mean(axis=0)  # The normalization's statistics come from other samples.
    assert np.abs(offsets).max() < (7 if normalization == "local" else 3)
    assert np.median(np.abs(differences - offsets)) <= 3  # A shift of half a pixel gives 4.5.


@pytest.mark.parametrize("variant", ["longitude and latitude", "0.3 m", "rotated"])
def test_read_window_equals_crop_of_whole_image(tmp_path, normalization, variant):
    scene, image, valid_mask = read_scene(LOSSY_VARIANTS[variant](tmp_path, PIXELS), normalization)
    for x, y, width, height in np.random.default_rng(0).integers(1, 125, (3, 4)).tolist():
        window_image, window_mask = scene.read_window(x, y, width, height)
        crop = np.s_[y : y + height, x : x + width]
        common_mask = window_mask & valid_mask[crop]
        assert common_mask.sum() >= 0.99 * window_mask.sum()
        assert np.abs(window_image - image[crop])[common_mask].max(initial=0) <= 1
    assert not scene.read_window(-5000, 9000, 64, 64)[1].any()


@pytest.mark.parametrize(
    ("crs", "transform", "pixel_size_m"),
    [
        (4326, Affine(1e-5, 0, 15, 0, -1e-5, 78), (0.232, 1.116)),
        (3857, Affine(1, 0, 1e6, 0, -1, 8_399_738), (0.501, 0.501)),
        (2263, Affine(2, 0, 1e6, 0, -2, 2e5), (0.610, 0.610)),
        (None, Affine(1e-5, 0, 15, 0, -1e-5, 60), (0.558, 1.114)),
    ],
)
def test_open_scene_measures_resolution_in_ground_metres(tmp_path, crs, transform, pixel_size_m):
    grid = open_scene(write_raster(tmp_path / "a.tif", PIXELS, transform, crs and f"EPSG:{crs}"), resolution=1).grid
    assert (grid.width, grid.height) == pytest.approx(np.multiply(pixel_size_m, SIDE), abs=1.5)


def test_open_scene_without_georeferencing_uses_gsd(tmp_path):
    path = write_raster(tmp_path / "a.png", PIXELS, None, None, driver="PNG")
    assert open_scene(path, resolution=0.5).grid.width == SIDE
    scene = open_scene(path, resolution=1, gsd=0.25)
    assert (scene.grid.width, scene.frame) == (SIDE / 4, Frame(SIDE, SIDE, unit=0.25))


def test_read_frame_with_uppercase_prj_returns_its_crs(tmp_path):
    path = write_with_world_file(tmp_path / "SHEET.PNG", PIXELS, "PNG")
    path.with_suffix(".prj").rename(path.with_suffix(".PRJ"))
    assert read_frame(path).crs.to_epsg() == 32619


@pytest.mark.parametrize("height", [0, 1600])
def test_read_frame_with_rpcs_projects_at_height_offset(tmp_path, height):
    def list_coefficients(terms):
        return [terms.get(index, 0.0) for index in range(20)]

    normalization = {"height_off": height, "height_scale": 500, "lat_off": 40, "long_off": -105}
    normalization |= {"lat_scale": 0.001, "long_scale": 0.001}
    normalization |= dict.fromkeys(["line_off", "line_scale", "samp_off", "samp_scale"], SIDE / 2)
    rpcs = RPC(
        **normalization,
        line_num_coeff=list_coefficients({2: -1}),
        line_den_coeff=list_coefficients({0: 1}),
        samp_num_coeff=list_coefficients({1: 1, 3: 1.5}),  # Term 3 is the height.
        samp_den_coeff=list_coefficients({0: 1}),
    )
    path = write_raster(tmp_path / "a.tif", PIXELS, None, None, rpcs=rpcs)
    scene, _, valid_mask = read_scene(path)
    center = scene.grid.to_map(np.argwhere(valid_mask).mean(axis=0)[None, ::-1], CRS(4326))[0]
    assert Geod(ellps="WGS84").inv(*center, -105, 40)[2] < 3


def test_read_gray_palette_and_selected_bands_return_expected_colors(tmp_path, reference, normalization):
    gray = read_scene(write_raster(tmp_path / "gray.tif", PIXELS[1:2]), normalization)[1]
    assert np.abs(gray - reference[1][..., 1:2]).mean() < 2  # about one level of the file
    with rasterio.open(write_raster(tmp_path / "palette.tif", 255 - PIXELS[1:2]), "r+") as file:
        file.write_colormap(1, {value: (255 - value,) * 3 for value in range(256)})
    assert (read_scene(tmp_path / "palette.tif", normalization)[1] == gray).all()
    stack = write_raster(tmp_path / "stack.tif", PIXELS[[0, 2, 1, 1, 0, 0]])
    assert (read_scene(stack, normalization, bands=[5, 3, 2])[1] == reference[1]).all()


@pytest.mark.parametrize("kind", ["alpha", "alpha and nodata", "mask", "float alpha"])
def test_read_masked_pixels_are_invalid_and_excluded_from_statistics(tmp_path, normalization, kind):
    alpha = np.zeros((SIDE, SIDE), np.uint8)
    alpha[:, :180] = 255
    pixels = np.where(alpha, PIXELS, 250).astype(np.float32 if "float" in kind else np.uint8)
    if kind == "mask":
        path = write_raster(tmp_path / "a.tif", pixels, mask=alpha)
    else:
        options = {"tags": "red green blue alpha", "nodata": 0 if "nodata" in kind else None}
        path = write_raster(tmp_path / "a.tif", np.vstack([pixels, alpha[None]]), **options)
    _, image, valid_mask = read_scene(path, normalization)
    assert (valid_mask == (alpha > 0)).all()
    expected = read_scene(write_raster(tmp_path / "crop.tif", PIXELS[..., :180]), normalization)[1]
    assert np.abs(image[:, :180] - expected).max() <= 1


def test_read_open_water_does_not_amplify_noise(tmp_path, normalization):
    water = np.random.default_rng(0).normal(300, 2, PIXELS.shape).astype(np.uint16)
    assert read_scene(write_raster(tmp_path / "a.tif", water), normalization)[1].std() < 10


@pytest.mark.parametrize("outer_vrt_count", [0, 2])
@pytest.mark.parametrize("container", ["sparse GeoTIFF", "VRT"])
def test_list_cells_omits_areas_without_stored_data(tmp_path, container, outer_vrt_count):
    path, size, offset = tmp_path / "a.tif", 30_000, 10 * 1024
    if container == "VRT":
        path = write_vrt(tmp_path / "a.vrt", write_raster(path, PIXELS), size=SIDE, offset=offset, canvas_size=size)
    else:
        with rasterio.open(
            path, "w", "GTiff", size, size, 3, 32619, TRANSFORM, "uint8", tiled=True, sparse_ok=True
        ) as file:
            file.write(PIXELS, window=((offset, offset + SIDE), (offset, offset + SIDE)))
    for index in range(outer_vrt_count):
        path = write_vrt(tmp_path / f"{index}.vrt", path, size=size, offset=1024)
    scene = open_scene(path, resolution=1, normalization="local")
    assert scene.list_cells(1024).tolist() == [[10 + outer_vrt_count] * 2]
    assert not len(scene.find_data_boxes((0, 0, 5000, 5000)))


ROW_FORMATS = {"a.tif": "GTiff", "a.png": "PNG", "a.jpg": "JPEG", "a.vrt": "VRT"}


@pytest.fixture
def decoded_windows(monkeypatch):
    """Lower the size limit of `RowStore`, and return the list of the windows that it decodes."""
    windows, read_rgb = [], rows.read_rgb

    def record_read(dataset, bands, window):
        windows.append(window)
        return read_rgb(dataset, bands, window)

    monkeypatch.setattr(rows, "CACHE_BYTES", 1000)
    monkeypatch.setattr(rows, "_CHUNK_BYTES", 10_000)
    monkeypatch.setattr(rows, "read_rgb", record_read)
    return windows


@pytest.mark.parametrize("name", ROW_FORMATS)
def test_row_store_decodes_each_row_once_for_all_threads(tmp_path, name, decoded_windows, monkeypatch):
    path = write_copy(tmp_path / name, PIXELS, ROW_FORMATS[name])
    monkeypatch.setattr(rows, "_MAX_STORED_ROWS", 100)
    scene = open_scene(path, resolution=1, normalization="8-bit")
    with rasterio.open(path) as file:
        expected = file.read().transpose(1, 2, 0)
    with ThreadPoolExecutor(3) as executor:
        for y in range(0, 193, 48):
            futures = {x: executor.submit(scene.read_window, x, y, 64, 64) for x in range(0, 193, 48)}
            for x, future in futures.items():
                assert (future.result()[0] == expected[y : y + 64, x : x + 64]).all()
    assert sum(window.height for window in decoded_windows) == SIDE
    assert (scene.read_window(0, 0, SIDE, SIDE)[0] == expected).all()


def test_row_store_keeps_nodata_and_reports_full_disk(tmp_path, decoded_windows):
    pixels = PIXELS.astype(np.int16)
    pixels[:, 70:130, 90:] = -1
    path = write_raster(tmp_path / "a.tif", pixels, nodata=-1)
    assert (read_scene(path)[2] == (pixels[0] >= 0)).all() and decoded_windows
    with pytest.raises(InputError, match=r"a\.tif: .*TMPDIR"), limit_file_size(50_000):
        read_scene(path)


def test_pickled_scenes_in_threads_return_equal_images_with_bounded_open_files(tmp_path, reference, normalization):
    def read_pickled_copy(scene):
        return pickle.loads(pickle.dumps(scene)).read_window(0, 0, SIDE, SIDE)[0]

    initial_count = len(os.listdir("/dev/fd"))  # noqa: PTH208
    directory = write_quadrants(tmp_path, PIXELS)
    scenes = [open_scene(directory, resolution=1, normalization=normalization) for _ in range(12)]
    with ThreadPoolExecutor(4) as executor:
        assert all((image == reference[1]).all() for image in executor.map(read_pickled_copy, scenes))
    assert len(os.listdir("/dev/fd")) - initial_count <= mosaic._MAX_OPEN_FILES  # noqa: PTH208


def test_read_and_save_import_no_heavy_library(tmp_path):
    script = """
import sys
from visadj_plugin import Graph, RoadNetwork
from visadj_plugin.geo.longitudes import transform_to_frame
from visadj_plugin.geo.raster.scene import open_scene
scene = open_scene(sys.argv[1], resolution=1, normalization="local")
scene.read_window(0, 0, 99, 99)
RoadNetwork(Graph([(0, 0), (9, 9)], [(0, 1)]), scene.frame).save(sys.argv[1] + ".geojson")
print(sorted({"geopandas", "pandas", "networkx", "scipy", "skimage", "numba", "torch"} & set(sys.modules)))
"""
    path = write_raster(tmp_path / "a.tif", PIXELS)
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "[]"
