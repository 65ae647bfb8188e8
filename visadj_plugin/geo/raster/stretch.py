"""Scene-level normalization: one linear stretch per band maps the scene's value range to 8 bits."""

from dataclasses import dataclass

import cv2
import numpy as np

NODATA_GRAY = 110
# Output values of the low and high percentiles. The remainder of 0 to 255 is for shadows and highlights.
OUTPUT_LOW, OUTPUT_HIGH = 12.0, 230.0
_PERCENTILES = (1, 99)
_MIN_RANGE_PER_HIGH = 0.2  # keeps open water from being amplified into noise
_MIN_INTEGER_RANGE = 16  # a smaller range is sensor banding on dark water, which a stretch would turn into roads


@dataclass(frozen=True)
class Stretch:
    """A linear map per band: the 8-bit value is `gain * value + offset`."""

    gain: tuple[float, ...] = (1.0, 1.0, 1.0)
    offset: tuple[float, ...] = (0.0, 0.0, 0.0)

    def normalize_values(self, values: np.ndarray) -> np.ndarray:
        """Map uint8 or float32 `values` [H, W, 3] to uint8."""
        if values.dtype == np.uint8:
            return cv2.LUT(values, self.normalize_values(np.arange(256, dtype=np.float32).repeat(3).reshape(1, 256, 3)))
        scaled = cv2.transform(values, np.column_stack([np.diag(self.gain), np.add(self.offset, 0.5)]))
        return np.clip(scaled, 0, 255, out=scaled).astype(np.uint8)


def measure_stretch(samples: np.ndarray, *, is_integer: bool = False) -> Stretch:
    """Fit a stretch to valid pixels `samples` [N, 3]. `is_integer` describes the data type of their file."""
    if len(samples) == 0:
        return Stretch()
    # Pure black and pure white are fill or overexposure, so they are excluded from the percentiles.
    bands = np.ascontiguousarray(samples.T, np.float32)
    white = bands.max() - 1e-3 * abs(bands.max())
    is_clipped = (bands == 0).all(axis=0) | (bands >= white).all(axis=0)
    ranked = [np.sort(band if is_clipped.all() else band[~is_clipped]) for band in bands]  # faster than np.percentile
    low, high = np.array([[band[(len(band) - 1) * rank // 100] for band in ranked] for rank in _PERCENTILES], float)
    input_range = np.maximum(high - low, _MIN_RANGE_PER_HIGH * np.abs(high))
    if is_integer and (high - low).max() < _MIN_INTEGER_RANGE:
        input_range[:] = OUTPUT_HIGH - OUTPUT_LOW
    gain = (OUTPUT_HIGH - OUTPUT_LOW) / np.where(input_range > 0, input_range, 1)
    offset = (OUTPUT_LOW + OUTPUT_HIGH) / 2 - gain * (low + high) / 2
    return Stretch(tuple(gain.tolist()), tuple(offset.tolist()))
