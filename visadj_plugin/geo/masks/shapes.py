"""Geometric measurements on a road mask: line thickness, outlines, areas of fill, and road width."""

from itertools import islice, product
from typing import NamedTuple

import cv2
import numpy as np

from visadj_plugin.geo.frame import Frame
from visadj_plugin.graph.chains import find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.simplify import densify_graph

_SCAN_LINE_COUNT = 512  # per axis
_SPECK_LENGTH = 4  # shorter runs have less weight, since they may be noise
_STRIP_HEIGHT = 256
_WIDTH_SAMPLE_SPACING_PX = 8
_WIDTH_STEP_PX = 0.5
_MAX_HALF_WIDTH_PX = 256
_PATCH_SIZE, _MAX_PATCH_COUNT = 256, 16
_BLOB_OUTLINE_PX = (6, 40)  # shorter outlines are pixel noise


class OutlineStatistics(NamedTuple):
    """The shape of a mask's outlines, which distinguishes roads from the texture of imagery.

    Attributes:
        coherence: How parallel nearby outlines are, from 0 to 1.
        blob_count: The number of small components.
        blob_fraction: Their fraction of the length of all outlines.
    """

    coherence: float
    blob_count: int
    blob_fraction: float

    def is_texture(self) -> bool:
        """Return whether the mask consists of irregular blobs."""
        return self.coherence < 0.72 and self.blob_count >= 5 and self.blob_fraction > 0.04

    def is_linear(self) -> bool:
        """Return whether the mask consists of long, smooth lines."""
        return self.coherence > 0.88 and self.blob_fraction < 0.1


