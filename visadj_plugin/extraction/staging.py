"""Conversion of arrays and open datasets to files, which threads and worker processes can open independently."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader
from rasterio.windows import Window

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.raster.dataset import read_frame, translate_read_errors
from visadj_plugin.geo.remote import parse_url


class RasterObject(Protocol):
    """An open rasterio dataset, a NumPy array or a rioxarray DataArray."""

    @property
    def shape(self) -> tuple[int, ...]: ...


type Images = PathLike | RasterObject | Sequence[PathLike | RasterObject]

_STRIP_HEIGHT = 1024
_TIFF_OPTIONS = {"driver": "GTiff", "tiled": True, "bigtiff": "if_safer"}


@contextmanager
def stage_images(images: Images, transform: Affine | None, crs: Any) -> Iterator[list[PathLike]]:
    """Yield a path for each of `images`. An object without a file of its own is written to a temporary GeoTIFF."""
    items = [images] if isinstance(images, str | os.PathLike) or hasattr(images, "shape") else list(images)
    if (transform is not None or crs is not None) and not (len(items) == 1 and isinstance(items[0], np.ndarray)):
        raise InputError("transform and crs apply only if images is one NumPy array. Other inputs have their own.")
    with ExitStack() as stack:
        paths: list[PathLike] = []
        for image in items:
            if (path := _find_path(image)) is None:
                directory = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                path = Path(directory, f"{type(image).__name__}.tif")
                _write_image(image, path, transform, crs)
            paths.append(path)
        yield paths


def _find_path(image: Any) -> PathLike | None:
    if isinstance(image, str | os.PathLike):
        return image
    if not isinstance(image, DatasetReader):
        return None
    if image.closed or parse_url(image.name):
        return image.name
    # A dataset that was opened at an overview level has another grid than its file.
    return image.name if Path(image.name).is_file() and read_frame(image.name).width == image.width else None


def _write_image(image: Any, path: Path, transform: Affine | None, crs: Any) -> None:
    if isinstance(image, np.ndarray):
        if transform is None and crs is not None:
            raise InputError(f"crs={crs!r} requires transform, the affine map from pixels to map coordinates.")
        if transform is not None and not isinstance(transform, Affine):
            raise InputError(f"transform={transform!r} must be an Affine. Convert a GDAL tuple with Affine.from_gdal.")
        has_bands_last = image.ndim == 3 and image.shape[2] < image.shape[0]
        _write_array(np.moveaxis(image, 2, 0) if has_bands_last else image, path, transform=transform, crs=crs)
    elif hasattr(image, "rio") and hasattr(image, "shape"):
        rio = image.rio
        array, names = image.transpose(..., rio.y_dim, rio.x_dim), image.attrs.get("long_name")
        _write_array(array, path, names, transform=rio.transform(recalc=True), crs=rio.crs, nodata=rio.nodata)
    elif hasattr(image, "read_masks"):
        with translate_read_errors(path):
            rasterio.shutil.copy(image, path, **_TIFF_OPTIONS)
    else:
        raise InputError(
            f"images has the type {type(image).__name__}. Specify paths, rasterio datasets, NumPy arrays, "
            "or DataArrays after `import rioxarray`."
        )


def _write_array(array: Any, path: Path, band_names: object = None, **profile: Any) -> None:
    """Write `array` [bands, H, W] or [H, W] in strips, so that a lazy array is never in memory at once."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "uif" or not array.size:
        raise InputError(f"images has shape {array.shape} and dtype {array.dtype}. Specify a numeric 2D or 3D array.")
    count, height, width = (1, *array.shape)[-3:]
    dtype = np.dtype("float32" if array.dtype.kind == "f" else array.dtype.name)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.open(
                path, "w", width=width, height=height, count=count, dtype=dtype, **_TIFF_OPTIONS, **profile
            ) as file,
        ):
            if isinstance(band_names, tuple | list) and len(band_names) == count:
                file.descriptions = band_names
            for top in range(0, height, _STRIP_HEIGHT):
                strip = array[..., top : top + _STRIP_HEIGHT, :]
                window = Window(0, top, width, strip.shape[-2])
                file.write(np.asarray(strip, dtype).reshape(count, -1, width), window=window)
                if np.ma.isMaskedArray(strip):
                    file.write_mask(~np.ma.getmaskarray(strip).reshape(count, -1, width).all(axis=0), window=window)
    except (OSError, ValueError) as error:
        raise InputError(f"images cannot be written to {path.parent} ({error}). Check crs and TMPDIR.") from error
