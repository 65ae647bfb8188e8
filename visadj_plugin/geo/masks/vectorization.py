"""Reading and vectorizing road masks."""

import logging
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader
from rasterio.windows import Window

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.masks.levels import (
    MAX_BACKGROUND_SPREAD,
    MAX_CLASS_COUNT,
    ClassDetector,
    Histogram,
    HistogramBuilder,
    choose_threshold,
    drop_fill_levels,
    is_bimodal,
    is_probability_range,
    measure_background_spread,
)
from visadj_plugin.geo.masks.shapes import (
    measure_outlines,
    measure_road_widths,
    measure_thickness,
    remove_border_areas,
    sample_scan_lines,
)
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.raster.bands import has_palette, read_bands, read_rgb
from visadj_plugin.geo.raster.dataset import get_dataset_frame, has_jpeg_compression, open_raster
from visadj_plugin.geo.remote import remote_access
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.tracing.trace import trace_mask

log = logging.getLogger(__name__)

type RoadValues = str | float | Sequence[float | str]

MAX_PIXELS = 2_500_000_000
_STRIP_PIXELS = 1 << 22
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DARK, _BRIGHT, _NODATA = 0, 1, 2
_JPEG_TOLERANCE = 24
_MAX_LINE_THICKNESS_PX = 48
# An area at the border is fill if it is wider than this many road widths, or than this many metres.
_FILL_WIDTH_RATIO, _FILL_WIDTH_M, _MIN_FILL_WIDTH_PX = 5, 64, 24
_MIN_ROAD_PIXEL_COUNT = 100  # on a noisy background; fewer are the highlights of imagery


def vectorize(
    path: PathLike, *, gsd: float | None = None, road_values: RoadValues | None = None, allow_remote: bool = False
) -> RoadNetwork:
    """Trace the center lines of a road mask, and measure their `width_m`.

    Args:
        path: A raster with two values, or with road probabilities in any range.
        gsd: The pixel size in metres of a mask that is not georeferenced. The default is 1.
        road_values: The values of the road classes, such as `[1, 2]`, or their colors, such as `["#808000"]`.
            It is required for a mask with more than two classes.
        allow_remote: Whether `path` may be a URL or refer to network resources.

    Returns:
        The network, in the coordinate system of the mask.

    Raises:
        InputError: The file is unreadable, too large, not a mask, or has several classes and no `road_values`.
    """
    with remote_access(allow_remote):
        mask, frame = read_mask(path, gsd=gsd, road_values=road_values)
    graph = trace_mask(mask)
    widths = measure_road_widths(mask, graph, frame) if len(graph.edges) else np.empty(0)
    return RoadNetwork(Graph(graph.nodes, graph.edges, graph.confidence, {"width_m": widths}), frame)


def read_mask(
    path: PathLike, *, gsd: float | None = None, road_values: RoadValues | None = None
) -> tuple[np.ndarray, Frame]:
    """Return the boolean road mask [H, W], which is False at nodata, and its frame. See `vectorize`."""
    with open_raster(path) as dataset:
        if dataset.width * dataset.height > MAX_PIXELS:
            raise InputError(
                f"{path}: has {dataset.width} x {dataset.height} pixels, above the limit of {MAX_PIXELS:,} "
                "for a mask. Split it into parts."
            )
        if dataset.count > 4 or dataset.dtypes[0].startswith("complex") or _has_two_class_bands(dataset):
            raise InputError(
                f"{path}: has {dataset.count} bands of {dataset.dtypes[0]}, so it is not a road mask. "
                "Save the road band alone."
            )
        frame = get_dataset_frame(dataset, gsd=gsd)
        if not (pixel_size := min(frame.measure_pixel_size())) > 0:
            raise InputError(f"{path}: its coordinates lie outside its CRS. Assign the correct CRS.")
        if road_values is not None:
            return _match_road_values(dataset, road_values), frame
        is_size_known = gsd is not None or frame.crs is not None
        return _infer_roads(dataset, _FILL_WIDTH_M / pixel_size if is_size_known else math.inf), frame


def _has_two_class_bands(dataset: DatasetReader) -> bool:
    """Return whether a second band is another class, instead of alpha, a copy or the complement of the first band."""
    if dataset.count != 2 or dataset.colorinterp[1] == ColorInterp.alpha:
        return False
    for window in _list_strips(dataset):
        planes, valid_mask = read_bands(dataset, [1, 2], window)
        first, second = planes[:, valid_mask].astype(np.float64)
        if len(first) and min(np.ptp(first - second), np.ptp(first + second)) > 0.05 * np.abs([first, second]).max():
            return True
    return False


