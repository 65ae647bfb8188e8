"""The interactive map, as one HTML file that needs no network."""

import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from visadj_plugin.geo.columns import to_python_values
from visadj_plugin.geo.frame import WGS84, Frame, has_geodetic_crs
from visadj_plugin.geo.longitudes import wrap_longitudes
from visadj_plugin.geo.roads import RoadTable, parse_oneway
from visadj_plugin.report.content import CLASS_COLORS, CONFIDENCE_COLORS, MATCH_RADIUS_M, Content
from visadj_plugin.report.tiles import TILE_SIZE, count_levels, encode_pyramid

_SCRIPTS = ("lines.js", "routing.js", "map.js")
_COORDINATE_GRID_SIZE = 33


def write_page(content: Content, path: Path) -> None:
    """Write `content` as an HTML file that embeds its data, its scripts and Leaflet."""
    grid, roads = content.grid, content.roads
    pixel_size = grid.measure_pixel_size()[0]
    frame = grid if content.scene is None else content.scene.frame
    axes = (np.linspace(0, size, _COORDINATE_GRID_SIZE) for size in (grid.width, grid.height))
    grid_points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    data = {
        "title": content.title,
        "subtitle": f"{grid.width * pixel_size / 1000:,.2f} by {grid.height * pixel_size / 1000:,.2f} km"
        + (f", shown at {pixel_size:.2f} m per pixel" if content.scene else ""),
        "width": grid.width,
        "height": grid.height,
        "metresPerPixel": pixel_size,
        "tileSize": TILE_SIZE,
        "levelCount": count_levels(grid),
        "confidenceColors": [_format_color(color) for color in CONFIDENCE_COLORS],
        "classColors": {name: _format_color(color) for name, color in CLASS_COLORS.items()},
        "isDiff": content.statuses is not None,
        "isGeographic": has_geodetic_crs(grid.crs),
        "coordinateSpace": "pixels" if frame.transform.is_identity else "map",
        "coordinateGrid": _compute_output_coordinates(grid_points, grid),
        "coordinates": _compute_output_coordinates(roads.points, grid),
        "directions": parse_oneway(roads.columns.get("oneway", np.zeros(len(roads)))).tolist(),
        "roads": _serialize_roads(roads),
        "isAtBorder": content.is_at_border.astype(int).tolist(),
        "errors": {name: _serialize_roads(segments) for name, segments in content.errors.items()},
        "truthNote": f"Against {content.truth_name}, within {MATCH_RADIUS_M:g} m. "
        "Missed roads and scores refer to the whole network, regardless of the threshold.",
        "scores": content.scores,
        "tiles": encode_pyramid(content),
    }
    assets, leaflet = files(__package__), files("js_lib_leaflet") / "static" / "js_lib_leaflet"
    page = Template((assets / "map.html").read_text("utf-8")).substitute(
        leaflet_css=(leaflet / "leaflet.css").read_text("utf-8"),
        leaflet_js=(leaflet / "leaflet.js").read_text("utf-8"),
        map_js="\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS),
        # Without a literal "<", no text can close the script element.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
    path.write_text(page, "utf-8")


def _compute_output_coordinates(points: np.ndarray, grid: Frame) -> list[list[float]]:
    """Convert pixels [N, 2] to longitude and latitude, continuous across the antimeridian, or to map units."""
    if not has_geodetic_crs(grid.crs):
        return grid.to_map(points).round(3).tolist()
    lonlat = grid.to_map(np.vstack([(grid.width / 2, grid.height / 2), points]), WGS84)
    return np.nan_to_num(wrap_longitudes(lonlat[1:], (lonlat[0, 0] + 180) % 360 - 180)).round(7).tolist()


def _format_color(rgb: Iterable[int]) -> str:
    return "#" + "".join(f"{value:02x}" for value in rgb)


def _serialize_roads(roads: RoadTable) -> dict[str, Any]:
    x, y = roads.points.round(2).T.tolist()
    fields = {name: to_python_values(values) for name, values in roads.columns.items()}
    return {"x": x, "y": y, "offsets": roads.offsets.tolist(), "fields": fields}
