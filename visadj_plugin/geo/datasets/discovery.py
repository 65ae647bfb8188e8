"""Discovery of images and their labels, in the public datasets' layouts and in users' directories."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, split_layer_name
from visadj_plugin.geo.datasets.labels import Tile, get_label_kind
from visadj_plugin.geo.datasets.splits import GLOBAL_SCALE_VAL, SPLITS, get_region_splits, read_listed_splits
from visadj_plugin.geo.datasets.tile_names import get_tile_key
from visadj_plugin.geo.directories import list_directory
from visadj_plugin.geo.raster.dataset import RASTER_SUFFIXES, open_raster
from visadj_plugin.geo.vector.layers import AMBIGUOUS_SUFFIXES, MASK_SUFFIXES, VECTOR_SUFFIXES, is_tile_directory

_IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img", "sat")
_LABEL_DIRECTORY_NAMES = ("labels", "label", "masks", "mask", "gt", "map", "graphs")
_MASK_SUFFIX = re.compile(r"[-_ .]+(masks?|labels?|gt)$", re.IGNORECASE)
_REGION_FILES = ("sat.png", "refine_gt_graph.p", "graph_gt.pickle")
_DOCS_REFERENCE = "(docs/datasets.md)"


class Problem(NamedTuple):
    split: str | None
    message: str


@dataclass(frozen=True)
class Dataset:
    """`protocol` is the scoring protocol of its published results. `problems` lists the invalid inputs."""

    name: str
    tiles: list[Tile]
    protocol: str = "general"
    problems: list[Problem] = field(default_factory=list)

    def select(self, splits: Collection[str]) -> tuple[list[Tile], list[str]]:
        """Return the tiles and error messages that belong to `splits` or to no split."""
        selected_splits = (None, *splits)
        tiles = [tile for tile in self.tiles if tile.split in selected_splits]
        return tiles, [problem.message for problem in self.problems if problem.split in selected_splits]


def raise_collected_errors(problems: Sequence[str]) -> None:
    """Raise one InputError that lists all `problems`, unless there are none."""
    if problems := list(dict.fromkeys(problems)):
        heading = f"The data has {len(problems)} problems:\n  " if len(problems) > 1 else ""
        raise InputError(heading + "\n  ".join(problems))


def find_datasets(paths: Sequence[PathLike]) -> list[Dataset]:
    """Return one dataset per directory that has both images and labels, and one for all other paths together."""
    datasets, images, labels = [], [], []
    has_lines = any(_is_line_file(Path(path)) for path in paths)
    for path in map(Path, paths):
        try:
            if not split_layer_name(path)[0].exists():
                raise InputError(f"{path}: no such file or directory. Check the path.")
            if path.is_dir() and (
                dataset := _find_spacenet(path) or _find_regions(path) or _find_split_directories(path)
            ):
                datasets.append(dataset)
                continue
            if not any(classified := _classify_files([path], has_lines)):
                raise InputError(f"{path}: contains no images and no labels. Use a supported layout {_DOCS_REFERENCE}.")
        except InputError as error:
            datasets.append(Dataset(str(path), [], problems=[Problem(None, str(error))]))
            continue
        path_images, path_labels = classified
        if path_images and any(file.suffix.lower() not in AMBIGUOUS_SUFFIXES or not has_lines for file in path_labels):
            datasets.append(_pair_images_with_labels(str(path), path_images, path_labels))
        else:
            images += path_images
            labels += path_labels
    if images:
        datasets.append(_pair_images_with_labels(str(images[0].parent), images, labels))
    elif labels:
        message = f"{labels[0]}: is a label file, but no image was specified. Add the image paths {_DOCS_REFERENCE}."
        datasets.append(Dataset(str(labels[0]), [], problems=[Problem(None, message)]))
    return datasets


def _find_spacenet(directory: Path) -> Dataset | None:
    root = directory / "RGB_1.0_meter" if (directory / "RGB_1.0_meter").is_dir() else directory
    names = [file.name.removesuffix("__rgb.png") for file in list_directory(root) if file.name.endswith("__rgb.png")]
    if not names:
        return None
    tiles = [
        Tile(name, root / f"{name}__rgb.png", graph, graph, split)
        for name, split in (read_listed_splits(root) or dict.fromkeys(names)).items()
        for graph in [root / f"{name}__gt_graph.p"]
    ]
    return Dataset(str(directory), tiles, "spacenet")


def _list_region_ids(directory: Path) -> list[int]:
    names = (re.fullmatch(r"region_(\d+)_(.*)", file.name) for file in list_directory(directory))
    return sorted({int(name[1]) for name in names if name and name[2] in _REGION_FILES})


def _find_regions(directory: Path) -> Dataset | None:
    """Return the US-Cities or Global-Scale dataset in `directory`, if any."""
    root = directory / "20cities" if (directory / "20cities").is_dir() else directory
    if not (region_ids := _list_region_ids(root)):
        return None
    tiles = [
        Tile(f"region_{region_id}", image, labels, truth, split)
        for region_id, split in get_region_splits(root, region_ids).items()
        for image, labels, truth in [[root / f"region_{region_id}_{suffix}" for suffix in _REGION_FILES]]
    ]
    return Dataset(str(directory), tiles, "cityscale")


def _find_split_directories(directory: Path) -> Dataset | None:
    """Match `train/`, `train/` with `train_labels/`, or `images/train/` with `labels/train/`, for each split."""
    paths_by_split: dict[str, list[Path]] = {}
    for parent in (directory, *_list_data_subdirectories(directory)):
        for child in list_directory(parent):
            if child.is_dir() and (split := SPLITS.get(_MASK_SUFFIX.sub("", child.name).lower())):
                if max(_list_region_ids(child), default=0) >= GLOBAL_SCALE_VAL and split == "train":
                    return _find_regions(child)  # Global-Scale's train directory contains all three splits.
                paths_by_split.setdefault(split, []).append(child)
    if not paths_by_split:
        return None
    shared_labels = [file for file in list_directory(directory) if _is_line_file(file)]
    has_lines = any(file.suffix.lower() not in AMBIGUOUS_SUFFIXES for file in shared_labels)
    subsets = []
    for split, split_paths in paths_by_split.items():
        if (subset := _find_regions(split_paths[0])) is None:
            images, labels = _classify_files(split_paths, has_lines)
            subset = _pair_images_with_labels(str(split_paths[0]), images, labels or shared_labels, split)
        subsets.append(subset)
    protocol = "cityscale" if any(subset.protocol == "cityscale" for subset in subsets) else "general"
    tiles = [tile for subset in subsets for tile in subset.tiles]
    return Dataset(str(directory), tiles, protocol, [problem for subset in subsets for problem in subset.problems])


def _list_data_subdirectories(directory: Path) -> list[Path]:
    names = _IMAGE_DIRECTORY_NAMES + _LABEL_DIRECTORY_NAMES
    return [child for child in list_directory(directory) if child.is_dir() and child.name.lower() in names]


def _is_line_file(file: Path) -> bool:
    return split_layer_name(file)[0].suffix.lower() in VECTOR_SUFFIXES


def _classify_files(paths: list[Path], has_lines: bool) -> tuple[list[Path], list[Path]]:
    """Return (images, label files). If line files exist, only its name or directory makes a raster a mask."""
    roots = [path for path in paths if is_tile_directory(path)]
    files = [path for path in paths if path not in roots]
    for root in roots:
        for directory in (root, *_list_data_subdirectories(root)):
            files += [file for file in list_directory(directory) if not is_tile_directory(file)]
    has_lines |= any(_is_line_file(file) and file.suffix.lower() not in AMBIGUOUS_SUFFIXES for file in files)
    images, labels = [], []
    for file in files:
        suffix = file.suffix.lower()
        if _is_line_file(file) or (suffix in MASK_SUFFIXES and _is_mask(file, by_content=not has_lines)):
            labels.append(file)
        elif suffix in RASTER_SUFFIXES or file in paths:
            images.append(file)
    return images, labels


def _is_mask(file: Path, *, by_content: bool) -> bool:
    directory = (file.parent.parent if file.parent.name.lower() in SPLITS else file.parent).name.lower()
    if _MASK_SUFFIX.search(file.stem) or _MASK_SUFFIX.sub("", directory) in SPLITS.keys() - {directory}:
        return True
    if directory in _IMAGE_DIRECTORY_NAMES + _LABEL_DIRECTORY_NAMES or not by_content:
        return directory in _LABEL_DIRECTORY_NAMES
    try:
        with open_raster(file) as dataset:
            return len(np.unique(dataset.read(1, out_shape=(256, 256)))) <= 3
    except InputError:
        return False  # The error is reported when the file is read as an image.


def _select_preferred_files(files: list[Path]) -> list[Path]:
    """Return the files of the highest priority: lines, then masks, then those with an ambiguous extension."""
    ranks = [2 if file.suffix.lower() in AMBIGUOUS_SUFFIXES else get_label_kind(file) == "mask" for file in files]
    best = min(ranks, default=0)
    return [file for file, rank in zip(files, ranks, strict=True) if rank == best]


def _pair_images_with_labels(name: str, images: list[Path], labels: list[Path], split: str | None = None) -> Dataset:
    """Pair each image with the label file of the same name. If no name matches, one file may label all images."""
    keys = {image: get_tile_key(image.stem) for image in images}
    by_key: dict[str, list[Path]] = {}
    for file in labels:
        by_key.setdefault(get_tile_key(_MASK_SUFFIX.sub("", file.stem)), []).append(file)
    best = _select_preferred_files(labels)
    matched_keys = {get_tile_key(_MASK_SUFFIX.sub("", file.stem)) for file in best} & set(keys.values())
    shared_labels = best if len(best) == 1 and not matched_keys else []
    cache = dict[str, Any]() if shared_labels and len(keys) > 1 else None
    tiles, problems = [], []
    for image, key in keys.items():
        candidates = shared_labels or _select_preferred_files(by_key.get(key, []))
        if len(candidates) == 1:
            tiles.append(Tile(image.stem, image, candidates[0], candidates[0], split, cache))
        elif candidates:
            problems.append(f"{image}: has several label files ({candidates[0].name}, {candidates[1].name}). Keep one.")
        else:
            problems.append(
                f"{image}: has no labels. Add a label file of the same name, or one for all {_DOCS_REFERENCE}."
            )
    in_pixels = any(tile.truth.parent.name == "graphs" and tile.truth.suffix == ".p" for tile in tiles)
    return Dataset(name, tiles, "cityscale" if in_pixels else "general", [Problem(split, text) for text in problems])