def sample_scan_lines(labels: np.ndarray) -> list[np.ndarray]:
    """Return evenly spaced rows and columns of `labels` [H, W], as two arrays of rows."""
    return [np.ascontiguousarray(lines[:: len(lines) // _SCAN_LINE_COUNT + 1]) for lines in (labels, labels.T)]


def measure_thickness(scan_masks: list[np.ndarray]) -> float:
    """Return the median length of the runs of true pixels, or infinity without any. Large areas have few runs."""
    transitions = [np.flatnonzero(np.diff(mask, axis=1, prepend=False, append=False)) for mask in scan_masks]
    lengths = np.concatenate([indices[1::2] - indices[::2] for indices in transitions])
    if not len(lengths):
        return np.inf
    return float(np.quantile(lengths, 0.5, weights=np.minimum(lengths, _SPECK_LENGTH), method="inverted_cdf"))


def measure_outlines(mask: np.ndarray) -> OutlineStatistics:
    """Return the statistics of up to `_MAX_PATCH_COUNT` patches of `mask` [H, W] that contain an outline."""
    corners = np.array(list(product(*(range(0, size, _PATCH_SIZE) for size in mask.shape))))
    patches = (mask[y : y + _PATCH_SIZE, x : x + _PATCH_SIZE] for y, x in np.random.default_rng(0).permutation(corners))
    tensor_sums = np.zeros((2, 2))
    blob_count = blob_length = total_length = 0
    for patch in islice((patch for patch in patches if patch.any() and not patch.all()), _MAX_PATCH_COUNT):
        patch = patch.astype(np.uint8)
        # The median filter removes pixel noise, but also lines that are one pixel wide, so both are measured.
        tensor_sums += [_sum_structure_tensor(patch), _sum_structure_tensor(cv2.medianBlur(patch, 3))]
        outlines, hierarchy = cv2.findContours(patch, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
        lengths = np.array([len(outline) for outline in outlines])
        is_counted = lengths >= _BLOB_OUTLINE_PX[0]
        is_blob = is_counted & (lengths < _BLOB_OUTLINE_PX[1]) & (hierarchy[0, :, 3] < 0)  # A hole has a parent.
        blob_count += int(is_blob.sum())
        blob_length += lengths[is_blob].sum()
        total_length += lengths[is_counted].sum()
    coherence = (tensor_sums[:, 0] / np.maximum(tensor_sums[:, 1], 1e-9)).max()
    return OutlineStatistics(coherence, blob_count, blob_length / max(total_length, 1))


def _sum_structure_tensor(mask: np.ndarray) -> tuple[float, float]:
    """Return the difference and the sum of the structure tensor's eigenvalues, each summed over all pixels."""
    dx, dy = cv2.spatialGradient(cv2.GaussianBlur(mask * np.uint8(255), (0, 0), 1))
    xx, yy, xy = (cv2.GaussianBlur(a.astype(np.float32) * b, (0, 0), 3) for a, b in ((dx, dx), (dy, dy), (dx, dy)))
    return np.hypot(xx - yy, 2 * xy).sum(), (xx + yy).sum()


def remove_border_areas(mask: np.ndarray, min_size: float) -> None:
    """Clear in place the areas of `mask` [H, W] that are at least `min_size` wide and touch its border."""
    factor = max(int(min_size / 4), 1)
    row_count, column_count = np.array(mask.shape) // factor
    if min(row_count, column_count) == 0:
        return
    cells = mask[: row_count * factor].reshape(row_count, factor, -1).all(axis=1)
    cells = cells[:, : column_count * factor].reshape(row_count, column_count, factor).all(axis=2)
    kernel = np.ones((3, 3), np.uint8)  # Any square of `min_size` contains this many whole cells.
    areas = cv2.dilate(cv2.erode(cells.view(np.uint8), kernel, borderValue=0), kernel)
    if not areas.any():
        return
    labels = np.asarray(cv2.connectedComponents(areas)[1], np.int32)
    border_labels = np.setdiff1d(np.concatenate([labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()]), [0])
    # The dilation covers the cells that the area's outline crosses.
    is_fill = cv2.dilate(np.isin(labels, border_labels).view(np.uint8), kernel) > 0
    rows, columns = (np.minimum(np.arange(size) // factor, size // factor - 1) for size in mask.shape)
    for top in range(0, len(mask), _STRIP_HEIGHT):
        mask[top : top + _STRIP_HEIGHT] &= ~is_fill[rows[top : top + _STRIP_HEIGHT]][:, columns]


def measure_road_widths(mask: np.ndarray, graph: Graph, frame: Frame) -> np.ndarray:
    """Return for each edge [E] the width of its road in metres: the median of cross sections through `mask` [H, W].

    It is NaN for a road whose cross sections all leave the mask's extent.
    """
    chains = find_chains(graph)
    samples = densify_graph(Graph(graph.nodes, graph.edges, None, {"road": chains.of_edge}), _WIDTH_SAMPLE_SPACING_PX)
    starts, ends = samples.segments.transpose(1, 0, 2)
    pixel_size = np.array(frame.measure_pixel_size())
    # Perpendicular in metres, where pixels may not be square.
    normals = ((ends - starts) * pixel_size)[:, ::-1] * (1, -1) / pixel_size
    normals /= np.maximum(np.hypot(*normals.T), 1e-12)[:, None]
    centers = (starts + ends) / 2
    widths_px = _measure_extent(mask, centers, normals) + _measure_extent(mask, centers, -normals)
    widths_m = widths_px * np.hypot(*(normals * pixel_size).T)

    is_measured = widths_m > 0
    road_indices, widths_m = samples.edge_attributes["road"][is_measured].astype(np.int64), widths_m[is_measured]
    ranked = np.append(widths_m[np.lexsort((widths_m, road_indices))], np.nan)
    counts = np.bincount(road_indices, minlength=len(chains))
    medians = ranked[np.where(counts > 0, np.cumsum(counts) - counts + (counts - 1) // 2, -1)]
    return medians[chains.of_edge]


def _measure_extent(mask: np.ndarray, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the distance [N] from each origin to the first false pixel along its unit direction, or NaN."""
    distances, active = np.full(len(origins), np.nan), np.arange(len(origins))
    for distance in np.arange(0, _MAX_HALF_WIDTH_PX, _WIDTH_STEP_PX):
        x, y = np.floor(origins[active] + (distance + _WIDTH_STEP_PX / 2) * directions[active]).astype(np.int64).T
        is_inside = (x >= 0) & (y >= 0) & (x < mask.shape[1]) & (y < mask.shape[0])
        is_road = mask[y[is_inside], x[is_inside]]
        distances[active[is_inside][~is_road]] = distance
        active = active[is_inside][is_road]
        if not len(active):
            break
    return distances
