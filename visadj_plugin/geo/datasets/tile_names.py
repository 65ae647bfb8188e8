"""Tile names in the public datasets."""

import re

_PREFIX = re.compile(r"^(region_(?=\d)|.*?(?=aoi_\d))")
_SUFFIX = re.compile(
    r"_+(refine_gt_graph|graph_gt|gt_graph(_dense(_spacenet)?)?|sat|rgb|gt|graph|roads|pred|proposal|truth)$",
    re.IGNORECASE,
)
_INNER_EXTENSION = re.compile(r"\.(osm|shp|gdb|nx)$", re.IGNORECASE)  # As in roads.osm.pbf.
_SPACENET = re.compile(r"(aoi_\d+_[a-z]+)_(?:.*_)?(?:img|chip)(\d+)")


def get_tile_name(stem: str) -> str:
    """Return a file stem without the suffix that denotes its content, such as `_sat` or `_gt`."""
    return _SUFFIX.sub("", _INNER_EXTENSION.sub("", stem.strip()))


def get_tile_key(name: str) -> str:
    """Return a key that is equal for all names of one tile, such as `region_8_graph_gt` and `8`."""
    return _SPACENET.sub(r"\1_\2", _PREFIX.sub("", get_tile_name(name).lower()))
