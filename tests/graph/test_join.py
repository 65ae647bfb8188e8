import numpy as np
import pytest

from tests.common import DEGENERATE
from tests.metrics.towns import generate_degenerate_graph
from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.join import join_touching_lines
from visadj_plugin.graph.simplify import densify_graph

ROAD = [(0, 0), (100, 0)]


@pytest.mark.parametrize(
    ("lines", "expected_degrees"),
    [
        ([ROAD, [(50, 0), (50, 40)]], [1, 1, 1, 3]),
        ([ROAD, [(50, 0.9), (50, 40)]], [1, 1, 1, 3]),
        ([ROAD, [(50, -0.9), (50, 40)]], [1, 1, 1, 3]),
        ([ROAD, [(50, 1.1), (50, 40)]], [1, 1, 1, 1]),
        ([ROAD, [(70, 0), (70, 40)], [(20, 0), (20, 40)]], [1, 1, 1, 1, 3, 3]),
        ([ROAD, [(100.5, 0), (200, 0)]], [1, 1]),
        ([ROAD, [(50, -40), (50, 0), (50, 40)]], [1, 1, 1, 1]),
        ([ROAD, [(30, 40), (50, 0), (70, 40)]], [1, 1, 1, 1, 4]),
        ([[*ROAD, (100, 40), (50, 40), (50, 0.5)]], [1, 3]),
    ],
)
@pytest.mark.parametrize("spacing", [1000, 7.9])  # neither gives ROAD a vertex at x = 50
def test_join_touching_lines_creates_junctions_only_within_tolerance(lines, expected_degrees, spacing):
    actual_degrees = join_touching_lines(densify_graph(build_graph_from_lines(lines), spacing), 1.0).degrees
    assert sorted(actual_degrees[actual_degrees != 2]) == expected_degrees


@pytest.mark.parametrize("name", DEGENERATE)
def test_join_touching_lines_leaves_noded_graph_unchanged(name):
    for graph in (
        DEGENERATE[name].merge_coincident_nodes(),
        densify_graph(DEGENERATE[name].merge_coincident_nodes(), 0.7).merge_coincident_nodes(),
    ):
        assert np.array_equal(join_touching_lines(graph, 1.0).segments, graph.segments)


@pytest.mark.parametrize("seed", range(20))
def test_join_touching_lines_does_not_increase_total_length(seed):
    graph = generate_degenerate_graph(seed).merge_coincident_nodes()
    assert 0 < join_touching_lines(graph, 0.1).lengths.sum() <= graph.lengths.sum() + 1e-6
