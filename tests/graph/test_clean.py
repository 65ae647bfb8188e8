import numpy as np
import pytest

from tests.common import DEGENERATE, compute_component_lengths
from visadj_plugin.graph.clean import (
    build_greedy_spanner,
    cut_high_cost_segments,
    prune_low_confidence_dangles,
    prune_low_confidence_links,
)
from visadj_plugin.graph.core import Graph


def build_block(length, confidence):
    return Graph([(0, 0), (length, 0), (length, 10), (0, 10)], [(0, 1), (1, 2), (2, 3), (3, 0)], [1, 1, 1, confidence])


def build_path(*confidence):
    count = len(confidence)
    return Graph([(10 * i, 0) for i in range(count + 1)], [(i, i + 1) for i in range(count)], confidence)


@pytest.mark.parametrize("name", DEGENERATE)
def test_cleaning_keeps_all_edges_of_full_confidence(name):
    graph = DEGENERATE[name].drop_duplicate_edges()
    cleaned = prune_low_confidence_dangles(cut_high_cost_segments(prune_low_confidence_links(graph, 60), 0), 0.9)
    assert cleaned.lengths.sum() == pytest.approx(graph.lengths.sum())


@pytest.mark.parametrize(("length", "confidence", "edges"), [(50, 0.2, 3), (60, 0.2, 4), (50, 0.5, 4)])
def test_prune_low_confidence_links_keeps_edge_only_if_detour_is_long(length, confidence, edges):
    assert len(prune_low_confidence_links(build_block(length, confidence), 30).edges) == edges


def test_cut_high_cost_segments_drops_lowest_confidence_edge_of_long_chain():
    assert len(cut_high_cost_segments(build_path(1, 0.1, 1), 30).edges) == 3
    assert cut_high_cost_segments(build_path(1, 0.2, 0.1, 0.2, 1), 30).confidence.tolist() == [1, 0.2, 0.2, 1]


def test_prune_dangles_drops_low_confidence_ends_and_keeps_inner_edges():
    assert prune_low_confidence_dangles(build_path(0.1, 0.4, 0.9, 0.1, 0.9, 0.3), 0.5).confidence.tolist() == [
        0.9,
        0.1,
        0.9,
    ]


@pytest.mark.parametrize("seed", range(5))
def test_greedy_spanner_preserves_connected_components(seed):
    rng = np.random.default_rng(seed)
    graph = Graph(rng.uniform(0, 100, (40, 2)), rng.integers(40, size=(60, 2)), rng.random(60)).drop_duplicate_edges()
    cleaned = build_greedy_spanner(graph, 1.5, 20)
    assert len(cleaned.edges) < len(graph.edges)
    assert len(compute_component_lengths(cleaned)) == len(compute_component_lengths(graph))


def test_greedy_spanner_with_shortest_first_keeps_both_carriageways():
    nodes = [(0, 0), (20, 0), (1, 12), (19, 12)]
    graph = Graph(nodes, [(0, 1), (2, 3), (0, 2), (1, 3)], [0.9, 0.9, 0.2, 0.1])
    assert sorted(build_greedy_spanner(graph, 1.5, 20, shortest_first=True).confidence)[-2:] == [0.9, 0.9]
