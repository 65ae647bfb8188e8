"""RFC 7946 output. It uses `json`, because importing GDAL takes longer than writing most networks."""

import json
import logging
import math
from itertools import pairwise
from pathlib import Path

import numpy as np

from visadj_plugin.geo.roads import RoadTable

log = logging.getLogger(__name__)


def write_geojson(roads: RoadTable, path: Path, *, in_pixels: bool) -> None:
    """Stream one feature per line. Without a geodetic CRS, the member `coordinate_space` is "pixels" or "map"."""
    collection = {"type": "FeatureCollection"}
    if roads.crs is None:
        space = collection["coordinate_space"] = "pixels" if in_pixels else "map"
        log.info("%s: the input has no geodetic CRS, so coordinate_space is %r, not degrees.", path.name, space)
    crosses_antimeridian = roads.crs is not None and len(roads) > 0 and np.ptp(roads.points[:, 0]) > 180
    encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(encode({**collection, "features": []}).removesuffix("]}"))
        for index, (vertices, properties) in enumerate(zip(roads.iter_slices(), roads.iter_attributes(), strict=True)):
            line = roads.points[vertices].tolist()
            geometry = {"type": "LineString", "coordinates": line}
            if crosses_antimeridian and len(parts := _split_at_antimeridian(line)) > 1:
                geometry = {"type": "MultiLineString", "coordinates": parts}
            file.write(",\n" if index else "\n")
            file.write(encode({"type": "Feature", "properties": properties, "geometry": geometry}))
        file.write("\n]}\n")


def _split_at_antimeridian(line: list[list[float]]) -> list[list[list[float]]]:
    """Split a line at each crossing of longitude 180, as RFC 7946 section 3.1.9 recommends."""
    parts = [[line[0]]]
    for (x0, y0), (x1, y1) in pairwise(line):
        if abs(x1 - x0) > 180:
            x = math.copysign(180, x0)
            y = round(y0 + (y1 - y0) * (x - x0) / (x1 + 2 * x - x0 or 1), 8)
            parts[-1].append([x, y])
            parts.append([[-x, y]])
        parts[-1].append([x1, y1])
    return parts
