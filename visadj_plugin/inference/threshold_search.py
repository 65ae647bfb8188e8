"""Threshold search on validation data, shared by roads, drawings and the SAM-Road++ patch."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product

GridPoint = dict[str, float]


def tune_thresholds(
    grid: Mapping[str, Sequence[float]],
    objective: Callable[[GridPoint], float],
    min_gain: float = 0.0,
    *,
    start: Mapping[str, float] | None = None,
) -> GridPoint:
    """Return the grid point that maximizes `objective`. A gain of at most `min_gain` counts as a tie.

    Args:
        grid: The values of each threshold.
        objective: The score of a point, given as {name: value}. It is called at most once per point.
        min_gain: The noise level of `objective`.
        start: If None, every point is evaluated, and a tie goes to the values listed first. Otherwise the
            search is a coordinate ascent from this point, and a tie keeps the current value.
    """
    names = list(grid)
    evaluate = cache(lambda *values: objective(dict(zip(names, values, strict=True))))
    if start is not None:
        initial_point = {name: start[name] for name in names}
        return _run_coordinate_ascent(grid, lambda point: evaluate(*point.values()), min_gain, initial_point)
    points = list(product(*grid.values()))
    min_score = max(evaluate(*values) for values in points) - min_gain
    return dict(zip(names, next(values for values in points if evaluate(*values) >= min_score), strict=True))


def _run_coordinate_ascent(
    grid: Mapping[str, Sequence[float]], objective: Callable[[GridPoint], float], min_gain: float, point: GridPoint
) -> GridPoint:
    """Step each threshold down, or else up, until `objective` decreases. Repeat until no threshold changes."""
    previous_point = None
    while point != previous_point:
        previous_point = point
        for name, values in grid.items():
            current = point[name]
            lower_values = sorted((value for value in values if value < current), reverse=True)
            higher_values = sorted(value for value in values if value > current)
            for direction in (lower_values, higher_values):
                for value in direction:
                    gain = objective(point | {name: value}) - objective(point)
                    if gain > min_gain:
                        point = point | {name: value}
                    elif gain < -min_gain:
                        break
                if point[name] != current:
                    break
    return point
