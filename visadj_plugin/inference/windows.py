"""The grid of overlapping windows. It depends only on the scene and the model, not on the number of workers."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from visadj_plugin.model.settings import ModelSettings

_ANCHORED_WINDOW_SIZE, _ANCHORED_OVERLAP_PX = 1536, 64  # each pixel is encoded 1.09 times
_MIN_EDGE_WINDOW_PX = 192  # a narrower remainder joins the adjacent window
# The layout of models without local normalization. A change would alter the roads of stored models.
_MAX_WINDOW_SIZE = 1024
_DEFAULT_WINDOW_SIZE = 768
_OVERLAP_PX = 96
_ALIGNMENT_PX = 32  # windows aligned to the encoder's largest stride have equal features where they overlap


@dataclass(frozen=True)
class Window:
    """A rectangle of scene pixels. `inner_bounds` (x0, y0, x1, y1) excludes its halo, and is infinite at the border."""

    x: int
    y: int
    width: int
    height: int
    inner_bounds: tuple[float, float, float, float]

    def compute_signed_distance(self, points: np.ndarray) -> np.ndarray:
        """Return the distance [N] of scene `points` [N, 2] into `inner_bounds`, negative outside."""
        return np.minimum(points - self.inner_bounds[:2], self.inner_bounds[2:] - points).min(axis=1)


class WindowPixels(NamedTuple):
    """A `window` with its uint8 RGB `image` [H, W, 3] and its `valid_mask` [H, W], which is False at nodata."""

    window: Window
    image: np.ndarray
    valid_mask: np.ndarray


def read_windows(
    read: Callable[[int, int, int, int], tuple[np.ndarray, np.ndarray]], windows: Iterable[Window]
) -> list[WindowPixels]:
    """Call `read(x, y, width, height)` for each window. Windows that are constant or all nodata are omitted."""
    pixels = (WindowPixels(window, *read(window.x, window.y, window.width, window.height)) for window in windows)
    return [item for item in pixels if item.valid_mask.any() and item.image.min() < item.image.max()]


@dataclass(frozen=True)
class Axis:
    """Window i spans `starts[i]` to `ends[i]`, and its inner bounds `seams[i]` to `seams[i + 1]`."""

    starts: np.ndarray
    ends: np.ndarray

    @cached_property
    def seams(self) -> np.ndarray:
        """The middle of each overlap, with infinite outer bounds."""
        return np.concatenate([[-np.inf], (self.ends[:-1] + self.starts[1:]) / 2, [np.inf]])


def _plan_fitted_axis(start: int, end: int, settings: ModelSettings) -> Axis:
    """Return equally sized windows that cover `start` to `end` with the fewest pixels."""
    unit, length = settings.window, end - start
    max_size = max(_MAX_WINDOW_SIZE // unit, 1) * unit if settings.any_window else unit
    overlap = min(_OVERLAP_PX, max_size // 4)
    plans = []
    # A long axis has a fixed window size, so that peak memory is the same for any large scene.
    is_long = settings.any_window and length > 2 * _MAX_WINDOW_SIZE
    for size in [max(_DEFAULT_WINDOW_SIZE // unit, 1) * unit] if is_long else range(unit, max_size + 1, unit):
        max_stride = (size - min(overlap, size // 2)) // _ALIGNMENT_PX * _ALIGNMENT_PX
        count = math.ceil(max(length - size, 0) / max_stride) + 1
        plans.append((count * size, count, size))
    _, count, size = min(plans)
    alignment = _ALIGNMENT_PX if settings.any_window else 1
    starts = start + alignment * np.ceil(np.linspace(0, max(length - size, 0), count) / alignment).astype(np.int64)
    return Axis(starts, starts + size)


def _plan_anchored_axis(start: int, end: int, origin: int, settings: ModelSettings) -> Axis:
    """Return windows that cover `start` to `end`, at fixed positions on the map. Pixel 0 is at `origin` on the map.

    A convolutional model is invariant only to shifts by its largest stride. Windows on the map's lattice therefore
    give the same features for every crop of an image.
    """
    if not settings.any_window:
        size = settings.window
        if end - start <= size:
            return Axis(np.array([start]), np.array([start + size]))
        overlap = min(_OVERLAP_PX, size // 4)
        stride = size - overlap
        starts = np.arange(start - (start + origin) % stride, end - overlap, stride)
        return Axis(starts, starts + size)
    unit = settings.window
    size = math.ceil(_ANCHORED_WINDOW_SIZE / unit) * unit
    stride = size - _ANCHORED_OVERLAP_PX
    first_start = start + _MIN_EDGE_WINDOW_PX - (start + _MIN_EDGE_WINDOW_PX + origin) % stride
    last_bound = max(end - _MIN_EDGE_WINDOW_PX - _ANCHORED_OVERLAP_PX, first_start + 1)
    starts = np.arange(first_start, last_bound, stride)
    ends = starts + size
    # The outer windows grow or shrink to the scene in whole tiles, which keeps the graph head's tiling fixed.
    ends[-1] += math.ceil((end - ends[-1]) / unit) * unit
    starts[0] += (start - starts[0]) // unit * unit
    return Axis(starts, ends)


class WindowGrid:
    """The windows that cover `box` (x0, y0, x1, y1), indexed in row-major order.

    With local normalization they are anchored to the map, on which the scene's first pixel is at `lattice_origin`.
    """

    def __init__(
        self, box: tuple[int, int, int, int], settings: ModelSettings, lattice_origin: tuple[int, int] = (0, 0)
    ):
        self.x_axis, self.y_axis = (
            _plan_anchored_axis(start, end, origin, settings)
            if settings.normalisation == "local"
            else _plan_fitted_axis(start, end, settings)
            for start, end, origin in zip(box[:2], box[2:], lattice_origin, strict=True)
        )

    @property
    def max_pixel_count(self) -> int:
        """The area of the largest window."""
        return math.prod(int((axis.ends - axis.starts).max()) for axis in (self.x_axis, self.y_axis))

    def __len__(self) -> int:
        return len(self.x_axis.starts) * len(self.y_axis.starts)

    def __iter__(self) -> Iterator[Window]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Window:
        row, column = divmod(index, len(self.x_axis.starts))
        x, y = int(self.x_axis.starts[column]), int(self.y_axis.starts[row])
        (x0, x1), (y0, y1) = self.x_axis.seams[column : column + 2], self.y_axis.seams[row : row + 2]
        return Window(x, y, int(self.x_axis.ends[column]) - x, int(self.y_axis.ends[row]) - y, (x0, y0, x1, y1))

    def find_intersecting(self, boxes: np.ndarray) -> np.ndarray:
        """Return the sorted indices of the windows whose inner bounds intersect any of `boxes` [B, 4]."""
        indices = [np.empty(0, np.int64)]
        for x0, y0, x1, y1 in boxes:
            left, right = np.searchsorted(self.x_axis.seams, (x0, x1)) - 1
            top, bottom = np.searchsorted(self.y_axis.seams, (y0, y1)) - 1
            rows = np.arange(top, bottom + 1)[:, None] * len(self.x_axis.starts)
            indices.append((rows + np.arange(left, right + 1)).ravel())
        return np.unique(np.concatenate(indices))
