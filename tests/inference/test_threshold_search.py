import pytest

from visadj_plugin.inference.threshold_search import tune_thresholds

GRID = {"a": (3, 1, 2, 4, 5), "b": (0, 10, 20)}


@pytest.mark.parametrize("start", [None, {"a": 3, "b": 0}])
def test_tune_thresholds_finds_maximum_with_one_evaluation_per_point(start):
    evaluated = []

    def compute_objective(point):
        evaluated.append(tuple(point.values()))
        return -abs(point["a"] - 5) - abs(point["b"] - 10)

    assert tune_thresholds(GRID, compute_objective, start=start) == {"a": 5, "b": 10}
    assert len(evaluated) == len(set(evaluated))


@pytest.mark.parametrize("start", [None, {"a": 3, "b": 0}])
def test_tune_thresholds_ignores_gain_below_min_gain(start):
    assert tune_thresholds(GRID, lambda point: point["a"] / 100, 0.05, start=start) == {"a": 3, "b": 0}
