"""Local normalization: a linear stretch per band that depends only on the imagery within 320 px.

Statistics are measured in cells of 32 px. Every 64 px, a node combines the 14 x 14 cells around it into a gain and an
offset, which are interpolated bilinearly. Cells and nodes are anchored to the map, so the result is independent of
the read window and of the crop. All steps are invariant to the scale of the values.
"""

import threading
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from visadj_plugin.geo.raster.grid import WindowReader
from visadj_plugin.geo.raster.stretch import OUTPUT_HIGH, OUTPUT_LOW

_SAMPLE_STRIDE = 4
_CELL_SIZE = 32
_CELL_SAMPLES = _CELL_SIZE // _SAMPLE_STRIDE  # per side
_NODE_SPACING = 2 * _CELL_SIZE
_HALO_CELLS = 6  # on each side of the 2 x 2 cells of a node
_BLOCK_CELLS = 16  # per side of the unit that is read and cached
_BLOCK_SIZE = _BLOCK_CELLS * _CELL_SIZE
_CACHED_BLOCK_COUNT = 1024  # 11 MB: three rows of blocks across 170,000 px

# Channels of the cell statistics.
_LOW, _HIGH, _TEXTURE, _PLATEAU, _COUNT = slice(0, 3), slice(3, 6), slice(6, 9), 9, 10
_CHANNEL_COUNT = 11

_PLATEAU_SAMPLES = 4  # side of the smallest uniformly bright square that can be a cloud
_CLOUD_RATIOS = (2.0, 3.0)  # plateau over reference brightness at which a cell's weight is 1 and 0
_OUTLIER_RATIOS = (3.5, 5.0)  # the same for the high value: glints, thin clouds and thin strips of fill
_TAIL_FACTOR = 1.1  # matches the 1st and 99th percentiles of ordinary tiles
# Lower limits of the input range, which keep water and canopy from being amplified into noise.
_MIN_RANGE_PER_HIGH = 0.35
_MIN_RANGE_PER_TEXTURE = 7.5
_MIN_RANGE_IN_STEPS = ((8, 24), (OUTPUT_HIGH - OUTPUT_LOW, 72))  # measured range -> limit, in quantization steps
_PADDING_BELOW = 0.3  # fraction of the added range that goes below the low value; the rest is headroom

_TAPER = np.minimum(np.minimum(np.arange(1, 15), np.arange(14, 0, -1)) / 3, 1).astype(np.float32)
_SPATIAL_WEIGHTS = np.outer(_TAPER, _TAPER).ravel()


