"""Convert labeled imagery to the US-Cities layout, which the scripts of both upstream projects read."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from visadj_plugin.errors import InputError
from visadj_plugin.files import translate_write_errors
from visadj_plugin.geo.datasets.discovery import find_datasets, raise_collected_errors
from visadj_plugin.geo.datasets.labels import Tile
from visadj_plugin.geo.datasets.splits import get_region_splits
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import write_pickle
from visadj_plugin.model.settings import ModelSettings
from visadj_plugin.training.data.loading import cache_pixels, open_region
from visadj_plugin.training.recipe import Recipe

_SPLITS = ("train", "val", "test")
_NUMBERING_SIZES = (180, 3338)  # The tile counts of US-Cities and Global-Scale.
_SUFFIXES = ("sat.png", "refine_gt_graph.p", "graph_gt.pickle")
_RECIPE = Recipe(model=ModelSettings(resolution=1.0, normalisation="8-bit"))


def convert_to_city_layout(paths: Sequence[Path], output: Path, *, tile_size: int = 2048) -> dict[str, int]:
    """Write the datasets at `paths` to the new directory `output`, and return the tile count of each split.

    Images are resampled to 1 m per pixel, and cut or padded to `tile_size`. Tiles without a road are omitted.
    The tile numbers encode the original splits, and `sources.json` lists the origin of each tile.
    """
    if output.exists():
        raise InputError(f"{output}: already exists. Set the output to a new directory.")
    sources, problems = [], []
    for dataset in find_datasets(paths):
        dataset_tiles, dataset_problems = dataset.select(_SPLITS)
        sources += dataset_tiles
        problems += dataset_problems
        if any(tile.split is None for tile in dataset_tiles):
            problems.append(f"{dataset.name}: has no splits. Move its images into train, val and test directories.")
    raise_collected_errors(problems)
    with translate_write_errors(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent, prefix=".converting-") as temporary_directory:
            (directory := Path(temporary_directory, "tiles")).mkdir()
            origins = _write_tiles(sources, directory, tile_size)
            _number_tiles(directory, origins)
            directory.rename(output)
    return {split: len(origins[split]) for split in _SPLITS}


def _iter_tiles(source: Tile, size: int) -> Iterator[tuple[tuple[int, int], np.ndarray, Graph]]:
    """Yield the offset, the image and the roads of each tile of `source` that contains a road."""
    source = source if source.split == "train" else replace(source, labels=source.truth)
    region = open_region(source, source.name, _RECIPE)
    left, top, right, bottom = region.box
    for y, x in product(range(top, bottom, size), range(left, right, size)):
        tile = cache_pixels(region.crop_region((x, y, min(x + size, right), min(y + size, bottom))))
        if len(tile.truth.edges):
            yield (x, y), tile.read_window(x, y, size, size)[0], Graph(tile.truth.nodes - (x, y), tile.truth.edges)


def _write_tiles(sources: list[Tile], directory: Path, size: int) -> dict[str, list[dict]]:
    """Write files `<split>_<index>_<suffix>`, and return the origin of each tile by split."""
    origins: dict[str, list[dict]] = {split: [] for split in _SPLITS}
    for source in sources:
        split_origins = origins[str(source.split)]
        for offset, image, graph in _iter_tiles(source, size):
            image_path, *graph_paths = (directory / f"{source.split}_{len(split_origins)}_{name}" for name in _SUFFIXES)
            Image.fromarray(image).save(image_path, compress_level=1)
            for path in graph_paths:
                write_pickle(graph, path)
            split_origins.append({"image": source.image.name, "offset": offset})
    return origins


def _number_tiles(directory: Path, origins: dict[str, list[dict]]) -> None:
    """Rename the files to `region_<number>_<suffix>`, in the smallest numbering that has room for each split."""
    if empty_splits := [split for split in ("train", "val") if not origins[split]]:
        raise InputError(f"The {empty_splits[0]} split contains no road. Add labeled images to it.")
    for size in _NUMBERING_SIZES:
        split_by_number = get_region_splits(directory, range(size))
        numbers = {split: [number for number in range(size) if split_by_number[number] == split] for split in _SPLITS}
        if all(len(origins[split]) <= len(numbers[split]) for split in _SPLITS):
            break
    else:
        limits = ", ".join(f"{len(numbers[split])} {split}" for split in _SPLITS)
        raise InputError(f"The data exceeds the layout's limit of {limits} tiles. Increase --tile-size.")
    listing = {}
    for split in _SPLITS:
        for index, (origin, number) in enumerate(zip(origins[split], numbers[split], strict=False)):
            listing[f"region_{number}"] = origin
            for suffix in _SUFFIXES:
                (directory / f"{split}_{index}_{suffix}").rename(directory / f"region_{number}_{suffix}")
    (directory / "sources.json").write_text(json.dumps(listing, indent=1))
