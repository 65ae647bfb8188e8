"""The imagery of a report as a tile pyramid."""

import base64
from collections.abc import Iterator

import cv2
import numpy as np

from visadj_plugin.geo.frame import Frame
from visadj_plugin.report.content import Content

TILE_SIZE = 512
BACKGROUND_GRAY = 32


def iter_tiles(content: Content) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield (column, row, BGR image [TILE_SIZE, TILE_SIZE, 3]) of each tile that has imagery."""
    if content.scene is None:
        return
    cells, box = content.scene.list_cells(TILE_SIZE), content.imagery_box / TILE_SIZE
    for column, row in cells[((cells + 1 > box[:2]) & (cells < box[2:])).all(axis=1)].tolist():
        image, valid_mask = content.scene.read_window(column * TILE_SIZE, row * TILE_SIZE, TILE_SIZE, TILE_SIZE)
        if valid_mask.any():
            image[~valid_mask] = BACKGROUND_GRAY
            yield column, row, cv2.cvtColor(image, cv2.COLOR_RGB2BGR)


def count_levels(grid: Frame) -> int:
    """Return the number of pyramid levels, the last of which is a single tile."""
    return 1 + ((max(grid.width, grid.height) - 1) // TILE_SIZE).bit_length()


def encode_pyramid(content: Content) -> dict[str, str]:
    """Return Base64 JPEG tiles by "level/column/row". Each level has half the resolution of the previous one."""
    encoded_tiles, tiles, half_size = {}, iter_tiles(content), TILE_SIZE // 2
    for level in range(count_levels(content.grid)):
        parents: dict[tuple[int, int], np.ndarray] = {}
        for column, row, image in tiles:
            jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
            encoded_tiles[f"{level}/{column}/{row}"] = base64.b64encode(jpeg.data).decode()
            parent = parents.setdefault((column // 2, row // 2), np.full_like(image, BACKGROUND_GRAY))
            x, y = column % 2 * half_size, row % 2 * half_size
            downsampled = cv2.resize(image, (half_size, half_size), interpolation=cv2.INTER_AREA)
            parent[y : y + half_size, x : x + half_size] = downsampled
        tiles = iter([(*cell, image) for cell, image in parents.items()])
    return encoded_tiles
