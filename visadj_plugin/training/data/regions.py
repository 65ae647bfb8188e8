"""A labelled part of a scene, at the model's resolution."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from rtree.index import Index

from visadj_plugin.geo.raster.scene import Scene
from visadj_plugin.geo.raster.stretch import NODATA_GRAY
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.simplify import clip_graph, densify_graph, simplify_graph

Box = tuple[int, int, int, int]


def slice_overlap(box: Box, other: Box) -> tuple[slice, slice]:
    """Return the rows and columns of an array over `box` that `other` covers. Boxes are (x0, y0, x1, y1)."""
    x0, y0, x1, y1 = (np.clip(np.reshape(other, (2, 2)), box[:2], box[2:]) - box[:2]).ravel().tolist()
    return slice(y0, y1), slice(x0, x1)


@dataclass(frozen=True)
class LabeledRegion:
    """The part `box` of a scene and its roads `truth`, both in the pixels of `scene.grid`.

    `pixels` caches the image and the valid mask of the box. `maps_path` is the file of a model-labelled region's soft
    targets; its `truth` is traced from them, and only if a graph head is trained.
    """

    name: str
    source: str
    scene: Scene
    truth: Graph
    box: Box
    pixels: tuple[np.ndarray, np.ndarray] | None = None
    maps_path: Path | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the box."""
        return self.box[3] - self.box[1], self.box[2] - self.box[0]

    @cached_property
    def pixel_count(self) -> int:
        """The number of valid pixels, or of all pixels if they are not cached."""
        return int(np.count_nonzero(self.pixels[1])) if self.pixels else self.shape[0] * self.shape[1]

    def read_window(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """As `Scene.read_window`, with nodata outside the box."""
        image = np.full((height, width, 3), NODATA_GRAY, np.uint8)
        valid_mask = np.zeros((height, width), bool)
        window = (x, y, x + width, y + height)
        rows, columns = destination = slice_overlap(window, self.box)
        overlap_height, overlap_width = valid_mask[destination].shape
        if self.pixels:
            source = slice_overlap(self.box, window)
            image[destination], valid_mask[destination] = self.pixels[0][source], self.pixels[1][source]
        elif overlap_height and overlap_width:
            overlap = self.scene.read_window(x + columns.start, y + rows.start, overlap_width, overlap_height)
            image[destination], valid_mask[destination] = overlap
        return image, valid_mask

    def crop_region(self, box: Box) -> Self:
        """Return the part of the region in a smaller `box`."""
        source = slice_overlap(self.box, box)
        pixels = (self.pixels[0][source], self.pixels[1][source]) if self.pixels else None
        return replace(self, truth=clip_graph(self.truth, box), box=box, pixels=pixels)

    def apply_dihedral(self, transform_index: int) -> Self:
        """Return one of the eight flips and rotations of a cached region. It is no longer on the scene's grid."""
        assert self.pixels is not None
        image, valid_mask = self.pixels
        truth = self.truth.transform_nodes(lambda points: points - self.box[:2])
        if transform_index & 4:
            image, valid_mask, truth = image.swapaxes(0, 1), valid_mask.T, truth.transform_nodes(np.fliplr)
        height, width = valid_mask.shape
        is_flipped = np.array([transform_index & 1, transform_index & 2], bool)
        flip = np.s_[:: -1 if is_flipped[1] else 1, :: -1 if is_flipped[0] else 1]
        truth = truth.transform_nodes(lambda points: np.where(is_flipped, (width, height) - points, points))
        return replace(self, truth=truth, box=(0, 0, width, height), pixels=(image[flip], valid_mask[flip]))

    def drop_roads_on_nodata(self) -> Self:
        """Return the region without the labels that continue over nodata, where no model can detect them."""
        if self.pixels is None or not len(self.truth.edges) or self.pixels[1].all():
            return self
        dense_truth = densify_graph(self.truth, 4)
        is_valid = self.contains_data(dense_truth.segments.mean(axis=1))
        return replace(self, truth=simplify_graph(dense_truth.keep_edges(is_valid), 0.01))

    def contains_data(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of `points` [..., 2] is inside the box and, if the pixels are cached, valid."""
        is_inside = ((points >= self.box[:2]) & (points <= self.box[2:])).all(axis=-1)
        if self.pixels is None:
            return is_inside
        indices = (points - self.box[:2]).astype(int).clip(0, np.subtract(self.shape[::-1], 1))
        return is_inside & self.pixels[1][indices[..., 1], indices[..., 0]]

    def query_truth(self, box: tuple[float, ...]) -> Graph:
        """Return the true edges whose bounding boxes intersect `box`."""
        return self.truth.keep_edges(np.sort(np.fromiter(self._edge_index.intersection(box), np.int64)))

    @cached_property
    def _edge_index(self) -> Index:
        segments = self.truth.segments
        boxes = np.hstack([segments.min(axis=1), segments.max(axis=1)]).tolist()
        return Index((index, box, None) for index, box in enumerate(boxes)) if boxes else Index()

    def __getstate__(self) -> dict[str, Any]:
        # An R-tree is empty after unpickling, so each loader worker builds its own.
        return {key: value for key, value in self.__dict__.items() if key != "_edge_index"}
