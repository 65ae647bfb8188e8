"""Mosaics of several files, directories with other rasters, and XYZ tiles."""

import os
from itertools import product

import numpy as np
import pytest
from affine import Affine
from PIL import Image
from pyproj import CRS

from tests.geo.raster.variants import (
    TRANSFORM,
    UTM,
    generate_texture,
    get_offset_transform,
    read_scene,
    write_raster,
    write_vrt,
    write_with_world_file,
)
from visadj_plugin import InputError
from visadj_plugin.geo.raster.mosaic import Mosaic
from visadj_plugin.geo.raster.scene import open_scene

SIDE = 128
PIXELS = generate_texture(SIDE, SIDE)


def read_mosaic(paths):
    mosaic = Mosaic(paths)
    values, valid_mask = mosaic.read_window(0, 0, mosaic.frame.width, mosaic.frame.height)
    return mosaic, values.transpose(2, 0, 1), valid_mask


def test_mosaic_uses_finest_grid_and_lists_only_covered_cells(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS[:, ::2, ::2], TRANSFORM @ Affine.scale(2))
    write_raster(tmp_path / "b.tif", PIXELS, get_offset_transform(100 * SIDE, 50 * SIDE))
    (tmp_path / "._b.tif").write_bytes(b"a resource fork")
    scene = open_scene(tmp_path, resolution=1)
    assert (scene.frame.width, scene.frame.transform) == (101 * SIDE, TRANSFORM)
    assert scene.list_cells(SIDE).tolist() == [[0, 0], [100, 50]]
    first, second = (
        scene.read_window(x * SIDE, y * SIDE, SIDE, SIDE)[0].astype(int) for x, y in scene.list_cells(SIDE)
    )
    assert np.median(np.abs(first - second)) < 8


def test_open_scene_accepts_1000_km_and_rejects_6000_km(tmp_path):
    for name, width in (("country", 1_000_000), ("continent", 6_000_000)):
        first = write_raster(tmp_path / name / "a.tif", PIXELS, Affine(1, 0, 0, 0, -1, 0), CRS(3857))
        write_raster(first.with_name("b.tif"), PIXELS, Affine(1, 0, width, 0, -1, -1e6), CRS(3857))
    assert len(open_scene(tmp_path / "country", resolution=1).list_cells(1024)) <= 8
    with pytest.raises(InputError, match="above the limit of 5,000 km"):
        open_scene(tmp_path / "continent", resolution=1)


@pytest.mark.parametrize("scale", [np.uint16(257), np.uint8(1), np.float32(1 / 255)])
def test_adjacent_tiles_with_different_value_scales_are_normalized_separately(tmp_path, scale):
    paths = [
        write_raster(tmp_path / "a.tif", PIXELS * np.uint16(8)),
        write_raster(tmp_path / "b.tif", PIXELS * scale, get_offset_transform(SIDE, 0)),
    ]
    _, image, valid_mask = read_scene(tmp_path)
    assert valid_mask.all()
    assert np.abs(image - np.hstack([read_scene(path)[1] for path in paths])).max() <= 1


def write_mosaic_vrt(path, sources):
    """Write a 16-bit VRT, two tiles wide, of `sources`: (file, x offset, width)."""
    bands = ""
    for band in (1, 2, 3):
        elements = "".join(
            f'<ComplexSource><SourceFilename relativeToVRT="1">{os.path.relpath(file, path.parent)}</SourceFilename>'
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" xSize="{width}" ySize="{SIDE}"/>'
            f'<DstRect xOff="{x}" yOff="0" xSize="{width}" ySize="{SIDE}"/><NODATA>0</NODATA></ComplexSource>'
            for file, x, width in sources
        )
        bands += (
            f'<VRTRasterBand dataType="UInt16" band="{band}"><NoDataValue>0</NoDataValue>{elements}</VRTRasterBand>'
        )
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f'<VRTDataset rasterXSize="{2 * SIDE}" rasterYSize="{SIDE}"><SRS>{UTM}</SRS>'
        f"<GeoTransform>{str(TRANSFORM.to_gdal())[1:-1]}</GeoTransform>{bands}</VRTDataset>"
    )
    return path


