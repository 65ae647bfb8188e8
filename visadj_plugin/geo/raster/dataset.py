"""Opening one raster file, and translation of GDAL's errors into InputError."""

import logging
import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path

import rasterio
import rasterio._base
from pyproj import CRS
from pyproj.exceptions import CRSError
from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError as RasterioCRSError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.frame import WGS84, Frame, has_geodetic_crs
from visadj_plugin.geo.gdal_library import load_gdal
from visadj_plugin.geo.raster.offline import block_network
from visadj_plugin.geo.remote import is_remote_allowed, parse_url

log = logging.getLogger(__name__)

RASTER_SUFFIXES = frozenset({".tif", ".tiff", ".vrt", ".jp2", ".png", ".jpg", ".jpeg", ".img", ".webp", ".bmp"})
CACHE_BYTES = 48 << 20  # GDAL's default is 5% of the memory, which a large scene would fill
_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": CACHE_BYTES,
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # otherwise a truncated JPEG is read as gray
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # this fast path does not detect truncation
    "GDAL_VRT_ENABLE_PYTHON": False,
}
# rasterio raises the last three for a malformed CRS or text encoding.
_READ_ERRORS = (RasterioError, CPLE_BaseError, RasterioCRSError, UnicodeError, CRSError)
_REMOTE_HINT = "If it is or refers to a network resource that you trust, set --allow-remote."
_EARTH_RADIUS_M = 6_378_137
_parse_crs = lru_cache(maxsize=64)(CRS.from_wkt)


@contextmanager
def translate_read_errors(path: PathLike) -> Iterator[None]:
    """Configure GDAL for reading `path`, offline unless `remote_access` allows it, and raise failures as InputError."""
    try:
        with rasterio.Env(**_GDAL_OPTIONS), nullcontext() if is_remote_allowed() else block_network(), _mute_gdal():
            yield
    except _READ_ERRORS as error:
        raise InputError(f"{parse_url(path) or path}: {_describe_read_error(path, error)}") from error


@contextmanager
def _mute_gdal() -> Iterator[None]:
    """Bypass rasterio's log handler, which prints a traceback for a message that is not UTF-8. Errors still raise."""
    gdal = load_gdal(rasterio._base)
    gdal.CPLPushErrorHandler(gdal.CPLQuietErrorHandler)
    try:
        yield
    finally:
        gdal.CPLPopErrorHandler()


def _describe_read_error(path: PathLike, error: Exception) -> str:
    detail, file = " ".join(str(error.__cause__ or error).split())[:300], Path(path)
    if parse_url(path):
        return f"cannot be read ({detail}). Check the URL."
    hint = "" if is_remote_allowed() else f" {_REMOTE_HINT}"
    if not os.path.exists(file):  # noqa: PTH110 (Path.exists raises an error for an overlong name in Python 3.12)
        return "no such file. Check the path." + (hint if "/vsi" in str(path) else "")
    if file.is_dir():
        return "is a directory. Specify an image file."
    if not os.access(file, os.R_OK):
        return "cannot be read. Check its permissions."
    if file.stat().st_size == 0:
        return "the file is empty. Download or export it again."
    if re.search("No such file|does not exist|/vsi|://", detail):
        return f"refers to an unavailable file ({detail}). Restore that file.{hint}"
    if "not recognized" not in str(error):
        return f"is truncated or corrupt ({detail}). Download or export it again."
    with file.open("rb") as stream:
        if re.search(rb"<(!doctype )?html", stream.read(2048).lower()):
            return "is a web page, not an image. The download probably requires a login."
    return f"is not an image in a supported local format. Export it as a GeoTIFF.{hint}"


