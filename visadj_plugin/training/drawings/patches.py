"""Square patches of labeled images, such as road maps, aerial tiles and vessel scans."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from visadj_plugin.drawings.images import read_image
from visadj_plugin.errors import InputError
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import read_pickle
from visadj_plugin.graph.simplify import clip_graph, label_components, simplify_graph
from visadj_plugin.graph.tracing.trace import trace_mask
from visadj_plugin.training.drawings.sample import Sample
from visadj_plugin.training.recipe import Recipe

_MAX_EMPTY_PATCHES = 1000
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp")


@dataclass(frozen=True)
class PatchDataset:
    """Patches of `size` pixels. Nodes are junctions, endpoints, boundary crossings and corners."""

    tiles: Sequence[Sample]
    size: int
    radius: float  # Node merging distance and simplification tolerance, in pixels.

    def crop_patch(self, tile: Sample, x: int, y: int) -> Sample:
        size, inset = self.size, 1.5
        lines = clip_graph(tile.truth, (x + inset, y + inset, x + size - inset, y + size - inset))
        truth = simplify_graph(lines.transform_nodes(lambda points: points - (x, y)), self.radius)
        return Sample(
            np.ascontiguousarray(tile.image[y : y + size, x : x + size]), _merge_nearby_nodes(truth, self.radius)
        )

    def iter_grid(self, stride: int) -> Iterator[Sample]:
        """Yield each patch that contains an edge, on a grid with `stride` pixels."""
        for tile in self.tiles:
            rows, columns = (range(0, side - self.size + 1, stride) for side in tile.image.shape[:2])
            patches = (self.crop_patch(tile, x, y) for y in rows for x in columns)
            yield from (patch for patch in patches if len(patch.truth.edges))

    def iter_samples(self, rng: np.random.Generator) -> Iterator[Sample]:
        """Yield random patches near labeled lines, with a random rotation and flip."""
        lengths, empty_count = np.array([tile.truth.lengths.sum() for tile in self.tiles]), 0
        while empty_count < _MAX_EMPTY_PATCHES:
            tile = self.tiles[rng.choice(len(lengths), p=lengths / lengths.sum())]
            corner = rng.choice(tile.truth.nodes) - rng.uniform(0, self.size, 2)
            patch = self.crop_patch(tile, *corner.astype(int).clip(0, np.array(tile.image.shape[1::-1]) - self.size))
            empty_count = 0 if len(patch.truth.edges) else empty_count + 1
            if not empty_count:
                yield _apply_random_dihedral(patch, rng)
        raise InputError("The labels have no line inside their images. Check that they are in pixels.")


def _merge_nearby_nodes(graph: Graph, radius: float) -> Graph:
    if not len(graph.edges):
        return Graph()
    group = label_components(Graph(graph.nodes, cKDTree(graph.nodes).query_pairs(radius, output_type="ndarray")))
    centers = np.column_stack([np.bincount(group, axis) / np.bincount(group) for axis in graph.nodes.T])
    return Graph(centers, group[graph.edges]).drop_duplicate_edges()


def _apply_random_dihedral(sample: Sample, rng: np.random.Generator) -> Sample:
    image, nodes = sample.image, sample.truth.nodes
    for _ in range(2):
        if rng.random() < 0.5:
            image, nodes = image[:, ::-1], nodes * (-1, 1) + (len(image), 0)
        image, nodes = image.transpose(1, 0, 2), nodes[:, ::-1]
    if rng.random() < 0.5:
        image, nodes = image.transpose(1, 0, 2), nodes[:, ::-1]
    return Sample(np.ascontiguousarray(image), Graph(nodes, sample.truth.edges))


def read_patches(directory: Path, recipe: Recipe) -> PatchDataset:
    """Read `images/`, and for each image the graph pickle in `graphs/` or the mask in `labels/` with its name."""
    if not (directory / "images").is_dir():
        raise InputError(
            f"{directory.parent}: has neither .npy matrices nor {directory.name}/images. See docs/drawings.md."
        )
    if recipe.model.normalisation == "ink":
        raise InputError(f"{directory.parent}: patches require model.normalisation '8-bit', not 'ink'.")
    size, files = (
        recipe.model.window,
        sorted(image_path for image_path in (directory / "images").glob("[!.]*") if image_path.is_file()),
    )
    tiles = [_read_tile(image_path, size) for image_path in files if image_path.suffix.lower() in _IMAGE_SUFFIXES]
    if not any(len(tile.truth.edges) for tile in tiles):
        raise InputError(f"{directory}: has no image with a labelled line. Check its labels.")
    return PatchDataset(tiles, size, recipe.labels.radius)


def _read_tile(image_path: Path, size: int) -> Sample:
    image, split = read_image(image_path), image_path.parents[1]
    graph_path, mask_path = split / "graphs" / f"{image_path.stem}.p", split / "labels" / f"{image_path.stem}.png"
    if min(image.shape[:2]) < size:
        raise InputError(f"{image_path}: is smaller than a patch of {size} px. Lower model.window.")
    if graph_path.exists():
        return Sample(image, read_pickle(graph_path))
    if not mask_path.exists():
        raise InputError(f"{image_path}: has no label. Add {mask_path} or {graph_path}.")
    if (lines := read_image(mask_path).max(axis=2)).shape != image.shape[:2]:
        raise InputError(f"{mask_path}: differs in size from {image_path}. Resize it.")
    return Sample(image, trace_mask(lines > lines.max() / 2))
