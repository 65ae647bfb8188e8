"""Directions of roads, measured over several metres so that pixel staircase artifacts do not affect them."""

import numpy as np

from visadj_plugin.graph.lines import Lines, interpolate_points
from visadj_plugin.jit import compile_kernel

MAX_COSINE_DISTANCE = 0.3  # 1 - cos of slightly more than 45 degrees, a frequent angle on a pixel grid.
_HALF_LENGTH_M = 5.0


@compile_kernel
def compute_headings(lines: Lines, roads: np.ndarray, along: np.ndarray) -> np.ndarray:
    """Return unit chord directions [N, 2] at the positions `along` [N] of `roads` [N]. A zero chord gives NaN."""
    chords = interpolate_points(lines, roads, along + _HALF_LENGTH_M)
    chords -= interpolate_points(lines, roads, along - _HALF_LENGTH_M)
    for i in range(len(chords)):
        length = np.sqrt(chords[i, 0] ** 2 + chords[i, 1] ** 2)
        for axis in range(2):
            chords[i, axis] = chords[i, axis] / length if length > 1e-6 else np.nan
    return chords


def compute_cosine_distances(
    lines: Lines,
    roads: np.ndarray,
    along: np.ndarray,
    other_lines: Lines,
    other_roads: np.ndarray,
    other_along: np.ndarray,
) -> np.ndarray:
    """Return 1 - |cos| [N] between the headings of pairs of positions. An undefined heading gives 0."""
    products = compute_headings(lines, roads, along) * compute_headings(other_lines, other_roads, other_along)
    return np.nan_to_num(1 - np.abs(products.sum(axis=1)))
