"""Imagery as a model's input: north up, at its resolution, in 8-bit color."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.frame import Frame, crop_frame, has_geodetic_crs
from visadj_plugin.geo.longitudes import transform_to_frame
from visadj_plugin.geo.raster.collars import SNOW_CONTEXT_PX, has_bright_fill, mask_collars, mask_gaps
from visadj_plugin.geo.raster.grid import build_working_grid, get_lattice_origin, resample_window
from visadj_plugin.geo.raster.local_stretch import LocalStretch
from visadj_plugin.geo.raster.mosaic import Mosaic, transform_bounds
from visadj_plugin.geo.raster.sources import find_stored_boxes, measure_values
from visadj_plugin.geo.raster.stretch import NODATA_GRAY, Stretch, measure_stretch
from visadj_plugin.geo.remote import remote_access

if TYPE_CHECKING:
    from visadj_plugin.geo.aoi import Aoi

log = logging.getLogger(__name__)

type Box = tuple[int, int, int, int]

MAX_SIDE = 5_000_000  # pixels at the model's resolution
_MIN_PIXEL_SIZE_RATIO = 1 / 500  # finest input, relative to the resolution
_PATCH_SIZE = 256
_PATCH_COUNT = 64
_SPECK_SIZE = 5
_GAP_SIZE = 17  # narrower nodata is filled, so that roads continue across it
_AOI_CONTEXT_PX = 1024  # exceeds the margin of the windows and the radius of the local normalization
# Files are normalized separately if their brightness differs by the first factor from the next darker file, or by
# the second from the darkest file of the group.
_SCALE_GAP, _SCALE_SPAN = 3, 6


@dataclass(frozen=True)
class Layer:
    """The files of a scene that share a value scale, on its `grid`. Without a `stretch`, values are unchanged."""

    mosaic: Mosaic
    grid: Frame
    stretch: Stretch | LocalStretch | None

    def read_window(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the normalized uint8 image [H, W, 3] and the valid mask [H, W]."""
        values, valid_mask = self.read_values(x, y, width, height)
        if isinstance(self.stretch, LocalStretch) and valid_mask.any():
            return self.stretch.normalize_values(values, x, y, self.read_values), valid_mask
        return (self.stretch if isinstance(self.stretch, Stretch) else Stretch()).normalize_values(values), valid_mask

    def read_values(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values [H, W, 3] before normalization, and the valid mask [H, W] without undeclared fill."""
        mosaic, dtype = self.mosaic, self.mosaic.dtype
        if not isinstance(self.stretch, LocalStretch):
            values, valid_mask = resample_window(mosaic.read_window, mosaic.frame, self.grid, x, y, width, height)
            return values, valid_mask if self.stretch is None else mask_collars(values, valid_mask, dtype)
        values, valid_mask = self._resample_without_gaps(x, y, width, height)
        margin = SNOW_CONTEXT_PX if has_bright_fill(values, valid_mask, dtype) else 0
        if margin:
            padded_window = x - margin, y - margin, width + 2 * margin, height + 2 * margin
            values, valid_mask = self._resample_without_gaps(*padded_window)
        has_ringing = not all(source.is_lossless for source in mosaic.sources)
        valid_mask = mask_collars(values, valid_mask, dtype, keep_snow=True, has_ringing=has_ringing)
        window = np.s_[margin : margin + height, margin : margin + width]
        return np.ascontiguousarray(values[window]), np.ascontiguousarray(valid_mask[window])

    def _resample_without_gaps(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        mosaic = self.mosaic

        def read_without_gaps(*window: int) -> tuple[np.ndarray, np.ndarray]:
            values, valid_mask = mosaic.read_window(*window)
            if valid_mask.any():
                valid_mask = mask_gaps(values, valid_mask, mosaic.dtype, min(mosaic.frame.measure_pixel_size()))
            if not valid_mask.all():
                values = cv2.bitwise_and(values, values, mask=valid_mask.view(np.uint8))
            return values, valid_mask

        return resample_window(read_without_gaps, mosaic.frame, self.grid, x, y, width, height, anchored=True)


@dataclass(frozen=True)
class Scene:
    """A mosaic, resampled and normalized on demand.

    Attributes:
        mosaic: The files.
        grid: The north-up pixel grid of all methods.
        layers: The groups of files that are normalized together, in order of priority.
        lattice_origin: The position (x, y) of the first pixel on the map's pixel lattice, to which windows are
            anchored. It is None unless the normalization is local.
    """

    mosaic: Mosaic
    grid: Frame
    layers: tuple[Layer, ...]
    lattice_origin: tuple[int, int] | None = None

    @property
    def frame(self) -> Frame:
        """The pixel grid of the files."""
        return self.mosaic.frame

    def read_window(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 RGB image [H, W, 3], which is gray at nodata, and the valid mask [H, W]."""
        image, valid_mask = self.layers[0].read_window(x, y, width, height)
        for layer in self.layers[1:]:
            if not valid_mask.all():
                layer_image, layer_mask = layer.read_window(x, y, width, height)
                cv2.copyTo(layer_image, (layer_mask & ~valid_mask).view(np.uint8), image)
                valid_mask = valid_mask | layer_mask
        if valid_mask.all():
            return image, valid_mask
        fill_nodata = _fill_specks if self.lattice_origin is None else _fill_gaps
        image, valid_mask = fill_nodata(image, valid_mask)
        return cv2.copyTo(image, valid_mask.view(np.uint8), np.full_like(image, NODATA_GRAY)), valid_mask

    def find_data_boxes(self, bounds: Box | None = None) -> np.ndarray:
        """Return boxes (x0, y0, x1, y1) [N, 4] that cover all stored data within `bounds`, by default the grid."""
        bounds = bounds or (0, 0, self.grid.width, self.grid.height)
        region, boxes = crop_frame(self.grid, bounds), [np.empty((0, 4))]
        for source in self.mosaic.sources:
            frame = source.frame
            source_bounds = np.nan_to_num(transform_bounds(region, frame)) + np.array([-1, -1, 2, 2])
            source_bounds = source_bounds.clip(0, [frame.width, frame.height] * 2).astype(np.int64)
            if (source_bounds[:2] < source_bounds[2:]).all():
                with remote_access(self.mosaic.allow_remote):
                    stored_boxes = find_stored_boxes(source, source_bounds).clip(0, [frame.width, frame.height] * 2)
                boxes.append(_transform_boxes(stored_boxes, frame, self.grid))
        clipped = np.concatenate(boxes).clip(bounds[:2] * 2, bounds[2:] * 2)
        return clipped[(clipped[:, :2] < clipped[:, 2:]).all(axis=1)]

    def list_cells(self, size: int) -> np.ndarray:
        """Return (column, row) [N, 2] of each square of `size` pixels with stored data, in row-major order."""
        return _list_cells(self.find_data_boxes(), size)


def open_scene(
    paths: PathLike | Sequence[PathLike],
    *,
    resolution: float,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    max_gsd: float = math.inf,
    normalization: str = "stretch",
    aoi: "Aoi | None" = None,
) -> Scene:
    """Open files or directories as one scene.

    Args:
        paths: The images, or directories of images or of XYZ tiles.
        resolution: The scene's pixel size in metres.
        bands: The one-based indices of the red, green and blue bands, or of one gray band.
        gsd: The pixel size in metres of an image that is not georeferenced. The default is `resolution`.
        max_gsd: The largest accepted pixel size in metres.
        normalization: "local", "stretch" (one for the scene), or "8-bit" (the same, but 8-bit files are unchanged).
        aoi: The area that will be read. Files far from it are not sampled.

    Raises:
        InputError: A file is unreadable or too coarse, or the files do not form a mosaic.
    """
    mosaic = Mosaic(paths, bands=bands, gsd=gsd, default_gsd=resolution)
    _check_dimensions(mosaic, resolution, max_gsd)
    if gsd is None and mosaic.frame.crs is None and not mosaic.frame.transform.is_identity:
        log.info("%s: has no CRS, so its map units are assumed to be metres. Otherwise set --gsd.", mosaic.name)
    if gsd is not None and has_geodetic_crs(mosaic.frame.crs):
        log.warning("%s: is georeferenced, so --gsd %g is ignored.", mosaic.name, gsd)
    grid = build_working_grid(mosaic.frame, resolution, anchored=normalization == "local")
    if normalization == "local":
        origin = get_lattice_origin(grid)
        layers = [
            Layer(group, grid, LocalStretch(origin, (grid.width, grid.height), value_step))
            for group, value_step in _group_by_value_scale(_select_near_aoi(mosaic.split_vrt_sources(), grid, aoi))
        ]
        return Scene(mosaic, grid, tuple(layers), origin)
    layers = [_create_scene_level_layer(group, grid, normalization) for group in _group_by_dtype(mosaic)]
    return Scene(mosaic, grid, tuple(layers))


def _check_dimensions(mosaic: Mosaic, resolution: float, max_gsd: float) -> None:
    for source in mosaic.sources:
        pixel_sizes = source.frame.measure_pixel_size()
        pixel_size = math.prod(pixel_sizes) ** 0.5
        if pixel_size > max_gsd:
            raise InputError(
                f"{source.path}: its pixels are {pixel_size:.1f} m on the ground, too coarse for a model that works "
                f"at {resolution:g} m. Use imagery of {max_gsd:g} m or finer."
            )
        if min(pixel_sizes) < _MIN_PIXEL_SIZE_RATIO * resolution and max_gsd < math.inf:
            raise InputError(
                f"{source.path}: its pixels are {min(pixel_sizes):.2g} m on the ground, below the limit of "
                f"{_MIN_PIXEL_SIZE_RATIO * resolution:g} m. Check its CRS and --gsd."
            )
    width_m, height_m = np.multiply((mosaic.frame.width, mosaic.frame.height), mosaic.frame.measure_pixel_size())
    if not (width_m <= MAX_SIDE * resolution and height_m <= MAX_SIDE * resolution):
        raise InputError(
            f"{mosaic.name}: spans {width_m / 1000:,.0f} by {height_m / 1000:,.0f} km, above the limit of "
            f"{MAX_SIDE * resolution / 1000:,.0f} km per side. Extract it in parts."
        )


def _select_near_aoi(mosaic: Mosaic, grid: Frame, aoi: "Aoi | None") -> Mosaic:
    if aoi is None:
        return mosaic
    bounds = np.array(aoi.to_pixels(grid).bounds)
    boxes = _transform_boxes(mosaic.boxes, mosaic.frame, grid)
    distances = np.maximum(bounds[:2] - boxes[:, 2:], boxes[:, :2] - bounds[2:]).max(axis=1)
    return mosaic.select_sources(np.flatnonzero(distances < _AOI_CONTEXT_PX).tolist() or [0])


def _group_by_dtype(mosaic: Mosaic) -> list[Mosaic]:
    dtypes = np.array([source.dtype for source in mosaic.sources])
    return [mosaic.select_sources(np.flatnonzero(dtypes == dtype).tolist()) for dtype in dict.fromkeys(dtypes)]


def _group_by_value_scale(mosaic: Mosaic) -> list[tuple[Mosaic, float]]:
    """Split `mosaic` into files of one data type and similar brightness. Return each group and its value step."""
    groups = []
    for same_dtype in _group_by_dtype(mosaic):
        levels, steps = np.array([measure_values(source) for source in same_dtype.sources]).T
        is_measured = np.isfinite(levels)
        levels[~is_measured] = np.median(levels[is_measured]) if is_measured.any() else 1
        clusters: list[list[int]] = [[]]
        for index in np.argsort(levels, kind="stable").tolist():
            cluster = clusters[-1]
            if cluster and levels[index] > min(levels[cluster[-1]] * _SCALE_GAP, levels[cluster[0]] * _SCALE_SPAN):
                clusters.append([])
            clusters[-1].append(index)
        for indices in sorted(map(sorted, clusters)):
            groups.append((same_dtype.select_sources(indices), float(np.median(steps[indices]))))
    return groups


def _create_scene_level_layer(mosaic: Mosaic, grid: Frame, normalization: str) -> Layer:
    if mosaic.dtype == "uint8" and normalization == "8-bit":
        return Layer(mosaic, grid, None)
    layer = Layer(mosaic, grid, Stretch())
    return replace(layer, stretch=measure_stretch(_sample_pixels(layer), is_integer="int" in mosaic.dtype))


def _sample_pixels(layer: Layer) -> np.ndarray:
    """Return valid pixels [N, 3] from all of a small scene, or from patches spread over a large one."""
    grid, size = layer.grid, _PATCH_SIZE
    footprints = np.array([transform_bounds(source.frame, grid) for source in layer.mosaic.sources])
    footprints = footprints.clip(0, [grid.width, grid.height] * 2)
    while len(_list_cells(footprints, size * 64)) > 1000:
        size *= 2
    cells = _list_cells(footprints, size)
    stored_cells = set(map(tuple, Scene(layer.mosaic, grid, (layer,)).list_cells(size).tolist()))
    order = np.random.default_rng(0).permutation(len(cells))
    samples = [np.empty((0, 3), np.uint8)]
    for start in range(0, len(order), _PATCH_COUNT):
        for column, row in cells[np.sort(order[start : start + _PATCH_COUNT])].tolist():
            if (column, row) not in stored_cells:
                continue
            values, valid_mask = layer.read_values(column * size, row * size, _PATCH_SIZE, _PATCH_SIZE)
            if valid_mask.any():
                samples.append(values[::2, ::2][valid_mask[::2, ::2]])
        if len(samples) > _PATCH_COUNT // 2:
            break
    return np.concatenate(samples)


def _transform_boxes(boxes: np.ndarray, source: Frame, target: Frame) -> np.ndarray:
    """Return the bounds [N, 4] in `target` of `boxes` [N, 4] in `source`."""
    fractions = np.stack(np.meshgrid(*[np.linspace(0, 1, 3)] * 2), axis=-1).reshape(-1, 2)
    points = boxes[:, None, :2] + fractions * (boxes[:, None, 2:] - boxes[:, None, :2])
    points = transform_to_frame(points.reshape(-1, 2), source, target).reshape(points.shape).round(3)
    return np.hstack([points.min(axis=1), points.max(axis=1)])


def _list_cells(boxes: np.ndarray, size: int) -> np.ndarray:
    spans = np.hstack([np.floor(boxes[:, :2] / size), np.ceil(boxes[:, 2:] / size)]).astype(np.int64)
    column_count = spans[:, 2].max(initial=1)
    keys = [(np.arange(y0, y1)[:, None] * column_count + np.arange(x0, x1)).ravel() for x0, y0, x1, y1 in spans]
    rows, columns = np.divmod(np.unique(np.concatenate([np.empty(0, np.int64), *keys])), column_count)
    return np.column_stack([columns, rows])


def _close_mask(valid_mask: np.ndarray, size: int) -> np.ndarray:
    kernel = np.ones((size, size), np.uint8)
    return valid_mask | (cv2.morphologyEx(valid_mask.view(np.uint8), cv2.MORPH_CLOSE, kernel, borderValue=0) > 0)


def _fill_specks(image: np.ndarray, valid_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill nodata specks with the local mean. A white car can equal the nodata value, and must not cut a road."""
    closed_mask, kernel_size = _close_mask(valid_mask, _SPECK_SIZE), (_SPECK_SIZE, _SPECK_SIZE)
    if (is_speck := closed_mask & ~valid_mask).any():
        image = cv2.bitwise_and(image, image, mask=valid_mask.view(np.uint8))
        coverage = cv2.blur(valid_mask.astype(np.float32), kernel_size)[is_speck, None]
        image[is_speck] = (cv2.blur(image, kernel_size)[is_speck] / coverage).clip(0, 255)
    return image, closed_mask


def _fill_gaps(image: np.ndarray, valid_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill specks and narrow gaps with the mirrored imagery beside them. A smooth fill would look like a road."""
    closed_mask = _close_mask(valid_mask, _GAP_SIZE)
    if not (is_gap := closed_mask & ~valid_mask).any():
        return image, valid_mask
    is_boundary = valid_mask & (cv2.dilate((~valid_mask).view(np.uint8), np.ones((3, 3), np.uint8)) > 0)
    _, labels = cv2.distanceTransformWithLabels(
        (~is_boundary).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5, labelType=cv2.DIST_LABEL_PIXEL
    )
    nearest = np.argwhere(is_boundary)[np.asarray(labels, np.int32)[is_gap] - 1]
    mirrored = (2 * nearest - np.argwhere(is_gap)).clip(0, np.array(valid_mask.shape) - 1)
    rows, columns = np.where(valid_mask[*mirrored.T][:, None], mirrored, nearest).T
    image[is_gap] = image[rows, columns]
    return image, closed_mask
