"""The features of a vector file, and validation of their geometries."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely
from pyproj import CRS

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike

# GEOS parses geometry collections recursively, and overflows the stack on deep nesting.
MAX_NESTING_DEPTH = 32


@dataclass(frozen=True)
class Layer:
    """Geometries [F] with attribute columns [F].

    Attributes:
        in_pixels: Whether the source declares pixel coordinates.
        is_noded: Whether the source has explicit topology, so that lines which only touch are not connected.
        node_ids: The node of each vertex, if vertices are identified by ID instead of by their coordinates.
    """

    geometries: np.ndarray
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    crs: CRS | None = None
    in_pixels: bool = False
    is_noded: bool = False
    node_ids: np.ndarray | None = None

    def get_parts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the non-empty points, lines and polygons in all collections, and the feature index of each."""
        parts, features = self.geometries, np.arange(len(self.geometries))
        while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
            parts, indices = shapely.get_parts(parts, return_index=True)
            features = features[indices]
        is_present = ~(shapely.is_missing(parts) | shapely.is_empty(parts))
        return parts[is_present], features[is_present]


def concatenate_layers(layers: Sequence[Layer]) -> Layer:
    """Concatenate layers with one CRS. An attribute is None in the features of a layer that lacks it."""
    names = dict.fromkeys(name for layer in layers for name in layer.attributes)
    attributes = {
        name: np.concatenate([layer.attributes.get(name, np.full(len(layer.geometries), None)) for layer in layers])
        for name in names
    }
    return Layer(np.concatenate([layer.geometries for layer in layers]), attributes, layers[0].crs)


def parse_wkt(texts: Sequence[str] | np.ndarray) -> np.ndarray:
    """Parse WKT strings. Raises ValueError if one is invalid or nested deeper than MAX_NESTING_DEPTH."""
    for text in texts:
        if text.count("(") > MAX_NESTING_DEPTH and _compute_nesting_depth(text) > MAX_NESTING_DEPTH:
            raise ValueError(f"the nesting depth exceeds {MAX_NESTING_DEPTH}")
    try:
        with np.errstate(all="ignore"):
            return shapely.from_wkt(np.array(texts, object))
    except (shapely.errors.ShapelyError, NotImplementedError) as error:
        raise ValueError(str(error).strip()[:120]) from error


def _compute_nesting_depth(text: str) -> int:
    characters = np.frombuffer(text.encode(errors="replace"), np.uint8)
    parentheses = characters[(characters == ord("(")) | (characters == ord(")"))]
    return int(np.cumsum(np.where(parentheses == ord("("), 1, -1)).max())


def check_degree_range(points: np.ndarray, crs: CRS | None, source: PathLike) -> None:
    """Raise InputError if `crs` is geographic and `points` [N, 2] are not longitude and latitude."""
    if crs is not None and crs.is_geographic and (np.abs(points) > (360, 90)).any():
        raise InputError(
            f"{source}: its CRS is in degrees, but its coordinates are not longitude and latitude. "
            "Assign the correct CRS, or swap x and y."
        )
