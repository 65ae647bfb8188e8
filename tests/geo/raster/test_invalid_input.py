"""For invalid input, `visadj extract` exits 2, names the file and the cause, and changes no file."""

import os

import numpy as np
import pytest
from affine import Affine
from rasterio.control import GroundControlPoint

from tests.disk import limit_file_size, read_directory_files
from tests.geo.raster.variants import TRANSFORM, write_copy, write_raster, write_vrt

PIXELS = np.random.default_rng(0).integers(20, 240, (3, 128, 128), np.uint8)


def write_bytes(path, content):
    path.write_bytes(content)
    return path


def truncate_file(path, fraction=0.6):
    return write_bytes(path, path.read_bytes()[: int(path.stat().st_size * fraction)])


def write_corrupt_tiff(path):
    content = write_raster(path, PIXELS, compress="deflate").read_bytes()
    return write_bytes(path, content[:9000] + bytes(9000) + content[18000:])


def write_invalid_prj(path):
    path.with_suffix(".prj").write_text("UTM 19")
    return write_raster(path, PIXELS, crs=None).with_suffix(".prj")


def write_vrt_chain(path):
    source = write_raster(path.with_name("tile.tif"), PIXELS[:1])
    for depth in range(150):
        source = write_vrt(path.with_name(f"{depth}.vrt"), source, band_count=1)
    return write_vrt(path, source, band_count=1)


INVALID_IMAGES = {
    "missing.tif": (lambda path: path, "no such file"),
    "empty.tif": (lambda path: write_bytes(path, b""), "is empty"),
    "login.tif": (lambda path: write_bytes(path, b"<!DOCTYPE html>\n<title>Sign in</title>"), "web page"),
    "denied.tif": (lambda path: write_bytes(path, b"<?xml version='1.0'?><Error>Denied</Error>"), "not an image"),
    "header.tif": (lambda path: truncate_file(write_raster(path, PIXELS), 0.001), "truncated"),
    "partial.tif": (lambda path: truncate_file(write_raster(path, PIXELS)), "truncated"),
    "partial-tiled.tif": (lambda path: truncate_file(write_copy(path, PIXELS, "COG")), "truncated"),
    "partial.png": (lambda path: truncate_file(write_copy(path, PIXELS, "PNG")), "truncated"),
    "partial.jpg": (lambda path: truncate_file(write_copy(path, PIXELS, "JPEG")), "truncated"),
    "partial.jp2": (lambda path: truncate_file(write_copy(path, PIXELS, "JP2OpenJPEG")), "truncated"),
    "zeroed.tif": (write_corrupt_tiff, "corrupt"),
    "orphan.vrt": (lambda path: write_vrt(path, path.with_name("source.tif")), "source.tif"),
    "cycle.vrt": (lambda path: write_vrt(path, path), "corrupt"),
    "chain.vrt": (write_vrt_chain, "corrupt"),
    "nested.vrt": (lambda path: write_bytes(path, b"<VRTDataset>" + b"<a>" * 200_000), "corrupt"),
    "two-bands.tif": (lambda path: write_raster(path, PIXELS[:2]), "--bands"),
    "radar.tif": (lambda path: write_raster(path, PIXELS[:1].astype(np.complex64)), "complex"),
    "coarse.tif": (lambda path: write_raster(path, PIXELS, TRANSFORM @ Affine.scale(10)), "10.0 m on the ground"),
    "fine.tif": (lambda path: write_raster(path, PIXELS, TRANSFORM @ Affine.scale(1e-5)), "below the limit"),
    "wrong-crs.tif": (lambda path: write_raster(path, PIXELS, crs="EPSG:4326"), "outside its CRS"),
    "mars.tif": (lambda path: write_raster(path, PIXELS, crs="IAU_2015:49910"), "on Earth"),
    "one-point.tif": (
        lambda path: write_raster(path, PIXELS, None, gcps=[GroundControlPoint(0, 0, 1e5, 1e6)]),
        "1 ground control point",
    ),
    "invalid-prj.tif": (write_invalid_prj, "is not a CRS"),
}


@pytest.fixture
def get_error_message(visadj, tmp_path):
    def get_error_message(*arguments, output="roads.geojson"):
        expected_files = read_directory_files(tmp_path)
        result = visadj("extract", *arguments, "-o", tmp_path / output)
        assert (result.exit_code, result.stdout) == (2, "")
        assert len(result.stderr.splitlines()) <= 2
        assert read_directory_files(tmp_path) == expected_files
        return result.stderr

    return get_error_message


