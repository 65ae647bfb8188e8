"""Coordinate operations that are continuous across the antimeridian."""

import numpy as np
from pyproj import CRS, Proj

from visadj_plugin.geo.frame import Frame, has_geodetic_crs, reproject_points


def wrap_longitudes(points: np.ndarray, center: float, period: float = 360.0) -> np.ndarray:
    """Shift the x of `points` [N, 2] by multiples of `period` into the period that is centered on `center`."""
    return points - np.round((points[:, :1] - center) / period) * (period, 0)


def unwrap_longitudes(points: np.ndarray, period: float = 360.0) -> np.ndarray:
    """Add `period` to the western x of `points` [N, 2] if that reduces their range: -179 becomes 181."""
    if not len(points) or np.ptp(points[:, 0]) <= period / 2:
        return points
    longitudes = np.unique(points[:, 0])
    gaps = np.diff(longitudes)
    if gaps.max() <= period - np.ptp(longitudes):
        return points
    return points + (points[:, :1] <= longitudes[gaps.argmax()]) * (period, 0)


def transform_to_frame(pixels: np.ndarray, source: Frame, target: Frame, near: np.ndarray | None = None) -> np.ndarray:
    """Convert pixel coordinates [N, 2] between frames, on the side of the antimeridian on which `target` lies.

    A layer's frame has no size, so the mean of its points `near` [M, 2] selects the side.
    """
    points = source.to_map(pixels, target.crs)
    if (period := get_x_period(target.crs)) and np.isfinite(points).all():
        near = np.array([[target.width / 2, target.height / 2]]) if target.width else near
        if near is not None and len(near):
            points = wrap_longitudes(points, target.to_map(near.mean(axis=0, keepdims=True))[0, 0], period)
        else:
            points = unwrap_longitudes(points, period)
    return target.from_map(points)


def create_local_projection(lonlat: np.ndarray) -> Proj:
    """Return a stereographic projection in metres, tangent at the center of the points' 3D bounding box."""
    lon, lat = np.radians(lonlat if len(lonlat) else np.zeros((1, 2))).T
    cartesian = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    x, y, z = cartesian.min(axis=1) + cartesian.max(axis=1)
    center_lon, center_lat = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).tolist()
    return Proj(proj="stere", lon_0=center_lon, lat_0=center_lat, ellps="WGS84")


def get_x_period(crs: CRS | None) -> float | None:
    """Return the width of the world in a geographic or Mercator CRS, in which x is periodic."""
    if crs is None:
        return None
    if crs.is_geographic:
        return 360.0
    method = crs.coordinate_operation.method_name if has_geodetic_crs(crs) and crs.coordinate_operation else ""
    if not method.startswith(("Mercator", "Popular Visualisation", "Equidistant Cylindrical")):
        return None
    x = reproject_points(np.array([[-90.0, 0.0], [90.0, 0.0]]), crs.geodetic_crs, crs)[:, 0]
    return 2 * abs(float(x[1] - x[0]))
