"""Interpretation of a road mask's values: its threshold, undeclared fill, and whether it has several classes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

MAX_CLASS_COUNT = 32
MAX_BACKGROUND_SPREAD = 0.4
_DROPPED_BITS = 12  # of a float32, which keeps integers exact up to 4,096
_MIN_CONTINUOUS_LEVEL_COUNT = 8
_KERNEL = np.ones((3, 3), np.uint8)


class Histogram(NamedTuple):
    """Distinct `levels` in ascending order, and the pixel `counts` of each."""

    levels: np.ndarray
    counts: np.ndarray

    def select_levels(self, index: np.ndarray | slice) -> Self:
        """Return the histogram of the levels at `index`."""
        return type(self)(self.levels[index], self.counts[index])

    def count_between(self, low: float, high: float) -> int:
        """Return the number of pixels from `low` to `high`, inclusive."""
        return int(self.counts[(self.levels >= low) & (self.levels <= high)].sum())

    def compute_quantile(self, fraction: float) -> float:
        """Return the level below which `fraction` of the pixels lie."""
        return float(np.quantile(self.levels, fraction, weights=self.counts, method="inverted_cdf"))


class HistogramBuilder:
    """Accumulates a histogram of uint8 or float32 values of any range, in constant memory."""

    def __init__(self) -> None:
        self._counts = np.zeros(1 << (32 - _DROPPED_BITS), np.int64)

    def add_values(self, values: np.ndarray, valid_mask: np.ndarray) -> None:
        """Count the valid `values` [H, W]."""
        if values.dtype == np.uint8:
            counts = cv2.calcHist([values], [0], valid_mask.view(np.uint8), [256], [0, 256]).ravel()
            self._counts[self._encode_values(np.arange(256, dtype=np.float32))] += counts.astype(np.int64)
        else:
            self._counts += np.bincount(self._encode_values(values[valid_mask]), minlength=len(self._counts))

    def build_histogram(self) -> Histogram:
        """Return the histogram, with levels rounded toward zero to 12 significant bits."""
        keys = np.flatnonzero(self._counts)
        levels = (keys.astype(np.uint32) << _DROPPED_BITS).view(np.float32).astype(float)
        return Histogram(levels, self._counts[keys]).select_levels(np.argsort(levels))

    @staticmethod
    def _encode_values(values: np.ndarray) -> np.ndarray:
        return (values + np.float32(0)).view(np.uint32) >> _DROPPED_BITS  # The addition turns -0.0 into 0.0.


def drop_fill_levels(histogram: Histogram) -> Histogram:
    """Remove the isolated extreme levels that are undeclared fill, such as -9999, or 255 among probabilities."""
    levels = histogram.levels
    if len(levels) > 1 and levels[0] <= -1 and levels[1] > levels[0] / 4 and (len(levels) > 2 or levels[0] < -1):
        histogram = histogram.select_levels(slice(1, None))
    levels, remainder = histogram.levels, histogram.select_levels(slice(-1))
    # Roads at 255 on a noisy background are also isolated, but the background alone does not look like a mask.
    if len(levels) > _MIN_CONTINUOUS_LEVEL_COUNT and levels[-1] > 2 * levels[-2] > 0:
        is_probability_fill = levels[-1] >= 99 and levels[-2] <= 1.25
        return remainder if is_probability_fill or is_bimodal(remainder, is_strict=True) else histogram
    return histogram


def is_probability_range(histogram: Histogram) -> bool:
    """Return whether the levels are fractions from 0 to 1. Resampling and noise can exceed both ends."""
    levels = histogram.levels
    return bool(levels[0] >= -0.5 and levels[-1] <= 1.5 and (levels != levels.round()).any())


def choose_threshold(histogram: Histogram) -> float:
    """Return 0.5 for probabilities, 0 for logits, and otherwise the middle of the range."""
    levels = histogram.levels
    if is_probability_range(histogram):
        return 0.5
    if len(levels) > MAX_CLASS_COUNT and histogram.compute_quantile(0.5) < -1:
        return 0.0
    return (levels[0] + levels[-1]) / 2


def measure_background_spread(histogram: Histogram) -> float:
    """Return the 10th to 90th percentile range of the larger class, relative to the distance between the classes."""
    background, _, distance = _split_classes(histogram)
    return (background.compute_quantile(0.9) - background.compute_quantile(0.1)) / abs(distance)


def is_bimodal(histogram: Histogram, *, is_strict: bool) -> bool:
    """Return whether the levels are a narrow background and a distinct foreground, unlike those of imagery.

    Unless `is_strict`, the background may be noisy, and a model's uncertain pixels may outnumber its confident ones.
    """
    background, foreground, distance = _split_classes(histogram)
    start = background.compute_quantile(0.5)
    middle_count = histogram.count_between(*sorted((start + 0.4 * distance, start + 0.75 * distance)))
    strong_count = foreground.counts[(foreground.levels - start) / distance > 0.75].sum()
    # Probabilities accumulate at the end of their range. The typical level of imagery lies within it.
    is_background_extreme = np.abs(histogram.levels[[0, -1]] - start).min() <= 0.09 * abs(distance)
    if is_background_extreme and not is_strict:
        return bool(middle_count <= 6 * strong_count)
    max_spread = 0.1 if is_strict else MAX_BACKGROUND_SPREAD
    return bool(measure_background_spread(histogram) <= max_spread and middle_count <= 1.5 * strong_count)


def _split_classes(histogram: Histogram) -> tuple[Histogram, Histogram, float]:
    """Return the larger and the smaller half of the range, and the signed distance between their typical levels."""
    is_high = histogram.levels > (histogram.levels[0] + histogram.levels[-1]) / 2
    low, high = histogram.select_levels(~is_high), histogram.select_levels(is_high)
    if low.counts.sum() >= high.counts.sum():
        return low, high, high.compute_quantile(0.9) - low.compute_quantile(0.5)
    return high, low, low.compute_quantile(0.1) - high.compute_quantile(0.5)


@dataclass
class ClassDetector:
    """Tells classes from probabilities and antialiasing, in which intermediate levels are slopes, not plateaus."""

    histogram: Histogram
    is_lossy: bool

    def __post_init__(self) -> None:
        self._intermediate_count = 0
        self._plateau_counts = np.zeros(50, np.int64)  # by level

    @property
    def _is_discrete(self) -> bool:
        return len(self.histogram.levels) <= MAX_CLASS_COUNT and not self.is_lossy

    def add_values(self, values: np.ndarray, valid_mask: np.ndarray) -> None:
        """Count the plateau pixels at intermediate levels of `values` [H, W]."""
        levels = self.histogram.levels
        low, span = levels[0], levels[-1] - levels[0]
        # Compression and resampling give each class a range of levels.
        bounds = (levels[:2].mean(), levels[-2:].mean()) if self._is_discrete else low + span * np.array([0.3, 0.85])
        is_intermediate = valid_mask & (values > bounds[0]) & (values < bounds[1])
        selected = values[is_intermediate]
        below = selected - cv2.erode(values, _KERNEL)[is_intermediate]
        above = cv2.dilate(values, _KERNEL)[is_intermediate] - selected
        if self._is_discrete and len(levels) <= _MIN_CONTINUOUS_LEVEL_COUNT:
            is_plateau = np.minimum(below, above) == 0  # includes lines that are one pixel wide
        else:
            is_plateau = np.maximum(below, above) <= (0 if self._is_discrete else 0.03 * span)
        self._intermediate_count += len(selected)
        self._plateau_counts += np.histogram(selected[is_plateau], len(self._plateau_counts), (low, low + span))[0]

    def has_classes(self) -> bool:
        """Return whether the values added so far contain more than two classes."""
        if self._is_discrete:
            return bool(self._plateau_counts.sum() > 0.5 * self._intermediate_count)
        # Imagery can have one smooth area, but its levels are not concentrated in a few narrow peaks.
        counts = np.sort(np.histogram(self.histogram.levels, 50, weights=self.histogram.counts)[0])
        if counts[-8:].sum() < 0.85 * counts.sum():
            return False
        peak_count = np.convolve(self._plateau_counts, np.ones(2)).max()
        return bool(peak_count > max(0.3 * self._intermediate_count, 100))
