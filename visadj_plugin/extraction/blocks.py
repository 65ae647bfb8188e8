"""Blocks: ranges of windows, the unit of work in this process, in local workers and on a cluster."""

import hashlib
import math
import pickle
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.extraction.probabilities import ProbabilityTile, RecordingPredictor
from visadj_plugin.geo.raster.scene import Box, Scene
from visadj_plugin.geo.raster.stretch import NODATA_GRAY
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.inference.stitch import WindowGraph
from visadj_plugin.inference.windows import WindowGrid, WindowPixels, read_windows
from visadj_plugin.model.io.source import ModelSource

BLOCK_PIXELS = 1 << 21
_MAX_SPLIT_BLOCK_COUNT = 16
_AOI_MARGIN_PX = 48  # context around the area of interest, so that its roads are those of a full run


class BlockResult(NamedTuple):
    """The graph of each nonempty window of a block, and its probabilities if the job records them."""

    window_graphs: list[WindowGraph]
    probability_tiles: list[ProbabilityTile]


@dataclass(frozen=True)
class Job:
    """All that a worker requires to process a block. It is picklable.

    Attributes:
        scene: The imagery.
        model: The model.
        device: A PyTorch device.
        thread_count: The number of cores of one worker.
        batch_size: The number of windows in a batch. None depends on the device.
        aoi: The area of interest as a shapely geometry in scene pixels. None is the whole scene.
        records_probabilities: Whether results include the road probabilities.
    """

    scene: Scene
    model: ModelSource
    device: str
    thread_count: int
    batch_size: int | None = None
    aoi: Any = None
    records_probabilities: bool = False

    @cached_property
    def box(self) -> Box:
        """The bounds (x0, y0, x1, y1) of the scene's pixels that are processed."""
        width, height = self.scene.grid.width, self.scene.grid.height
        if self.aoi is None:
            return 0, 0, width, height
        x0, y0, x1, y1 = self.aoi.bounds
        if not (x0 < width and y0 < height and x1 > 0 and y1 > 0):
            raise InputError(f"aoi (--aoi) does not overlap {self.scene.mosaic.name}. Check its coordinates and CRS.")
        left, top = (max(math.floor(value) - _AOI_MARGIN_PX, 0) for value in (x0, y0))
        return left, top, min(math.ceil(x1) + _AOI_MARGIN_PX, width), min(math.ceil(y1) + _AOI_MARGIN_PX, height)

    @cached_property
    def window_box(self) -> Box:
        """The bounds that the windows cover. Unless they are anchored, only those of a full run give its roads."""
        return (
            self.box if self.scene.lattice_origin is not None else (0, 0, self.scene.grid.width, self.scene.grid.height)
        )

    @cached_property
    def windows(self) -> WindowGrid:
        """The windows that cover `window_box`."""
        return WindowGrid(self.window_box, self.model.settings, self.scene.lattice_origin or (0, 0))

    def plan_blocks(self, block_pixels: int = BLOCK_PIXELS) -> list[range]:
        """Return ranges of window indices that cover the stored data in the area of interest."""
        grid = self.windows
        indices = grid.find_intersecting(self.scene.find_data_boxes(self.box))
        if self.aoi is not None:
            import shapely

            inner_bounds = np.reshape([grid[index].inner_bounds for index in indices], (-1, 4))
            rectangles = shapely.box(*inner_bounds.clip(self.box[:2] * 2, self.box[2:] * 2).T)
            indices = indices[shapely.dwithin(self.aoi, rectangles, _AOI_MARGIN_PX)]
        size = max(1, block_pixels // grid.max_pixel_count)
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1) if len(indices) else []
        blocks = [range(i, min(i + size, run[-1] + 1)) for run in runs for i in range(run[0], run[-1] + 1, size)]
        # The last blocks are split into single windows, which balances the load at the end.
        unsplit_count = len(blocks) - min(len(blocks) // 8, _MAX_SPLIT_BLOCK_COUNT)
        return blocks[:unsplit_count] + [range(i, i + 1) for block in blocks[unsplit_count:] for i in block]

    def compute_fingerprint(self) -> str:
        """Return a hash of the input files, the model and every setting that affects the result of a block."""
        scene, grid = self.scene, self.scene.grid
        sources = [(source.signature, source.bands, tuple(source.frame.transform)) for source in scene.mosaic.sources]
        layers = [(layer.stretch, len(layer.mosaic.sources)) for layer in scene.layers]
        grid_fields = (grid.width, grid.height, tuple(grid.transform), str(grid.crs), self.window_box)
        model_fields = (self.model.get_fingerprint_fields(), self.device, self.records_probabilities)
        fields = (sources, layers, grid_fields, model_fields, version("visadj-road"))
        return hashlib.sha256(repr(fields).encode()).hexdigest()[:16]

    def load_predictor(self) -> Predictor:
        """Return the predictor. Its backend is cached per process."""
        return (RecordingPredictor if self.records_probabilities else Predictor).from_model(
            self.model, device=self.device, thread_count=self.thread_count, batch_size=self.batch_size
        )

    def read_block(self, block: range) -> list[WindowPixels]:
        """Read the block's windows, omitting those that are constant or all nodata. It is thread-safe."""
        read_window = self.scene.read_window if self.scene.lattice_origin is None else self._read_within_box
        return read_windows(read_window, (self.windows[index] for index in block))

    def _read_within_box(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Read a window, with nodata where it overhangs `box`. The encoder skips that part."""
        x0, y0, x1, y1 = np.clip(self.box, (x, y) * 2, (x + width, y + height) * 2).tolist()
        image, valid_mask = self.scene.read_window(x0, y0, x1 - x0, y1 - y0)
        padding = (y0 - y, y + height - y1), (x0 - x, x + width - x1)
        return np.pad(image, (*padding, (0, 0)), constant_values=NODATA_GRAY), np.pad(valid_mask, padding)

    def collect_result(self, predictor: Predictor, block: range, window_graphs: list[WindowGraph]) -> BlockResult:
        """Combine the block's graphs with the probabilities that `predictor` recorded for it."""
        tiles = predictor.tiles if isinstance(predictor, RecordingPredictor) else {}
        windows = (self.windows[index] for index in block)
        return BlockResult(window_graphs, [tiles.pop(window) for window in windows if window in tiles])

    def extract_block(self, block: range) -> BlockResult:
        """Read the block's windows and predict their graphs. The model is not loaded for an empty block."""
        if not (pixels := self.read_block(block)):
            return BlockResult([], [])
        predictor = self.load_predictor()
        return self.collect_result(predictor, block, predictor.predict_window_graphs(pixels))


@lru_cache(maxsize=1)
def deserialize_job(serialized_job: bytes) -> Job:
    """Return the pickled job. A worker keeps it between blocks, and with it the open files."""
    return pickle.loads(serialized_job)
