"""Rendering of roads on their imagery as one PNG image."""

from pathlib import Path

import cv2
import numpy as np

from visadj_plugin.geo.roads import RoadTable
from visadj_plugin.report.content import CLASS_COLORS, CONFIDENCE_COLORS, Content
from visadj_plugin.report.tiles import BACKGROUND_GRAY, TILE_SIZE, iter_tiles

_FRACTIONAL_BITS = 4  # OpenCV draws at fixed-point coordinates.


def write_overlay(content: Content, path: Path) -> None:
    """Write `content` as a PNG file with the size of its grid."""
    grid, roads = content.grid, content.roads
    canvas = np.full((grid.height, grid.width, 3), BACKGROUND_GRAY, np.uint8)
    for column, row, image in iter_tiles(content):
        region = canvas[row * TILE_SIZE : (row + 1) * TILE_SIZE, column * TILE_SIZE : (column + 1) * TILE_SIZE]
        region[:] = image[: region.shape[0], : region.shape[1]]

    line_width = 2 if grid.measure_pixel_size()[0] < 3 else 1
    if line_width > 1:
        _draw_roads(canvas, roads, np.zeros(3), line_width + 2)
    if (statuses := content.statuses) is not None:
        _draw_roads(canvas, roads, np.array([CLASS_COLORS[status] for status in statuses]).reshape(-1, 3), line_width)
    else:
        color_indices = np.round(roads.confidence * (len(CONFIDENCE_COLORS) - 1)).astype(int)
        _draw_roads(canvas, roads, CONFIDENCE_COLORS[color_indices], line_width)
    for name, segments in content.errors.items():
        _draw_roads(canvas, segments, np.array(CLASS_COLORS[name]), line_width)
    junctions, degrees = roads.get_junctions()
    is_dead_end = (degrees == 1) & ~content.is_at_border & (statuses is None)
    for center in _convert_to_fixed_point(junctions[is_dead_end]).tolist():
        for radius, gray in ((2 * line_width, 0), (2 * line_width - 1, 255)):
            cv2.circle(canvas, center, radius << _FRACTIONAL_BITS, (gray,) * 3, -1, cv2.LINE_AA, _FRACTIONAL_BITS)
    path.write_bytes(cv2.imencode(".png", canvas)[1].data)


def _convert_to_fixed_point(points: np.ndarray) -> np.ndarray:
    return np.round((points - 0.5) * 2**_FRACTIONAL_BITS).astype(np.int32)


def _draw_roads(canvas: np.ndarray, roads: RoadTable, rgb: np.ndarray, line_width: int) -> None:
    lines = np.split(_convert_to_fixed_point(roads.points), roads.offsets[1:])[:-1]
    for line, color in zip(lines, np.broadcast_to(rgb, (len(roads), 3)).tolist(), strict=True):
        cv2.polylines(canvas, [line], False, color[::-1], line_width, cv2.LINE_AA, _FRACTIONAL_BITS)
