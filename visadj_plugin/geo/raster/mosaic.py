"""One or more raster files, read as one image in their own value range."""

import copy
import logging
import os
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from affine import Affine
from rasterio.enums import ColorInterp, Resampling
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.frame import Frame, crop_frame, sample_frame_boundary
from visadj_plugin.geo.longitudes import transform_to_frame
from visadj_plugin.geo.raster.bands import read_rgb
from visadj_plugin.geo.raster.collars import find_fill_pixels
from visadj_plugin.geo.raster.dataset import open_dataset, translate_read_errors
from visadj_plugin.geo.raster.rows import RowStore
from visadj_plugin.geo.raster.sources import RasterSource, describe_sources, split_vrt_source
from visadj_plugin.geo.remote import is_remote_allowed, remote_access

log = logging.getLogger(__name__)

type _Reader = Callable[[Window], tuple[np.ndarray, np.ndarray]]

_MAX_OPEN_FILES = min(32 + 4 * (os.cpu_count() or 1), 192)  # per process; each reading thread has its own handles
_DUPLICATE_OVERLAP = 0.9  # fraction of the smaller file above which two files are versions of one area
_ALIGNMENT_TOLERANCE_PX = 0.01
_ROW_STORE_LOCK = threading.Lock()


@dataclass(frozen=True)
class _AlignedSource:
    """A source with its part of the mosaic's grid. Copies in a worker compare equal, so they share an open file."""

    source: RasterSource = field(compare=False)
    frame: Frame = field(compare=False)
    key: uuid.UUID = field(default_factory=uuid.uuid4)


