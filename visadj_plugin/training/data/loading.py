"""From the paths that a user gives to the regions for training and validation."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.extraction.imagery import open_for_model
from visadj_plugin.files import PathLike
from visadj_plugin.geo.datasets.discovery import find_datasets, raise_collected_errors
from visadj_plugin.geo.datasets.labels import Tile, get_label_kind
from visadj_plugin.geo.longitudes import transform_to_frame
from visadj_plugin.geo.vector.topology import JOIN_TOLERANCE_M
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.join import join_touching_lines
from visadj_plugin.graph.simplify import clip_graph
from visadj_plugin.graph.tracing.trace import trace_mask
from visadj_plugin.processes import get_process_pool
from visadj_plugin.training.data.label_attributes import encode_label_attributes
from visadj_plugin.training.data.model_labels import (
    is_model_labelled,
    list_model_labelled_images,
    read_manifest,
    read_maps,
)
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.data.splitting import split_by_easting
from visadj_plugin.training.recipe import Recipe

log = logging.getLogger(__name__)

_LABEL_MARGIN_PX = 150  # around a layer's roads, treated as labelled
_READ_SIZE_PX = 1024
_TRACE_THRESHOLD = 90  # of 255, in a model-labelled road map

RegionJob = Callable[[], LabeledRegion]


@dataclass(frozen=True)
class ImageOptions:
    """The options of `train` that say how to read images and pixel labels."""

    bands: Sequence[int] | None = None
    gsd: float | None = None
    drawn_at: tuple[int, int] | None = None


DEFAULT_OPTIONS = ImageOptions()


def load_regions(
    paths: Sequence[PathLike], recipe: Recipe, options: ImageOptions = DEFAULT_OPTIONS
) -> tuple[list[LabeledRegion], list[LabeledRegion]]:
    """Return the training and validation regions.

    Raises:
        InputError: The data has problems. One error lists them all.
    """
    soft_label_paths = [Path(path) for path in paths if is_model_labelled(Path(path))]
    datasets = find_datasets([path for path in paths if Path(path) not in soft_label_paths])
    problems: list[str] = []
    tiles = []
    for dataset in datasets:
        dataset_tiles, dataset_problems = dataset.select(("train", "val"))
        problems += dataset_problems
        tiles += [(dataset.name, tile) for tile in dataset_tiles if tile.name not in recipe.exclude]
    tile_names = {tile.name for dataset in datasets for tile in dataset.tiles}
    for key in ("set_aside", "exclude"):
        unknown_names = [name for name in getattr(recipe, key) if name not in tile_names]
        problems += [
            f"{key}: there is no tile called {name}. Check it, and quote it in YAML." for name in unknown_names
        ]

    jobs: list[RegionJob] = [partial(open_region, tile, source, recipe, options) for source, tile in tiles]
    for directory in soft_label_paths:
        jobs += [
            partial(_open_model_labelled_region, directory, image_path, maps_path, recipe)
            for image_path, maps_path in list_model_labelled_images(directory)
        ]
    # Tiles that share a label file also share its parsed content, which another process would not see.
    worker_count = 0 if any(tile.cache is not None for _, tile in tiles) else recipe.loader_workers
    regions = _run_jobs(jobs, worker_count, problems)
    regions = _run_jobs(_plan_caching(regions, recipe.max_cached_pixels), worker_count, problems)
    raise_collected_errors(problems)

    validation_keys = {(source, tile.name) for source, tile in tiles if tile.split == "val"}
    validation_keys |= {(source, tile.name) for source, tile in tiles if tile.name in recipe.set_aside}
    train_regions, validation_regions = _split_regions(regions, validation_keys)
    if not ((soft_label_paths or _has_road(train_regions)) and _has_road(validation_regions)):
        raise InputError(
            f"{paths[0]}: has too little labelled road, outside any test split, to train and validate on. "
            "Label a larger area (docs/datasets.md)."
        )
    return train_regions, validation_regions


def open_region(tile: Tile, source: str, recipe: Recipe, options: ImageOptions = DEFAULT_OPTIONS) -> LabeledRegion:
    """Return the labelled part of `tile`, without caching its pixels."""
    scene = open_for_model(tile.image, recipe.model, bands=options.bands, gsd=options.gsd)
    labels = tile.read_labels(scene.frame, options.drawn_at)
    kind = get_label_kind(tile.labels)
    x0, y0, x1, y1 = 0, 0, scene.grid.width, scene.grid.height
    # Users label a part of a large image. The roads in the remainder must not become negatives.
    if kind == "mask" or (kind == "layer" and (tile.split is None or tile.cache is not None)):
        extent = transform_to_frame(labels.extent, scene.frame, scene.grid).round(3)
        margin = _LABEL_MARGIN_PX * (kind == "layer")
        corners = np.floor(extent.min(axis=0) - margin), np.ceil(extent.max(axis=0) + margin)
        x0, y0, x1, y1 = np.clip(corners, 0, (x1, y1)).astype(int).ravel().tolist()
    truth = clip_graph(encode_label_attributes(labels.network.in_frame(scene.grid).graph), (x0, y0, x1, y1))
    if kind in ("layer", "table"):
        truth = join_touching_lines(truth, JOIN_TOLERANCE_M / scene.grid.measure_pixel_size()[0])
    return LabeledRegion(tile.name, source, scene, truth, (x0, y0, x1, y1))


def cache_pixels(region: LabeledRegion) -> LabeledRegion:
    """Return `region` with its pixels in memory, and without the labels on nodata."""
    height, width = region.shape
    image = np.empty((height, width, 3), np.uint8)
    valid_mask = np.empty((height, width), bool)
    for top, left in product(range(0, height, _READ_SIZE_PX), range(0, width, _READ_SIZE_PX)):
        chunk = np.s_[top : top + _READ_SIZE_PX, left : left + _READ_SIZE_PX]
        origin = region.box[0] + left, region.box[1] + top
        image[chunk], valid_mask[chunk] = region.scene.read_window(*origin, *valid_mask[chunk].shape[::-1])
    return replace(region, pixels=(image, valid_mask)).drop_roads_on_nodata()


def _open_model_labelled_region(directory: Path, image_path: Path, maps_path: Path, recipe: Recipe) -> LabeledRegion:
    settings = recipe.model
    if manifest := read_manifest(directory):
        if manifest.resolution != settings.resolution:
            raise InputError(
                f"{directory}: was labelled at {manifest.resolution:g} m a pixel, but model.resolution is "
                f"{settings.resolution:g}. Label the imagery with a model of that resolution."
            )
        settings = settings.model_copy(update={"normalisation": "8-bit"})
    scene = open_for_model(image_path, settings)
    road_map = read_maps(maps_path, scene.grid.height, scene.grid.width)[..., 1]
    truth = Graph() if settings.head.kind == "skeleton" else trace_mask(road_map > _TRACE_THRESHOLD)
    box = (0, 0, scene.grid.width, scene.grid.height)
    return LabeledRegion(image_path.stem, str(image_path.parent), scene, truth, box, maps_path=maps_path)


def _plan_caching(regions: Sequence[LabeledRegion], max_pixels: int) -> list[RegionJob]:
    jobs: list[RegionJob] = []
    for region in regions:
        is_cached = region.pixel_count <= max_pixels
        max_pixels -= region.pixel_count * is_cached
        jobs.append(partial(cache_pixels if is_cached else replace, region))
    return jobs


def _run_job(job: RegionJob) -> LabeledRegion | str:
    try:
        return job()
    except InputError as error:
        return str(error)


def _run_jobs(jobs: Sequence[RegionJob], worker_count: int, problems: list[str]) -> list[LabeledRegion]:
    """Return the regions that have valid pixels, and append each job's error message to `problems`."""
    if worker_count > 1:
        executor = get_process_pool(worker_count)
        results = list(executor.map(_run_job, jobs, chunksize=len(jobs) // (32 * worker_count) + 1))
    else:
        results = [_run_job(job) for job in jobs]
    problems += [result for result in results if isinstance(result, str)]
    return [result for result in results if isinstance(result, LabeledRegion) and result.pixel_count]


def _split_regions(
    regions: Sequence[LabeledRegion], validation_keys: set[tuple[str, str]]
) -> tuple[list[LabeledRegion], list[LabeledRegion]]:
    all_train, all_validation = [], []
    for source in dict.fromkeys(region.source for region in regions):
        source_regions = [region for region in regions if region.source == source]
        train = [region for region in source_regions if (source, region.name) not in validation_keys]
        validation = [region for region in source_regions if (source, region.name) in validation_keys]
        if not validation and _has_road(train) and train[0].maps_path is None:
            train, validation = split_by_easting(train)
            log.info("%s: has no validation split, so its eastern fifth is used for validation.", source)
        all_train += train
        all_validation += validation
    return all_train, all_validation


def _has_road(regions: Sequence[LabeledRegion]) -> bool:
    return any(len(region.truth.edges) for region in regions)
