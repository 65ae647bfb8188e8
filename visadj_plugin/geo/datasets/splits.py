"""The official splits of the public datasets, and the accepted split names."""

import json
from collections.abc import Collection
from pathlib import Path

from visadj_plugin.errors import InputError

SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_US_CITIES_TILE_COUNT = 180
_OUT_OF_DOMAIN_TILE_COUNT = 130
GLOBAL_SCALE_VAL, _GLOBAL_SCALE_TEST = 2375, 2714


def read_listed_splits(directory: Path) -> dict[str, str]:
    """Return the split of each tile in SpaceNet's JSON listing in `directory` or its parent, or {} if absent."""
    for parent in (directory, directory.resolve().parent):
        for listing in (parent / "data_split.json", parent / "dataset.json"):
            if not listing.is_file():
                continue
            try:
                split_items = json.loads(listing.read_bytes()).items()
                return {str(name): SPLITS[split] for split, names in split_items for name in names}
            except (OSError, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
                if listing.name == "data_split.json":  # A dataset.json may be unrelated to SpaceNet.
                    raise InputError(f"{listing}: must list tile names under train, validation and test.") from error
    return {}


def get_region_splits(directory: Path, region_ids: Collection[int]) -> dict[int, str]:
    """Return the split of each `region_<id>` in a US-Cities or Global-Scale directory."""
    if max(region_ids) < GLOBAL_SCALE_VAL:
        # The IDs in each of Global-Scale's separate directories start at 0.
        name = directory.resolve().name.lower()
        if name in SPLITS:
            return dict.fromkeys(region_ids, SPLITS[name])
        if "domain" in name or set(region_ids) == set(range(_OUT_OF_DOMAIN_TILE_COUNT)):
            return dict.fromkeys(region_ids, "test")
    if max(region_ids) < _US_CITIES_TILE_COUNT:
        return {n: "train" if n % 10 < 8 else "val" if n % 20 == 18 else "test" for n in region_ids}
    return {n: "train" if n < GLOBAL_SCALE_VAL else "val" if n < _GLOBAL_SCALE_TEST else "test" for n in region_ids}
