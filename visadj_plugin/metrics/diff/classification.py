"""Classification of the segments of two aligned networks as matched or unmatched."""

from typing import NamedTuple

import numpy as np

from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.simplify import label_components
from visadj_plugin.metrics.diff.neighbors import Neighbors
from visadj_plugin.metrics.diff.segments import Segments

MATCHED, UNMATCHED, OUTSIDE = range(3)
_MIN_ROAD_SEPARATION_M = 3.0  # Two parallel lines that are closer than this are one road.
_MAX_CARRIAGEWAY_RATIO = 4.0  # Between the distances of two carriageways from their center line.
_MIN_DIFFERENCE_M = 10.0
_MIN_MATCH_M, _MIN_SHARED_MATCH_M = 8.0, 60.0


class Runs(NamedTuple):
    """Maximal sequences of segments that have one road and one state.

    Attributes:
        of_segment: The run index of each segment [S].
        states: The state of each run [R].
        intervals: The start and end position of each run [R, 2].
        ends: Identifiers of the two ends of each run [R, 2], which are equal where runs are adjacent.
    """

    of_segment: np.ndarray
    states: np.ndarray
    intervals: np.ndarray
    ends: np.ndarray

    def count_incident_runs(self, state: int) -> np.ndarray:
        """Return, for each run end [R, 2], the number of runs with `state` that end at the same point."""
        return np.bincount(self.ends[self.states == state].ravel(), minlength=self.ends.size)[self.ends]


def find_runs(segments: Segments, states: np.ndarray) -> Runs:
    """Group consecutive segments by their `states` [S]."""
    starts_road = np.diff(segments.roads, prepend=-1) != 0
    starts_run = starts_road | (np.diff(states, prepend=-1) != 0)
    first, last = np.flatnonzero(starts_run), np.flatnonzero(np.roll(starts_run, -1))
    is_road_end = np.column_stack([starts_road[first], np.roll(starts_road, -1)[last]])
    interior_ends = -1 - np.column_stack([first, last + 1])
    ends = np.where(is_road_end, segments.chains.ends[segments.roads[first]], interior_ends)
    intervals = np.column_stack([segments.intervals[first, 0], segments.intervals[last, 1]])
    return Runs(np.cumsum(starts_run) - 1, states[first], intervals, np.unique(ends, return_inverse=True)[1])


def match_segments(
    segments: Segments, neighbors: Neighbors, other: Segments, other_neighbors: Neighbors
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return three masks [S]: has a counterpart in `other`, shares it with another road, and is redundant.

    A segment is redundant if its counterpart is explained by a clearly closer line, unless the counterpart lies
    between the two, as the center line of a divided road does.
    """
    sides, matches, distances = neighbors.select_nearest()
    has_match = matches >= 0
    is_shared, is_redundant = np.zeros((2, len(matches)), bool)
    _, competitors, competitor_distances = other_neighbors.select_nearest()
    is_shared[has_match] = segments.roads[competitors[matches[has_match]]] != segments.roads[has_match]
    is_redundant[has_match] = distances[has_match] > competitor_distances[matches[has_match]] + _MIN_ROAD_SEPARATION_M

    indices = np.flatnonzero(is_redundant)
    matches, distances = matches[indices], distances[indices]
    products = np.diff(segments.points[indices], axis=1) * np.diff(other.points[matches], axis=1)
    sides_from_match = sides[indices] ^ (products.sum(axis=(1, 2)) > 0)
    is_nearest_on_side = distances <= other_neighbors.distances[matches, sides_from_match] + _MIN_ROAD_SEPARATION_M
    is_symmetric = distances <= _MAX_CARRIAGEWAY_RATIO * competitor_distances[matches]
    is_redundant[indices] = ~(is_nearest_on_side & is_symmetric)
    return has_match, is_shared, is_redundant


def smooth_states(segments: Segments, states: np.ndarray, is_shared: np.ndarray) -> np.ndarray:
    """Return `states` [S] without short differences, and with each remaining one extended to its junction."""
    runs = find_runs(segments, states)
    lengths, is_unmatched = np.diff(runs.intervals)[:, 0], runs.states == UNMATCHED
    run_graph = Graph(np.zeros((runs.ends.max(initial=-1) + 1, 2)), runs.ends[is_unmatched])
    components = label_components(run_graph)[runs.ends[:, 0]]
    is_noise = is_unmatched & (np.bincount(components, lengths * is_unmatched)[components] < _MIN_DIFFERENCE_M)
    states = np.where(is_noise[runs.of_segment], MATCHED, states)

    # Where a side street meets a road at an acute angle, its last part matches that road too.
    runs = find_runs(segments, states)
    roads = segments.roads[np.searchsorted(runs.of_segment, np.arange(len(runs.states)))]
    unmatched_roads = np.pad(np.where(runs.states == UNMATCHED, roads, -1), 1, constant_values=-1)
    adjoins_difference = (unmatched_roads[:-2] == roads) | (unmatched_roads[2:] == roads)
    is_mostly_shared = 2 * np.bincount(runs.of_segment, is_shared) >= np.bincount(runs.of_segment)
    is_short = np.diff(runs.intervals)[:, 0] < np.where(is_mostly_shared, _MIN_SHARED_MATCH_M, _MIN_MATCH_M)
    is_spurious = (runs.states == MATCHED) & adjoins_difference & is_short
    return np.where(is_spurious[runs.of_segment], UNMATCHED, states)
