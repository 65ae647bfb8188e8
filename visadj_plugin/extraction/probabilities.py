"""The road probability map: collecting it window by window, and writing it as a Cloud Optimized GeoTIFF."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
import rasterio.shutil
import rasterio.windows
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, atomic_output, check_output
from visadj_plugin.geo.frame import Frame, crop_frame
from visadj_plugin.geo.raster.dataset import CACHE_BYTES
from visadj_plugin.geo.raster.scene import Box
from visadj_plugin.geo.raster.sources import CONTENT_TAG
from visadj_plugin.graph.core import Graph
from visadj_plugin.inference.predictor import DensePrediction, Predictor
from visadj_plugin.inference.stitch import WindowGraph
from visadj_plugin.inference.windows import Window

_LEVEL_COUNT = 250  # steps of 0.004, which compress well
_NODATA_LEVEL = 255
_PROBABILITIES = np.where(np.arange(256) <= _LEVEL_COUNT, np.arange(256) / _LEVEL_COUNT, np.nan).astype(np.float32)


class ProbabilityTile(NamedTuple):
    """Quantized road probabilities `levels` [H, W], whose first pixel is at `origin` (x, y) in the scene."""

    origin: np.ndarray
    levels: np.ndarray


@dataclass(frozen=True)
class RecordingPredictor(Predictor):
    """A predictor that keeps the inner part of each window's road map in `tiles`, until the caller removes it."""

    tiles: dict[Window, ProbabilityTile] = field(default_factory=dict)

    def decode_window_graphs(
        self, windows: Sequence[Window], candidates: Sequence[Graph], dense: DensePrediction
    ) -> list[WindowGraph]:
        for window, road_map, valid_mask in zip(windows, dense.road_maps, dense.valid_masks, strict=True):
            origin = np.array([window.x, window.y])
            bounds = (np.reshape(window.inner_bounds, (2, 2)) - origin).clip(0, (window.width, window.height))
            x0, y0, x1, y1 = bounds.astype(int).ravel()
            levels = np.where(valid_mask, np.rint(road_map * _LEVEL_COUNT), _NODATA_LEVEL)[y0:y1, x0:x1]
            self.tiles[window] = ProbabilityTile(np.add(origin, (x0, y0)), levels.astype(np.uint8))
        return super().decode_window_graphs(windows, candidates, dense)


def check_probability_output(path: PathLike, *, overwrite: bool, inputs: Iterable[object] = ()) -> Path:
    """Raise InputError if the probability raster cannot be written to `path`."""
    if Path(path).suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"{path}: probability_raster (--probability-raster) must have the extension .tif or .tiff.")
    return check_output(path, overwrite=overwrite, inputs=inputs)


@contextmanager
def open_probability_writer(
    path: PathLike, grid: Frame, box: Box, *, overwrite: bool
) -> Iterator[Callable[[ProbabilityTile], None]]:
    """Yield a function that writes a tile into the part `box` of `grid`. The COG appears at `path` on success."""
    frame = crop_frame(grid, box)
    profile = {"width": frame.width, "height": frame.height, "transform": frame.transform, "crs": frame.crs}
    profile |= {"count": 1, "dtype": "float32", "nodata": np.nan, "tiled": True}
    options = {"sparse_ok": True, "bigtiff": "if_safer"}
    with atomic_output(path, overwrite=overwrite) as temporary_path:
        # A COG cannot be written in arbitrary order, so the tiles go to an ordinary GeoTIFF first.
        unordered_path = temporary_path.with_name(f"unordered-{temporary_path.name}")
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            dataset = rasterio.open(unordered_path, "w", "GTiff", compress="zstd", zstd_level=1, **profile, **options)

        def write_tile(tile: ProbabilityTile) -> None:
            x0, y0 = np.maximum(tile.origin, box[:2]) - tile.origin
            x1, y1 = np.minimum(tile.origin + tile.levels.shape[::-1], box[2:]) - tile.origin
            if x0 < x1 and y0 < y1:
                window = rasterio.windows.Window(*(np.add(tile.origin, (x0, y0)) - box[:2]), x1 - x0, y1 - y0)
                with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES):
                    dataset.write(_PROBABILITIES[tile.levels[y0:y1, x0:x1]], 1, window=window)

        with dataset:
            dataset.update_tags(**{CONTENT_TAG: "road probability"})
            yield write_tile
        try:
            with (
                rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES),
                warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            ):
                cog_options = {"compress": "deflate", "level": 3, "resampling": "average"}
                rasterio.shutil.copy(unordered_path, temporary_path, driver="COG", **cog_options, **options)
        except CPLE_BaseError as error:
            raise OSError(str(error)) from error
        rasterio.shutil.delete(unordered_path)
