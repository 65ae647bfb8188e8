"""The georeferencing of a pixel grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from affine import Affine
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError

from visadj_plugin.errors import InputError

WGS84 = CRS.from_epsg(4326)
_GEOD = Geod(ellps="WGS84")


def apply_affine(transform: Affine, points: np.ndarray) -> np.ndarray:
    """Return `points` [N, 2] mapped by `transform`."""
    a, b, c, d, e, f = transform[:6]
    x, y = points[:, 0], points[:, 1]
    return np.column_stack([a * x + b * y + c, d * x + e * y + f])


def has_geodetic_crs(crs: CRS | None) -> bool:
    """Return False for no CRS, and for an engineering CRS such as a site grid."""
    return crs is not None and crs.geodetic_crs is not None


def reproject_points(points: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    """Return `points` [N, 2], easting or longitude first, in `target`. They are unchanged if a CRS is None."""
    if source is None or target is None or (transformer := _get_transformer(source.srs, target.srs)) is None:
        return points
    return np.column_stack(transformer.transform(points[:, 0], points[:, 1]))


@lru_cache(maxsize=64)
def _get_transformer(source: str, target: str) -> Transformer | None:
    """Return None for equal CRSs. Creating a transformer takes longer than transforming a window's points."""
    try:
        return None if CRS(source) == CRS(target) else Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        raise InputError(
            f"The CRS {CRS(source).name!r} cannot be transformed to {CRS(target).name!r}. Assign a CRS on Earth."
        ) from error


@dataclass(frozen=True)
class Frame:
    """A pixel grid with its georeferencing.

    Attributes:
        width: The number of columns.
        height: The number of rows.
        transform: Maps pixel coordinates (x, y), with the first pixel's corner at (0, 0), to map coordinates.
        crs: The CRS of the map coordinates. With None and the identity transform, they are pixel coordinates.
        unit: The length of a map unit in metres, if `crs` is not geodetic.
    """

    width: int
    height: int
    transform: Affine = Affine.identity()  # noqa: RUF009 (immutable)
    crs: CRS | None = None
    unit: float = 1.0

    def to_map(self, pixels: np.ndarray, crs: CRS | None = None) -> np.ndarray:
        """Return `pixels` [N, 2] as map coordinates in `crs`, by default the frame's CRS."""
        return reproject_points(apply_affine(self.transform, pixels), self.crs, crs)

    def from_map(self, points: np.ndarray, crs: CRS | None = None) -> np.ndarray:
        """Return map coordinates `points` [N, 2] in `crs`, by default the frame's CRS, as pixel coordinates."""
        return apply_affine(~self.transform, reproject_points(points, crs, self.crs))

    def measure_distance(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Return the distances [N] in metres between the pixel coordinates `start` and `end` [N, 2]."""
        if not has_geodetic_crs(self.crs):
            return self.unit * np.hypot(*(self.to_map(end) - self.to_map(start)).T)
        lonlat = self.to_map(np.concatenate([start, end]), WGS84)
        return np.asarray(_GEOD.inv(*lonlat[: len(start)].T, *lonlat[len(start) :].T)[2])

    def measure_pixel_size(self) -> tuple[float, float]:
        """Return the width and height in metres of the pixel at the center."""
        return self._pixel_size

    @cached_property
    def _pixel_size(self) -> tuple[float, float]:
        center = np.full((2, 2), [self.width / 2, self.height / 2])
        width_m, height_m = self.measure_distance(center, center + np.eye(2))
        return float(width_m), float(height_m)


def crop_frame(frame: Frame, box: Sequence[float] | np.ndarray) -> Frame:
    """Return the frame of the integer `box` (x0, y0, x1, y1), which may extend beyond `frame`."""
    x0, y0, x1, y1 = map(int, box)
    (x, y), (a, b, _, d, e, _) = apply_affine(frame.transform, np.array([[x0, y0]]))[0].tolist(), frame.transform[:6]
    return replace(frame, width=x1 - x0, height=y1 - y0, transform=Affine(a, b, x, d, e, y))


def sample_frame_boundary(frame: Frame) -> np.ndarray:
    """Return a 9 x 9 lattice [81, 2] of pixel coordinates, which bounds the frame in any other CRS."""
    x, y = np.meshgrid(np.linspace(0, frame.width, 9), np.linspace(0, frame.height, 9))
    return np.column_stack([x.ravel(), y.ravel()])
