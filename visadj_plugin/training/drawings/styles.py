"""Drawings with random colors, shapes, sizes, labels, curves, arrows and annotations."""

from dataclasses import dataclass

import cv2
import numpy as np

from visadj_plugin.graph.core import Graph
from visadj_plugin.training.drawings.layouts import separate_nodes
from visadj_plugin.training.drawings.painter import Color, Painter
from visadj_plugin.training.drawings.paper_style import IMAGE_SIZE
from visadj_plugin.training.drawings.sample import Sample

_ANGLES = np.linspace(-np.pi, np.pi, 72, endpoint=False)
_FONTS = ("DejaVu Serif", "DejaVu Sans", "STIXGeneral", "DejaVu Sans Mono")
_WORDS = ("Ann", "Bob", "Carol", "Dave", "Eve", "hub", "root", "Oslo", "Lima", "db", "web", "Kyoto", "in", "out", "Max")


def _compute_polygon_radii(side_count: int, normal_angle: float) -> np.ndarray:
    """Return the radius at each of `_ANGLES` of a regular polygon with a side normal to `normal_angle`."""
    return 1 / np.cos((_ANGLES - normal_angle + np.pi / side_count) % (2 * np.pi / side_count) - np.pi / side_count)


# (radius at each of _ANGLES, probability)
_SHAPES = (
    (np.ones_like(_ANGLES), 0.72),
    (_compute_polygon_radii(4, 0), 0.11),
    ((np.cos(_ANGLES) ** 6 + np.sin(_ANGLES) ** 6) ** (-1 / 6), 0.05),
    (0.75 * _compute_polygon_radii(4, np.pi / 4), 0.04),
    (0.9 * _compute_polygon_radii(6, np.pi / 2), 0.04),
    (0.55 * _compute_polygon_radii(3, np.pi / 2), 0.04),
)


@dataclass(frozen=True)
class Style:
    """Sizes are in pixels. `half_size` is a node's half width and height, `length` the drawing's longer side."""

    length: float
    half_size: np.ndarray
    shape: np.ndarray
    background: Color
    line: Color
    line_width: float
    outline: Color
    outline_width: float
    fills: list[Color] | None  # None for unfilled nodes.
    edges_on_top: bool
    curve: float


def _sample_color(rng: np.random.Generator, reference_color: Color, contrast: float = 0.35) -> Color:
    while True:
        color = np.full(3, rng.random()) if rng.random() < 0.25 else rng.random(3)
        if np.abs(color - reference_color).max() >= contrast:
            return tuple(color)


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_style(node_count: int, rng: np.random.Generator) -> Style:
    """Sample a diagram style (large outlined nodes) or a plot style (filled markers)."""
    is_diagram = rng.random() < 0.55
    length = IMAGE_SIZE if rng.random() < 0.55 or node_count > 14 else rng.uniform(230, IMAGE_SIZE)
    width = (
        min(_sample_log_uniform(rng, 0.14, 0.38) * length / node_count**0.5, 54)
        if is_diagram
        else _sample_log_uniform(rng, 3.5, 22)
    )
    aspect = rng.uniform(1.2, 1.8) if is_diagram and rng.random() < 0.7 else 1.0
    background: Color = (1, 1, 1) if rng.random() < 0.8 else tuple(rng.random(3) * rng.choice([0.3, 1]))
    contrast_color: Color = (0, 0, 0) if np.mean(background) > 0.5 else (1, 1, 1)
    line = contrast_color if rng.random() < (0.75 if is_diagram else 0.4) else _sample_color(rng, background, 0.25)
    line_width = (
        _sample_log_uniform(rng, 0.5, 1.7)
        if rng.random() < (0.85 if is_diagram else 0.5)
        else _sample_log_uniform(rng, 1.5, 5)
    )
    line_width = min(line_width, width / aspect / 2.2)
    fills: list[Color] | None = [_sample_color(rng, background, 0.2) for _ in range(rng.choice([1, 1, 1, 4]))]
    outline, outline_width = contrast_color, _sample_log_uniform(rng, 0.6, 2.5) * (rng.random() < 0.35)
    if is_diagram or (width > 6 and rng.random() < 0.12):
        fills = None if rng.random() < 0.65 * is_diagram else [background] if rng.random() < 0.4 else fills
        outline = line if rng.random() < 0.85 else _sample_color(rng, background)
        outline_width = line_width if rng.random() < 0.8 else _sample_log_uniform(rng, 0.7, 3)
    shape = _SHAPES[rng.choice(len(_SHAPES), p=[probability for _, probability in _SHAPES])][0]
    curve = rng.uniform(0.03, 0.17) * (rng.random() < 0.1)
    edges_on_top = fills is None or rng.random() < (0.4 if is_diagram else 0.05)
    half_size = np.array([width, width / aspect])
    return Style(
        length, half_size, shape, background, line, line_width, outline, outline_width, fills, edges_on_top, curve
    )


