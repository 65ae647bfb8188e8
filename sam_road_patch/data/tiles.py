"""Lazy loading of tiles, so that memory use does not depend on the size of the dataset.

Decoded images and label generators are cached on disk at first use. Masks are rasterized from the graph.
"""

import hashlib
import math
import pickle
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from visadj_plugin.caching import get_cache_directory
from visadj_plugin.errors import InputError
from visadj_plugin.files import atomic_output
from visadj_plugin.geo.datasets.labels import Tile
from visadj_plugin.geo.raster.dataset import read_frame
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import SPACENET_SIZE, ListedGraph, flip_spacenet, read_pickle

_JUNCTION_RADIUS = _ROAD_WIDTH = 3  # Pixels, as in the published masks.
_MIN_FREE_BYTES = 10 << 30  # Below this, nothing more is cached.
_RESIDENT_TILE_COUNT = 2  # Per process. Random crops of a large dataset would rarely hit a larger cache.


class LazySequence(Sequence):
    def __init__(self, load_item: Callable[[int], Any], length: int):
        self.load_item, self.length = load_item, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.load_item(index)


class _PointIndex:
    """Replaces upstream's R-tree, which is empty after unpickling."""

    def __init__(self, points: np.ndarray):
        self.points = points

    def intersection(self, box: Sequence[float]) -> list[int]:
        return np.flatnonzero(((self.points >= box[:2]) & (self.points <= box[2:])).all(axis=1)).tolist()


class TileStore:
    """Loads those `tiles` that contain roads for a SatMapDataset, whose IMAGE_SIZE it sets to their size."""

    def __init__(self, dataset: Any, tiles: list[Tile]):
        self.config, self.module_name = dataset.config, type(dataset).__module__
        # Upstream's label generator fails on a graph without a junction or an endpoint.
        self.tiles = [tile for tile in tiles if _find_keypoints(read_pickle(tile.labels)).any()]
        if not self.tiles:
            raise InputError(f"{tiles[0].labels.parent}: no tile of the split contains a road. Check its graph files.")
        self.size = dataset.IMAGE_SIZE = _read_tile_size(self.tiles, self.config.PATCH_SIZE + 2 * dataset.SAMPLE_MARGIN)
        checkout = Path(str(sys.modules[self.module_name].__file__)).parent
        sources = sorted([*checkout.glob("dataset.py"), *checkout.glob("graph_*.py")])
        self.source_hash = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

    def attach_to_dataset(self, dataset: Any) -> None:
        """Fill in `dataset`, which was constructed with no tile."""
        tile_count = len(self.tiles)
        dataset.rgbs = LazySequence(self.load_image, tile_count)
        dataset.keypoint_masks = LazySequence(self.load_junction_mask, tile_count)
        dataset.road_masks = LazySequence(self.load_road_mask, tile_count)
        dataset.graph_label_generators = LazySequence(self.load_label_generator, tile_count)
        if not dataset.is_train:
            margin, crop_size = dataset.SAMPLE_MARGIN, self.config.PATCH_SIZE
            grid = (self.size, margin, crop_size, math.ceil((self.size - 2 * margin) / crop_size))
            list_crops = sys.modules[self.module_name].get_patch_info_one_img
            dataset.eval_patches = [crop for index in range(tile_count) for crop in list_crops(index, *grid)]

    def load_image(self, index: int) -> np.ndarray:
        image_path = self.tiles[index].image
        cache_path = self._get_cache_path(image_path, ".npy")
        if cache_path.exists():
            return np.load(cache_path, mmap_mode="c")
        try:
            image = sys.modules[self.module_name].read_rgb_img(str(image_path))
        except cv2.error as error:
            raise InputError(f"{image_path}: is truncated or corrupt. Copy it again.") from error
        _write_cache_file(cache_path, lambda path: np.save(path, image))
        return image

    def load_junction_mask(self, index: int) -> np.ndarray:
        return _load_masks(self, index)[0]

    def load_road_mask(self, index: int) -> np.ndarray:
        return _load_masks(self, index)[1]

    def load_label_generator(self, index: int) -> Any:
        return _load_label_generator(self, index)

    def _get_cache_path(self, source: Path, suffix: str) -> Path:
        status = source.stat()
        key = repr((source.resolve(), status.st_size, status.st_mtime_ns, self.source_hash))
        return get_cache_directory() / "sam-road" / "tiles" / (hashlib.sha256(key.encode()).hexdigest()[:32] + suffix)


@lru_cache(_RESIDENT_TILE_COUNT)
def _load_masks(store: TileStore, index: int) -> tuple[np.ndarray, np.ndarray]:
    tile = store.tiles[index]
    graph = read_pickle(tile.labels)
    return draw_masks(flip_spacenet(graph) if tile.flipped else graph, store.size)


@lru_cache(_RESIDENT_TILE_COUNT)
def _load_label_generator(store: TileStore, index: int) -> Any:
    tile = store.tiles[index]
    cache_path = store._get_cache_path(tile.labels, ".pickle")
    if cache_path.exists():
        generator = pickle.loads(cache_path.read_bytes())
    else:
        adjacency = _convert_to_adjacency_dict(read_pickle(tile.labels))
        scale, offset = ((1, -1), (0, SPACENET_SIZE)) if tile.flipped else (1, 0)
        generator_class = sys.modules[store.module_name].GraphLabelGenerator
        generator = generator_class(store.config, adjacency, lambda keys: keys[:, ::-1] * scale + offset)
        generator.graph_rtee = _PointIndex(generator.subdivide_points)
        _write_cache_file(cache_path, lambda path: path.write_bytes(pickle.dumps(generator)))
    generator.config = store.config
    return generator


def _write_cache_file(path: Path, write_file: Callable[[Path], object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(path.parent).free >= _MIN_FREE_BYTES:
        with atomic_output(path, overwrite=True) as temporary_path:
            write_file(temporary_path)


def _convert_to_adjacency_dict(graph: ListedGraph) -> dict[tuple, list[tuple]]:
    keys = list(map(tuple, graph.keys.tolist()))
    adjacency: dict[tuple, list[tuple]] = {key: [] for key in keys}
    for source, target in graph.links.tolist():
        adjacency[keys[source]].append(keys[target])
    return adjacency


def _read_tile_size(tiles: list[Tile], min_size: int) -> int:
    size = SPACENET_SIZE if tiles[0].flipped else read_frame(tiles[0].image).width
    for tile in tiles:
        if ((frame := read_frame(tile.image)).width, frame.height) != (size, size):
            raise InputError(f"{tile.image}: is {frame.width} x {frame.height} px, expected {size} x {size}.")
    if size < min_size:
        raise InputError(f"{tiles[0].image}: is {size} px wide, but a crop needs {min_size} px. Lower PATCH_SIZE.")
    return size


def _find_keypoints(graph: Graph) -> np.ndarray:
    """Return the mask [N] of junctions and endpoints."""
    return ~np.isin(graph.degrees, (0, 2))


def draw_masks(graph: Graph, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Rasterize the junction mask and the road mask, each uint8 [size, size]."""
    junctions, roads = np.zeros((2, size, size), np.uint8)
    pixels = np.floor(graph.nodes).astype(np.int32)
    for x, y in pixels[_find_keypoints(graph)].tolist():
        cv2.circle(junctions, (x, y), _JUNCTION_RADIUS, 255, cv2.FILLED)
    cv2.polylines(roads, list(pixels[graph.edges]), False, 255, _ROAD_WIDTH)
    return junctions, roads
