import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.common import DEGENERATE
from visadj_plugin.graph import statistics
from visadj_plugin.graph.pruning import HASH_COUNT, RULES, nearest_pairs, prune

parametrize_seeds = pytest.mark.parametrize("seed", range(6))


def generate_irregular_graph(seed):
    """Return a disconnected graph with coincident points, ties, self-loops, duplicate edges and isolated nodes."""
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 4, (rng.integers(2, 40), rng.integers(1, 5)))
    return points, rng.integers(0, len(points), (rng.integers(1, 2 * len(points)), 2))


def generate_knn_graph(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rng.integers(20, 60), rng.choice([2, 30])))
    return points, nearest_pairs(points), rng


def compute_lengths(points, pairs):
    return np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)


def convert_to_networkx(points, pairs):
    graph = nx.empty_graph(len(points))
    graph.add_weighted_edges_from(
        (a, b, d) for (a, b), d in zip(pairs, compute_lengths(points, pairs), strict=True) if a != b
    )
    return graph


def convert_to_edge_set(pairs):
    return set(map(frozenset, pairs.tolist()))


@parametrize_seeds
def test_nearest_pairs_connects_each_point_to_six_nearest(seed):
    points, pairs, _ = generate_knn_graph(seed)
    nearest = cdist(points, points).argsort(axis=1)[:, 1:7]
    assert convert_to_edge_set(pairs) == {frozenset((a, b)) for a, row in enumerate(nearest) for b in row}
    assert len(pairs) == len(convert_to_edge_set(pairs))


@pytest.mark.parametrize("point_count", [0, 1, 2, 7, 20])
def test_nearest_pairs_of_coincident_points_has_no_self_loops(point_count):
    pairs = nearest_pairs(np.zeros((point_count, 2)))
    assert (pairs[:, 0] < pairs[:, 1]).all()
    assert (np.bincount(pairs.ravel(), minlength=point_count) >= min(6, point_count - 1)).all()
    assert len(pairs) <= 6 * point_count


@parametrize_seeds
def test_prune_mst_returns_minimum_spanning_forest(seed):
    points, pairs = generate_irregular_graph(seed)
    kept, full_graph = pairs[prune(points, pairs, "mst")], convert_to_networkx(points, pairs)
    component_count = nx.number_connected_components(full_graph)
    assert nx.number_connected_components(convert_to_networkx(points, kept)) == component_count
    assert len(kept) == len(points) - component_count
    assert compute_lengths(points, kept).sum() == pytest.approx(nx.minimum_spanning_tree(full_graph).size("weight"))


@parametrize_seeds
def test_prune_mean_thresholds_at_mean_length(seed):
    points, pairs, _ = generate_knn_graph(seed)
    keep, edge_lengths = prune(points, pairs, "mean"), compute_lengths(points, pairs)
    assert edge_lengths[keep].max() <= edge_lengths.mean() < edge_lengths[~keep].min()


@parametrize_seeds
def test_prune_mean_keeps_all_edges_of_equal_length(seed):
    points = np.arange(30)[:, None] * np.random.default_rng(seed).random(2)
    assert prune(points, np.column_stack([np.arange(29), np.arange(1, 30)]), "mean").all()


@parametrize_seeds
def test_prune_lsp_drops_edges_without_isolating_nodes(seed):
    points, pairs, _ = generate_knn_graph(seed)
    kept = pairs[prune(points, pairs, "lsp")]
    assert len(kept) <= HASH_COUNT * len(points) and len(kept) < len(pairs)
    assert set(kept.ravel()) == set(range(len(points)))


@parametrize_seeds
def test_prune_lsp_keeps_same_edges_in_similar_neighborhoods(seed):
    points, pairs, rng = generate_knn_graph(seed)
    expected = prune(points, pairs, "lsp")
    shifted_points = points + 100 + rng.normal(0, 0.01, points.shape)
    actual = prune(
        np.concatenate([points, shifted_points]), np.concatenate([pairs, pairs + len(points)]), "lsp"
    ).reshape(2, -1)
    assert (actual[0] == expected).all()
    assert (actual[1] == expected).mean() > 0.9


def test_prune_lsp_is_not_biased_toward_long_edges():
    points = np.random.default_rng(0).random((2000, 2))
    pairs = nearest_pairs(points)
    edge_lengths = compute_lengths(points, pairs)
    assert edge_lengths[prune(points, pairs, "lsp")].mean() == pytest.approx(edge_lengths.mean(), rel=0.05)


@parametrize_seeds
@pytest.mark.parametrize("rule", RULES)
def test_prune_is_invariant_to_permutation_translation_and_scale(rule, seed):
    points, pairs, rng = generate_knn_graph(seed)
    permutation, order = rng.permutation(len(points)), rng.permutation(len(pairs))
    transformed_points = 3 * points[permutation.argsort()] + 1000
    other = prune(transformed_points, rng.permuted(permutation[pairs[order]], axis=1), rule)
    assert (other == prune(points, pairs, rule)[order]).all()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", DEGENERATE)
def test_prune_returns_nonempty_mask_for_degenerate_graphs(name, rule):
    graph = DEGENERATE[name]
    keep = prune(graph.nodes, graph.edges, rule)
    assert (keep.dtype, keep.shape) == (bool, (len(graph.edges),))
    assert keep.any() == (name != "empty")
    assert keep.all() or rule != "none"


def test_prune_mst_does_not_overflow_with_int32_indices():
    """The edge keys exceed 2**31."""
    points = np.random.default_rng(0).random((60_000, 2), np.float32)
    assert prune(points, nearest_pairs(points, 8).astype(np.int32), "mst").sum() == len(points) - 1


def test_prune_rejects_unknown_rule():
    with pytest.raises(ValueError, match="none, mean, lsp, mst"):
        prune(np.zeros((0, 2)), np.zeros((0, 2), int), "tree")


@parametrize_seeds
def test_statistics_match_networkx(seed, monkeypatch):
    monkeypatch.setattr(statistics, "_MAX_CHUNK_DISTANCE_COUNT", 100)
    points, pairs = generate_irregular_graph(seed)
    graph, nodes = convert_to_networkx(points, pairs), len(points)
    hops = [d for _, row in nx.all_pairs_shortest_path_length(graph) for d in row.values() if d]
    assert statistics.density(nodes, pairs) == pytest.approx(nx.density(graph))
    assert statistics.clustering(nodes, pairs) == pytest.approx(nx.average_clustering(graph))
    assert statistics.mean_path_length(nodes, pairs) == pytest.approx(np.mean(hops or [0]))


@pytest.mark.parametrize("nodes", [0, 1, 5])
def test_statistics_of_edgeless_graph_are_zero(nodes):
    for statistic in (statistics.density, statistics.clustering, statistics.mean_path_length):
        assert statistic(nodes, np.empty((0, 2), int)) == 0
