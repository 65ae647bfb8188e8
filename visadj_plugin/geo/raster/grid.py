"""The north-up grid at a model's resolution, and resampling onto it."""

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from affine import Affine
from pyproj import CRS

from visadj_plugin.errors import InputError
from visadj_plugin.geo.frame import WGS84, Frame, has_geodetic_crs, sample_frame_boundary
from visadj_plugin.geo.longitudes import transform_to_frame

# Maps (x, y, width, height) to values [H, W, 3] and a valid mask [H, W].
type WindowReader = Callable[[int, int, int, int], tuple[np.ndarray, np.ndarray]]

_SCALE_TOLERANCE = 0.02  # the blur of resampling costs more accuracy than a scale error of this size
_LATTICE_SPACING = 64  # pixels between the points that are reprojected exactly
_STRIP_PIXELS = 1 << 22
_STEPS_PER_OCTAVE = 64


def build_working_grid(frame: Frame, resolution: float, *, anchored: bool = False) -> Frame:
    """Return a north-up frame that covers `frame`, with square pixels of `resolution` metres.

    If `anchored`, the pixel size and position are rounded, so that all crops of one image share their pixels.
    """
    if frame.crs is None and frame.transform.is_identity:
        scale = 1.0 if abs(frame.unit / resolution - 1) < _SCALE_TOLERANCE else resolution / frame.unit
        width, height = (max(math.ceil(round(size / scale, 3)), 1) for size in (frame.width, frame.height))
        return replace(frame, width=width, height=height, transform=Affine.scale(scale))
    transform = frame.transform
    mean_step = abs(transform.determinant) ** 0.5
    pixel_size = _build_covering_grid(frame, frame.crs, mean_step, mean_step).measure_pixel_size()
    if not min(pixel_size) > 0:
        raise InputError(f"The geotransform {transform.to_gdal()} lies outside its CRS. Assign the correct CRS.")
    steps = [mean_step * resolution / size for size in pixel_size]
    native_steps = (abs(transform.a), abs(transform.e))
    if np.allclose(steps, native_steps, rtol=_SCALE_TOLERANCE, atol=0):
        grid = _build_covering_grid(frame, frame.crs, *native_steps, snap=anchored and not transform.is_rectilinear)
    else:
        if anchored:
            steps = (2 ** (np.round(np.log2(steps) * _STEPS_PER_OCTAVE) / _STEPS_PER_OCTAVE)).tolist()
        grid = _build_covering_grid(frame, frame.crs, *steps, snap=anchored)
    if not has_geodetic_crs(frame.crs) or _has_uniform_scale(grid, resolution):
        return grid
    lon, lat = frame.to_map(np.array([[frame.width / 2, frame.height / 2]]), WGS84)[0]
    if anchored:
        lon, lat = round(lon), round(lat)
    local_crs = CRS(proj="aeqd", lon_0=lon, lat_0=lat, datum="WGS84")
    return _build_covering_grid(frame, local_crs, resolution, resolution, snap=anchored)


def get_lattice_origin(grid: Frame) -> tuple[int, int]:
    """Return the position (x, y) of a north-up grid's first pixel, in pixels from the origin of its CRS."""
    transform = grid.transform
    # Rounding at 0.5 would be unstable for the many grids that are offset by half a pixel.
    return math.floor(transform.c / transform.a + 0.37), math.floor(transform.f / transform.e + 0.37)


def _build_covering_grid(frame: Frame, crs: CRS | None, x_step: float, y_step: float, *, snap: bool = False) -> Frame:
    points = frame.to_map(sample_frame_boundary(frame), crs)
    if snap:
        points = np.floor(points / (x_step, y_step) + 0.5) * (x_step, y_step)
    (west, south), (east, north) = points.min(axis=0), points.max(axis=0)
    width, height = np.ceil(np.round([(east - west) / x_step, (north - south) / y_step], 3)).clip(1, 1e15)
    return Frame(int(width), int(height), Affine(x_step, 0, west, 0, -y_step, north), crs, frame.unit)


def _has_uniform_scale(grid: Frame, resolution: float) -> bool:
    points = sample_frame_boundary(grid)
    directions = np.array([(1, 0), (0, 1), (0.5**0.5, 0.5**0.5)])
    lengths = np.array([grid.measure_distance(points, points + direction) for direction in directions])
    return bool(np.allclose(lengths, resolution, rtol=0.05, atol=0))


