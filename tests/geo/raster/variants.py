"""Writers for one image in many formats. Each variant takes a directory and pixels [3, H, W] at 1 m."""

import warnings
from xml.sax.saxutils import escape

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.warp import calculate_default_transform, reproject

from visadj_plugin.geo.raster.scene import open_scene

UTM = CRS.from_epsg(32619)
TRANSFORM = Affine(1, 0, 330_000, 0, -1, 4_690_000)


def write_raster(
    path, pixels, transform=TRANSFORM, crs=UTM, *, driver="GTiff", tags=None, names=None, mask=None, **options
):
    count, height, width = pixels.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, "w", driver, width, height, count, crs, transform, pixels.dtype, **options) as file:
            if tags:
                file.colorinterp = [ColorInterp[tag] for tag in tags.split()]
            if names:
                file.descriptions = names.split()
            file.write(pixels)
            if mask is not None:
                file.write_mask(mask)
    return path


def generate_texture(height, width, seed=0):
    """Return uint8 pixels [3, height, width] of smoothed noise."""
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(height, width, 3)), (0, 0), 3)
    return (noise / noise.std() * 25 + (120, 130, 100)).clip(20, 240).astype(np.uint8).transpose(2, 0, 1)


def read_scene(paths, normalization="local", **options):
    """Return the scene at 1 m, its whole image as integers, and its valid mask."""
    scene = open_scene(paths, resolution=1, normalization=normalization, **options)
    image, valid_mask = scene.read_window(0, 0, scene.grid.width, scene.grid.height)
    return scene, image.astype(int), valid_mask


def write_vrt(path, source, *, size=128, offset=0, canvas_size=None, band_count=3, transform=TRANSFORM):
    """Write a VRT that has `source`, of `size` pixels per side, at (`offset`, `offset`)."""
    rectangles = (
        f'<SrcRect xOff="0" yOff="0" xSize="{size}" ySize="{size}"/>'
        f'<DstRect xOff="{offset}" yOff="{offset}" xSize="{size}" ySize="{size}"/>'
    )
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}"><SimpleSource><SourceFilename>{escape(str(source))}'
        f"</SourceFilename><SourceBand>{band}</SourceBand>{rectangles}</SimpleSource></VRTRasterBand>"
        for band in range(1, band_count + 1)
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{canvas_size or size}" rasterYSize="{canvas_size or size}"><SRS>{UTM}</SRS>'
        f"<GeoTransform>{str(transform.to_gdal())[1:-1]}</GeoTransform>{bands}</VRTDataset>"
    )
    return path


def get_offset_transform(x, y):
    return Affine(1, 0, TRANSFORM.c + x, 0, -1, TRANSFORM.f - y)


def write_reprojected(path, pixels, crs, scale, *, rotation=0, origin=(0, 0), nodata=0):
    """Reproject as gdalwarp does, which leaves black corners."""
    _, height, width = pixels.shape
    source = get_offset_transform(*origin)
    bounds = rasterio.transform.array_bounds(height, width, source)
    transform, target_width, target_height = calculate_default_transform(UTM, crs, width, height, *bounds)
    if rotation:
        side = int(1.5 * max(target_width, target_height))
        centering = Affine.translation(target_width / 2, target_height / 2) @ Affine.rotation(rotation)
        transform, target_width, target_height = (
            transform @ centering @ Affine.translation(-side / 2, -side / 2),
            side,
            side,
        )
    target = np.zeros((3, int(target_height * scale), int(target_width * scale)), pixels.dtype)
    transform = transform @ Affine.scale(1 / scale)
    grids = {"src_transform": source, "src_crs": UTM, "dst_transform": transform, "dst_crs": crs}
    reproject(pixels, target, **grids, resampling=Resampling.lanczos, dst_nodata=0)
    return write_raster(path, target, transform, crs, nodata=nodata)


def write_with_collar(path, pixels, fill, **options):
    return write_raster(
        path,
        np.pad(pixels, [(0, 0), (64, 96), (96, 64)], constant_values=fill),
        get_offset_transform(-96, -64),
        **options,
    )


def write_with_world_file(path, pixels, driver, **options):
    write_raster(path, pixels, crs=None, driver=driver, worldfile=True, **options)
    path.with_name(f"{path.name}.aux.xml").unlink(missing_ok=True)
    path.with_suffix(".prj").write_text(UTM.to_wkt(version="WKT1_ESRI"))
    return path


def write_copy(path, pixels, driver, **options):
    rasterio.shutil.copy(write_raster(path.with_name("source.tif"), pixels), path, driver=driver, **options)
    return path


def write_quadrants(directory, pixels, *, collar=0):
    half = pixels.shape[1] // 2
    for x, y in ((0, 0), (half, 0), (0, half), (half, half)):
        sheet = np.pad(pixels[:, y : y + half, x : x + half], [(0, 0), (collar, collar), (collar, collar)])
        write_raster(directory / f"{x}_{y}.tif", sheet, get_offset_transform(x - collar, y - collar))
    return directory


def write_two_utm_zones(directory, pixels):
    half = pixels.shape[2] // 2
    write_raster(directory / "a.tif", pixels[..., :half])
    write_reprojected(directory / "b.tif", pixels[..., half - 8 :], CRS.from_epsg(32618), 1, origin=(half - 8, 0))
    return directory


