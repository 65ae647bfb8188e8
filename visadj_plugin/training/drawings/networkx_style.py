"""Drawings rendered by networkx and matplotlib with typical settings."""

import networkx as nx
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from visadj_plugin.drawings.canvas import compute_foreground, crop_to_foreground, fit_canvas
from visadj_plugin.graph.core import Graph
from visadj_plugin.training.drawings.layouts import rescale_layout, separate_nodes
from visadj_plugin.training.drawings.painter import Painter
from visadj_plugin.training.drawings.paper_style import IMAGE_SIZE
from visadj_plugin.training.drawings.sample import Sample
from visadj_plugin.training.drawings.styles import degrade_image

_DPI = 100
_NODE_COLORS = ("#1f78b4", "#1f78b4", "lightblue", "skyblue", "orange", "lightgreen", "red", "pink", "gold", "grey")


def render_networkx_figure(
    matrix: np.ndarray, layout: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, Graph, float, float]:
    """Return the RGB figure, its graph, the node radius and the edge width, in pixels."""
    area, width = rng.choice([300, 300, 100, 500, 700] if len(matrix) < 30 else [60, 150, 300]), rng.choice([1, 1, 2])
    radius = area**0.5 / 2 * _DPI / 72
    figure = Figure(((6.4, 4.8), (6, 6), (8, 6))[rng.integers(3)], _DPI)
    canvas, has_axes = FigureCanvasAgg(figure), rng.random() < 0.3
    axes = figure.add_subplot() if has_axes else figure.add_axes((0, 0, 1, 1))
    points = rescale_layout(separate_nodes(layout, np.full(2, radius), 350, rng)[0], 2)
    nx.draw_networkx(
        nx.from_numpy_array(matrix),
        dict(enumerate(points)),
        ax=axes,
        with_labels=area >= 300 and rng.random() < 0.7,
        node_size=area,
        node_color=rng.choice(_NODE_COLORS),
        edge_color=rng.choice(["black", "black", "grey"]),
        width=float(width),
    )
    axes.set_title("A graph" if rng.random() < 0.5 else "")
    if not has_axes:
        axes.set_axis_off()
    canvas.draw()
    image = np.ascontiguousarray(np.asarray(canvas.buffer_rgba())[..., :3])
    pixel_positions = axes.transData.transform(points) * (1, -1) + (0, len(image))
    return image, Graph(pixel_positions, np.argwhere(np.triu(matrix))), radius, width * _DPI / 72


def draw_with_networkx(matrix: np.ndarray, layout: np.ndarray, rng: np.random.Generator) -> Sample:
    image, truth, radius, width = render_networkx_figure(matrix, layout, rng)
    canvas = fit_canvas(*crop_to_foreground(compute_foreground(degrade_image(image, rng))), IMAGE_SIZE)
    painter = Painter(IMAGE_SIZE)
    truth, scale, angles = truth.transform_nodes(canvas.to_canvas), canvas.scale[0], np.linspace(0, 2 * np.pi, 32)
    for segment in truth.segments:
        painter.draw_edge(segment, width * scale, (0, 0, 0))
    for center in truth.nodes:
        painter.mark_node(center + radius * scale * np.column_stack([np.cos(angles), np.sin(angles)]), 1)
    return Sample(canvas.image, truth, painter.read_buffers()[1], radius * scale)