def _list_strips(dataset: DatasetReader) -> list[Window]:
    height = max(1, _STRIP_PIXELS // dataset.width)
    return [
        Window(0, top, dataset.width, min(height, dataset.height - top)) for top in range(0, dataset.height, height)
    ]


def _has_colors(dataset: DatasetReader) -> bool:
    return dataset.count >= 3 or has_palette(dataset, 1)


def _read_colors(dataset: DatasetReader, window: Window) -> tuple[np.ndarray, np.ndarray]:
    return read_rgb(dataset, [1, 2, 3] if dataset.count >= 3 else [1], window)


def _iter_brightness(dataset: DatasetReader) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
    """Yield each strip's window, its uint8 or float32 brightness [H, W] and its valid mask [H, W]."""
    for window in _list_strips(dataset):
        if _has_colors(dataset):
            colors, valid_mask = _read_colors(dataset, window)
            is_gray = (colors[..., 1:] == colors[..., :1]).all()
            values = np.ascontiguousarray(colors[..., 0]) if is_gray else colors @ _LUMA
        else:
            (values,), valid_mask = read_bands(dataset, [1], window)
        yield window, values if values.dtype == np.uint8 else values.astype(np.float32, copy=False), valid_mask


def _parse_road_values(road_values: RoadValues) -> list[float | tuple[int, ...]]:
    """Return each value as a number or as (red, green, blue)."""
    items = np.ravel(np.array(road_values, object)).tolist()
    parsed: list[float | tuple[int, ...]] = []
    for token in " ".join(map(str, items)).replace(",", " ").split() or [""]:
        try:
            parsed.append(tuple(bytes.fromhex(token[1:])) if re.fullmatch("#[0-9a-fA-F]{6}", token) else float(token))
        except ValueError:
            raise InputError(
                f"road_values (--road-values) has {token!r}, which is neither a number nor a color such as #808000."
            ) from None
    return parsed


def _match_road_values(dataset: DatasetReader, road_values: RoadValues) -> np.ndarray:
    """Return the mask of pixels with one of `road_values`. A number matches a palette index, or all three bands."""
    targets, mask = _parse_road_values(road_values), np.zeros(dataset.shape, bool)
    tolerance = _JPEG_TOLERANCE if has_jpeg_compression(dataset) else 0
    for window in _list_strips(dataset):
        planes, valid_mask = read_bands(dataset, [1, 2, 3] if dataset.count >= 3 else [1], window)
        for target in targets:
            values = _read_colors(dataset, window)[0].transpose(2, 0, 1) if isinstance(target, tuple) else planes
            expected = np.reshape(target, (-1, 1, 1))
            margin = tolerance + 1e-6 * np.abs(expected) * (values.dtype.kind == "f")
            is_match = ((values >= expected - margin) & (values <= expected + margin)).all(axis=0)
            mask[window.toslices()] |= is_match & valid_mask
    if not mask.any():
        log.warning(
            "%s: has no pixel with the road values %s. It has %s.", dataset.name, road_values, _format_classes(dataset)
        )
    return mask


def _format_classes(dataset: DatasetReader) -> str:
    """Return the most frequent values or colors, as `road_values` accepts them."""
    step = math.isqrt(dataset.width * dataset.height // 1_000_000) + 1
    strips = (_read_colors(dataset, window) for window in _list_strips(dataset))
    samples = np.concatenate([colors[::step, ::step][valid_mask[::step, ::step]] for colors, valid_mask in strips])
    if is_gray := samples.dtype != np.uint8 or ((samples == samples[:, :1]).all() and not has_palette(dataset, 1)):
        keys, counts = np.unique(samples[:, 0], return_counts=True)
    else:
        keys, counts = np.unique(samples @ np.array([1 << 16, 1 << 8, 1]), return_counts=True)
    frequent = np.sort(keys[np.argsort(-counts)[:8]]).tolist()
    return ", ".join(f"{key:g}" if is_gray else f"#{key:06x}" for key in frequent) or "only nodata"


def _create_class_error(dataset: DatasetReader) -> InputError:
    return InputError(
        f"{dataset.name}: has several classes ({_format_classes(dataset)}). "
        "Specify those that are road with road_values (--road-values)."
    )


def _create_imagery_error(dataset: DatasetReader) -> InputError:
    return InputError(
        f"{dataset.name}: has no distinct foreground and background, so it is not a road mask. "
        "For imagery, use `visadj extract`. For low probabilities, apply a threshold first."
    )


def _infer_roads(dataset: DatasetReader, max_road_width_px: float) -> np.ndarray:
    """Return the road mask of a raster with two classes, either of which may be the road, or with probabilities."""
    builder, is_colored = HistogramBuilder(), False
    for _, values, valid_mask in _iter_brightness(dataset):
        builder.add_values(values, valid_mask)
        is_colored |= _has_colors(dataset) and values.dtype != np.uint8  # Gray pixels stay uint8.
    histogram = drop_fill_levels(builder.build_histogram())
    levels = histogram.levels
    if not len(levels):
        return np.zeros(dataset.shape, bool)
    if dataset.count >= 3 and dataset.dtypes[0] != "uint8" and len(levels) > MAX_CLASS_COUNT:
        raise _create_imagery_error(dataset)
    is_probability = is_probability_range(histogram) and not is_colored
    labels = _label_pixels(dataset, histogram, may_have_classes=len(levels) > 2 and not is_probability)

    scan_lines = sample_scan_lines(labels)
    dark, bright, nodata = (measure_thickness([lines == label for lines in scan_lines]) for label in range(3))
    valid = measure_thickness([lines != _NODATA for lines in scan_lines])
    has_nodata_background = valid < nodata < math.inf and (len(levels) == 1 or valid <= _MAX_LINE_THICKNESS_PX)
    if has_nodata_background and len(levels) == 2 and not is_probability:
        raise _create_class_error(dataset)

    if len(levels) == 1 and not is_probability:
        # Lines of one value, of any color on a transparent background.
        has_lines = has_nodata_background and (levels[0] != 0 or ColorInterp.alpha in dataset.colorinterp)
        road_label, thickness = _DARK if has_lines else _BRIGHT, valid
    elif 1.5 * dark < bright and not has_nodata_background and (bright < math.inf or not is_probability):
        log.info("%s: its dark features are the thinner ones, so they are read as roads.", dataset.name)
        road_label, thickness = _DARK, dark
    else:
        road_label, thickness = _BRIGHT, bright
    mask = np.equal(labels, road_label, out=labels.view(bool))  # in place, so that a mask takes one byte per pixel
    if math.isfinite(thickness):
        remove_border_areas(mask, max(min(_FILL_WIDTH_RATIO * thickness, max_road_width_px), _MIN_FILL_WIDTH_PX))
    has_graded_values = len(levels) > 2 and not has_nodata_background and levels[-1] > choose_threshold(histogram)
    if has_graded_values and _is_imagery(histogram, mask, is_colored=is_colored):
        raise _create_imagery_error(dataset)
    if nodata < valid and len(levels) == 1:
        log.warning("%s: has only one value besides nodata. If nodata is the road's value, unset it.", dataset.name)
    return mask


def _is_imagery(histogram: Histogram, mask: np.ndarray, *, is_colored: bool) -> bool:
    """Return whether `mask` was thresholded from imagery.

    Saturated imagery has the histogram of probabilities, and uncertain probabilities on a noisy background have
    that of imagery, so the outlines decide where they are distinctive.
    """
    spread, outlines = measure_background_spread(histogram), measure_outlines(mask)
    has_only_highlights = spread > 0.01 and np.count_nonzero(mask) < _MIN_ROAD_PIXEL_COUNT
    if outlines.is_texture() or (has_only_highlights and not is_probability_range(histogram)):
        return True
    if outlines.is_linear() and spread <= MAX_BACKGROUND_SPREAD and not is_colored:
        return False
    return not is_bimodal(histogram, is_strict=is_colored)


def _label_pixels(dataset: DatasetReader, histogram: Histogram, *, may_have_classes: bool) -> np.ndarray:
    """Return the label [H, W] of each pixel: dark, bright or nodata. Raises InputError for more than two classes."""
    levels, detector = histogram.levels, ClassDetector(histogram, has_jpeg_compression(dataset))
    low, high = levels[[0, -1]] + np.abs(levels[[0, -1]]) * (-1e-3, 1e-3)  # The histogram's levels are rounded.
    threshold = choose_threshold(histogram)
    if len(levels) == 1 and not is_probability_range(histogram):
        threshold = high
    labels = np.empty(dataset.shape, np.uint8)
    for window, values, valid_mask in _iter_brightness(dataset):
        valid_mask &= (values >= float(low)) & (values <= float(high))
        strip = labels[window.toslices()]
        np.greater(values, float(threshold), out=strip.view(bool))
        strip[~valid_mask] = _NODATA
        if may_have_classes:
            detector.add_values(values, valid_mask)
    if may_have_classes and detector.has_classes():
        raise _create_class_error(dataset)
    return labels
