import networkx as nx
import numpy as np
import pytest

from visadj_plugin import Graph, InputError, score_adjacency

NODES = np.array([(0, 0), (100, 0), (200, 0), (300, 0), (400, 0)], float)
PATH_GRAPH = Graph(NODES, [(0, 1), (1, 2), (2, 3), (3, 4)])


def test_score_adjacency_of_permuted_and_shifted_graph_is_one():
    predicted = Graph(NODES[::-1] + 5, [(1, 0), (2, 1), (2, 3), (4, 3), (3, 4)])
    scores = score_adjacency([PATH_GRAPH], [predicted])
    assert (scores.gir, scores.ged, scores.topo_f1, scores.node_f1, scores.edge_f1) == (1, 0, 1, 1, 1)


def test_score_adjacency_with_one_missing_edge_matches_manual_counts():
    scores = score_adjacency([PATH_GRAPH], [Graph(NODES, PATH_GRAPH.edges[:3])])
    assert (scores.gir, scores.ged, scores.ged_bounds, scores.node_f1) == (0, 1, 0, 1)
    assert scores.edge_f1 == pytest.approx(6 / 7)
    # Within two hops of each node, the path has 2, 3, 4, 3 and 2 edges, and the proposal 2, 3, 3, 2 and 0.
    assert (scores.topo_precision, scores.topo_recall) == pytest.approx((1, 10 / 14))


def test_score_adjacency_counts_edges_of_unmatched_node_only_in_strict_f1():
    scores = score_adjacency([PATH_GRAPH], [Graph(NODES[:4], PATH_GRAPH.edges[:3])])
    assert (scores.edge_f1, scores.strict_edge_f1, scores.node_f1) == pytest.approx((1, 6 / 7, 8 / 9))
    assert (scores.gir, scores.ged) == (0, 2)


def test_score_adjacency_beyond_radius_keeps_only_isomorphism_scores():
    scores = score_adjacency([PATH_GRAPH], [Graph(NODES + 9, PATH_GRAPH.edges)])
    assert (scores.gir, scores.ged, scores.node_f1, scores.edge_f1, scores.topo_f1) == (1, 0, 0, 0, 0)


def test_score_adjacency_with_equal_degree_sequences_detects_non_isomorphism():
    nodes = 50 * np.arange(12.0).reshape(6, 2)
    ring, triangles = list(nx.cycle_graph(6).edges), [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (5, 3)]
    scores = score_adjacency([Graph(nodes, ring)], [Graph(nodes, triangles)], seconds=60)
    assert (scores.gir, scores.ged, scores.ged_bounds) == (0, 4, 0)
    assert score_adjacency([Graph(nodes, ring)], [Graph(nodes, triangles)], seconds=0).ged_bounds == 1


def test_score_adjacency_of_empty_proposal_is_one_only_for_empty_truth():
    assert score_adjacency([Graph()], [Graph()]).edge_f1 == 1
    scores = score_adjacency([PATH_GRAPH], [Graph()])
    assert (scores.gir, scores.ged, scores.ged_bounds, scores.edge_f1, scores.topo_precision) == (0, 9, 0, 0, 0)
    with pytest.raises(InputError, match="truths has 1 graphs and proposals has 0"):
        score_adjacency([PATH_GRAPH], [])


@pytest.mark.parametrize("seed", range(20))
def test_edit_distance_equals_networkx_and_timeout_gives_upper_bound(seed):
    rng = np.random.default_rng(seed)
    pair = [nx.gnp_random_graph(int(rng.integers(1, 6)), 0.5, seed=2 * seed + k) for k in (0, 1)]
    graphs = [[Graph(NODES[: len(graph)], list(graph.edges))] for graph in pair]
    exact, bounded = score_adjacency(*graphs, seconds=60), score_adjacency(*graphs, seconds=0)
    assert (exact.ged, exact.ged_bounds) == (nx.graph_edit_distance(*pair), 0)
    assert exact.gir == nx.is_isomorphic(*pair)
    assert bounded.ged >= exact.ged if bounded.ged_bounds else bounded.ged == exact.ged
