"""Selection of the red, green and blue bands, and reading them with their valid mask."""

import re
from collections.abc import Sequence

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from visadj_plugin.errors import InputError
from visadj_plugin.geo.raster.dataset import has_jpeg_compression

_COLOR_NAMES = ("red", "green", "blue")
_JPEG_MARGIN_KERNEL = np.ones((17, 17), np.uint8)


def select_bands(dataset: DatasetReader, requested: Sequence[int] | None) -> list[int]:
    """Return the one-based indices of the red, green and blue bands, or of one gray band."""
    count = dataset.count
    if requested is not None:
        if len(requested) not in (1, 3) or not all(1 <= band <= count for band in requested):
            text = ",".join(map(str, requested))
            raise InputError(f"{dataset.name}: --bands {text} must be one or three indices from 1 to {count}.")
        return list(requested)
    if count == 1 or dataset.colorinterp[1:] == (ColorInterp.alpha,):
        return [1]
    names = [re.sub(r"band|[^a-z]", "", (name or "").lower()) for name in dataset.descriptions]
    for expected_names in (_COLOR_NAMES, "rgb"):
        if all(names.count(name) == 1 for name in expected_names):
            return [names.index(name) + 1 for name in expected_names]
    # Writers tag the first three bands of any stack as RGB, so the tags of a multispectral file are unreliable.
    if count not in (3, 4) and dataset.colorinterp[4:] != (ColorInterp.alpha,):
        raise InputError(
            f"{dataset.name}: has {count} bands, and their descriptions do not identify red, green and blue. "
            "Set --bands, such as --bands 5,3,2 for WorldView."
        )
    tags = [tag.name for tag in dataset.colorinterp]
    return [tags.index(name) + 1 for name in _COLOR_NAMES] if set(_COLOR_NAMES) <= set(tags) else [1, 2, 3]


def read_bands(dataset: DatasetReader, bands: list[int], window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the values [bands, H, W] in the file's data type, and the valid mask [H, W]."""
    if len({dataset.dtypes[band - 1] for band in bands}) > 1:
        raise InputError(f"{dataset.name}: bands {bands} have different data types. Convert them to one type.")
    planes = dataset.read(bands, window=window)
    valid_mask = np.ones(planes.shape[1:], bool)
    flags = dataset.mask_flag_enums[bands[0] - 1]
    if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
        valid_mask &= dataset.read_masks(bands[0], window=window) > 0
    if dataset.colorinterp[-1] == ColorInterp.alpha and dataset.count not in bands:
        valid_mask &= _compute_opaque_mask(dataset.read(dataset.count, window=window))
    if (nodata := dataset.nodatavals[bands[0] - 1]) is not None:
        has_data = (planes != nodata).any(axis=0)
        if nodata in (0, 255) and has_jpeg_compression(dataset):
            # JPEG alters the nodata value near the image. This margin stays valid, for `mask_collars` to remove.
            has_data = cv2.dilate(has_data.view(np.uint8), _JPEG_MARGIN_KERNEL) > 0
        valid_mask &= has_data
    if planes.dtype.kind == "f":
        valid_mask &= (np.abs(planes) < min(1e30, float(np.finfo(planes.dtype).max))).all(axis=0)
        np.copyto(planes, 0, where=~valid_mask)
    return planes, valid_mask


def read_rgb(dataset: DatasetReader, bands: list[int], window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the values [H, W, 3] in the file's range, as uint8 or otherwise float32, and the valid mask [H, W]."""
    planes, valid_mask = read_bands(dataset, bands, window)
    if has_palette(dataset, bands[0]):
        palette = np.array(list(dataset.colormap(bands[0]).values()), np.uint8)
        colors = palette.take(planes[0].astype(np.intp), axis=0, mode="clip")
        return colors[..., :3].copy(), valid_mask & (colors[..., 3] > 0)
    planes = planes if planes.dtype == np.uint8 else planes.astype(np.float32, copy=False)
    return cv2.merge(list(planes) * (3 // len(planes))), valid_mask


def has_palette(dataset: DatasetReader, band: int) -> bool:
    """Return whether the band's values index a color table. A band can be tagged as a palette and have none."""
    try:
        return dataset.colorinterp[band - 1] == ColorInterp.palette and bool(dataset.colormap(band))
    except ValueError:
        return False


def _compute_opaque_mask(alpha: np.ndarray) -> np.ndarray:
    """Writers tag any fourth band as alpha. One with many levels is infrared, whose zeros are shadow and water."""
    is_opaque = alpha > 0
    opaque_count = np.count_nonzero(is_opaque)
    if alpha.size / 2 < opaque_count < alpha.size and 2 * np.count_nonzero(alpha == alpha.max()) < opaque_count:
        is_opaque[:] = True
    return is_opaque