@pytest.mark.parametrize("name", INVALID_IMAGES)
def test_extract_with_invalid_image_names_file_and_cause(get_error_message, tmp_path, name):
    write_image, cause = INVALID_IMAGES[name]
    invalid_path = write_image(tmp_path / name)
    assert cause in get_error_message(tmp_path / name).partition(invalid_path.name)[2]


def test_extract_with_files_that_form_no_mosaic_exits_2(get_error_message, tmp_path):
    assert "contains no image" in get_error_message(tmp_path)
    paths = write_raster(tmp_path / "a.tif", PIXELS), write_raster(tmp_path / "b.png", PIXELS, None, None, driver="PNG")
    assert "b.png: is not georeferenced" in get_error_message(*paths)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--bands", "1,2", "a.tif: --bands 1,2 must be"),
        ("--bands", "0,1,2", "a.tif: --bands 0,1,2 must be"),
        ("--bands", "1,2,4", "a.tif: --bands 1,2,4 must be"),
        ("--min-confidence", "80", "min_confidence=80"),
        ("--min-confidence", "nan", "min_confidence=nan"),
        ("--batch-size", "0", "batch_size=0"),
        ("--classes", "canal", "class"),
        ("--aoi", "-71.5,42.0,-71.4,42.1", "does not overlap"),
        ("--probability-raster", "p.png", "extension .tif"),
    ],
)
def test_extract_with_invalid_option_names_it(get_error_message, tmp_path, option, value, message):
    assert message in get_error_message(write_raster(tmp_path / "a.tif", PIXELS), option, value)


@pytest.mark.parametrize("name", ["missing.ckpt", "empty.ckpt", "page.ckpt"])
def test_extract_with_invalid_model_names_file(get_error_message, tmp_path, name):
    write_bytes(tmp_path / "empty.ckpt", b"")
    write_bytes(tmp_path / "page.ckpt", b"<html>")
    assert f"{name}: " in get_error_message(write_raster(tmp_path / "a.tif", PIXELS), "--model", tmp_path / name)


@pytest.mark.parametrize(
    ("output", "cause"),
    [("old.fgb", "already exists"), ("old.fgb/roads.gpkg", "cannot be written"), ("roads.dxf", "unsupported")],
)
def test_extract_validates_output_before_image(get_error_message, tmp_path, output, cause):
    write_bytes(tmp_path / "old.fgb", b"user data")
    assert f"{output}: {cause}" in get_error_message(tmp_path / "missing.tif", output=output)


def test_extract_into_read_only_directory_exits_2(get_error_message, tmp_path):
    tmp_path.chmod(0o555)
    # Permissions do not apply to root, but no user can create a file in /proc.
    output = "/proc/roads.gpkg" if os.access(tmp_path, os.W_OK) else "roads.gpkg"
    assert "roads.gpkg: cannot be written" in get_error_message("missing.tif", output=output)


def test_extract_with_full_disk_keeps_previous_output(get_error_message, visadj, tmp_path):
    image = write_raster(tmp_path / "a.tif", PIXELS)
    assert visadj("extract", image, "-o", tmp_path / "old.gpkg").exit_code == 0
    with limit_file_size(20_000):
        assert "old.gpkg: cannot be written" in get_error_message(image, "--overwrite", output="old.gpkg")


@pytest.mark.parametrize("reference", ["direct", "nested VRT", "directory"])
@pytest.mark.parametrize(("option", "name"), [("--probability-raster", "a.tif"), ("--report", "a.png")])
def test_extract_with_overwrite_never_replaces_input_image(get_error_message, tmp_path, reference, option, name):
    source = write_raster(tmp_path / name, PIXELS, driver="PNG" if name == "a.png" else "GTiff")
    vrt = write_vrt(tmp_path / "outer.xml", write_vrt(tmp_path / "inner.xml", source))
    image = {"direct": source, "nested VRT": vrt, "directory": source.parent}[reference]
    assert "is an input" in get_error_message(image, option, source, "--overwrite")


def test_extract_with_overwrite_never_replaces_input_geopackage(get_error_message, tmp_path):
    image = write_raster(tmp_path / "ortho.gpkg", PIXELS, driver="GPKG")
    assert "is an input" in get_error_message(image, "--overwrite", output="ortho.gpkg")


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_extract_with_gdal_message_that_is_not_utf8_prints_no_traceback(tmp_path, visadj):
    path = write_vrt(tmp_path / "a.vrt", write_raster(tmp_path / "a.tif", PIXELS))
    path.write_bytes(path.read_bytes().replace(b'"Byte"', b'"Byt\xe9"'))
    result = visadj("extract", write_vrt(tmp_path / "outer.vrt", path), "-o", tmp_path / "roads.geojson")
    assert result.exit_code == 2 and "UnicodeDecodeError" not in result.stderr
