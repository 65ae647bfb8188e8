import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from visadj_plugin.graph.neighbors import find_close_pairs, find_k_nearest, find_nearest_points

pytestmark = [pytest.mark.parametrize("radius", [0.5, 17, np.inf]), pytest.mark.parametrize("count", [0, 1, 200])]


def generate_points(count, seed):
    return np.random.default_rng(seed).uniform(-40, 90, (count, 2))


def test_find_close_pairs_matches_distance_matrix(count, radius):
    points, other_points = generate_points(90, 0).round(), generate_points(count, 1).round()
    indices, other_indices, _ = find_close_pairs(points, other_points, radius)
    expected = np.argwhere(cdist(points, other_points) <= radius).tolist()
    assert sorted(np.column_stack([indices, other_indices]).tolist()) == expected


def test_find_nearest_points_matches_kd_tree(count, radius):
    points, other_points = generate_points(90, 0), generate_points(count, 1)
    expected_distances, expected_indices = cKDTree(other_points).query(points, distance_upper_bound=radius)
    indices, distances = find_nearest_points(points, other_points, radius)
    assert distances == pytest.approx(expected_distances)
    assert np.array_equal(indices, np.where(expected_indices == count, -1, expected_indices))


def test_find_k_nearest_matches_kd_tree(count, radius):
    points = generate_points(count, 0)
    expected = cKDTree(points).query(points, range(2, 10), distance_upper_bound=radius)[1]
    expected = np.where(expected == count, np.arange(count)[:, None], expected)
    assert np.array_equal(find_k_nearest(points, 8, radius), expected)
