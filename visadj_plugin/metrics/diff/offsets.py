"""Robust estimation of the local translation between imagery and map."""

import numpy as np

from visadj_plugin.metrics.diff.neighbors import find_parallel_neighbors
from visadj_plugin.metrics.diff.segments import compute_directions

_CELL_SIZE_M = 1000.0
_SAMPLE_STRIDE = 4
_ITERATION_COUNT = 5
_RESIDUAL_SCALE_M = 1.5
_LOCAL_PRIOR_WEIGHT, _GLOBAL_PRIOR_WEIGHT = 5.0, 0.01  # In samples.
_DIVIDED_ROAD_WEIGHT = 0.02
_MIN_CARRIAGEWAY_DISTANCE_M = 0.75


def estimate_offsets(segments: np.ndarray, reference_segments: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the translation [N, 2] that moves each of `segments` [N, 2, 2] onto the reference.

    It is constant in each grid cell. A cell with few matches takes the translation of the whole network.
    """
    cells = np.unique(np.floor(segments[:, 0] / _CELL_SIZE_M) @ [2**26, 1], return_inverse=True)[1]
    samples, normals, distances, weights = _measure_displacements(segments, reference_segments, tolerance)
    groups, prior = np.zeros(len(samples), np.int64), np.zeros((1, 2))
    global_offset = _fit_translations(groups, normals, distances, weights, prior, _GLOBAL_PRIOR_WEIGHT)
    priors = np.repeat(global_offset, cells.max(initial=0) + 1, axis=0)
    return _fit_translations(cells[samples], normals, distances, weights, priors, _LOCAL_PRIOR_WEIGHT)[cells]


def _measure_displacements(segments: np.ndarray, references: np.ndarray, tolerance: float) -> tuple[np.ndarray, ...]:
    """Return sampled segment indices, their left normals, the signed distances to the reference, and weights."""
    samples = np.arange(0, len(segments), _SAMPLE_STRIDE)
    forward = find_parallel_neighbors(segments[samples], references, tolerance)
    sides, matches, distances = forward.select_nearest()
    is_matched = matches >= 0
    samples, matches, forward_distances = samples[is_matched], matches[is_matched], forward.distances[is_matched]
    signed_distances = np.where(sides == 0, distances, -distances)[is_matched]
    backward_distances = find_parallel_neighbors(references[matches], segments, tolerance).distances
    directions = compute_directions(segments[samples])
    orientations = np.sign((directions * compute_directions(references[matches])).sum(axis=1))

    # A line with a neighbor on both sides may be the center line of a divided road. It must not be pulled onto
    # one carriageway, so it is centered between the two, with a low weight because that is only a hypothesis.
    weights = np.ones(len(samples))
    for side_distances, signs in ((backward_distances, -orientations), (forward_distances, np.ones(len(samples)))):
        has_both_sides = np.isfinite(side_distances).all(axis=1)
        left, right = side_distances[has_both_sides].T
        signed_distances[has_both_sides] = signs[has_both_sides] * (left - right) / 2
        weights[has_both_sides] = _DIVIDED_ROAD_WEIGHT * (np.minimum(left, right) >= _MIN_CARRIAGEWAY_DISTANCE_M)
    return samples, directions[:, ::-1] * (-1, 1), signed_distances, weights


def _fit_translations(
    groups: np.ndarray,
    normals: np.ndarray,
    distances: np.ndarray,
    weights: np.ndarray,
    priors: np.ndarray,
    prior_weight: float,
) -> np.ndarray:
    """Solve normal . translation = distance in each group by reweighted least squares with a Cauchy loss."""
    translations = priors
    for _ in range(_ITERATION_COUNT):
        residuals = distances - (normals * translations[groups]).sum(axis=1)
        x, y = normals.T * weights / (1 + (residuals / _RESIDUAL_SCALE_M) ** 2)
        terms = (*(x * normals.T), *(y * normals.T), x * distances, y * distances)
        sums = np.column_stack([np.bincount(groups, term, len(priors)) for term in terms])
        matrices = sums[:, :4].reshape(-1, 2, 2) + prior_weight * np.eye(2)
        translations = np.linalg.solve(matrices, (sums[:, 4:] + prior_weight * priors)[..., None])[..., 0]
    return translations
