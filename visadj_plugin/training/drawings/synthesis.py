"""An infinite stream of synthetic drawings."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from visadj_plugin.drawings.canvas import compute_foreground, compute_zoom, render_on_white
from visadj_plugin.graph.core import Graph
from visadj_plugin.training.drawings.layouts import (
    has_collinear_edge,
    rescale_layout,
    rotate_layout,
    sample_layout,
    sample_paper_layout,
)
from visadj_plugin.training.drawings.matrices import sample_random_graph
from visadj_plugin.training.drawings.networkx_style import draw_with_networkx
from visadj_plugin.training.drawings.paper_style import IMAGE_SIZE, draw_paper_style
from visadj_plugin.training.drawings.sample import Sample
from visadj_plugin.training.drawings.styles import draw_random_style

_NEW_LAYOUT_PROBABILITY = 0.4  # A layout costs more than rendering, so cached ones are reused with a rotation.
_EASY_LAYOUT_PROBABILITY = 0.2  # Of keeping a paper-style layout in which no edge passes through a node.
_LARGE_GRAPH_FRACTION, _TINY_GRAPH_FRACTION = 0.15, 0.01  # Not applied to the paper's style.
_ZOOM_PROBABILITY = 0.6  # Inference detects close nodes at both scales.


def zoom_close_nodes(sample: Sample, rng: np.random.Generator) -> Sample:
    """Randomly enlarge a drawing with close nodes as inference does, and crop it to its size around one node."""
    assert sample.strokes is not None
    if (zoom := compute_zoom(sample.truth.nodes)) == 1 or rng.random() > _ZOOM_PROBABILITY:
        return sample
    points = zoom * sample.truth.nodes
    corner = (rng.choice(points) - IMAGE_SIZE / 2).clip(0, (zoom - 1) * IMAGE_SIZE).astype(int)
    window = np.s_[corner[1] : corner[1] + IMAGE_SIZE, corner[0] : corner[0] + IMAGE_SIZE]
    image, strokes = (
        cv2.resize(grid, None, fx=zoom, fy=zoom)[window].copy() for grid in (sample.image, sample.strokes)
    )
    points -= corner
    is_inside = ((points >= 0) & (points < IMAGE_SIZE)).all(axis=1)
    edges = sample.truth.edges[is_inside[sample.truth.edges].all(axis=1)]
    truth = Graph(points[is_inside], (np.cumsum(is_inside) - 1)[edges])
    return Sample(image, truth, strokes, zoom * sample.radius)


@dataclass(frozen=True)
class DrawingGenerator:
    """Renders `matrices` in the paper's style and with networkx in the specified fractions, else in random styles."""

    matrices: Sequence[np.ndarray]
    paper_fraction: float
    networkx_fraction: float

    def iter_samples(self, rng: np.random.Generator) -> Iterator[Sample]:
        layout_caches: dict[bool, deque] = {is_paper_style: deque(maxlen=2000) for is_paper_style in (True, False)}
        while True:
            choice = rng.random()
            layout_cache = layout_caches[is_paper_style := choice < self.paper_fraction]
            if len(layout_cache) < 100 or rng.random() < _NEW_LAYOUT_PROBABILITY:
                layout_cache.append(self._sample_graph(is_paper_style, rng))
                matrix, layout = layout_cache[-1]
            else:
                matrix, layout = layout_cache[rng.integers(len(layout_cache))]
            layout = rotate_layout(layout, rng)
            if is_paper_style:
                yield draw_paper_style(matrix, layout)
            elif choice < self.paper_fraction + self.networkx_fraction:
                yield zoom_close_nodes(draw_with_networkx(matrix, layout, rng), rng)
            else:
                sample = draw_random_style(matrix, layout, rng)
                yield zoom_close_nodes(replace(sample, image=render_on_white(compute_foreground(sample.image))), rng)

    def _sample_graph(self, is_paper_style: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        matrix, choice = self.matrices[int(rng.integers(len(self.matrices)))], rng.random()
        if not is_paper_style and choice < _LARGE_GRAPH_FRACTION + _TINY_GRAPH_FRACTION:
            matrix = sample_random_graph(rng) if choice < _LARGE_GRAPH_FRACTION else sample_random_graph(rng, 1, 4)
        order = rng.permutation(len(matrix))  # The Kamada-Kawai layout depends on the node order.
        matrix = matrix[order][:, order]
        layout = (sample_paper_layout if is_paper_style else sample_layout)(matrix, rng)
        if (
            is_paper_style
            and rng.random() > _EASY_LAYOUT_PROBABILITY
            and not has_collinear_edge(matrix, rescale_layout(layout, IMAGE_SIZE), 2.0)
        ):
            return self._sample_graph(is_paper_style, rng)
        return matrix, layout
