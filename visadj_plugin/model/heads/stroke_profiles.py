"""Sub-pixel measurements of the stroke under each candidate edge of a drawing.

Two edges that overlap are wider or darker than one, and their center line is off the chord of either.
"""

from typing import NamedTuple

import numpy as np

from visadj_plugin.jit import compile_inline_kernel, compile_kernel

_MAX_HALF_RUN_PX = 9  # a longer run of foreground across a path is a node or a crossing
_MIN_INTENSITY, _MIN_RELATIVE_INTENSITY = 0.04, 0.1  # a run ends below either; the second is relative to its center
_STROKE_THRESHOLD = 0.6  # on the stroke map; passes strokes only
_MAX_MISALIGNMENT = 1 - np.cos(np.radians(2 * 3.5))  # paths within 3.5° overlap, and others cross
_GUARD_SCANLINES = 2  # on each side of a scanline that cannot be measured


class Scanlines(NamedTuple):
    """The runs of foreground across the paths, one for each pixel row or column. All fields are [S], in pixels.

    Attributes:
        edge_index: The path that the run crosses.
        t: Its position on the path, from 0 to 1.
        width: The sum of its intensities, normal to the path.
        offset: The distance of its centroid from the path, positive towards the normal (-dy, dx).
        peak: Its largest intensity, or 0 if it is not a stroke's.
    """

    edge_index: np.ndarray
    t: np.ndarray
    width: np.ndarray
    offset: np.ndarray
    peak: np.ndarray


def measure_scanlines(
    foreground: np.ndarray, strokes: np.ndarray, segments: np.ndarray, curvatures: np.ndarray
) -> Scanlines:
    """Measure `foreground` [H, W] across the arcs of `segments` [E, 2, 2], except at nodes and crossings."""
    edge_index, paths = _rasterize_paths(segments, curvatures)
    width, offset, peak = _measure_runs(foreground, strokes, paths)
    is_valid = peak > 0
    if is_valid.any():
        stroke_width = np.median(width[is_valid] / peak[is_valid])
        is_valid &= ~_find_crossings(paths, stroke_width + 1.5, *foreground.shape)
    is_valid = np.convolve(~is_valid, np.ones(2 * _GUARD_SCANLINES + 1))[_GUARD_SCANLINES:-_GUARD_SCANLINES] == 0
    return Scanlines(*(field[is_valid] for field in (edge_index, paths[:, 0], width, offset, peak)))


@compile_kernel
def _rasterize_paths(segments: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edge index [S] and (t, x, y, unit tangent) [S, 5] of points one pixel apart on the major axis."""
    chords = segments[:, 1] - segments[:, 0]
    extents = np.maximum(np.maximum(np.abs(chords[:, 0]), np.abs(chords[:, 1])), 1.0)
    counts = extents.astype(np.int64)
    edge_index, paths, row = np.repeat(np.arange(len(segments)), counts), np.empty((counts.sum(), 5)), 0
    for edge in range(len(segments)):
        dx, dy = chords[edge, 0], chords[edge, 1]
        for step in range(counts[edge]):
            t = (step + 0.5) / extents[edge]
            bulge, slope = 4 * t * (1 - t) * curvatures[edge], (4 - 8 * t) * curvatures[edge]
            tangent_x, tangent_y = dx - slope * dy + 1e-9, dy + slope * dx
            norm = np.sqrt(tangent_x**2 + tangent_y**2)
            paths[row, 0] = t
            paths[row, 1] = segments[edge, 0, 0] + t * dx - bulge * dy
            paths[row, 2] = segments[edge, 0, 1] + t * dy + bulge * dx
            paths[row, 3], paths[row, 4] = tangent_x / norm, tangent_y / norm
            row += 1
    return edge_index, paths


@compile_inline_kernel
def _read_pixel(grid: np.ndarray, x: int, y: int) -> float:
    return grid[y, x] if 0 <= y < grid.shape[0] and 0 <= x < grid.shape[1] else 0.0


@compile_kernel
def _measure_runs(foreground: np.ndarray, strokes: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Return the width, offset and peak [3, S] of the run on the minor axis through each point of `paths`.

    Whole pixels are summed, because interpolation would blur the steps of an aliased line.
    """
    runs = np.zeros((3, len(paths)))
    for row in range(len(paths)):
        x, y, tangent_x, tangent_y = paths[row, 1], paths[row, 2], paths[row, 3], paths[row, 4]
        step_x = int(abs(tangent_y) > abs(tangent_x))
        step_y, column, line = 1 - step_x, int(x), int(y)
        peak = _read_pixel(foreground, column, line)
        if peak < _MIN_INTENSITY or _read_pixel(strokes, column, line) < _STROKE_THRESHOLD:
            continue
        total, moment, is_closed = peak, 0.0, True
        min_intensity = max(_MIN_INTENSITY, _MIN_RELATIVE_INTENSITY * peak)
        for side in (-1, 1):
            distance, intensity = 0, 1.0
            while intensity >= min_intensity and distance < _MAX_HALF_RUN_PX:
                distance += 1
                intensity = _read_pixel(foreground, column + side * distance * step_x, line + side * distance * step_y)
                total, moment, peak = total + intensity, moment + side * distance * intensity, max(peak, intensity)
            is_closed = is_closed and intensity < min_intensity
        if is_closed:
            centroid_x, centroid_y = column + 0.5 + step_x * moment / total, line + 0.5 + step_y * moment / total
            runs[0, row] = total * max(abs(tangent_x), abs(tangent_y))
            runs[1, row] = (centroid_y - y) * tangent_x - (centroid_x - x) * tangent_y
            runs[2, row] = peak
    return runs


@compile_kernel
def _find_crossings(paths: np.ndarray, radius: float, height: int, width: int) -> np.ndarray:
    """Return whether each point of `paths` is within `radius` pixels of a path with another direction."""
    # For each pixel: the number of paths near it, and the sum of their axes as (cos 2θ, sin 2θ).
    sums = np.zeros((height, width, 3), np.float32)
    cosines, sines = paths[:, 3] ** 2 - paths[:, 4] ** 2, 2 * paths[:, 3] * paths[:, 4]
    for row in range(len(paths)):
        step_x = int(abs(paths[row, 4]) > abs(paths[row, 3]))
        half_run = round(radius / abs(paths[row, 3 + step_x]))
        for distance in range(-half_run, half_run + 1):
            x, y = int(paths[row, 1]) + distance * step_x, int(paths[row, 2]) + distance * (1 - step_x)
            if 0 <= x < width and 0 <= y < height:
                sums[y, x, 0] += 1
                sums[y, x, 1] += cosines[row]
                sums[y, x, 2] += sines[row]
    is_crossing = np.zeros(len(paths), np.bool_)
    for row in range(len(paths)):
        x, y = min(max(int(paths[row, 1]), 0), width - 1), min(max(int(paths[row, 2]), 0), height - 1)
        misalignment = sums[y, x, 0] - sums[y, x, 1] * cosines[row] - sums[y, x, 2] * sines[row]
        is_crossing[row] = misalignment > _MAX_MISALIGNMENT
    return is_crossing