def create_infrared_band(pixels):
    """Return a fourth band that is zero in the darkest quarter of the image."""
    return np.where(pixels[1] < np.quantile(pixels[1], 0.25), 0, pixels[1])[None]


def write_with_control_points(path, pixels):
    side = pixels.shape[1]
    corners = [(0, 0), (side, 0), (0, side), (side, side)]
    points = [rasterio.control.GroundControlPoint(y, x, *(TRANSFORM @ (x, y))) for x, y in corners]
    return write_raster(path, pixels, None, gcps=points)


def _create_opaque_band(pixels):
    return np.full_like(pixels[:1], 255)


# These preserve every pixel value.
LOSSLESS_VARIANTS = {
    "COG": lambda directory, pixels: write_copy(directory / "a.tif", pixels, "COG"),
    "VRT": lambda directory, pixels: write_copy(directory / "a.vrt", pixels, "VRT"),
    "JPEG 2000": lambda directory, pixels: write_copy(
        directory / "a.jp2", pixels, "JP2OpenJPEG", quality=100, reversible=True
    ),
    "PNG with a world file": lambda directory, pixels: write_with_world_file(directory / "a.png", pixels, "PNG"),
    "8 bits in uint16": lambda directory, pixels: write_raster(directory / "a.tif", pixels.astype(np.uint16)),
    "11 bits": lambda directory, pixels: write_raster(directory / "a.tif", pixels.astype(np.uint16) * 8, nbits=11),
    "16 bits": lambda directory, pixels: write_raster(directory / "a.tif", pixels.astype(np.uint16) * 257),
    "int32": lambda directory, pixels: write_raster(directory / "a.tif", pixels.astype(np.int32) * 40),
    "reflectance": lambda directory, pixels: write_raster(directory / "a.tif", pixels / 700, nodata=np.nan),
    "RGBA": lambda directory, pixels: write_raster(
        directory / "a.tif", np.vstack([pixels, _create_opaque_band(pixels)]), tags="red green blue alpha"
    ),
    "infrared tagged as alpha": lambda directory, pixels: write_raster(
        directory / "a.tif", np.vstack([pixels, create_infrared_band(pixels)]), alpha="yes"
    ),
    "infrared and alpha": lambda directory, pixels: write_raster(
        directory / "a.tif",
        np.vstack([pixels, create_infrared_band(pixels), _create_opaque_band(pixels)]),
        tags="red green blue undefined alpha",
    ),
    "BGR by tags": lambda directory, pixels: write_raster(directory / "a.tif", pixels[::-1], tags="blue green red"),
    "six bands by name": lambda directory, pixels: write_raster(
        directory / "a.tif",
        np.vstack([pixels[:1] // 2, pixels[::-1], pixels[:2] // 3]),
        names="coastal Blue Green Red red_edge nir",
    ),
    "south up": lambda directory, pixels: write_raster(
        directory / "a.tif", pixels[:, ::-1], Affine(1, 0, TRANSFORM.c, 0, 1, TRANSFORM.f - pixels.shape[1])
    ),
    "four files": write_quadrants,
    "control points": lambda directory, pixels: write_with_control_points(directory / "a.tif", pixels),
}
# These are resampled, compressed or padded with a collar.
LOSSY_VARIANTS = {
    "JPEG with a world file": lambda directory, pixels: write_with_world_file(
        directory / "a.jpg", pixels, "JPEG", quality=95
    ),
    "0.3 m": lambda directory, pixels: write_reprojected(directory / "a.tif", pixels, UTM, 1 / 0.3),
    "longitude and latitude": lambda directory, pixels: write_reprojected(
        directory / "a.tif", pixels, CRS.from_epsg(4326), 2
    ),
    "Web Mercator": lambda directory, pixels: write_reprojected(directory / "a.tif", pixels, CRS.from_epsg(3857), 2),
    "feet": lambda directory, pixels: write_reprojected(directory / "a.tif", pixels, CRS.from_epsg(2249), 2),
    "no EPSG code": lambda directory, pixels: write_reprojected(
        directory / "a.tif", pixels, CRS.from_proj4("+proj=laea +lat_0=42 +lon_0=-70"), 2
    ),
    "rotated": lambda directory, pixels: write_reprojected(directory / "a.tif", pixels, UTM, 2, rotation=30),
    "rotated, corners untagged": lambda directory, pixels: write_reprojected(
        directory / "a.tif", pixels, UTM, 2, rotation=4, nodata=None
    ),
    "nodata collar": lambda directory, pixels: write_with_collar(
        directory / "a.tif", pixels.clip(0, 254), 255, nodata=255
    ),
    "black collar": lambda directory, pixels: write_with_collar(directory / "a.tif", pixels, 0),
    "white collar": lambda directory, pixels: write_with_collar(directory / "a.tif", pixels, 255),
    "-9999 collar": lambda directory, pixels: write_with_collar(directory / "a.tif", pixels.astype(np.int16), -9999),
    "NaN collar": lambda directory, pixels: write_with_collar(directory / "a.tif", pixels.astype(np.float32), np.nan),
    "sheets with collars": lambda directory, pixels: write_quadrants(directory, pixels, collar=64),
    "files in two CRSs": write_two_utm_zones,
}
