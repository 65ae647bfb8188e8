"""Hard negative mining: locating the railways, rivers and field boundaries that a model predicts as roads."""

import math
from itertools import batched, product

import numpy as np
import torch
from torch.nn import functional

from visadj_plugin.geo.raster.stretch import NODATA_GRAY
from visadj_plugin.model.network import RoadModel
from visadj_plugin.training.data.batches import BatchSource
from visadj_plugin.training.data.crops import CELL_SIZE, Crops
from visadj_plugin.training.data.targets import ROAD, VALID

_TOLERANCE_PX = 5  # added to the width of the target heatmap, so that a shifted label is no false positive


@torch.no_grad()
def measure_false_positives(model: RoadModel, source: BatchSource) -> np.ndarray:
    """Return the mean squared false positive road probability of each cell of `source.sampler`."""
    size = model.settings.window
    cells_per_window = size // CELL_SIZE
    regions = source.sampler.regions
    grids = [np.zeros([math.ceil(side / CELL_SIZE) for side in region.shape], np.float32) for region in regions]
    windows = [
        (index, column, row)
        for index, grid in enumerate(grids)
        for row, column in product(*(range(0, count, cells_per_window) for count in grid.shape))
    ]
    for batch in map(np.array, batched(windows, source.recipe.batch_size)):
        centers = source.sampler.boxes[batch[:, 0], :2] + batch[:, 1:] * CELL_SIZE + size // 2
        blocks = source.load_blocks(Crops(batch[:, 0], centers, np.empty(0)), size)
        valid_mask = blocks[..., VALID] > 0
        image = torch.where(valid_mask[..., None], blocks[..., :VALID], NODATA_GRAY)
        road_map = model.predict_maps(image)[0][:, 1]
        near_road = functional.max_pool2d(blocks[..., ROAD] / 255, 2 * _TOLERANCE_PX + 1, 1, _TOLERANCE_PX)
        errors = functional.avg_pool2d((road_map - 2 * near_road).clamp(min=0).square() * valid_mask, CELL_SIZE)
        for (index, column, row), cell_errors in zip(batch, errors.cpu().numpy(), strict=True):
            cells = grids[index][row : row + cells_per_window, column : column + cells_per_window]
            cells[:] = cell_errors[: cells.shape[0], : cells.shape[1]]
    return np.concatenate([grid.ravel() for grid in grids])
