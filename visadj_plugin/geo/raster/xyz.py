"""A directory of Web Mercator tiles, ZOOM/X/Y.png, as one raster."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window

from visadj_plugin.errors import InputError
from visadj_plugin.geo.directories import list_directory
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.raster.bands import read_rgb, select_bands
from visadj_plugin.geo.raster.dataset import RASTER_SUFFIXES, open_raster

log = logging.getLogger(__name__)

_WORLD_SIZE_M = 2 * np.pi * 6_378_137
_MAX_ZOOM = 30
_MAX_COMPARED_PAIRS = 16


@dataclass(frozen=True)
class TileSet:
    """The tiles of one zoom level.

    Attributes:
        paths: The files by (column, row) in `frame`.
        tile_size: The width and height of every tile.
        frame: The pixel grid of the tiles' bounding box.
        bands: The requested bands, if any. Each tile may have another layout, such as RGBA or a palette.
    """

    paths: dict[tuple[int, int], Path]
    tile_size: int
    frame: Frame
    bands: Sequence[int] | None

    def read_window(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 values [H, W, 3] and the valid mask [H, W] of a window. Missing tiles are nodata."""
        x, y, width, height = map(int, window.flatten())
        size = self.tile_size
        columns, rows = range(x // size, -(-(x + width) // size)), range(y // size, -(-(y + height) // size))
        values = np.zeros((len(rows) * size, len(columns) * size, 3), np.uint8)
        valid_mask = np.zeros(values.shape[:2], bool)
        for column, row in product(columns, rows):
            if path := self.paths.get((column, row)):
                left, top = (column - columns.start) * size, (row - rows.start) * size
                target = np.s_[top : top + size, left : left + size]
                values[target], valid_mask[target] = _read_tile(path, size, self.bands)
        crop = np.s_[y % size : y % size + height, x % size : x % size + width]
        return values[crop].copy(), valid_mask[crop].copy()

    def list_boxes(self) -> np.ndarray:
        """Return the pixel bounds (x0, y0, x1, y1) of each tile, [N, 4]."""
        indices = np.array(list(self.paths))
        return np.hstack([indices, indices + 1]) * self.tile_size


def find_tile_set(directory: Path, bands: Sequence[int] | None) -> TileSet | None:
    """Return the highest zoom level in `directory`, or None if it has no ZOOM/X/Y tiles."""
    for zoom, zoom_directory in sorted(_list_numbered_directories(directory), reverse=True):
        paths = {
            (x, int(name[1])): path
            for x, column_directory in _list_numbered_directories(zoom_directory)
            for path in list_directory(column_directory)
            if path.suffix.lower() in RASTER_SUFFIXES and (name := re.fullmatch(r"([0-9]+)(@\dx)?", path.stem))
        }
        if paths and zoom <= _MAX_ZOOM and all(max(index) < 2**zoom for index in paths):
            return _create_tile_set(directory, zoom, paths, bands)
    return None


def _list_numbered_directories(directory: Path) -> list[tuple[int, Path]]:
    entries = list_directory(directory)
    return [(int(entry.name), entry) for entry in entries if re.fullmatch("[0-9]+", entry.name) and entry.is_dir()]


def _create_tile_set(
    directory: Path, zoom: int, paths: dict[tuple[int, int], Path], bands: Sequence[int] | None
) -> TileSet:
    with open_raster(next(iter(paths.values()))) as dataset:
        tile_size = dataset.width
    tile_count, indices = 2**zoom, np.array(list(paths))
    if is_tms := _has_northward_rows(directory, paths, tile_size):
        indices[:, 1] = tile_count - 1 - indices[:, 1]
    if np.ptp(indices[:, 0]) > tile_count / 2:  # The tiles lie on both sides of the antimeridian.
        indices[indices[:, 0] < tile_count / 2, 0] += tile_count
    log.info("%s: reading %d %s tiles of zoom level %d.", directory, len(paths), "TMS" if is_tms else "XYZ", zoom)
    first_index = indices.min(axis=0)
    width, height = ((np.ptp(indices, axis=0) + 1) * tile_size).tolist()
    west, south = ((first_index / tile_count - 0.5) * _WORLD_SIZE_M).tolist()
    pixel_size = _WORLD_SIZE_M / tile_count / tile_size
    frame = Frame(width, height, Affine(pixel_size, 0, west, 0, -pixel_size, -south), CRS.from_epsg(3857))
    keys = map(tuple, (indices - first_index).tolist())
    return TileSet(dict(zip(keys, (path.absolute() for path in paths.values()), strict=True)), tile_size, frame, bands)


def _has_northward_rows(directory: Path, paths: dict[tuple[int, int], Path], tile_size: int) -> bool:
    """Return whether Y increases northward (TMS, the default of gdal2tiles), from which tile edges match."""
    pairs = [(path, paths[x, y + 1]) for (x, y), path in paths.items() if (x, y + 1) in paths]
    southward_error = northward_error = 0
    for pair in islice(pairs, 0, None, len(pairs) // _MAX_COMPARED_PAIRS + 1):
        first, second = (_read_tile(path, tile_size, None)[0].astype(int) for path in pair)
        southward_error += np.abs(first[-1] - second[0]).sum()
        northward_error += np.abs(first[0] - second[-1]).sum()
    if max(southward_error, northward_error) > 1.5 * min(southward_error, northward_error):
        return bool(northward_error < southward_error)
    return (directory / "tilemapresource.xml").exists()


def _read_tile(path: Path, tile_size: int, bands: Sequence[int] | None) -> tuple[np.ndarray, np.ndarray]:
    with open_raster(path) as dataset:
        if dataset.shape != (tile_size, tile_size) or dataset.dtypes[0] != "uint8":
            raise InputError(
                f"{path}: has {dataset.width} x {dataset.height} pixels of {dataset.dtypes[0]}, but XYZ tiles "
                f"must all have {tile_size} x {tile_size} pixels of uint8. Export the tiles again."
            )
        return read_rgb(dataset, select_bands(dataset, bands), Window(0, 0, tile_size, tile_size))
