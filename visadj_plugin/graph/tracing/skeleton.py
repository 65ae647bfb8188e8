"""Tiled skeletonization of a mask to a graph with one node per pixel."""

import itertools

import cv2
import numpy as np
from skimage.morphology import skeletonize

from visadj_plugin.graph.core import Graph

TILE_SIZE = 2048


def build_skeleton_graph(mask: np.ndarray) -> tuple[Graph, np.ndarray]:
    """Return the pixel graph of the skeleton of `mask` [H, W], and the road's half-width [N] at each node."""
    road_width = _estimate_road_width(mask)
    # Skeletonization depends only on pixels within a road width, so adjacent tiles agree with this halo.
    halo = int(min(64 + 4 * road_width, TILE_SIZE / 2))
    stride = mask.shape[1] + 1  # The extra column keeps the end of a row from being adjacent to the next row.
    pixel_chunks, radius_chunks = [np.empty(0, np.int64)], list[np.ndarray]([np.empty(0)])
    for top, left in itertools.product(*(range(0, size, TILE_SIZE) for size in mask.shape)):
        y0, x0 = max(top - halo, 0), max(left - halo, 0)
        tile = mask[y0 : top + TILE_SIZE + halo, x0 : left + TILE_SIZE + halo]
        if not tile.any():
            continue
        road_mask = _fill_holes(tile, max(4, road_width**2 / 4))
        inner = np.s_[top - y0 : top - y0 + TILE_SIZE, left - x0 : left - x0 + TILE_SIZE]
        y, x = np.nonzero(skeletonize(road_mask)[inner])
        pixel_chunks.append((y + top) * stride + x + left)
        distances = cv2.distanceTransform(road_mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        radius_chunks.append(distances[inner][y, x])
    pixel_indices = np.concatenate(pixel_chunks)
    order = np.argsort(pixel_indices)
    return _connect_pixels(pixel_indices[order], stride), np.minimum(np.concatenate(radius_chunks)[order], TILE_SIZE)


def _estimate_road_width(mask: np.ndarray) -> float:
    """Return 2 * area / perimeter, corrected for the 25% by which pixel edges overestimate a perimeter."""
    perimeter = 1
    for top in range(0, len(mask), 256):
        rows = mask[top : top + 257]
        perimeter += int(np.count_nonzero(rows[1:] != rows[:-1]) + np.count_nonzero(rows[:, 1:] != rows[:, :-1]))
    return 2.5 * np.count_nonzero(mask) / perimeter


def _fill_holes(road_mask: np.ndarray, max_area: float) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats((~road_mask).view(np.uint8), connectivity=4)
    is_road = stats[:, cv2.CC_STAT_AREA] <= max_area
    is_road[0] = True
    return is_road[np.asarray(labels, np.int32)]


def _connect_pixels(pixel_indices: np.ndarray, stride: int) -> Graph:
    """Connect adjacent pixels, given as sorted flat indices. Diagonals that two axial edges cover are omitted."""

    def find_neighbors(offset: int) -> np.ndarray:
        indices = np.searchsorted(pixel_indices, pixel_indices + offset)
        return np.where(pixel_indices.take(indices, mode="clip") == pixel_indices + offset, indices, -1)

    right, down = find_neighbors(1), find_neighbors(stride)
    down_right = np.where((right < 0) & (down < 0), find_neighbors(stride + 1), -1)
    down_left = np.where((find_neighbors(-1) < 0) & (down < 0), find_neighbors(stride - 1), -1)
    edges = [
        np.column_stack([np.flatnonzero(neighbors >= 0), neighbors[neighbors >= 0]])
        for neighbors in (right, down, down_right, down_left)
    ]
    return Graph(np.column_stack([pixel_indices % stride, pixel_indices // stride]) + 0.5, np.concatenate(edges))