def draw_random_style(matrix: np.ndarray, layout: np.ndarray, rng: np.random.Generator) -> Sample:
    style, node_count = sample_style(len(matrix), rng), len(matrix)
    layout = layout * (np.exp(rng.normal(0, 0.2, 2)) if rng.random() < 0.3 else 1)
    extent = style.half_size * style.shape.max() ** 0.5
    points, node_scale = separate_nodes(layout, extent, style.length - 2 * extent[0] - rng.uniform(6, 24), rng)
    points += extent + rng.uniform(3, 12, 2) - points.min(axis=0)
    sizes = rng.uniform(0.6, 1, (node_count, 1 + rng.integers(2))) if rng.random() < 0.12 else np.ones((node_count, 1))
    half_sizes = np.maximum(style.half_size * node_scale * sizes, 3)
    outlines = (style.shape[:, None] * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])) * half_sizes[:, None]
    edges, painter = np.argwhere(np.triu(matrix)), Painter(IMAGE_SIZE, style.background)

    if not style.edges_on_top:
        _draw_edges(painter, style, points, half_sizes, edges, rng)
    for outline in outlines + points[:, None]:
        fill = None if style.fills is None else style.fills[rng.integers(len(style.fills))]
        painter.draw_polygon(outline, style.outline_width, style.outline, fill)
        painter.mark_node(outline, style.outline_width)
    if style.edges_on_top:
        _draw_edges(painter, style, points, half_sizes, edges, rng)
    _draw_annotations(painter, style, points, half_sizes.min(axis=0), edges, rng)
    image, strokes = painter.read_buffers()
    return Sample(degrade_image(image, rng), Graph(points, edges), strokes, float(half_sizes[:, 1].mean()))


