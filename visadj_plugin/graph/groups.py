"""Vectorized operations on arrays whose rows are labeled with a group index."""

import numpy as np


def argmin_by_group(groups: np.ndarray, *costs: np.ndarray) -> np.ndarray:
    """Return the index of each group's minimum, in ascending group order.

    Later `costs` break ties of earlier ones, and the lowest index breaks the remaining ties. NaN is the highest cost.
    """
    # Sorting by the costs too takes several times as long.
    indices = np.argsort(groups, kind="stable")
    for cost in costs:
        starts, values = _find_group_starts(groups[indices]), cost[indices]
        minima = np.repeat(np.fmin.reduceat(values, starts), np.diff(starts, append=len(values)))
        indices = indices[(values == minima) | np.isnan(minima)]
    return indices[_find_group_starts(groups[indices])]


def _find_group_starts(sorted_groups: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(sorted_groups, prepend=-1))


def average_by_group(groups: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean [G, ...] of `values` [N, ...] in each group, ignoring NaN. An all-NaN group is NaN."""
    means = np.empty((groups.max(initial=-1) + 1, *values.shape[1:]))
    for column in np.ndindex(values.shape[1:]):
        column_values = values[:, *column]
        valid_weights = np.where(np.isnan(column_values), 0, weights)
        totals = np.bincount(groups, valid_weights * np.nan_to_num(column_values))
        with np.errstate(invalid="ignore"):
            means[:, *column] = totals / np.bincount(groups, valid_weights)
    return means


def expand_counts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's group and its rank in the group: counts 2, 3 give 0 0 1 1 1 and 0 1 0 1 2."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