@dataclass(frozen=True)
class LocalStretch:
    """The local normalization of one image.

    Attributes:
        origin: Position (x, y) of the image's first pixel on the map's pixel lattice.
        size: Width and height of the image.
        value_step: Quantization step of the values, such as 257 for 8-bit data scaled to 16 bits.
    """

    origin: tuple[int, int]
    size: tuple[int, int]
    value_step: float
    # Copies in a worker process share cached statistics through this key.
    cache_key: uuid.UUID = field(default_factory=uuid.uuid4, repr=False)

    def normalize_values(self, values: np.ndarray, x: int, y: int, read_window: WindowReader) -> np.ndarray:
        """Normalize `values` [H, W, 3], the window at (x, y), to uint8. `read_window` supplies its surroundings."""
        height, width = values.shape[:2]
        start = np.add((x, y), self.origin)
        first_node = (start - _NODE_SPACING // 2) // _NODE_SPACING
        end_node = (np.add(start, (width, height)) - 1 - _NODE_SPACING // 2) // _NODE_SPACING + 2
        margin = _HALO_CELLS + 1
        cells = self._gather_cells(2 * first_node - margin, 2 * end_node + margin, read_window)
        gain, offset = _compute_node_coefficients(cells, self.value_step)
        left, top = start - first_node * _NODE_SPACING

        def interpolate_nodes(nodes: np.ndarray) -> np.ndarray:
            upsampled = cv2.resize(nodes, None, fx=_NODE_SPACING, fy=_NODE_SPACING, interpolation=cv2.INTER_LINEAR)
            return upsampled[top : top + height, left : left + width]

        scaled = cv2.multiply(values, interpolate_nodes(gain), dtype=cv2.CV_32F)
        return cv2.add(scaled, interpolate_nodes(offset), dtype=cv2.CV_8U)

    def _gather_cells(self, start: np.ndarray, end: np.ndarray, read_window: WindowReader) -> np.ndarray:
        """Return the statistics [rows, columns, channels] of the cells from `start` to `end` (column, row)."""
        first_block, end_block = start // _BLOCK_CELLS, -(-end // _BLOCK_CELLS)
        column_count, row_count = (end_block - first_block).tolist()
        blocks = np.zeros((row_count, _BLOCK_CELLS, column_count, _BLOCK_CELLS, _CHANNEL_COUNT), np.float32)
        for row, column in product(range(row_count), range(column_count)):
            corner = np.add(first_block, (column, row)) * _BLOCK_SIZE - self.origin
            if (corner < self.size).all() and (corner > -_BLOCK_SIZE).all():
                entry = _get_cache_entry(self.cache_key, *corner.tolist())
                with entry.lock:
                    if entry.cells is None:
                        entry.cells = _measure_cells(*self._sample_block(corner, read_window))
                blocks[row, :, column] = entry.cells
        (x0, y0), (x1, y1) = start - first_block * _BLOCK_CELLS, end - first_block * _BLOCK_CELLS
        return blocks.reshape(row_count * _BLOCK_CELLS, column_count * _BLOCK_CELLS, -1)[y0:y1, x0:x1]

    def _sample_block(self, corner: np.ndarray, read_window: WindowReader) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples [S, S, 3] and their valid mask [S, S] of the block at the image position `corner`."""
        side = _BLOCK_SIZE // _SAMPLE_STRIDE
        samples, sample_mask = np.zeros((side, side, 3), np.float32), np.zeros((side, side), bool)
        start, end = np.maximum(corner, 0), np.minimum(corner + _BLOCK_SIZE, self.size)
        values, valid_mask = read_window(*start.tolist(), *(end - start).tolist())
        phase_x, phase_y = (corner - start) % _SAMPLE_STRIDE
        source = np.s_[phase_y::_SAMPLE_STRIDE, phase_x::_SAMPLE_STRIDE]
        left, top = -((corner - start) // _SAMPLE_STRIDE)
        row_count, column_count = valid_mask[source].shape
        target = np.s_[top : top + row_count, left : left + column_count]
        samples[target], sample_mask[target] = values[source], valid_mask[source]
        return samples, sample_mask


@dataclass
class _CacheEntry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    cells: np.ndarray | None = None


@lru_cache(maxsize=_CACHED_BLOCK_COUNT)
def _get_cache_entry(cache_key: uuid.UUID, x: int, y: int) -> _CacheEntry:
    """Return the entry of a block. The caller fills it, so that the cache keeps no raster open."""
    return _CacheEntry()


def _measure_cells(samples: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return the statistics [rows, columns, channels] of the cells of a block.

    Low and high are the 2nd and 98th percentiles. Texture is the median absolute difference of adjacent samples.
    Plateau is the highest brightness that a whole square of samples reaches.
    """
    cells = np.zeros((_BLOCK_CELLS, _BLOCK_CELLS, _CHANNEL_COUNT), np.float32)
    if not valid_mask.any():
        return cells

    def split_cells(planes: np.ndarray) -> np.ndarray:
        shape = (len(planes), _BLOCK_CELLS, _CELL_SAMPLES, _BLOCK_CELLS, _CELL_SAMPLES)
        return np.ascontiguousarray(planes.reshape(shape).transpose(1, 3, 0, 2, 4))

    bands = samples.transpose(2, 0, 1).copy()
    valid_mask = valid_mask & bands.any(axis=0)  # Pure black is fill.
    brightness = np.where(valid_mask, bands.mean(axis=0), 0)
    plateau = cv2.erode(brightness, np.ones((_PLATEAU_SAMPLES, _PLATEAU_SAMPLES), np.uint8))
    cells[..., _PLATEAU] = split_cells(plateau[None]).max(axis=(2, 3, 4))
    cells[..., _COUNT] = split_cells(valid_mask[None]).sum(axis=(2, 3, 4))
    values = split_cells(np.where(valid_mask, bands, np.nan))  # [rows, columns, 3, 8, 8]
    cells[..., _LOW], cells[..., _HIGH] = _compute_quantiles(values.reshape(*values.shape[:3], -1), (0.02, 0.98))
    differences = np.concatenate([np.diff(values, axis=3), np.diff(values, axis=4).swapaxes(3, 4)], axis=3)
    cells[..., _TEXTURE] = _compute_quantiles(np.abs(differences).reshape(*values.shape[:3], -1), (0.5,))[0]
    return cells


def _compute_quantiles(values: np.ndarray, fractions: tuple[float, ...]) -> list[np.ndarray]:
    """Return quantiles over the last axis, ignoring NaN; 0 where all are NaN. `np.nanquantile` loops in Python."""
    ranked = np.sort(values)
    last_index = np.maximum(np.count_nonzero(~np.isnan(ranked), axis=-1, keepdims=True) - 1, 0)
    indices = [np.rint(last_index * fraction).astype(int) for fraction in fractions]
    return [np.nan_to_num(np.take_along_axis(ranked, index, axis=-1)[..., 0]) for index in indices]


def _compute_node_coefficients(cells: np.ndarray, value_step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain and the offset [rows, columns, 3] of the nodes. `cells` includes the halo and one more cell."""
    planes = np.ascontiguousarray(cells.transpose(2, 0, 1))
    # The cells next to a cloud contain its fringe.
    planes[_PLATEAU] = cv2.dilate(planes[_PLATEAU], np.ones((3, 3), np.uint8))
    windows = sliding_window_view(planes[:, 1:-1, 1:-1], (len(_TAPER), len(_TAPER)), axis=(1, 2))[:, ::2, ::2]
    neighbors = windows.reshape(*windows.shape[:3], -1)  # [channels, rows, columns, 196]
    lows, highs, textures = neighbors[_LOW], neighbors[_HIGH], neighbors[_TEXTURE]

    # Weighting by texture lets a village or a shore outweigh the uniform canopy or water around it.
    brightness = highs.mean(axis=0)
    weights = (textures.mean(axis=0) + 0.003 * np.abs(brightness)) * neighbors[_COUNT] * _SPATIAL_WEIGHTS
    black_level = np.minimum(_compute_weighted_median(lows.mean(axis=0), weights), 0)
    reference = _compute_weighted_median(brightness, weights) - black_level
    reference = np.where(reference > 0, reference, 1)
    cloud_weights = np.interp((neighbors[_PLATEAU] - black_level) / reference, _CLOUD_RATIOS, (1, 1e-6))
    outlier_weights = np.interp((brightness - black_level) / reference, _OUTLIER_RATIOS, (1, 1e-6))
    weights = weights * (cloud_weights * outlier_weights).astype(np.float32)
    weights /= np.maximum(weights.sum(axis=-1, keepdims=True), np.finfo(np.float32).tiny)

    # In units of the reference brightness, so that fourth powers stay in the range of float32.
    high = _estimate_upper_tail(np.minimum((highs - black_level) / reference, _OUTLIER_RATIOS[1]), weights)
    low = -_estimate_upper_tail(np.minimum((black_level - lows) / reference, 1), weights)
    reference, black_level = reference[..., 0], black_level[..., 0]
    low = np.maximum(low, 0)
    measured_range = (high - low) * reference
    input_range = np.maximum(measured_range, _MIN_RANGE_PER_HIGH * high * reference)
    input_range = np.maximum(input_range, _MIN_RANGE_PER_TEXTURE * np.vecdot(textures, weights))
    if value_step > 0:
        min_steps = np.interp(measured_range.max(axis=0) / value_step, *_MIN_RANGE_IN_STEPS)
        input_range = np.maximum(input_range, min_steps * value_step)
    gain = (OUTPUT_HIGH - OUTPUT_LOW) / np.where(input_range > 0, input_range, 1)
    input_low = black_level + np.maximum(low * reference - _PADDING_BELOW * (input_range - measured_range), 0)
    offset = OUTPUT_LOW - gain * input_low
    return cv2.merge(list(gain.astype(np.float32))), cv2.merge(list(offset.astype(np.float32)))


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted median [..., 1] over the last axis."""
    order = np.argsort(values)
    cumulative = np.take_along_axis(weights, order, axis=-1).cumsum(axis=-1)
    rank = np.argmax(cumulative >= cumulative[..., -1:] / 2, axis=-1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, rank, axis=-1), axis=-1)


def _estimate_upper_tail(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a smooth estimate of a high quantile over the last axis: the mean plus the 4-norm of the excess."""
    mean = np.vecdot(values, weights)
    excess = np.maximum(values - mean[..., None], 0)
    return mean + _TAIL_FACTOR * np.vecdot(np.square(np.square(excess)), weights) ** 0.25
