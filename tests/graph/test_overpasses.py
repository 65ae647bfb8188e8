"""Separation of grade-separated crossings."""

import numpy as np
import pytest

from visadj_plugin.graph.core import Graph, build_graph_from_lines
from visadj_plugin.graph.overpasses import separate_overpasses
from visadj_plugin.graph.simplify import densify_graph, label_components

FOUR_WAY = [[(0, 50), (50, 50), (100, 50)], [(50, 0), (50, 50), (50, 100)]]
STAGGERED = [[(0, 50), (46, 50), (54, 50), (100, 50)], [(40, 0), (46, 50)], [(54, 50), (60, 100)]]
THREE_WAY = [[(0, 50), (50, 50), (100, 50)], [(50, 0), (50, 50)]]
FORK = [[(0, 50), (50, 50), (100, 50)], [(50, 0), (50, 50), (90, 10)]]


def build_crossing(lines, bridge_probability):
    graph = densify_graph(build_graph_from_lines(lines), 10)
    is_horizontal = (graph.segments[..., 1] == 50).all(axis=1)
    return Graph(graph.nodes, graph.edges, edge_attributes={"bridge": bridge_probability * is_horizontal})


@pytest.mark.parametrize("lines", [FOUR_WAY, STAGGERED])
def test_separate_overpasses_on_a_bridge_leaves_two_through_roads(lines):
    graph = separate_overpasses(build_crossing(lines, 0.9), 0.5, 12)
    components = label_components(graph)
    assert graph.degrees.max() == 2
    assert sorted(np.ptp(graph.nodes[components == index], axis=0).argmax() for index in set(components)) == [0, 1]
    assert graph.lengths.sum() == pytest.approx(200, abs=5)


@pytest.mark.parametrize(("lines", "probability"), [(FOUR_WAY, 0.3), (THREE_WAY, 0.9), (FORK, 0.9)])
def test_separate_overpasses_keeps_other_junctions(lines, probability):
    graph = build_crossing(lines, probability)
    assert np.array_equal(separate_overpasses(graph, 0.5, 12).segments, graph.segments)
