"""The tiles and splits of a dataset directory, under upstream's tile ids."""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from sam_road_patch.options import Options
from visadj_plugin.errors import InputError
from visadj_plugin.geo.datasets.discovery import SPLITS, Tile, find_datasets

TileId = int | str
_SPLIT_NAMES = ("train", "validation", "test")


@dataclass(frozen=True)
class Layout:
    """The `tiles` in a dataset directory. `splits` may list ids whose files are absent."""

    directory: Path
    tiles: dict[TileId, Tile]
    protocol: str
    splits: dict[str, list[TileId]]

    @property
    def image_pattern(self) -> str:
        name = "{}__rgb.png" if self.protocol == "spacenet" else "region_{}_sat.png"
        return build_path_pattern(next(iter(self.tiles.values())).image.parent, name)

    def compute_fingerprint(self) -> str:
        """Hash the names and sizes of the files, which do not change if the directory is moved."""
        paths = [path for tile in self.tiles.values() for path in (tile.image, tile.labels) if path.exists()]
        return hashlib.sha256(repr([(path.name, path.stat().st_size) for path in paths]).encode()).hexdigest()[:12]

    def filter_existing(self, ids: list[TileId], purpose: str) -> list[TileId]:
        existing_ids = [tile_id for tile_id in ids if tile_id in self.tiles and self.tiles[tile_id].image.is_file()]
        if not existing_ids:
            raise InputError(f"{self.directory}: contains no {purpose} tile. Check --data and DATASET.")
        if len(existing_ids) < len(ids):
            print(f"{self.directory}: contains {len(existing_ids)} of {len(ids)} {purpose} tiles.", file=sys.stderr)
        return existing_ids


def find_layout(options: Options, dataset_module: ModuleType | None = None) -> Layout:
    """Index `options.data_dir`. The checkout's `dataset_module` defines the splits of the city datasets."""
    if (directory := options.data_dir) is None or not directory.is_dir():
        raise InputError(f"{directory or 'DATA_DIR'}: no such directory. Set --data to the dataset directory.")
    is_spacenet = options.dataset == "spacenet"
    image_suffix = "__rgb.png" if is_spacenet else "_sat.png"
    dataset = find_datasets([directory])[0] if any(directory.glob(f"**/*{image_suffix}")) else None
    if dataset is None or dataset.protocol != options.protocol or not dataset.tiles:
        expected_files = "data_split.json and <id>__rgb.png" if is_spacenet else "region_<number>_sat.png"
        raise InputError(f"{directory}: expected {expected_files}, because DATASET is {options.dataset}. Check --data.")
    tiles: dict[TileId, Tile] = {
        tile.name if is_spacenet else int(tile.name.removeprefix("region_")): tile for tile in dataset.tiles
    }
    split_ids = [[key for key, tile in tiles.items() if tile.split == SPLITS[split]] for split in _SPLIT_NAMES]
    if dataset_module and not is_spacenet:
        upstream_ids = _get_upstream_splits(options.dataset, dataset_module)
        # A converted dataset can have more tiles than upstream's numbering.
        if tiles.keys() <= set().union(*upstream_ids):
            split_ids = upstream_ids
    return Layout(directory, tiles, dataset.protocol, dict(zip(_SPLIT_NAMES, split_ids, strict=True)))


def _get_upstream_splits(dataset_name: str, dataset_module: ModuleType) -> list[list[TileId]]:
    partition = getattr(dataset_module, f"{dataset_name.removesuffix('_outdomain')}_data_partition", None)
    if partition is None:
        raise InputError(f"DATASET={dataset_name}: this checkout does not define it. Set DATASET to cityscale.")
    split_ids = list(partition())
    return [[], [], split_ids[3]] if dataset_name.endswith("_outdomain") else split_ids[:3]


def build_path_pattern(directory: Path, name_pattern: str) -> str:
    """Return a `str.format` pattern, with any braces in `directory` escaped."""
    return str(Path(str(directory).replace("{", "{{").replace("}", "}}"), name_pattern))