class Mosaic:
    """Rasters on one pixel grid. Where they overlap, color has priority over gray, and then earlier over later.

    Attributes:
        sources: The files, in order of priority.
        frame: The pixel grid of the finest file, extended to contain all files.
        boxes: The bounds (x0, y0, x1, y1) of each source in `frame`, [N, 4].
        dtype: The data type of the files, or float32 if they differ.
        allow_remote: Whether network access was allowed when the mosaic was opened.
    """

    def __init__(
        self,
        paths: PathLike | Sequence[PathLike],
        *,
        bands: Sequence[int] | None = None,
        gsd: float | None = None,
        default_gsd: float = 1.0,
    ):
        self.allow_remote = is_remote_allowed()
        weakref.finalize(self, _open_reader.cache_clear)
        sources = _select_georeferenced(describe_sources(paths, bands, gsd, default_gsd))
        self._align_sources(sorted(sources, key=lambda source: source.is_gray))
        if len(self.sources) > 1 and any(source.is_discovered for source in self.sources):
            self._align_sources(self._select_imagery())

    @property
    def name(self) -> str:
        """The first path and the number of other files, for messages."""
        other_count = len(self.sources) - 1
        return self.sources[0].path + (f" and {other_count} more" if other_count else "")

    def list_files(self) -> list[Path]:
        """Return the local files that the mosaic reads, including sidecar files and the sources of VRTs."""
        return [file for source in self.sources for file in source.files]

    def select_sources(self, indices: Sequence[int]) -> Self:
        """Return a mosaic of the sources at `indices`, on the same frame."""
        selection = copy.copy(self)
        selection._set_sources([self.sources[index] for index in indices], self.boxes[list(indices)])
        return selection

    def split_vrt_sources(self) -> Self:
        """Return the mosaic with each tile of a VRT as a source. Tiles of an 8-bit VRT share one value scale."""
        tiles = [
            tile
            for source in self.sources
            for tile in ([source] if source.dtype == "uint8" else split_vrt_source(source))
        ]
        if len(tiles) == len(self.sources):
            return self
        mosaic = copy.copy(self)
        mosaic._set_sources(
            tiles, _round_outward(np.array([transform_bounds(tile.frame, self.frame) for tile in tiles]))
        )
        return mosaic

    def read_window(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values [H, W, 3], as uint8 or otherwise float32 and zero at nodata, and the valid mask [H, W]."""
        values = np.zeros((height, width, 3), np.uint8 if self.dtype == "uint8" else np.float32)
        valid_mask = np.zeros((height, width), bool)
        starts = np.maximum(self.boxes[:, :2], (x, y))
        ends = np.minimum(self.boxes[:, 2:], (x + width, y + height))
        for index in np.flatnonzero((starts < ends).all(axis=1)).tolist():
            window = Window(*(starts[index] - self.boxes[index, :2]), *(ends[index] - starts[index]))
            source_values, source_mask = self._read_source(self._aligned_sources[index], window)
            source_values = source_values.astype(values.dtype, copy=False)
            if source_mask.shape == valid_mask.shape and not valid_mask.any() and source_mask.all():
                values, valid_mask = source_values, source_mask
                continue
            target = np.s_[starts[index, 1] - y : ends[index, 1] - y, starts[index, 0] - x : ends[index, 0] - x]
            if valid_mask[target].any():
                # The collar of one map sheet must not hide the sheet below it.
                is_collar = find_fill_pixels(values[target], self.dtype) & ~find_fill_pixels(source_values, self.dtype)
                source_mask &= ~valid_mask[target] | is_collar
            cv2.copyTo(source_values, source_mask.view(np.uint8), values[target])
            valid_mask[target] |= source_mask
        return values, valid_mask

    def _read_source(self, aligned: _AlignedSource, window: Window) -> tuple[np.ndarray, np.ndarray]:
        with remote_access(self.allow_remote), translate_read_errors(aligned.source.path):
            if not aligned.source.is_row_encoded:
                return _open_reader(aligned, os.getpid(), threading.get_ident())(window)
            with _ROW_STORE_LOCK:  # Threads share a row store, so that each row is decoded once.
                return _open_reader(aligned, os.getpid(), 0)(window)

    def _set_sources(self, sources: list[RasterSource], boxes: np.ndarray) -> None:
        self.sources, self.boxes = sources, boxes
        self._aligned_sources = [
            _AlignedSource(source, crop_frame(self.frame, boxes[i])) for i, source in enumerate(sources)
        ]
        dtypes = {source.dtype for source in self.sources}
        self.dtype = dtypes.pop() if len(dtypes) == 1 else "float32"

    def _align_sources(self, sources: list[RasterSource]) -> None:
        for source in sources:
            if not min(source.frame.measure_pixel_size()) > 0:
                raise InputError(f"{source.path}: its coordinates lie outside its CRS. Assign the correct CRS.")
        # Rounded, so that files whose pixel size differs only by latitude count as equally fine.
        finest = min(sources, key=lambda source: round(np.log(max(source.frame.measure_pixel_size())), 1))
        base = next((source for source in sources if source.tile_set), finest).frame
        bounds = np.array([transform_bounds(source.frame, base) for source in sources])
        if not (np.abs(bounds) < 1e15).all():
            raise InputError(f"{sources[0].path}: the files lie too far apart for one CRS. Extract each area alone.")
        boxes = _round_outward(bounds)
        origin = boxes[:, :2].min(axis=0)
        self.frame = crop_frame(base, (*origin, *boxes[:, 2:].max(axis=0)))
        self._set_sources(sources, boxes - np.tile(origin, 2))

    def _select_imagery(self) -> list[RasterSource]:
        """Return the sources without the derived products that a directory contains next to its imagery.

        Raises:
            InputError: Two files in a directory cover the same area, and neither is evidently derived.
        """
        import shapely

        rectangles = shapely.box(*self.boxes.T)
        first, second = shapely.STRtree(rectangles).query(rectangles)
        areas = shapely.area(rectangles)
        overlaps = shapely.area(shapely.intersection(rectangles[first], rectangles[second]))
        is_duplicate = (first < second) & (overlaps >= _DUPLICATE_OVERLAP * np.minimum(areas[first], areas[second]))
        pairs = np.column_stack([first, second])[is_duplicate].tolist()
        has_derived_gray = any(self.sources[i].is_gray != self.sources[j].is_gray for i, j in pairs)
        paths = {Path(source.path) for source in self.sources}
        skipped = set()
        for index, source in enumerate(self.sources):
            if source.is_discovered and source.is_gray and has_derived_gray:
                log.info("%s: is skipped, because it has one band and the directory has color imagery.", source.path)
                skipped.add(index)
            elif source.is_discovered and len(paths.intersection(source.files)) > 1:
                log.info("%s: is skipped, because it refers to other inputs.", source.path)
                skipped.add(index)
        for pair in pairs:
            is_discovered = all(self.sources[index].is_discovered for index in pair)
            if is_discovered and skipped.isdisjoint(pair) and self._have_common_data(pair):
                raise InputError(
                    f"{self.sources[pair[0]].path}: covers the same area as {self.sources[pair[1]].path}. "
                    "Specify the image files instead of their directory, in order of priority."
                )
        return [source for index, source in enumerate(self.sources) if index not in skipped] or self.sources

    def _have_common_data(self, pair: list[int]) -> bool:
        """Return whether both sources have data in most of their overlap, unlike complementary parts of one tile."""
        start, end = self.boxes[pair, :2].max(axis=0), self.boxes[pair, 2:].min(axis=0)
        mosaics, common_count = [self.select_sources([index]) for index in pair], 0
        for position in product((1, 3, 5), repeat=2):
            x, y = (start + (end - start) * position // 6).tolist()
            pixels = [(*mosaic.read_window(x, y, 1, 1), mosaic.dtype) for mosaic in mosaics]
            common_count += all(mask & ~find_fill_pixels(values, dtype) for values, mask, dtype in pixels)
        return common_count >= 5


def transform_bounds(source: Frame, target: Frame) -> np.ndarray:
    """Return the bounds (x0, y0, x1, y1) of `source` in the pixels of `target`."""
    points = transform_to_frame(sample_frame_boundary(source), source, target).round(3)
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def _round_outward(bounds: np.ndarray) -> np.ndarray:
    """Return the integer boxes [N, 4] that contain `bounds`, up to the alignment tolerance."""
    starts, ends = bounds[:, :2] + _ALIGNMENT_TOLERANCE_PX, bounds[:, 2:] - _ALIGNMENT_TOLERANCE_PX
    return np.hstack([np.floor(starts), np.ceil(ends)]).astype(np.int64)


def _select_georeferenced(sources: list[RasterSource]) -> list[RasterSource]:
    """Skip this program's outputs and previews in a directory. Raise InputError if any other file has no position."""
    sources = [source for source in sources if not source.is_output] or sources
    has_crs = any(source.frame.crs is not None for source in sources)

    def is_georeferenced(source: RasterSource) -> bool:
        return source.frame.crs is not None or not (has_crs or source.frame.transform.is_identity)

    def get_layout(source: RasterSource) -> tuple:
        return Path(source.path).suffix.lower(), source.frame.width, source.frame.height

    selected = list(filter(is_georeferenced, sources))
    tile_layouts = set(map(get_layout, selected))
    for source in sources:
        if is_georeferenced(source) or len(sources) == 1:
            continue
        # A file with a geotransform, or with the format and size of a tile, is a tile that lacks a sidecar file.
        is_tile = not source.frame.transform.is_identity or get_layout(source) in tile_layouts
        if is_tile or not (selected and source.is_discovered):
            raise InputError(f"{source.path}: is not georeferenced, so it cannot be in a mosaic. Extract it alone.")
        log.info("%s: is skipped, because it is not georeferenced.", source.path)
    return selected or sources


@lru_cache(maxsize=_MAX_OPEN_FILES)
def _open_reader(aligned: _AlignedSource, process_id: int, thread_id: int) -> _Reader:
    """Return a function that reads windows of `aligned.frame`. GDAL handles are not safe to share between threads."""
    source, frame = aligned.source, aligned.frame
    points = sample_frame_boundary(source.frame)
    aligned_points = transform_to_frame(points, source.frame, frame)
    has_same_size = (frame.width, frame.height) == (source.frame.width, source.frame.height)
    is_aligned = has_same_size and np.abs(aligned_points - points).max() <= _ALIGNMENT_TOLERANCE_PX
    if source.tile_set:
        if not is_aligned:
            raise InputError(f"{source.path}: has another zoom level than the first tile directory. Extract it alone.")
        return source.tile_set.read_window
    dataset = open_dataset(source.vrt_tile or source.path)
    if not is_aligned:
        placeholder_crs = "EPSG:3857"  # GDAL requires a CRS to warp. The same one on both sides has no effect.
        # Across the antimeridian, the mosaic's x differs from the source's by the width of the world.
        x_shift = np.median(source.frame.to_map(points, frame.crs)[:, 0] - frame.to_map(aligned_points)[:, 0])
        dataset = WarpedVRT(
            dataset,
            src_crs=source.frame.crs or placeholder_crs,
            crs=frame.crs or placeholder_crs,
            transform=Affine.translation(round(x_shift, 6), 0) @ frame.transform,
            width=frame.width,
            height=frame.height,
            resampling=Resampling.nearest if ColorInterp.palette in dataset.colorinterp else Resampling.cubic,
            nodata=dataset.nodata or 0,
        )
    if source.is_row_encoded:
        return RowStore(dataset, source.bands).read_window
    return partial(read_rgb, dataset, source.bands)