def open_dataset(path: PathLike) -> DatasetReader:
    """Open a raster inside `translate_read_errors`. One with control points or RPCs is warped to map coordinates."""
    if (url := parse_url(path)) and not is_remote_allowed():
        raise InputError(f"{url}: is a URL. Set allow_remote (--allow-remote) to read it.")
    # When it returns, rasterio.open replaces GDAL's innermost error handler, which must not be the caller's.
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning), _mute_gdal():
        dataset = rasterio.open(url or path)
    if dataset.count == 0:
        raise InputError(f"{path}: contains several subdatasets. Export one of them as a GeoTIFF.")
    if not dataset.transform.is_identity:
        return dataset
    control_points, control_point_crs = dataset.gcps
    if len(control_points) == 1:
        raise InputError(f"{path}: has only 1 ground control point. Georeference it with at least 3.")
    if control_points:
        return WarpedVRT(dataset, src_crs=control_point_crs or "EPSG:4326", nodata=dataset.nodata or 0)
    try:
        rpcs = dataset.rpcs
    except (KeyError, ValueError, IndexError, TypeError) as error:
        raise InputError(f"{path}: has invalid RPC metadata ({error!r}). Export it again.") from error
    if rpcs:
        # HEIGHT_OFF is the scene's mean terrain height. GDAL's default, 0, shifts an off-nadir image.
        return WarpedVRT(dataset, src_crs="EPSG:4326", nodata=dataset.nodata or 0, RPC_HEIGHT=rpcs.height_off)
    return dataset


@contextmanager
def open_raster(path: PathLike) -> Iterator[DatasetReader]:
    """Open a raster. Failures, including those of reads in the context, are raised as InputError."""
    with translate_read_errors(path), open_dataset(path) as dataset:
        if dataset.driver == "GTiff" and Path(path).is_file() and _get_data_end(dataset) > Path(path).stat().st_size:
            raise InputError(f"{path}: is truncated. Download or export it again.")
        yield dataset


def _get_data_end(tiff: DatasetReader) -> int:
    """Return the end offset of the last block, so that truncation is detected before a long run reaches it."""
    block_height, block_width = tiff.block_shapes[-1]
    block = f"{(tiff.width - 1) // block_width}_{(tiff.height - 1) // block_height}"
    return sum(int(tiff.get_tag_item(f"BLOCK_{tag}_{block}", "TIFF", tiff.count) or 0) for tag in ("OFFSET", "SIZE"))


def has_jpeg_compression(dataset: DatasetReader) -> bool:
    """Return whether the dataset is a JPEG file or a JPEG-compressed TIFF."""
    return dataset.driver == "JPEG" or dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "").endswith("JPEG")


def _read_crs(dataset: DatasetReader) -> CRS | None:
    if dataset.crs:
        return _parse_crs(dataset.crs.to_wkt())
    # A world file often has a .prj sidecar file, which GDAL does not read.
    for sidecar in (Path(dataset.name).with_suffix(suffix) for suffix in (".prj", ".PRJ")):
        if sidecar.is_file():
            try:
                return _parse_crs(sidecar.read_text("utf-8-sig", errors="replace").strip())
            except (CRSError, OSError) as error:
                raise InputError(f"{sidecar}: is not a CRS in UTF-8 WKT. Export it again, or remove it.") from error
    return None


def get_dataset_frame(dataset: DatasetReader, *, gsd: float | None = None, default_gsd: float = 1.0) -> Frame:
    """Return the dataset's pixel grid. `gsd` is the pixel size in metres of a file without a geodetic CRS."""
    if gsd is not None and not 0 < gsd < math.inf:
        raise InputError(f"gsd={gsd} (--gsd) must be a positive pixel size in metres.")
    transform = dataset.transform
    pixel_size = abs(transform.determinant) ** 0.5
    if not (pixel_size > 0 and math.isfinite(sum(transform) + pixel_size)):
        raise InputError(f"{dataset.name}: has the invalid geotransform {transform.to_gdal()}. Export it again.")
    crs = None if transform.is_identity else _read_crs(dataset)
    if crs is None and pixel_size < 1e-3 and abs(transform.c) <= 360 and abs(transform.f) <= 90:
        log.info("%s: has no CRS, and its coordinates are in degrees. Assuming WGS 84.", dataset.name)
        crs = WGS84
    if crs is not None and crs.ellipsoid and abs(crs.ellipsoid.semi_major_metre / _EARTH_RADIUS_M - 1) > 0.005:
        raise InputError(f"{dataset.name}: its CRS {crs.name!r} is not on Earth. Remove the CRS and set --gsd.")
    if has_geodetic_crs(crs):
        unit = 1.0
    elif gsd is not None:
        unit = gsd / pixel_size
    elif crs is not None:
        unit = crs.axis_info[0].unit_conversion_factor
    else:
        unit = default_gsd if transform.is_identity else 1.0
    return Frame(dataset.width, dataset.height, transform, crs, unit)


def read_frame(path: PathLike) -> Frame:
    """Return the pixel grid of the raster at `path`."""
    with open_raster(path) as dataset:
        return get_dataset_frame(dataset)
