"""The input of Sat2Graph's Go APLS tool: `[nodes, edges]`, with nodes as [latitude, longitude]."""

import math

import numpy as np
import shapely

from visadj_plugin.geo.frame import WGS84
from visadj_plugin.geo.vector.layer import Layer

# The tool's converter puts pixel (0, 0) at this latitude and longitude, with 1 m pixels.
ORIGIN_LATITUDE, ORIGIN_LONGITUDE = 41.0, -71.0
PIXELS_PER_DEGREE = 111111.0
# The origin is in the Atlantic, and no land lies within this distance to its south-east.
_PIXEL_RANGE = (-1_000, 100_000)


def parse_apls_json(document: list) -> Layer:
    """Return one line per edge: in pixels if the nodes lie at the converter's origin, and otherwise in WGS 84."""
    if len(document) != 2:
        raise ValueError(f"a top-level list must be [nodes, edges], but it has {len(document)} items")
    nodes, edges = (np.array(items, np.float64).reshape(len(items), 2) for items in document)
    if not ((edges >= 0) & (edges < len(nodes)) & (edges == edges.round())).all():
        raise ValueError(f"edges must be pairs of node indices below {len(nodes)}")
    latitudes, longitudes = nodes.T
    columns = (longitudes - ORIGIN_LONGITUDE) * math.cos(math.radians(ORIGIN_LATITUDE)) * PIXELS_PER_DEGREE
    rows = (ORIGIN_LATITUDE - latitudes) * PIXELS_PER_DEGREE
    # Rounding restores the original keys; pixel centers are at +0.5.
    pixels = np.column_stack([columns, rows]).round(6) + 0.5
    in_pixels = bool(((pixels > _PIXEL_RANGE[0]) & (pixels < _PIXEL_RANGE[1])).all())
    points = pixels if in_pixels else nodes[:, ::-1]
    lines = shapely.linestrings(points[edges.astype(np.int64)])
    return Layer(lines, crs=None if in_pixels else WGS84, in_pixels=in_pixels, is_noded=True)
