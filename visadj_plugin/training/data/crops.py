"""Random positions, angles and scales of training crops."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.simplify import clip_graph, densify_graph
from visadj_plugin.training.data.model_labels import read_maps
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.recipe import Recipe

CELL_SIZE = 32  # pixels; the resolution of the sampling weights
_CONTEXT_CELLS = 5
_BACKGROUND_WEIGHT = 0.02  # the weight of a cell without road, in units of road density
_MAX_ROAD_DENSITY = 0.12
_BRIDGE_WEIGHT = 4  # bridges are about 1% of the road length
_MIN_INSET = 0.42  # of the crop size, between a crop's center and the boundary of its region
_TRUTH_MARGIN_PX = 16  # the truth extends past the crop, so that a road that leaves it has no false dead end


class Crops(NamedTuple):
    """`region_indices` [B], integer `centers` [B, 2], and `matrices` [B, 2, 2] from crop offsets to region offsets."""

    region_indices: np.ndarray
    centers: np.ndarray
    matrices: np.ndarray


class CropSampler:
    """Samples crops by valid area and road density, with a fixed fraction for each dataset."""

    def __init__(self, regions: Sequence[LabeledRegion], recipe: Recipe):
        self.regions = regions
        self.recipe = recipe
        self.boxes = np.array([region.box for region in regions])
        grids = [_compute_cell_weights(region, recipe) for region in regions]
        self.column_counts = np.array([grid.shape[1] for grid in grids])
        cell_counts = [grid.size for grid in grids]
        self.cell_offsets = np.cumsum([0, *cell_counts])
        region_sources, self.source_fractions = _compute_source_fractions(regions, recipe)
        self.cell_sources = np.repeat(region_sources, cell_counts)
        self.cdf = self._compute_cdf(np.concatenate([grid.ravel() for grid in grids]))

    @property
    def block_size(self) -> int:
        """The side of a square that contains a crop at any angle and scale."""
        augmentation = self.recipe.augmentation
        factor = augmentation.scale * math.sqrt(2 * augmentation.squeeze) if augmentation.turn else 1
        return 2 * (int(factor * self.recipe.model.window / 2) + 3)

    def add_hard_negatives(self, false_positives: np.ndarray) -> None:
        """Draw `hard_negative_fraction` of the crops in proportion to each cell's `false_positives`."""
        fraction = self.recipe.hard_negative_fraction
        self.cdf = (1 - fraction) * self.cdf + fraction * self._compute_cdf(false_positives + 1e-9)

    def sample_crops(self, rng: np.random.Generator, count: int) -> Crops:
        """Return `count` random crops."""
        cells = np.searchsorted(self.cdf, rng.random(count) * self.cdf[-1])
        region_indices = np.searchsorted(self.cell_offsets, cells, side="right") - 1
        rows, columns = np.divmod(cells - self.cell_offsets[region_indices], self.column_counts[region_indices])
        low, high = self.boxes[region_indices, :2], self.boxes[region_indices, 2:]
        centers = low + (np.column_stack([columns, rows]) + rng.random((count, 2))) * CELL_SIZE
        inset = np.minimum(_MIN_INSET * self.recipe.model.window, (high - low) / 2)
        centers = centers.clip(low + inset, high - inset).round().astype(np.int64)
        return Crops(region_indices, centers, self._sample_matrices(rng, count))

    def crop_truth(self, region_index: int, center: np.ndarray, matrix: np.ndarray) -> Graph:
        """Return the true graph of one crop, in its pixels."""
        size = self.recipe.model.window
        radius = self.block_size / 2 + 2 * _TRUTH_MARGIN_PX
        truth = self.regions[region_index].query_truth((*(center - radius), *(center + radius)))
        graph = Graph((truth.nodes - center) @ np.linalg.inv(matrix).T + size / 2, truth.edges)
        low, high = -_TRUTH_MARGIN_PX, size + _TRUTH_MARGIN_PX
        return clip_graph(graph, (low, low, high, high))

    def _sample_matrices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        augmentation = self.recipe.augmentation
        is_free = rng.random(count) < augmentation.turn
        angles = np.where(is_free, rng.uniform(0, 4, count), rng.integers(4, size=count)) * np.pi / 2
        scales = augmentation.scale ** (rng.uniform(-1, 1, count) * is_free)
        aspects = augmentation.squeeze ** (rng.uniform(-0.5, 0.5, count) * is_free)
        axis_scales = np.column_stack([scales * aspects * rng.choice([-1, 1], count), scales / aspects])
        cosines, sines = np.cos(angles), np.sin(angles)
        rotations = np.column_stack([cosines, -sines, sines, cosines]).reshape(-1, 2, 2)
        return rotations * axis_scales[:, None]

    def _compute_cdf(self, cell_weights: np.ndarray) -> np.ndarray:
        source_totals = np.bincount(self.cell_sources, cell_weights).clip(1e-12)
        return np.cumsum(cell_weights * (self.source_fractions / source_totals)[self.cell_sources])


def _compute_source_fractions(regions: Sequence[LabeledRegion], recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Return each region's dataset index, and each dataset's fraction of the crops."""
    region_sources = np.unique([region.source for region in regions], return_inverse=True)[1]
    weights = np.bincount(region_sources, [region.pixel_count for region in regions]) ** recipe.balance
    is_model_labelled = np.bincount(region_sources, [region.maps_path is not None for region in regions]) > 0
    groups = is_model_labelled.astype(int)
    group_fractions = np.array([1 - recipe.model_labelled_fraction, recipe.model_labelled_fraction])
    fractions = weights / np.bincount(groups, weights)[groups] * group_fractions[groups]
    return region_sources, fractions / fractions.sum()


def _compute_cell_weights(region: LabeledRegion, recipe: Recipe) -> np.ndarray:
    rows, columns = (math.ceil(side / CELL_SIZE) for side in region.shape)

    def average_cells(plane: np.ndarray) -> np.ndarray:
        return cv2.resize(plane[::4, ::4].astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA)

    valid_fraction = average_cells(region.pixels[1]) if region.pixels else np.ones((rows, columns), np.float32)
    if region.maps_path is None:
        truth = densify_graph(region.truth, CELL_SIZE / 2)
        x, y = (truth.segments.mean(axis=1) - region.box[:2]).T / CELL_SIZE
        lengths = truth.lengths * (1 + _BRIDGE_WEIGHT * truth.edge_attributes.get("bridge", 0))
        length_grid = np.histogram2d(y, x, (rows, columns), ((0, rows), (0, columns)), weights=lengths)[0]
        road_density = length_grid * math.sqrt(2 * math.pi) * recipe.labels.road_sigma / CELL_SIZE**2
    else:
        road_density = average_cells(read_maps(region.maps_path, *region.shape)[..., 1]) / 255
    nearby_valid, nearby_road = (cv2.blur(grid, (_CONTEXT_CELLS,) * 2) for grid in (valid_fraction, road_density))
    weights = nearby_valid**2 * (_BACKGROUND_WEIGHT + nearby_road.clip(0, _MAX_ROAD_DENSITY))
    return valid_fraction * weights.astype(float) ** (2 - 1 / recipe.tries)
