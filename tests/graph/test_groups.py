import numpy as np
import pytest

from visadj_plugin.graph.groups import argmin_by_group


@pytest.mark.parametrize("row_count", [0, 1, 7, 300])
@pytest.mark.parametrize("cost_count", [0, 1, 3])
def test_argmin_by_group_is_the_first_row_of_each_group_in_lexicographic_order(row_count, cost_count):
    generator = np.random.default_rng(row_count + cost_count)
    groups = generator.integers(0, 40, row_count)
    costs = generator.choice([-np.inf, 0.0, 1.0, np.inf, np.nan], (cost_count, row_count))
    order = np.lexsort((*costs[::-1], groups))
    expected = order[np.unique(groups[order], return_index=True)[1]]
    np.testing.assert_array_equal(argmin_by_group(groups, *costs), expected)


def test_argmin_by_group_compares_large_integers_exactly():
    costs = np.array([2**60 + 1, 2**60, 2**60])
    assert argmin_by_group(np.zeros(3, int), costs).tolist() == [1]