@pytest.mark.parametrize("nesting_depth", [0, 2])
@pytest.mark.parametrize("scale", [np.uint16(257), np.uint8(1)])
def test_vrt_of_tiles_with_different_bit_depths_matches_mosaic_of_those_files(tmp_path, scale, nesting_depth):
    overlap = 48  # The upper tile has nodata in half of it.
    upper_pixels = np.pad(PIXELS * scale, ((0, 0), (0, 0), (overlap, 0)), "reflect")
    upper_pixels[..., : overlap // 2] = 0
    lower = write_raster(tmp_path / "a.tif", PIXELS * np.uint16(8), nodata=0)
    upper = write_raster(tmp_path / "b.tif", upper_pixels, get_offset_transform(SIDE - overlap, 0), nodata=0)
    vrt = write_mosaic_vrt(tmp_path / "inner/0.vrt", [(lower, 0, SIDE), (upper, SIDE - overlap, SIDE + overlap)])
    for depth in range(nesting_depth):
        vrt = write_mosaic_vrt(tmp_path / f"{depth}.vrt", [(vrt, 0, 2 * SIDE)])
    _, image, valid_mask = read_scene(vrt)
    assert valid_mask.all()
    assert np.abs(image - read_scene([upper, lower])[1]).max() <= 1


def test_vrt_tiles_are_resampled_at_their_position_in_finer_mosaic(tmp_path):
    left = write_raster(tmp_path / "a.tif", PIXELS * np.uint16(8))
    right = write_raster(tmp_path / "b.tif", PIXELS * np.uint16(257), get_offset_transform(SIDE, 0))
    fine = write_raster(tmp_path / "c.tif", PIXELS, get_offset_transform(0, SIDE) @ Affine.scale(0.5))
    vrt = write_mosaic_vrt(tmp_path / "a.vrt", [(left, 0, SIDE), (right, SIDE, SIDE)])
    assert np.array_equal(read_scene([vrt, fine])[1], read_scene([right, left, fine])[1])


def test_vrt_with_deeply_nested_metadata_is_read(tmp_path):
    tile = write_raster(tmp_path / "a.tif", PIXELS * np.uint16(8))
    vrt = write_mosaic_vrt(tmp_path / "a.vrt", [(tile, 0, SIDE), (tile, SIDE, SIDE)])
    metadata = f'<Metadata domain="xml:a" format="xml">{"<a>" * 1500}{"</a>" * 1500}</Metadata>'
    vrt.write_text(vrt.read_text().replace("<SRS>", f"{metadata}<SRS>"))
    assert read_scene(vrt)[2].all()


def test_vrt_that_contains_itself_raises_input_error(tmp_path):
    path = tmp_path / "a.vrt"
    with pytest.raises(InputError, match=r"a\.vrt"):
        read_scene(write_mosaic_vrt(path, [(path, 0, SIDE), (path, SIDE, SIDE)]))


@pytest.mark.parametrize(("crs", "half_world", "step"), [(4326, 180, 1e-5), (3857, 20037508.342789244, 1)])
@pytest.mark.parametrize("east_factor", [1, 2])
def test_mosaic_across_antimeridian_is_contiguous(tmp_path, crs, half_world, step, east_factor):
    west_transform = Affine(step, 0, half_world - SIDE * step, 0, -step, -16)
    east_transform = Affine(step * east_factor, 0, -half_world, 0, -step * east_factor, -16)
    write_raster(tmp_path / "a.tif", PIXELS, west_transform, CRS(crs))
    write_raster(tmp_path / "b.tif", PIXELS[:, ::east_factor, ::east_factor], east_transform, CRS(crs))
    _, values, valid_mask = read_mosaic(tmp_path)
    assert valid_mask.shape == (SIDE, 2 * SIDE) and valid_mask.all()
    assert np.abs(values - np.tile(PIXELS.astype(int), 2)).mean() < 3
    assert read_scene(tmp_path)[2].mean() > 0.97


OTHER_RASTERS = {
    "hillshade": lambda directory: write_raster(directory / "hillshade.tif", PIXELS[:1, ::-1]),
    "coarse elevation": lambda directory: write_raster(
        directory / "dem.tif", PIXELS[:1].astype(np.float32), TRANSFORM @ Affine.scale(30)
    ),
    "preview": lambda directory: write_raster(directory / "a.png", PIXELS[:, ::2], None, None, driver="PNG"),
    "VRT of the image": lambda directory: write_vrt(directory / "all.vrt", directory / "ortho.tif"),
}


@pytest.mark.parametrize("other", OTHER_RASTERS)
def test_mosaic_of_directory_skips_derived_raster(tmp_path, other):
    image = write_raster(tmp_path / "ortho.tif", PIXELS)
    OTHER_RASTERS[other](tmp_path)
    mosaic, values, _ = read_mosaic(tmp_path)
    assert mosaic.list_files() == [image] and np.array_equal(values, PIXELS)


def test_mosaic_of_directory_with_two_versions_of_one_area_raises_input_error(tmp_path):
    paths = [write_raster(tmp_path / "relief.tif", PIXELS[::-1]), write_raster(tmp_path / "ortho.tif", PIXELS)]
    with pytest.raises(InputError, match=r"ortho.tif: covers the same area as .*relief.tif"):
        Mosaic(tmp_path)
    assert np.array_equal(read_mosaic(paths)[1], PIXELS[::-1])


def test_mosaic_of_directory_merges_complementary_parts_of_one_tile(tmp_path):
    is_west = np.arange(SIDE) < 50
    write_raster(tmp_path / "a.tif", PIXELS * is_west)
    write_raster(tmp_path / "b.tif", PIXELS * ~is_west, nodata=0)
    assert np.array_equal(read_mosaic(tmp_path)[1], PIXELS)


def test_mosaic_of_named_files_puts_color_above_gray(tmp_path):
    paths = [write_raster(tmp_path / "hillshade.tif", PIXELS[:1]), write_raster(tmp_path / "ortho.tif", PIXELS)]
    assert np.array_equal(read_mosaic(paths)[1], PIXELS)


def test_mosaic_of_directory_with_tile_without_world_file_raises_input_error(tmp_path):
    write_with_world_file(tmp_path / "a.png", PIXELS, "PNG")
    write_raster(tmp_path / "b.png", PIXELS, None, None, driver="PNG")
    with pytest.raises(InputError, match=r"b.png: is not georeferenced"):
        Mosaic(tmp_path)


def test_mosaic_lists_and_signs_files_behind_nested_vrts(tmp_path):
    files = [write_raster(tmp_path / "tile.tif", PIXELS)]
    for depth in range(3):
        files.append(write_vrt(tmp_path / f"{depth}.vrt", files[-1]))
    original = Mosaic(files[-1])
    assert original.list_files() == sorted(files)
    assert Mosaic(files[-1]).sources[0].signature == original.sources[0].signature
    write_raster(files[0], PIXELS[::-1], compress="deflate")
    assert Mosaic(files[-1]).sources[0].signature != original.sources[0].signature


@pytest.mark.parametrize("scheme", ["XYZ", "TMS"])
def test_tile_directory_is_read_at_its_web_mercator_position(tmp_path, scheme):
    zoom, first_x, first_y, size = 19, 158_000, 194_000, SIDE // 2
    for level, x, y in product((zoom - 1, zoom), range(2), range(2)):
        row = first_y + y if scheme == "XYZ" else 2**zoom - 1 - first_y - y
        path = tmp_path / f"{level}/{first_x + x}/{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        tile = Image.fromarray(PIXELS.transpose(1, 2, 0)[y * size : (y + 1) * size, x * size : (x + 1) * size])
        tile.convert("RGBA" if x else "RGB").save(path)
    path.unlink()
    mosaic, values, valid_mask = read_mosaic(tmp_path)
    assert valid_mask.mean() == 0.75 and np.array_equal(values, PIXELS * valid_mask)
    # The tile formula of OpenStreetMap.
    longitude = first_x / 2**zoom * 360 - 180
    latitude = np.degrees(np.arctan(np.sinh(np.pi * (1 - 2 * first_y / 2**zoom))))
    assert mosaic.frame.to_map(np.zeros((1, 2)), CRS(4326))[0] == pytest.approx((longitude, latitude), abs=1e-8)
    assert read_scene(tmp_path)[2].mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("error_px", [0.004, -0.004, 0.02])
def test_mosaic_of_tiles_with_rounding_error_in_position_is_contiguous(tmp_path, error_px):
    write_raster(tmp_path / "a.tif", PIXELS)
    write_raster(tmp_path / "b.tif", PIXELS, get_offset_transform(SIDE + error_px, 0))
    _, values, valid_mask = read_mosaic(tmp_path)
    assert valid_mask[:, : 2 * SIDE].all()
    assert np.abs(values[..., : 2 * SIDE] - np.tile(PIXELS.astype(int), 2)).max() <= 1
