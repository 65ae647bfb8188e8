"""APLS and TOPO as means over all control points, or over a random sample of them on a large network."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from visadj_plugin.geo.projection import ProjectedPair
from visadj_plugin.metrics.general.control_points import SampledNetwork, ScaleFunction, match_points, prepare_network
from visadj_plugin.metrics.general.topo import compute_matched_fractions
from visadj_plugin.metrics.kernels.routes import EdgePositions, iter_paired_path_lengths
from visadj_plugin.metrics.result import Score, compute_harmonic_mean, make_directional_details

MAX_EXACT_POINT_COUNT, SAMPLE_SIZE = 5000, 500
_MAX_THREAD_COUNT = 8
_MIN_PATH_LENGTH_M = 10.0  # The error of a shorter path is relative to this length.

Estimate = tuple[float, float]  # A mean and its standard error.


def score_general(pair: ProjectedPair, with_topo: bool) -> Score:
    """Score the projected networks under the `general` protocol."""
    zero = 0.0 if with_topo else None
    has_roads = [bool(graph.lengths.any()) for graph in (pair.truth, pair.proposal)]
    if not any(has_roads):
        return Score(notes=("Neither network has a road, so the scores are undefined.",))
    if not all(has_roads):
        return Score(0.0, zero, zero, make_directional_details(0.0, 0.0))
    truth, proposal = (prepare_network(graph, pair.compute_scale) for graph in (pair.truth, pair.proposal))
    forward, recall = _score_direction(truth, proposal, pair.compute_scale, with_topo)
    backward, precision = _score_direction(proposal, truth, pair.compute_scale, with_topo)
    apls = _estimate_harmonic_mean(forward, backward)
    estimates = {"apls": apls}
    if with_topo:
        f1 = _estimate_harmonic_mean(precision, recall)
        estimates |= {"topo_precision": precision, "topo_recall": recall, "topo_f1": f1}
    is_sampled = max(len(truth.weights), len(proposal.weights)) > MAX_EXACT_POINT_COUNT
    details = make_directional_details(forward[0], backward[0])
    details |= {"truth_km": float(truth.weights.sum() / 1000), "proposal_km": float(proposal.weights.sum() / 1000)}
    errors = {name: error for name, (_, error) in estimates.items() if is_sampled}
    return Score(apls[0], precision[0] if with_topo else None, recall[0] if with_topo else None, details, errors)


def _score_direction(
    source: SampledNetwork, target: SampledNetwork, compute_scale: ScaleFunction, with_topo: bool
) -> tuple[Estimate, Estimate]:
    """Return APLS and the TOPO fraction, averaged over the control points of `source`."""
    matches = match_points(source, target, compute_scale)
    weights = source.weights
    is_sampled = len(weights) > MAX_EXACT_POINT_COUNT
    origins = np.arange(len(weights))
    if is_sampled:
        origins = np.random.default_rng(0).choice(origins, SAMPLE_SIZE, p=weights / weights.sum())

    def estimate_mean(values: np.ndarray) -> Estimate:
        if is_sampled:
            return round(float(values.mean()), 9), float(values.std(ddof=1) / math.sqrt(SAMPLE_SIZE))
        return round(float(values @ weights / weights.sum()), 9) if len(values) else 0.0, 0.0

    # The searches release the GIL, and dominate the time on a large network.
    thread_count = min(os.cpu_count() or 1, _MAX_THREAD_COUNT) if is_sampled else 1
    compute_similarity = partial(_compute_path_similarity, source, target, matches)
    with ThreadPoolExecutor(thread_count) as executor:
        similarities = list(executor.map(compute_similarity, np.array_split(origins, thread_count)))
    apls = estimate_mean(np.concatenate(similarities))
    if not with_topo:
        return apls, (0.0, 0.0)
    return apls, estimate_mean(compute_matched_fractions(source, target, matches, origins, compute_scale))


def _compute_path_similarity(
    source: SampledNetwork, target: SampledNetwork, matches: EdgePositions, origins: np.ndarray
) -> np.ndarray:
    """Return, for each origin, the length-weighted mean of 1 - |a - b| / a over the reachable control points."""
    is_matched = matches.road[origins] >= 0
    means = [np.empty(0)]
    for block_origins, source_lengths, target_lengths in iter_paired_path_lengths(
        source.routing_graph, source.points, target.routing_graph, matches, origins[is_matched]
    ):
        source_lengths[np.arange(len(block_origins)), block_origins] = np.inf
        with np.errstate(invalid="ignore"):  # No path in the source gives NaN, which fmax turns to 0.
            errors = np.abs(source_lengths - target_lengths) / np.maximum(source_lengths, _MIN_PATH_LENGTH_M)
        reachable_weights = np.einsum("ij,j", source_lengths < np.inf, source.weights)
        means.append(np.einsum("ij,j", np.fmax(1 - errors, 0), source.weights) / reachable_weights)
    values = np.zeros(len(origins))
    values[is_matched] = np.concatenate(means)
    return values


def _estimate_harmonic_mean(first: Estimate, second: Estimate) -> Estimate:
    (a, error_a), (b, error_b) = first, second
    error = 2 * math.hypot(b * b * error_a, a * a * error_b) / (a + b) ** 2 if a + b else 0.0
    return compute_harmonic_mean(a, b), error
