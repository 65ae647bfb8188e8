"""The reference scorers locate a tile at 41 N, 71 W and compute in degrees. Their rounding breaks ties."""

import math
from dataclasses import dataclass

import numpy as np

METRES_PER_DEGREE = 111111.0
ORIGIN_LATITUDE, ORIGIN_LONGITUDE = 41.0, -71.0


@dataclass(frozen=True)
class ProtocolSettings:
    """Lengths along a chain are node counts of the 2 m graph. Radii are in degrees."""

    tile_size: int
    max_unsplit_node_count: int
    spacing: int
    min_path_length: float
    exclusion_hops: int
    window_size: float
    window_margin: float
    large_tile_radius: float


CITYSCALE = ProtocolSettings(2048, 37, 25, 100.0, 4, 2048.0, 100.0, 0.003)
SPACENET = ProtocolSettings(400, 15, 10, 30.0, 3, 352.0, 30.0, 0.0015)


def convert_to_degrees(keys: np.ndarray) -> np.ndarray:
    """Convert (row, col) [N, 2] to (latitude, longitude)."""
    longitudes = ORIGIN_LONGITUDE + keys[:, 1] / METRES_PER_DEGREE / math.cos(math.radians(ORIGIN_LATITUDE))
    return np.column_stack([ORIGIN_LATITUDE - keys[:, 0] / METRES_PER_DEGREE, longitudes])


def compute_distance(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return the distance in degrees. The cosine is evaluated at `p`, so the result is slightly asymmetric."""
    north, east = p[..., 0] - q[..., 0], (p[..., 1] - q[..., 1]) * np.cos(np.radians(p[..., 0]))
    return np.sqrt(north * north + east * east)
