"""The drawings of the paper's benchmark: red discs on blue lines, with no anti-aliasing."""

import cv2
import numpy as np

from visadj_plugin.graph.core import Graph
from visadj_plugin.training.drawings.layouts import rescale_layout, sample_paper_layout
from visadj_plugin.training.drawings.sample import NODE_STROKE_VALUE, Sample

IMAGE_SIZE, NODE_RADIUS, EDGE_THICKNESS = 512, 8, 3


def draw_paper_style(matrix: np.ndarray, layout: np.ndarray) -> Sample:
    pixels = (
        (rescale_layout(layout, 0.99 * IMAGE_SIZE) + IMAGE_SIZE / 2)
        .astype(int)
        .clip(NODE_RADIUS, IMAGE_SIZE - 1 - NODE_RADIUS)
    )
    edges = np.argwhere(np.triu(matrix))
    image, strokes = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), 255, np.uint8), np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    for canvas, line_color, disc_color in (
        (image, (0, 0, 255), (255, 0, 0)),
        (strokes, (255,), (round(255 * NODE_STROKE_VALUE),)),
    ):
        for start, end in pixels[edges].tolist():
            cv2.line(canvas, start, end, line_color, EDGE_THICKNESS)
        for center in pixels.tolist():
            cv2.circle(canvas, center, NODE_RADIUS, disc_color, -1)
    return Sample(image, Graph(pixels + 0.5, edges), strokes, NODE_RADIUS)


def draw_benchmark_sample(matrix: np.ndarray, index: int) -> Sample:
    """Render the benchmark drawing of the graph at `index` in its split, which seeds the layout."""
    return draw_paper_style(matrix, sample_paper_layout(matrix, np.random.default_rng(index)))