def resample_window(
    read_source: WindowReader,
    source: Frame,
    grid: Frame,
    x: int,
    y: int,
    width: int,
    height: int,
    *,
    anchored: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values [H, W, 3] and the valid mask [H, W] of a window of `grid`, from an image on `source`."""
    columns, rows = (np.linspace(0, size, 2 + size // _LATTICE_SPACING) for size in (width, height))
    lattice = np.stack(np.meshgrid(columns, rows), axis=-1)
    source_points = transform_to_frame(lattice.reshape(-1, 2) + np.array([x, y]), grid, source).reshape(lattice.shape)
    shift = source_points[0, 0].round()
    if np.abs(source_points - shift - lattice).max() < 0.01:
        return read_source(int(shift[0]), int(shift[1]), width, height)

    ratio = grid.measure_pixel_size()[0] / np.array(source.measure_pixel_size())
    factors = np.maximum(1, np.floor(ratio + _SCALE_TOLERANCE)).astype(int)
    # The averaged boxes are anchored to the map like the grid, so that a crop does not change them.
    phase = np.mod(get_lattice_origin(source), factors) if anchored and source.transform.b == 0 else 0
    source_points = (source_points + phase) / factors
    start = np.floor(source_points.min(axis=(0, 1))).astype(int) - 4
    size = np.ceil(source_points.max(axis=(0, 1))).astype(int) + 4 - start
    values, coverage = _read_downsampled(read_source, start * factors - phase, size, factors)
    if not coverage.any():
        return np.zeros((height, width, 3), np.float32), np.zeros((height, width), bool)
    sigma = np.maximum(0.3 * np.sqrt(np.maximum((ratio / factors) ** 2 - 1, 0)), 0.01)
    x_weights, y_weights = _compute_linear_weights(columns, width), _compute_linear_weights(rows, height)
    x_map, y_map = (
        (y_weights @ (source_points[..., axis] - start[axis] - 0.5) @ x_weights.T).astype(np.float32) for axis in (0, 1)
    )

    def warp_image(image: np.ndarray) -> np.ndarray:
        blurred = cv2.GaussianBlur(image, (3, 3), sigmaX=sigma[0], sigmaY=sigma[1])
        return cv2.remap(blurred, x_map, y_map, cv2.INTER_CUBIC)

    if coverage.min() == 1:
        return warp_image(values), np.ones((height, width), bool)
    # Division by the valid fraction of each pixel removes the contribution of nodata.
    coverage = warp_image(coverage)
    valid_mask = coverage > 0.5
    return cv2.multiply(warp_image(values), cv2.merge([valid_mask / np.maximum(coverage, 0.5)] * 3)), valid_mask


def _compute_linear_weights(knots: np.ndarray, size: int) -> np.ndarray:
    """Return the weights [size, knots] that interpolate linearly from evenly spaced knots to the pixel centers."""
    return np.maximum(0, 1 - np.abs(np.arange(size)[:, None] + 0.5 - knots) / knots[1])


def _read_downsampled(
    read_source: WindowReader, start: np.ndarray, size: np.ndarray, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the means [H, W, 3] and valid fractions [H, W] of `size` boxes of `factors` pixels, from `start` on."""
    (x, y), (width, height), (x_factor, y_factor) = start.tolist(), size.tolist(), factors.tolist()
    strip_height = max(1, _STRIP_PIXELS // (width * x_factor * y_factor))  # limits the memory for fine imagery
    means, coverage = np.empty((height, width, 3), np.float32), np.ones((height, width), np.float32)
    for top in range(0, height, strip_height):
        row_count = min(strip_height, height - top)
        rows, shape = slice(top, top + row_count), (width, row_count)
        values, valid_mask = read_source(x, y + top * y_factor, width * x_factor, row_count * y_factor)
        means[rows] = cv2.resize(values, shape, interpolation=cv2.INTER_AREA)
        if not valid_mask.all():
            coverage[rows] = cv2.resize(valid_mask.astype(np.float32), shape, interpolation=cv2.INTER_AREA)
    return means, coverage
