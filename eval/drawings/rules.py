"""A rule-based baseline for the paper's drawings, and a test for ambiguous drawings."""

import cv2
import numpy as np
import shapely

from visadj_plugin.graph.core import Graph
from visadj_plugin.training.drawings.paper_style import EDGE_THICKNESS
from visadj_plugin.training.drawings.sample import Sample


def extract_graph_by_rule(image: np.ndarray, clearance: float) -> Graph:
    """Detect red discs, and connect two if a line joins them and no third center is within `clearance` pixels."""
    nodes = cv2.connectedComponentsWithStats((image[..., 0] > image[..., 2]).view(np.uint8))[3][1:] + 0.5
    pairs = np.column_stack(np.triu_indices(len(nodes), 1))
    x, y = np.linspace(nodes[pairs[:, 0]], nodes[pairs[:, 1]], 200).astype(int).T
    is_foreground = (image[y, x, 1] < 128).all(axis=1)
    distances = shapely.distance(shapely.linestrings(nodes[pairs])[:, None], shapely.points(nodes))
    return Graph(nodes, pairs[is_foreground & ((distances < clearance).sum(axis=1) <= 2)])


def shows_every_edge(graph: Graph) -> bool:
    """Return whether no edge's chord passes within 3 pixels of the center of a third node."""
    distances = shapely.distance(shapely.linestrings(graph.segments)[:, None], shapely.points(graph.nodes))
    return bool(((distances < 3).sum(axis=1) <= 2).all())


def find_ambiguities(sample: Sample) -> tuple[bool, bool]:
    """Return whether an edge can be removed, and whether one can be added, without changing any pixel."""
    assert sample.strokes is not None
    pixels, visible = sample.truth.nodes.astype(int), sample.strokes == 255

    def rasterize_line(first: int, second: int) -> np.ndarray:
        blank = np.zeros(visible.shape, np.uint8)
        return np.flatnonzero(
            cv2.line(blank, pixels[first].tolist(), pixels[second].tolist(), (1,), EDGE_THICKNESS).view(bool)
        )

    lines = {pair: rasterize_line(*pair) for pair in zip(*np.triu_indices(len(pixels), 1), strict=True)}
    edge_pixels = [lines.pop(tuple(pair)) for pair in sample.truth.edges]
    is_unique_pixel = visible.ravel() & (np.bincount(np.concatenate(edge_pixels), minlength=visible.size) == 1)
    return any(not is_unique_pixel[pixel_indices].any() for pixel_indices in edge_pixels), any(
        sample.strokes.ravel()[pixel_indices].all() for pixel_indices in lines.values()
    )
