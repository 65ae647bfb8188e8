"""Gaussian heatmaps of lines and points, with subpixel accuracy."""

import numpy as np

from visadj_plugin.jit import compile_kernel


@compile_kernel
def render_line_heatmap(segments: np.ndarray, height: int, width: int, sigma: float) -> np.ndarray:
    """Return float32 [H, W]: a Gaussian of each pixel's distance to the nearest of `segments` [E, 2, 2]."""
    heatmap = np.zeros((height, width), np.float32)
    cutoff = 3.5 * sigma
    for i in range(len(segments)):
        x0, y0, x1, y1 = segments[i, 0, 0], segments[i, 0, 1], segments[i, 1, 0], segments[i, 1, 1]
        dx, dy = x1 - x0, y1 - y0
        inverse_squared_length = 1 / max(dx * dx + dy * dy, 1e-12)
        for row in range(max(int(min(y0, y1) - cutoff), 0), min(int(max(y0, y1) + cutoff) + 1, height)):
            for column in range(max(int(min(x0, x1) - cutoff), 0), min(int(max(x0, x1) + cutoff) + 1, width)):
                x, y = column + 0.5 - x0, row + 0.5 - y0
                fraction = min(max((x * dx + y * dy) * inverse_squared_length, 0.0), 1.0)
                squared_distance = (x - fraction * dx) ** 2 + (y - fraction * dy) ** 2
                if squared_distance < cutoff * cutoff:
                    heatmap[row, column] = max(heatmap[row, column], np.exp(-squared_distance / (2 * sigma * sigma)))
    return heatmap


def render_point_heatmap(points: np.ndarray, height: int, width: int, sigma: float) -> np.ndarray:
    """Return float32 [H, W]: a Gaussian of each pixel's distance to the nearest of `points` [N, 2]."""
    return render_line_heatmap(np.stack([points, points], axis=1), height, width, sigma)
