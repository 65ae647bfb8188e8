"""The compiled kernels, compared with SciPy."""

import numpy as np
import pytest
from scipy.sparse import csgraph, csr_array

from visadj_plugin.metrics.kernels.matching import count_matches
from visadj_plugin.metrics.kernels.routes import EdgePositions, build_routing_graph, compute_path_lengths


@pytest.mark.parametrize("seed", range(20))
def test_compute_path_lengths_equals_scipy_dijkstra(seed):
    rng = np.random.default_rng(seed)
    junction_count, road_count = 40, 70
    ends = rng.integers(junction_count, size=(road_count, 2))
    forward, backward = rng.uniform(1, 9, (2, road_count))
    fractions = rng.uniform(0.1, 0.9, road_count)
    position_nodes = junction_count + np.arange(road_count)
    costs = np.full((junction_count + road_count,) * 2, np.inf)
    np.minimum.at(costs, (ends[:, 0], position_nodes), forward * fractions)
    np.minimum.at(costs, (position_nodes, ends[:, 1]), forward * (1 - fractions))
    np.minimum.at(costs, (ends[:, 1], position_nodes), backward * (1 - fractions))
    np.minimum.at(costs, (position_nodes, ends[:, 0]), backward * fractions)
    positions = EdgePositions(np.arange(road_count), forward * fractions, backward * fractions)
    actual = compute_path_lengths(build_routing_graph(ends, forward, backward), positions, np.arange(road_count))
    assert actual == pytest.approx(csgraph.dijkstra(costs)[junction_count:, junction_count:])


@pytest.mark.parametrize("seed", range(20))
def test_count_matches_equals_scipy_maximum_matching(seed):
    rng = np.random.default_rng(seed)

    def generate_samples(count):
        angle = rng.uniform(0, 7, count)
        return np.column_stack([rng.uniform(-30, 30, (count, 2)), np.cos(angle), np.sin(angle), np.ones(count)])

    a, b = generate_samples(150), generate_samples(130)
    is_compatible = (np.linalg.norm(a[:, None, :2] - b[:, :2], axis=2) < 8) & (1 - abs(a[:, 2:4] @ b[:, 2:4].T) < 0.3)
    assert count_matches(a, b, 8.0, 0.3) == (csgraph.maximum_bipartite_matching(csr_array(is_compatible)) >= 0).sum()
