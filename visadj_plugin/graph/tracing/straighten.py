"""Correction of skeletonization artifacts: aliasing, displaced junctions and endpoints short of the border."""

import numpy as np

from visadj_plugin.graph.chains import Chains, find_chains
from visadj_plugin.graph.core import Graph

SMOOTHING_PASS_COUNT = 8  # Passes of a [1, 2, 1] filter, which approximate a Gaussian with sigma 2 px.


def straighten_skeleton(graph: Graph, radius: np.ndarray, size: tuple[int, ...]) -> Graph:
    """Smooth a skeleton in an image of `size` (width, height). `radius` [N] is the road's half-width at each node.

    A skeleton is distorted within about one road width of a junction or an endpoint. Those sections are trimmed,
    and each chain is extrapolated linearly from the trim position.
    """
    chains = find_chains(graph)
    chain_indices, ends, degrees = chains.of_vertex, chains.ends, graph.degrees
    first, last = chains.offsets[:-1], chains.offsets[1:] - 1
    points = _smooth_chains(graph.nodes[chains.nodes], chains)
    arc_length = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(points, axis=0).T) + 1e-9)])
    length = (arc_length[last] - arc_length[first])[:, None]
    mean_radius = (np.bincount(chain_indices, radius[chains.nodes]) / np.bincount(chain_indices))[:, None]

    # The following arrays have one entry per chain end.
    distorted_length = np.where(degrees[ends] == 1, 2.5 * mean_radius, 1.25 * radius[ends] + 1)
    trim_length = np.where(degrees[ends] == 2, 0, np.minimum(distorted_length, length / 3))
    fit_length = np.minimum(2 * distorted_length + 6, length - trim_length.sum(axis=1, keepdims=True))
    inward = np.array([1, -1])
    trim_positions = arc_length[np.column_stack([first, last])] + inward * trim_length
    anchors, inner_points = (
        np.stack([np.interp(positions, arc_length, axis) for axis in points.T], axis=-1).reshape(-1, 2)
        for positions in (trim_positions, trim_positions + inward * fit_length)
    )
    directions = (anchors - inner_points) / np.maximum(np.hypot(*(anchors - inner_points).T), 1e-9)[:, None]
    weights = np.minimum(fit_length / (2 * distorted_length + 6), 1).ravel() ** 2

    nodes = graph.nodes.copy()
    nodes[chains.nodes] = points
    end_nodes = ends.ravel()
    is_junction, is_endpoint = degrees[end_nodes] > 2, degrees[end_nodes] == 1
    junctions, endpoints = end_nodes[is_junction], end_nodes[is_endpoint]
    _relocate_junctions(nodes, junctions, anchors[is_junction], directions[is_junction], weights[is_junction], radius)
    tangents, end_radius = (anchors[is_endpoint], directions[is_endpoint]), mean_radius.repeat(2)[is_endpoint]
    nodes[endpoints] = _extend_endpoints(nodes[endpoints], *tangents, end_radius, size)

    keep_mask = (arc_length >= trim_positions[chain_indices, 0]) & (arc_length <= trim_positions[chain_indices, 1])
    keep_mask[first] = keep_mask[last] = True
    kept_nodes, starts = chains.nodes[keep_mask], np.flatnonzero(np.diff(chain_indices[keep_mask]) == 0)
    return Graph(np.clip(nodes, 0, size), np.column_stack([kept_nodes[starts], kept_nodes[starts + 1]]))


def _smooth_chains(points: np.ndarray, chains: Chains) -> np.ndarray:
    end_indices = np.concatenate([chains.offsets[:-1], chains.offsets[1:] - 1])
    end_points = points[end_indices]
    for _ in range(SMOOTHING_PASS_COUNT):
        points[1:-1] = (points[:-2] + 2 * points[1:-1] + points[2:]) / 4
        points[end_indices] = end_points
    return points


def _relocate_junctions(
    nodes: np.ndarray,
    junction_indices: np.ndarray,
    anchors: np.ndarray,
    directions: np.ndarray,
    weights: np.ndarray,
    radius: np.ndarray,
) -> None:
    """Move each junction to the least-squares intersection of its incident chains, by at most one road width."""
    junctions, junction_indices = np.unique(junction_indices, return_inverse=True)
    projectors = weights[:, None, None] * (np.eye(2) - directions[:, :, None] * directions[:, None, :])
    # The diagonal term regularizes junctions whose incident chains are parallel or short.
    matrix, right_side = np.tile(0.05 * np.eye(2), (len(junctions), 1, 1)), np.zeros((len(junctions), 2, 1))
    np.add.at(matrix, junction_indices, projectors)
    np.add.at(right_side, junction_indices, projectors @ (anchors - nodes[junctions][junction_indices])[..., None])
    shifts = np.linalg.solve(matrix, right_side)[..., 0]
    nodes[junctions] += shifts / np.maximum(np.hypot(*shifts.T) / (2 * radius[junctions]), 1)[:, None]


def _extend_endpoints(
    endpoints: np.ndarray, anchors: np.ndarray, directions: np.ndarray, radius: np.ndarray, size: tuple[int, ...]
) -> np.ndarray:
    """Project each endpoint onto its chain's tangent, and extend it to the image border if the road touches it."""
    with np.errstate(divide="ignore", invalid="ignore"):
        axis_distances = (np.where(directions > 0, size, 0) - anchors) / directions
    border_distance = np.where(directions == 0, np.inf, axis_distances).min(axis=1)
    endpoint_distance = ((endpoints - anchors) * directions).sum(axis=1)
    touches_border = np.minimum(endpoints, size - endpoints).min(axis=1) <= radius + 1.5
    exits_image = touches_border & (border_distance <= endpoint_distance + 3 * radius + 3)
    extended = anchors + directions * np.where(exits_image, border_distance, endpoint_distance)[:, None]
    # An endpoint farther than `radius` from the tangent is on a real curve, and is not moved.
    is_curved = ~exits_image & (np.hypot(*(extended - endpoints).T) > radius)
    return np.where(is_curved[:, None], endpoints, extended)
