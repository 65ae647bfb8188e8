"""The files of a mosaic: their metadata, the files that they refer to, and where they store data."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, list_sidecar_files
from visadj_plugin.geo.directories import list_directory
from visadj_plugin.geo.frame import Frame, crop_frame
from visadj_plugin.geo.raster.bands import has_palette, read_rgb, select_bands
from visadj_plugin.geo.raster.collars import find_fill_pixels
from visadj_plugin.geo.raster.dataset import (
    RASTER_SUFFIXES,
    get_dataset_frame,
    has_jpeg_compression,
    open_dataset,
    open_raster,
    translate_read_errors,
)
from visadj_plugin.geo.raster.rows import needs_row_store
from visadj_plugin.geo.raster.vrt import MAX_VRT_DEPTH, is_vrt, iter_vrt_tiles, list_placements
from visadj_plugin.geo.raster.xyz import TileSet, find_tile_set
from visadj_plugin.geo.remote import parse_url

# The dataset tag that marks this program's output rasters, which are never imagery.
CONTENT_TAG = "VISADJ_CONTENT"

_PATCH_SIZE = 64
_COVERAGE_CELL_SIZE = 1024
_MIN_SPARSE_PIXELS = 1 << 22  # a smaller raster is read faster than its coverage is listed


@dataclass(frozen=True)
class RasterSource:
    """One raster file or tile directory.

    Attributes:
        path: An absolute path, a URL or a GDAL dataset name.
        bands: The one-based indices of the bands that are read.
        frame: Its pixel grid.
        dtype: The data type of its values, after any palette.
        files: The local files that it consists of, including those behind nested VRTs.
        signature: A hash that changes whenever one of these files does.
        is_discovered: Whether it was found in a directory, and not named.
        is_output: Whether this program wrote it.
        is_lossless: Whether it is known to have no compression artifacts.
        is_row_encoded: Whether it is read through a `RowStore`.
        tile_set: The tiles, if `path` is a tile directory.
        vrt_tile: The VRT document that is read instead of `path`, if the source is one tile of that VRT.
    """

    path: str
    bands: list[int]
    frame: Frame
    dtype: str
    files: tuple[Path, ...]
    signature: str
    is_discovered: bool = False
    is_output: bool = False
    is_lossless: bool = False
    is_row_encoded: bool = False
    tile_set: TileSet | None = None
    vrt_tile: str | None = None

    @property
    def is_gray(self) -> bool:
        """Whether one band is read."""
        return len(self.bands) == 1


def describe_sources(
    paths: PathLike | Sequence[PathLike], bands: Sequence[int] | None, gsd: float | None, default_gsd: float
) -> list[RasterSource]:
    """Describe each file in `paths`. A directory stands for its XYZ tiles, or for the rasters directly in it."""
    sources = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not os.path.isdir(path):  # noqa: PTH112 (`path` may be a URL)
            sources.append(_describe_file(path, bands, gsd, default_gsd, is_discovered=False))
        elif tile_set := find_tile_set(Path(path), bands):
            files = tuple(tile_set.paths.values())
            frame, signature = tile_set.frame, _compute_signature(files)
            name = str(Path(path).resolve())
            sources.append(
                RasterSource(name, list(bands or (1, 2, 3)), frame, "uint8", files, signature, tile_set=tile_set)
            )
        elif files := tuple(file for file in list_directory(Path(path)) if file.suffix.lower() in RASTER_SUFFIXES):
            sources += [_describe_file(file, bands, gsd, default_gsd, is_discovered=True) for file in files]
        else:
            raise InputError(f"{path}: contains no image. Specify image files, or a directory of them or of XYZ tiles.")
    if not sources:
        raise InputError("images is empty. Specify at least one image.")
    return sources


def list_input_files(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    """Return the local files behind raster `paths`, for the output guard. `Mosaic.list_files` omits skipped ones."""
    return [file for source in describe_sources(paths, [1], None, 1.0) for file in source.files]


def _describe_file(
    path: PathLike, bands: Sequence[int] | None, gsd: float | None, default_gsd: float, *, is_discovered: bool
) -> RasterSource:
    with open_raster(path) as dataset:
        is_output = is_discovered and CONTENT_TAG in dataset.tags()
        selected_bands = select_bands(dataset, None if is_output else bands)
        dtype = "uint8" if has_palette(dataset, selected_bands[0]) else dataset.dtypes[selected_bands[0] - 1]
        if dtype.startswith("complex"):
            raise InputError(f"{path}: has the data type {dtype}, as radar imagery does. Specify an optical image.")
        files, is_local = _list_referenced_files(dataset)
        return RasterSource(
            path=str(Path(path).resolve()) if os.path.exists(path) else parse_url(path) or os.fspath(path),  # noqa: PTH110
            bands=selected_bands,
            frame=get_dataset_frame(dataset, gsd=gsd, default_gsd=default_gsd),
            dtype=dtype,
            files=tuple(files),
            # A change of a remote file cannot be detected, so its results are never reused.
            signature=_compute_signature(files) if is_local else uuid.uuid4().hex,
            is_discovered=is_discovered,
            is_output=is_output,
            is_lossless=dataset.driver in ("GTiff", "PNG", "HFA", "BMP") and not has_jpeg_compression(dataset),
            is_row_encoded=needs_row_store(dataset),
        )


def _list_referenced_files(dataset: DatasetReader) -> tuple[list[Path], bool]:
    """Return the local files that `dataset` reads through any depth of VRTs, and whether it reads no others."""
    pending, visited, files, is_local = [*dataset.files], set[str](), dict[Path, None](), True
    pending += getattr(dataset, "src_dataset", dataset).files
    while pending:
        name = pending.pop()
        is_file = os.path.isfile(name)  # noqa: PTH113
        name = os.path.realpath(name) if is_file else name
        if name in visited:
            continue
        visited.add(name)
        if is_file:
            files |= dict.fromkeys([Path(name), *list_sidecar_files(Path(name))])
        elif archive := _find_archive(name):
            files[archive] = None
        else:
            is_local = False
        if is_vrt(name):
            with suppress(RasterioError, InputError), open_dataset(name) as nested:
                pending += getattr(nested, "src_dataset", nested).files
    return sorted(files), is_local


def _find_archive(name: str) -> Path | None:
    """Return the local archive of a name such as /vsizip/tiles.zip/a.tif."""
    if not (match := re.fullmatch(r"/vsi(?:zip|tar|gzip)/(.+)", name)):
        return None
    member = Path(match[1].replace("{", "").replace("}", ""))
    return next((path.resolve() for path in (member, *member.parents) if os.path.isfile(path)), None)  # noqa: PTH113


def _compute_signature(files: Iterable[Path]) -> str:
    statuses = [(str(file), file.stat()) for file in files if file.exists()]
    fields = [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
    return hashlib.sha256(repr(fields).encode()).hexdigest()


def split_vrt_source(source: RasterSource) -> list[RasterSource]:
    """Return one source per tile of a VRT mosaic, in order of priority, or else `source` alone."""
    tiles = []
    with open_raster(source.path) as dataset:
        for document, box in iter_vrt_tiles(dataset):
            with open_dataset(document) as tile:
                frame = crop_frame(source.frame, box)
                tiles.append(replace(source, frame=frame, vrt_tile=document, is_row_encoded=needs_row_store(tile)))
    return tiles if len(tiles) > 1 else [source]


def measure_values(source: RasterSource) -> tuple[float, float]:
    """Return the 99th percentile and the quantization step of the values in nine patches, or NaN without data."""
    if source.dtype == "uint8":
        return 255.0, 1.0
    patches = []
    with translate_read_errors(source.path), open_dataset(source.vrt_tile or source.path) as dataset:
        for y, x in product((1, 3, 5), repeat=2):
            window = Window(dataset.width * x // 6, dataset.height * y // 6, _PATCH_SIZE, _PATCH_SIZE)
            values, valid_mask = read_rgb(dataset, source.bands, window.crop(*dataset.shape))
            patches.append(values[..., 1][valid_mask & ~find_fill_pixels(values, source.dtype)])
    samples = np.concatenate(patches)
    distinct_values = np.unique(samples)
    step = np.diff(distinct_values).min() if len(distinct_values) > 3 else "int" in source.dtype
    return float(np.quantile(np.abs(samples), 0.99)) if len(samples) else np.nan, float(step)


def find_stored_boxes(source: RasterSource, bounds: np.ndarray) -> np.ndarray:
    """Return boxes [N, 4] that cover the data of `source` in `bounds` (x0, y0, x1, y1), both in its own pixels.

    The tiles that a sparse GeoTIFF omits, the gaps of a VRT, and missing XYZ tiles are left out, without decoding.
    """
    if source.tile_set:
        return source.tile_set.list_boxes()
    if source.frame.width * source.frame.height < _MIN_SPARSE_PIXELS:
        return bounds[None]
    with open_raster(source.path) as dataset:
        return _find_dataset_boxes(dataset, bounds, ())


def _find_dataset_boxes(dataset: DatasetReader, bounds: np.ndarray, ancestors: tuple[str, ...]) -> np.ndarray:
    if dataset.driver == "GTiff":
        return _find_tiff_boxes(dataset, bounds)
    if len(ancestors) > MAX_VRT_DEPTH or not (placements := list_placements(dataset)):
        return bounds[None]
    boxes = []
    for placement in placements:
        start, end = placement.swap_boxes().transform_boxes(bounds[None]).reshape(2, 2)
        path = os.path.realpath(placement.name)
        if np.prod(end - start) < _MIN_SPARSE_PIXELS or path in ancestors or not os.path.isfile(path):  # noqa: PTH113
            boxes.append(np.array([placement.box]))
            continue
        with open_dataset(path) as nested:
            nested_bounds = np.concatenate([np.floor(start), np.ceil(end)]).clip(0, [nested.width, nested.height] * 2)
            nested_boxes = _find_dataset_boxes(nested, nested_bounds.astype(np.int64), (*ancestors, path))
        boxes.append(placement.transform_boxes(nested_boxes))
    return np.concatenate(boxes)


def _find_tiff_boxes(tiff: DatasetReader, bounds: np.ndarray) -> np.ndarray:
    block_size = np.array(tiff.block_shapes[0][::-1])
    column_step, row_step = np.maximum(_COVERAGE_CELL_SIZE // block_size, 1).tolist()
    columns, rows = map(range, (bounds[:2] // block_size).tolist(), (-(-bounds[2:] // block_size)).tolist())
    bands = [1] if tiff.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE") == "PIXEL" else tiff.indexes
    boxes = []
    for top, left in product(rows[::row_step], columns[::column_step]):
        right, bottom = min(left + column_step, columns.stop), min(top + row_step, rows.stop)
        blocks = product(range(left, right), range(top, bottom), bands)
        if any(tiff.get_tag_item(f"BLOCK_OFFSET_{x}_{y}", "TIFF", band) for x, y, band in blocks):
            boxes.append((left, top, right, bottom))
    return np.reshape(boxes, (-1, 4)) * np.tile(block_size, 2)
