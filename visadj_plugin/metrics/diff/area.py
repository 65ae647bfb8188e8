"""The imaged area, outside which a mapped road is not reported as missing."""

import logging
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree

from visadj_plugin.errors import InputError
from visadj_plugin.geo.aoi import Aoi, AoiSource, read_aoi
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.metrics.coverage import convert_to_aoi
from visadj_plugin.metrics.diff.segments import Segments, interpolate_vertices

log = logging.getLogger(__name__)

_MAX_ROAD_DISTANCE_M = 1000.0
_SAMPLE_STRIDE = 20
_MIN_FILL_FRACTION = 0.8  # Roads that fill this much of a rotated rectangle are evidence of a rotated image.


@dataclass(frozen=True)
class ImagedArea:
    """`is_inferred` is whether `aoi` was estimated from the extent of the extracted roads."""

    aoi: Aoi
    is_inferred: bool

    def find_inside(
        self, network: RoadNetwork, segments: Segments, indices: np.ndarray, road_segments: Segments
    ) -> np.ndarray:
        """Return the mask of the `segments` of `network` at `indices` that lie in the area.

        An inferred area also excludes locations far from all `road_segments`, such as the gap between two images.
        """
        polygon = self.aoi.to_pixels(network.frame, network.graph.nodes)
        shapely.prepare(polygon)
        vertices = network.graph.nodes[segments.chains.nodes]
        points = interpolate_vertices(vertices, segments.vertex_positions, segments.intervals[indices])
        is_inside = shapely.intersects_xy(polygon, points[..., 0], points[..., 1])
        if not self.is_inferred:
            return is_inside.any(axis=1)  # The output is clipped exactly afterwards.
        tree = KDTree(road_segments.points[::_SAMPLE_STRIDE, 0], balanced_tree=False)
        distances = tree.query(segments.points[indices, 0], distance_upper_bound=_MAX_ROAD_DISTANCE_M)[0]
        return is_inside.all(axis=1) & np.isfinite(distances)


def resolve_imaged_area(roads: RoadNetwork, aoi: AoiSource | None) -> ImagedArea:
    """Return `aoi`, or else the raster of `roads`, or else the rectangle around `roads`."""
    frame = roads.frame
    raster_box = shapely.box(0, 0, frame.width, frame.height)
    if aoi is not None:
        area = read_aoi(aoi)
        if frame.width:
            area = convert_to_aoi(shapely.intersection(area.to_pixels(frame), raster_box), frame)
        if not area.geometry.area:
            raise InputError("aoi does not overlap the raster of roads. Check its coordinates and CRS.")
        return ImagedArea(area, False)
    if frame.width:
        return ImagedArea(convert_to_aoi(raster_box, frame), False)
    if not len(roads.graph.edges):
        raise InputError("roads is empty, so the imaged area is unknown. Set aoi (--aoi) to the image or a polygon.")
    log.info("aoi (--aoi) is not set, so the imaged area is taken to be the rectangle around the extracted roads.")
    hull = shapely.convex_hull(shapely.linestrings(roads.graph.nodes))
    rectangle, rotated_rectangle = shapely.envelope(hull) if hull.area else hull, shapely.oriented_envelope(hull)
    if hull.area > _MIN_FILL_FRACTION * rotated_rectangle.area:
        rectangle = shapely.intersection(rectangle, rotated_rectangle)
    return ImagedArea(convert_to_aoi(shapely.buffer(rectangle, 1e-6 * hull.length, quad_segs=1), frame), True)