def evaluate_arcs(ends: np.ndarray, curve: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Return points [E, T, 2] on parabolic arcs between `ends` [E, 2, 2].

    `curve` [E] is the lateral offset of each midpoint, as a fraction of the chord length.
    """
    offset = ends[:, 1] - ends[:, 0]
    normal_offset = curve[:, None] * offset[:, ::-1] * (-1, 1)
    return ends[:, :1] + t[..., None] * offset[:, None] + (4 * t * (1 - t))[..., None] * normal_offset[:, None]


def _draw_edges(
    painter: Painter,
    style: Style,
    points: np.ndarray,
    half_sizes: np.ndarray,
    edges: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Draw each edge between the outlines of its two nodes."""
    ends, curve = points[edges], style.curve * rng.choice([-1, 1], len(edges))
    tangents = evaluate_arcs(ends, curve, np.array([[0.02, 0.98]])) - ends
    scaled = tangents / half_sizes[edges]
    boundary_radii = np.interp(np.arctan2(scaled[..., 1], scaled[..., 0]), _ANGLES, style.shape, period=2 * np.pi)
    occluded_t = (0.02 * boundary_radii / (np.hypot(scaled[..., 0], scaled[..., 1]) + 1e-9)).clip(0, 0.49)
    start_t = occluded_t * (style.edges_on_top or 0.5)
    t = np.linspace(start_t[:, 0], 1 - start_t[:, 1], 16 if style.curve else 2, axis=1)
    widths = style.line_width * (rng.uniform(0.7, 2, len(edges)) if rng.random() < 0.06 else np.ones(len(edges)))
    colors = [_sample_color(rng, style.background) for _ in range(4)] if rng.random() < 0.05 else [style.line]
    alpha, dash = rng.uniform(0.5, 0.9) if rng.random() < 0.08 else 1.0, rng.uniform(4, 7) * (rng.random() < 0.02)
    for index, (line, width) in enumerate(zip(evaluate_arcs(ends, curve, t), widths, strict=True)):
        painter.draw_edge(line, width, (*colors[index % len(colors)], alpha), dash)
    if rng.random() < 0.05:
        arrow_tips, size = evaluate_arcs(ends, curve, occluded_t[:, :1])[:, 0], rng.uniform(6, 12)
        for tip, direction in zip(arrow_tips, tangents[:, 0], strict=True):
            direction = size * direction / (np.hypot(*direction) + 1e-9)
            arrow_normal = 0.35 * direction[::-1] * (-1, 1)
            painter.draw_polygon(
                np.array([tip, tip + direction + arrow_normal, tip + direction - arrow_normal]),
                0.5,
                style.line,
                style.line,
            )


def _draw_annotations(
    painter: Painter,
    style: Style,
    points: np.ndarray,
    half_size: np.ndarray,
    edges: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Randomly draw node labels, edge weights, a title and a frame."""
    font = _FONTS[rng.choice(4, p=[0.4, 0.35, 0.2, 0.05])]
    contrast_color = (0, 0, 0) if np.mean(style.background) > 0.5 else (1, 1, 1)
    label_ids = rng.permutation(len(points) + 1)[: len(points)]
    kind = str(rng.choice(["{}", "letter", "v{}", "word"], p=[0.7, 0.13, 0.1, 0.07]))
    names = [
        chr(65 + n % 26) if kind == "letter" else _WORDS[n % len(_WORDS)] if kind == "word" else kind.format(n)
        for n in label_ids
    ]
    if rng.random() < (0.9 if half_size[1] > 7 and style.outline_width else 0.55 if half_size[1] > 7 else 0.2):
        is_outside_node = half_size[1] <= 7 or rng.random() < 0.04
        size = rng.uniform(9, 15) if is_outside_node else min(half_size[1] * rng.uniform(0.6, 1.25), 28)
        shift = np.array([rng.uniform(-1, 1), rng.choice([-1, 1])]) * (half_size + 0.8 * size) * is_outside_node
        color = contrast_color if style.fills is None or rng.random() < 0.75 else _sample_color(rng, style.fills[0])
        for name, point in zip(names, points + shift + rng.normal(0, 0.13 * size, 2), strict=True):
            painter.draw_text(name, font, point, size, color)
    if rng.random() < 0.04:
        for midpoint in points[edges].mean(axis=1) + rng.normal(0, 5, 2):
            painter.draw_text(str(rng.integers(1, 20)), font, midpoint, 10, contrast_color)
    if rng.random() < 0.08:
        title = " ".join(rng.choice([*_WORDS, "Graph", "of", "Figure 2:", "network", "G(n, p)"], 3))
        position = np.array(
            [rng.uniform(60, 450), 10 if rng.random() < 0.5 else min(points[:, 1].max() + half_size[1] + 20, 500)]
        )
        painter.draw_text(title, font, position, rng.uniform(10, 22), contrast_color)
    if rng.random() < 0.07:
        x0, y0 = points.min(axis=0) - half_size - rng.uniform(2, 8)
        x1, y1 = points.max(axis=0) + half_size + rng.uniform(2, 20)
        painter.draw_polygon(
            np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]), rng.uniform(0.6, 1.5), contrast_color, None
        )


def degrade_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomly apply Gaussian blur and JPEG compression."""
    if rng.random() < 0.35:
        image = cv2.GaussianBlur(image, (3, 3), rng.uniform(0.35, 0.8))
    if rng.random() < 0.15:
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 92))])[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return image
