"""Areas of interest: a polygon layer, the valid footprint of a raster, or bounds in degrees."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
import shapely.affinity
from affine import Affine
from pyproj import CRS

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, split_layer_name
from visadj_plugin.geo.frame import WGS84, Frame, has_geodetic_crs
from visadj_plugin.geo.longitudes import get_x_period, transform_to_frame, unwrap_longitudes
from visadj_plugin.geo.vector.layer import Layer, check_degree_range
from visadj_plugin.geo.vector.layer_formats import READERS, read_layer
from visadj_plugin.geo.vector.objects import convert_object_to_layer

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries

_FOOTPRINT_SIZE_PX = 2048
_MIN_HOLE_SIZE_PX = 256
_BOUNDS_PATTERN = re.compile(r"[\s(\[]*[-+.\d][-+.\deE,;\s]*[)\]\s]*")


@dataclass(frozen=True)
class Aoi:
    """A valid polygon or multipolygon in `crs`. In degrees, its longitudes exceed 180 where it crosses 180."""

    geometry: shapely.Geometry
    crs: CRS | None

    def to_pixels(self, frame: Frame, near: np.ndarray | None = None) -> shapely.Geometry:
        """Return the area in the pixel coordinates of `frame`. Raises InputError if the CRSs are incompatible.

        In a layer's frame, which has no size, the area is repeated across the antimeridian to cover the nodes `near`.
        """
        if self.crs != frame.crs and not (has_geodetic_crs(self.crs) and has_geodetic_crs(frame.crs)):
            crs_names = [crs.name if crs else None for crs in (self.crs, frame.crs)]
            raise InputError(
                f"aoi has the CRS {crs_names[0]}, but the data has the CRS {crs_names[1]}. "
                "Assign a CRS to both, or specify aoi as a layer in the coordinates of the data."
            )
        geometry, source = self.geometry, Frame(0, 0, crs=self.crs)
        if self.crs != frame.crs:  # Straight edges become curves in another CRS.
            geometry = shapely.segmentize(geometry, geometry.length / 1000)
        geometry = shapely.transform(geometry, lambda points: transform_to_frame(points, source, frame))
        if not np.isfinite(shapely.get_coordinates(geometry)).all():
            raise InputError(f"aoi with bounds {self.geometry.bounds} exceeds the domain of the data's CRS. Reduce it.")
        geometry = shapely.make_valid(geometry, method="structure", keep_collapsed=False)
        if frame.width or near is None or not len(near) or not (period := get_x_period(frame.crs)):
            return geometry
        west, _, east, _ = geometry.bounds
        shifts = [x for x in (-period, 0, period) if west + x <= near[:, 0].max() and east + x >= near[:, 0].min()]
        return shapely.union_all([shapely.affinity.translate(geometry, x) for x in shifts or [0]])


type AoiSource = PathLike | Sequence[float] | shapely.Geometry | GeoDataFrame | GeoSeries | Aoi


def read_aoi(aoi: AoiSource) -> Aoi:
    """Read an area of interest.

    Args:
        aoi: A polygon layer or GeoDataFrame, a raster (its valid footprint), a shapely polygon in degrees, or
            WEST,SOUTH,EAST,NORTH in degrees as a string or four numbers. WEST > EAST crosses the antimeridian.

    Returns:
        The union of the polygons, with their CRS.

    Raises:
        InputError: `aoi` is unreadable, has invalid bounds, or contains no polygon.
    """
    if isinstance(aoi, Aoi):
        return aoi
    if isinstance(aoi, shapely.Geometry):
        return _merge_polygons(Layer(np.array([aoi]), crs=WGS84), "aoi")
    if (layer := convert_object_to_layer(aoi)) is not None:
        return _merge_polygons(layer, "aoi")
    if not isinstance(aoi, str | os.PathLike):
        return _parse_bounds(aoi)
    path, layer_name = split_layer_name(Path(aoi))
    if not os.path.lexists(path) and _BOUNDS_PATTERN.fullmatch(str(aoi)):
        return _parse_bounds(re.findall(r"[-+.\deE]+", str(aoi)))
    if not os.path.lexists(path):
        raise InputError(f"aoi={str(aoi)!r} is neither an existing file nor WEST,SOUTH,EAST,NORTH in degrees.")
    if path.suffix.lower() in READERS:
        return _merge_polygons(read_layer(path, layer_name, dimension=2), path)
    return _read_footprint(path)


def _parse_bounds(values: object) -> Aoi:
    try:
        west, south, east, north = bounds = np.array(values, float).reshape(4).tolist()
    except (TypeError, ValueError) as error:
        raise InputError(f"aoi={values!r} is not four numbers WEST,SOUTH,EAST,NORTH in degrees.") from error
    width = east - west + 360 * (west > east)
    # A box that crosses the antimeridian and spans half the globe is far more likely to have swapped bounds.
    max_width = 180 if west > east else 360
    if not (-90 <= south < north <= 90 and -180 <= west <= 360 and -180 <= east <= 360 and 0 < width <= max_width):
        raise InputError(
            f"aoi={bounds} is not WEST,SOUTH,EAST,NORTH in degrees, with WEST < EAST and -90 <= SOUTH < NORTH <= 90."
        )
    return Aoi(shapely.box(west, south, east + 360 * (west > east), north), WGS84)


def _merge_polygons(layer: Layer, source: PathLike) -> Aoi:
    polygons = layer.get_parts()[0]
    polygons = polygons[shapely.get_dimensions(polygons) == 2]
    points = shapely.get_coordinates(polygons)
    if not np.isfinite(points).all():
        raise InputError(f"{source}: has a NaN or infinite coordinate. Remove that feature.")
    check_degree_range(points, layer.crs, source)
    if layer.crs is not None and layer.crs.is_geographic:
        unwrapped = shapely.transform(polygons, unwrap_longitudes)
        # Unwrapping would collapse a polygon that spans all longitudes.
        polygons = unwrapped if (shapely.area(unwrapped) > 0).all() else polygons
    geometry = shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))
    if geometry.is_empty:
        raise InputError(f"{source}: contains no polygon. Specify a polygon layer, a raster or bounds as aoi.")
    return Aoi(geometry, layer.crs)


def _read_footprint(path: Path) -> Aoi:
    """Polygonize the nodata mask, at no more than `_FOOTPRINT_SIZE_PX` pixels per side."""
    from rasterio.features import shapes, sieve

    from visadj_plugin.geo.raster.dataset import get_dataset_frame, open_raster

    with open_raster(path) as dataset:
        frame = get_dataset_frame(dataset)
        height, width = min(frame.height, _FOOTPRINT_SIZE_PX), min(frame.width, _FOOTPRINT_SIZE_PX)
        valid_mask = dataset.dataset_mask(out_shape=(height, width)) > 0
    # Shadows and white cars can equal the nodata value, and such holes would cut roads.
    if valid_mask.size > _MIN_HOLE_SIZE_PX:
        valid_mask |= sieve(valid_mask.view(np.uint8), _MIN_HOLE_SIZE_PX) > 0
    transform = frame.transform @ Affine.scale(frame.width / width, frame.height / height)
    polygons = [
        shapely.geometry.shape(shape) for shape, _ in shapes(valid_mask.view(np.uint8), valid_mask, 4, transform)
    ]
    if not polygons:
        raise InputError(f"{path}: all pixels are nodata, so the aoi is empty. Specify another raster.")
    return Aoi(shapely.multipolygons(polygons), frame.crs)
