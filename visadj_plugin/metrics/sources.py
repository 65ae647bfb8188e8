"""Discovery of the tiles in a file, a table or a directory."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from visadj_plugin.errors import InputError
from visadj_plugin.files import split_layer_name
from visadj_plugin.geo.datasets.splits import get_region_splits, read_listed_splits
from visadj_plugin.geo.datasets.tile_names import get_tile_key, get_tile_name
from visadj_plugin.geo.directories import list_directory
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.vector.layer import Layer
from visadj_plugin.geo.vector.layers import (
    AMBIGUOUS_SUFFIXES,
    MASK_SUFFIXES,
    VECTOR_SUFFIXES,
    convert_layer_to_network,
    is_road_file,
    is_tile_directory,
    read_network,
)
from visadj_plugin.geo.vector.wkt_csv import read_wkt_csv

log = logging.getLogger(__name__)

_GRAPH_DIRECTORIES = ("graph", "graphs", "20cities", "RGB_1.0_meter", "labels")
_IMAGE_STEM = re.compile(r"_(sat|rgb)$", re.IGNORECASE)
_TRAINING_GRAPH_STEM = re.compile(r"_refine_gt_graph$|_gt_graph_dense")


@dataclass(frozen=True)
class Source:
    """The roads of one tile: a file, or the `rows` of one image in a WKT table."""

    name: str
    path: Path
    rows: Layer | None = None

    def read_network(self, **options: Any) -> RoadNetwork:
        """Read the tile with the `options` of `read_network`."""
        if self.rows is None:
            return read_network(self.path, **options)
        return convert_layer_to_network(self.rows, self.path, **options)


def list_sources(path: Path) -> dict[str, Source]:
    """Return the tiles of `path` by tile key, in natural sort order."""
    if not split_layer_name(path)[0].exists():
        raise InputError(f"{path}: no such file or directory. Check the path.")
    if is_tile_directory(path):
        return _index_by_tile([source for file in _list_road_files(path) for source in list_sources(file).values()])
    if path.suffix.lower() == ".csv":
        tables = read_wkt_csv(path).items()
        return _index_by_tile([Source(name, path, Layer(rows, in_pixels=True)) for name, rows in tables])
    return {get_tile_key(path.stem): Source(get_tile_name(path.stem), path)}


def list_images(directory: Path) -> dict[str, Path]:
    """Return the images of `directory` by tile key."""
    files = sorted(_list_files(directory, MASK_SUFFIXES))
    selected = [file for file in files if _IMAGE_STEM.search(file.stem)] or files
    return {key: source.path for key, source in _index_by_tile([Source(file.stem, file) for file in selected]).items()}


def _list_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    entries = list_directory(directory) if directory.is_dir() else []
    return [file for file in entries if file.suffix.lower() in suffixes and is_road_file(file)]


def _list_road_files(directory: Path) -> list[Path]:
    unambiguous_suffixes = tuple(suffix for suffix in VECTOR_SUFFIXES if suffix not in AMBIGUOUS_SUFFIXES)
    for suffixes in (unambiguous_suffixes, MASK_SUFFIXES, AMBIGUOUS_SUFFIXES):
        for search_directory in (directory, *(directory / name for name in _GRAPH_DIRECTORIES)):
            files = [file for file in _list_files(search_directory, suffixes) if file.name != "data_split.json"]
            if files := [file for file in files if suffixes != MASK_SUFFIXES or not _IMAGE_STEM.search(file.stem)]:
                return sorted(files)
    return []


def _index_by_tile(sources: list[Source]) -> dict[str, Source]:
    groups: dict[str, list[Source]] = {}
    for source in sources:
        groups.setdefault(get_tile_key(source.name), []).append(source)
    selected = {}
    for key in sorted(groups, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(12), key)):
        scoring_graphs = [source for source in groups[key] if not _TRAINING_GRAPH_STEM.search(source.path.stem)]
        candidates = scoring_graphs or groups[key]
        if len(candidates) > 1:
            first, second = (source.name if source.rows else source.path.name for source in candidates[:2])
            raise InputError(
                f"{candidates[0].path.parent}: {first} and {second} are both tile {key}. Keep one of them."
            )
        selected[key] = candidates[0]
    return selected


def warn_about_training_graphs(truths: dict[str, Source]) -> None:
    if names := [source.path.name for source in truths.values() if _TRAINING_GRAPH_STEM.search(source.path.stem)]:
        log.warning("%s: published scores use _graph_gt.pickle or __gt_graph.p instead.", ", ".join(names))


def read_official_splits(directory: Path, truths: dict[str, Source]) -> dict[str, str]:
    """Return the split ("train", "val" or "test") of each tile key, if `directory` is a public dataset."""
    listed_splits = read_listed_splits(next(iter(truths.values())).path.parent)
    splits = {get_tile_key(name): split for name, split in listed_splits.items()}
    if splits.keys() & truths.keys():
        return splits
    if all(source.path.name.startswith("region_") and key.isdecimal() for key, source in truths.items()):
        region_splits = get_region_splits(directory, [int(key) for key in truths])
        return {key: region_splits[int(key)] for key in truths}
    return {}
