"""Graphs that every graph function must handle, and measurements for tests."""

import numpy as np

from visadj_plugin.graph.core import Graph, build_graph_from_lines
from visadj_plugin.graph.simplify import label_components

DEGENERATE = {
    "empty": Graph(),
    "one edge": build_graph_from_lines([[(10, 10), (190, 10)]]),
    "ring": build_graph_from_lines([[(20, 20), (180, 20), (180, 180), (20, 180), (20, 20)]]),
    "overpass": build_graph_from_lines([[(10, 100), (190, 100)], [(100, 10), (100, 190)]]),
    "crossroads": build_graph_from_lines([[(10, 100), (100, 100), (190, 100)], [(100, 10), (100, 100), (100, 190)]]),
    "lollipop": build_graph_from_lines([[(10, 100), (100, 100), (150, 50), (150, 150), (100, 100)]]),
    "two ways round": build_graph_from_lines(
        [[(5, 99), (50, 99), (99, 50), (150, 99), (195, 99)], [(50, 99), (150, 99)]]
    ),
    "duplicate edge": Graph([(10, 10), (100, 10), (100, 100)], [(0, 1), (1, 0), (1, 2)]),
}


def compute_component_lengths(graph):
    """Return the total edge length of each connected component, in the order of `label_components`."""
    labels = label_components(graph)
    return np.bincount(labels[graph.edges[:, 0]], graph.lengths, minlength=labels.max(initial=-1) + 1)
