"""Renderers of the evaluation sets: the paper's style, Graphviz, networkx and random styles."""

import subprocess
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from visadj_plugin.graph.core import Graph
from visadj_plugin.training.drawings.layouts import sample_layout
from visadj_plugin.training.drawings.matrices import sample_random_graph
from visadj_plugin.training.drawings.networkx_style import render_networkx_figure
from visadj_plugin.training.drawings.paper_style import draw_benchmark_sample
from visadj_plugin.training.drawings.sample import Sample
from visadj_plugin.training.drawings.styles import draw_random_style

_DPI, _PAD = 96, 4 / 72  # Graphviz's defaults; the pad is in inches


def render_graphviz(program: str, matrix: np.ndarray, index: int = 0) -> Sample:
    """Render with the defaults of `program` (numbered ellipses) and `overlap=false`."""
    edges = np.argwhere(np.triu(matrix))
    lines = ["overlap=false", *map(str, range(len(matrix))), *(f"{a}--{b}" for a, b in edges)]
    source = f"graph {{{';'.join(lines)}}}".encode()
    output = subprocess.run([program, "-Tplain", "-Tpng"], input=source, capture_output=True, check=True).stdout
    plain, png = output.split(b"stop\n", 1)
    image = np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB))
    positions = np.array([line.split()[2:4] for line in plain.splitlines() if line.startswith(b"node")], float)
    return Sample(image, Graph((positions + _PAD) * (_DPI, -_DPI) + (0, len(image)), edges))


def _render_networkx(matrix: np.ndarray, index: int) -> Sample:
    rng = np.random.default_rng(index)
    return Sample(*render_networkx_figure(matrix, sample_layout(matrix, rng), rng)[:2])


def _render_random_style(matrix: np.ndarray, index: int) -> Sample:
    rng = np.random.default_rng(index)
    return draw_random_style(matrix, sample_layout(matrix, rng), rng)


def _render_large_graph(matrix: np.ndarray, index: int) -> Sample:
    """Render a random graph of 21 to 60 nodes, seeded by `matrix`."""
    return _render_networkx(sample_random_graph(np.random.default_rng([index, *matrix.sum(axis=0)])), index)


RENDERERS: dict[str, Callable[[np.ndarray, int], Sample]] = {
    "paper": draw_benchmark_sample,
    "neato": partial(render_graphviz, "neato"),
    "circo": partial(render_graphviz, "circo"),
    "networkx": _render_networkx,
    "styles": _render_random_style,
    "large": _render_large_graph,
}
