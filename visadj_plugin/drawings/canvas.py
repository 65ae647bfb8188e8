"""Normalization of a drawing: dark foreground on white, scaled onto a square canvas."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import cKDTree

_MIN_CONTRAST = 48  # of 255; lower contrast is noise, which is neither amplified nor included in the crop
_MARGIN_PX = 8  # around the foreground
_MIN_NODE_SPACING_PX, _TARGET_NODE_SPACING_PX = 36, 56
_MAX_ZOOM = 2.0


@dataclass(frozen=True)
class Canvas:
    """A point p of the drawing is at (p - origin) * scale in `image` [H, W, 3]. The drawing fills `size` (w, h)."""

    image: np.ndarray
    size: np.ndarray
    origin: np.ndarray
    scale: np.ndarray

    def to_canvas(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` [N, 2] from drawing to canvas coordinates."""
        return (points - self.origin) * self.scale

    def to_image(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` [N, 2] from canvas to drawing coordinates."""
        return points / self.scale + self.origin


def compute_foreground(image: np.ndarray) -> np.ndarray:
    """Return the absolute difference of uint8 RGB `image` [H, W, 3] from its background, the median color."""
    step = 1 + max(image.shape) // 64
    background = np.median(image[::step, ::step].reshape(-1, 3), axis=0).round()
    return cv2.absdiff(image, np.array([*background, 0]))


def render_on_white(foreground: np.ndarray) -> np.ndarray:
    """Return `foreground` inverted, with its maximum stretched to full contrast."""
    return cv2.convertScaleAbs(foreground, alpha=-255 / max(int(foreground.max()), _MIN_CONTRAST), beta=255)


def crop_to_foreground(foreground: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounding box of `foreground` with a margin, and the box's top left corner."""
    noise_threshold = min(_MIN_CONTRAST, max(int(foreground.max()), _MIN_CONTRAST) // 3)
    is_background = cv2.inRange(foreground, np.zeros(3), np.full(3, float(noise_threshold)))
    x, y, width, height = cv2.boundingRect(cv2.bitwise_not(is_background))
    left, top = max(x - _MARGIN_PX, 0), max(y - _MARGIN_PX, 0)
    return foreground[top : y + height + _MARGIN_PX, left : x + width + _MARGIN_PX], np.array([left, top])


def compute_zoom(points: np.ndarray) -> float:
    """Return the factor by which a drawing with nodes at `points` [N, 2] is enlarged. It is 1 unless they are close."""
    if len(points) < 2:
        return 1.0
    spacing = float(np.median(cKDTree(points).query(points, [2])[0]))
    if spacing >= _MIN_NODE_SPACING_PX:
        return 1.0
    return _TARGET_NODE_SPACING_PX / max(spacing, _TARGET_NODE_SPACING_PX / _MAX_ZOOM)


def fit_canvas(foreground: np.ndarray, origin: np.ndarray, canvas_size: int, zoom: float = 1.0) -> Canvas:
    """Scale `foreground` by `zoom`, or by less to fit `canvas_size` pixels. At a scale of 1 it is not resampled."""
    size = np.array(foreground.shape[1::-1])
    width, height = scaled_size = np.maximum((size * min(zoom, canvas_size / size.max())).round().astype(int), 1)
    if (scaled_size != size).any():
        interpolation = cv2.INTER_AREA if width < size[0] else cv2.INTER_LINEAR
        foreground = cv2.resize(foreground, (width, height), interpolation=interpolation)
    image = np.full((canvas_size, canvas_size, 3), 255, np.uint8)
    image[:height, :width] = render_on_white(foreground)
    return Canvas(image, scaled_size, origin, scaled_size / size)
