"""SpaceNet's CSV tables of lines in pixel coordinates, with the columns ImageId and WKT_Pix."""

from pathlib import Path

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.geo.csv_tables import iter_csv_rows
from visadj_plugin.geo.vector.layer import parse_wkt


def read_wkt_csv(path: Path) -> dict[str, np.ndarray]:
    """Return the geometries of each ImageId. An image without roads has one empty geometry."""
    images: dict[str, list] = {}
    for line_number, (image_id, text) in iter_csv_rows(path, ("ImageId", "WKT_Pix")):
        try:
            (geometry,) = parse_wkt([text or "LINESTRING EMPTY"])
        except ValueError as error:
            raise InputError(
                f"{path}: line {line_number} is truncated or has invalid WKT_Pix {text[:60]!r} ({error}). "
                "Fix or remove it; WKT that contains commas must be quoted."
            ) from error
        if not image_id:
            raise InputError(f"{path}: line {line_number} has an empty ImageId. Fix or remove it.")
        images.setdefault(image_id, []).append(geometry)
    return {image_id: np.array(geometries) for image_id, geometries in images.items()}
