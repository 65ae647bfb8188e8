"""A spatial split into training and validation regions, for a dataset that has no validation split."""

from collections.abc import Sequence

import numpy as np
from pyproj import CRS

from visadj_plugin.geo.frame import has_geodetic_crs
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.training.data.regions import LabeledRegion

_VALIDATION_FRACTION = 0.2
_GAP_PX = 8  # unused pixels on each side of the boundary between the splits
_IMAGE_SPACING = 1e9  # larger than any image


def split_by_easting(regions: Sequence[LabeledRegion]) -> tuple[list[LabeledRegion], list[LabeledRegion]]:
    """Split along the north-south line with a fifth of the road to its east, so overlapping images leak nothing.

    Images that are not georeferenced are arranged side by side, in order.
    """
    grids = [region.scene.grid for region in regions]
    uses_longitude = all(has_geodetic_crs(grid.crs) for grid in grids) and any(g.crs != grids[0].crs for g in grids)

    def compute_easting(index: int, points: np.ndarray) -> np.ndarray:
        if not uses_longitude:
            offset = _IMAGE_SPACING * index * regions[index].scene.frame.transform.is_identity
            return grids[index].to_map(points)[:, 0] + offset
        # Relative to the first image, so that the antimeridian is no discontinuity.
        origin = grids[0].to_map(np.zeros((1, 2)), CRS.from_epsg(4326))[0, 0]
        return (grids[index].to_map(points, CRS.from_epsg(4326))[:, 0] - origin + 180) % 360

    graphs = [densify_graph(region.truth, 8) for region in regions]
    eastings = np.concatenate([compute_easting(i, graph.segments.mean(axis=1)) for i, graph in enumerate(graphs)])
    lengths = np.concatenate([graph.lengths for graph in graphs])
    boundary = np.quantile(eastings, 1 - _VALIDATION_FRACTION, weights=lengths, method="inverted_cdf")
    west, east = [], []
    for index, region in enumerate(regions):
        x0, y0, x1, y1 = region.box
        columns = np.arange(x0, x1 + 1)
        rows = [np.column_stack([columns, np.full(len(columns), y)]) for y in (y0, y1)]
        first, last = sorted(x0 + int(np.searchsorted(compute_easting(index, row), boundary)) for row in rows)
        west += _crop_columns(region, x0, x1 if first > x1 else first - _GAP_PX)
        east += _crop_columns(region, x0 if last == x0 else last + _GAP_PX, x1)
    return west, east


def _crop_columns(region: LabeledRegion, left: int, right: int) -> list[LabeledRegion]:
    if right <= left:
        return []
    cropped = region.crop_region((left, region.box[1], right, region.box[3]))
    return [cropped] if cropped.pixel_count else []
