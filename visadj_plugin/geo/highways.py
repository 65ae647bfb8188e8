"""OpenStreetMap's `highway` values: their road classes and estimated speeds."""

import logging
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.csv_tables import iter_csv_rows
from visadj_plugin.graph.road_classes import ROAD_CLASSES

log = logging.getLogger(__name__)

UNKNOWN_HIGHWAY = "road"
# The road class and the estimated speed in km/h of each drivable value.
_HIGHWAYS = {
    "motorway": ("major", 100.0),
    "motorway_link": ("major", 60.0),
    "trunk": ("major", 80.0),
    "trunk_link": ("major", 50.0),
    "primary": ("major", 60.0),
    "primary_link": ("major", 40.0),
    "secondary": ("major", 50.0),
    "secondary_link": ("major", 40.0),
    "tertiary": ("major", 40.0),
    "tertiary_link": ("major", 30.0),
    "unclassified": ("residential", 30.0),
    "residential": ("residential", 30.0),
    "living_street": ("residential", 10.0),
    "service": ("service", 20.0),
    "track": ("track", 15.0),
    UNKNOWN_HIGHWAY: (None, 30.0),
}
DEFAULT_SPEEDS_KPH = {highway: speed for highway, (_, speed) in _HIGHWAYS.items()}
DRIVABLE_HIGHWAYS = tuple(_HIGHWAYS)
# The value that is written for each of ROAD_CLASSES. "secondary" is the middle of the five major values.
CLASS_HIGHWAYS = tuple("secondary" if road_class == "major" else road_class for road_class in ROAD_CLASSES)
_CLASS_INDICES = {highway: ROAD_CLASSES.index(name) for highway, (name, _) in _HIGHWAYS.items() if name}


def classify_highways(values: Iterable[object]) -> np.ndarray:
    """Return the index into ROAD_CLASSES of each `highway` value, or -1 if it is null or has no class."""
    return _map_highways(values, _CLASS_INDICES, -1).astype(np.int64)


def estimate_speeds(values: Iterable[object], speeds: Mapping[str, float] | None = None) -> np.ndarray:
    """Return the speed in km/h of each `highway` value. Unlisted values get the speed of "road"."""
    table = {**DEFAULT_SPEEDS_KPH, **(speeds or {})}
    return _map_highways(values, table, table[UNKNOWN_HIGHWAY])


def read_speeds(speeds: PathLike | Mapping[str, float]) -> dict[str, float]:
    """Validate a mapping from `highway` to km/h, or read one from a CSV file with `highway` and `speed_kph`."""
    if isinstance(speeds, Mapping):
        return {_normalize_highway(name): _parse_speed(value, f"speeds[{name!r}]") for name, value in speeds.items()}
    table: dict[str, float] = {}
    for line_number, (highway, text) in iter_csv_rows(Path(speeds), ("highway", "speed_kph")):
        location = f"{speeds}: line {line_number}"
        # No speed reaches 1,000 km/h, so a comma is a decimal separator.
        speed = _parse_speed(text.replace(",", "."), location)
        if not highway or table.setdefault(_normalize_highway(highway), speed) != speed:
            raise InputError(f"{location} has highway={highway!r}, which is empty or already has another speed.")
    if unknown_values := sorted(table.keys() - _HIGHWAYS.keys()):
        log.warning("%s: highway values %s are not in the default table; check their spelling.", speeds, unknown_values)
    return table


def _parse_speed(value: str | float, location: str) -> float:
    try:
        speed = float(value)
    except (TypeError, ValueError):
        speed = math.nan
    if not 0.1 <= speed < 1000:
        raise InputError(f"{location} has the speed {value!r}. Expected a number of km/h from 0.1 to below 1000.")
    return speed


def _normalize_highway(value: object) -> str:
    """Return the first value in lower case. OSM separates multiple values with ";", and OSMnx writes lists."""
    return re.split("[;,]", str(value))[0].strip(" \t[]'\"").lower()


def _map_highways(values: Iterable[object], table: Mapping[str, float], default: float) -> np.ndarray:
    names = [str(value) for value in values]
    results = {name: table.get(_normalize_highway(name), default) for name in set(names)}
    return np.array([results[name] for name in names], np.float64)
