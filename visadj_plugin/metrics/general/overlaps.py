"""Merging of lines that coincide, although their vertices differ or were rounded differently."""

import numpy as np

from visadj_plugin.graph.chains import Chains, find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import find_edge_indices
from visadj_plugin.graph.groups import argmin_by_group
from visadj_plugin.graph.join import compute_turn_angles
from visadj_plugin.graph.lines import Lines, interpolate_points, make_lines
from visadj_plugin.graph.simplify import label_components
from visadj_plugin.metrics.kernels.headings import MAX_COSINE_DISTANCE, compute_cosine_distances

_TOLERANCE_M = 1.25  # Covers coordinates that were rounded to five decimals of a degree.
_MIN_OVERLAP_M = 25.0  # The two roads of a fork of more than 3 degrees diverge within this length.
_MIN_REVERSAL_ANGLE = np.radians(120)


def merge_overlapping_lines(graph: Graph) -> Graph:
    """Drop the parts of roads that coincide with a longer road, and move their junctions onto that road.

    `graph` is in metres and has no coincident nodes. If nothing overlaps, `graph` itself is returned.
    """
    chains = _find_forward_chains(graph)
    lines = make_lines(graph, chains)
    vertices, starts, _, along, _ = lines.find_near_segments(lines.points, _TOLERANCE_M)
    is_incident = (chains.nodes[starts[:, None] + np.arange(2)] == chains.nodes[vertices, None]).any(axis=1)
    is_contact = ~is_incident & (lines.road[vertices] != lines.road[starts])
    if not is_contact.any():
        return graph
    vertices, starts, along = vertices[is_contact], starts[is_contact], along[is_contact]
    is_touching = np.isin(lines.road, lines.road[np.concatenate([vertices, starts])])

    # Split each segment opposite the vertices of other roads, so that an overlap consists of whole segments.
    is_interior = np.minimum(along - lines.along[starts], lines.along[starts + 1] - along) > _TOLERANCE_M
    splits = np.unique(np.column_stack([starts, along.round(3)])[is_interior], axis=0)
    split_starts = splits[:, 0].astype(np.int64)
    points = np.concatenate([graph.nodes, interpolate_points(lines, lines.road[split_starts], splits[:, 1].copy())])
    nodes = np.insert(chains.nodes, split_starts + 1, np.arange(len(graph.nodes), len(points)))
    along = np.insert(lines.along, split_starts + 1, splits[:, 1])
    source_vertices = np.insert(np.arange(len(chains.nodes)), split_starts + 1, split_starts)
    roads = lines.road[source_vertices]
    lines = Lines(points[nodes], along, np.searchsorted(roads, np.arange(len(chains) + 1)), roads)
    segments = np.flatnonzero(roads[1:] == roads[:-1])

    covered, targets = _find_covered_segments(lines, segments[is_touching[source_vertices[segments]]])
    is_endpoint = np.pad(graph.degrees == 1, (0, len(splits)))[nodes]
    is_overlap = _find_overlap_runs(lines, covered, is_endpoint)
    if not is_overlap.any():
        return graph
    covered, targets = covered[is_overlap], targets[is_overlap]
    kept = np.setdiff1d(segments, covered)
    links = np.column_stack([nodes[covered[:, None] + np.arange(2)].ravel(), nodes[targets].ravel()])
    clusters = label_components(Graph(points, links))
    # A cluster takes the coordinates of its node on the longest road.
    representatives = argmin_by_group(clusters[nodes], -lines.lengths[roads])
    merged_points = np.zeros((clusters.max() + 1, 2))
    merged_points[clusters[nodes[representatives]]] = lines.points[representatives]
    source_edges = find_edge_indices(
        graph.edges, chains.nodes[source_vertices[kept, None] + np.arange(2)], len(graph.nodes)
    )
    edges = clusters[nodes[kept[:, None] + np.arange(2)]]
    is_reversed = graph.edges[source_edges, 0] != chains.nodes[source_vertices[kept]]
    edges[is_reversed] = edges[is_reversed, ::-1]  # Attributes such as `oneway` refer to the edge's direction.
    return graph.derive_graph(merged_points, edges, source_edges).drop_duplicate_edges()


def _find_forward_chains(graph: Graph) -> Chains:
    """Return chains that also end where a line reverses, as at the shared end point of two copies of a road."""
    chains = find_chains(graph)
    angles = compute_turn_angles(graph, chains)
    reversals = np.flatnonzero(np.isfinite(angles) & (angles > _MIN_REVERSAL_ANGLE))
    nodes = np.insert(chains.nodes, reversals, chains.nodes[reversals])
    offsets = np.union1d(chains.offsets, reversals)
    offsets += np.searchsorted(reversals, offsets, side="right")
    return Chains(nodes, offsets, np.empty(0, np.int64))


def _find_covered_segments(lines: Lines, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `segments` [K] that lie on a longer parallel road, and its vertices [K, 2] at their two ends."""
    ranks = np.argsort(np.argsort(-lines.lengths, kind="stable"))
    roads = np.repeat(lines.road[segments], 3)
    along = np.linspace(lines.along[segments], lines.along[segments + 1], 3, axis=1).ravel()
    points = interpolate_points(lines, roads, along)
    samples, starts, fractions, other_along, distances = lines.find_near_segments(points, _TOLERANCE_M)
    other_roads = lines.road[starts]
    is_midpoint = samples % 3 == 1
    is_beyond_end = (other_along <= 0) | (other_along >= lines.lengths[other_roads])
    is_valid = (ranks[other_roads] < ranks[roads[samples]]) & ~(is_midpoint & is_beyond_end)
    cosine_distances = compute_cosine_distances(lines, roads[samples], along[samples], lines, other_roads, other_along)
    candidates = np.flatnonzero(is_valid & (cosine_distances < MAX_COSINE_DISTANCE))
    nearest = candidates[argmin_by_group(samples[candidates], ranks[other_roads[candidates]], distances[candidates])]
    targets = np.full(len(points), -1)
    targets[samples[nearest]] = starts[nearest] + (fractions[nearest] > 0.5)
    segment_targets = targets.reshape(-1, 3)
    is_covered = (segment_targets >= 0).all(axis=1)
    return segments[is_covered], segment_targets[is_covered, ::2]


def _find_overlap_runs(lines: Lines, segments: np.ndarray, is_endpoint: np.ndarray) -> np.ndarray:
    """Return the mask of `segments` in consecutive runs that are long, span a whole road, or reach a dead end."""
    runs = np.cumsum(np.diff(segments, prepend=-2) > 1) - 1
    lengths = np.bincount(runs, lines.along[segments + 1] - lines.along[segments])
    is_whole_road = np.bincount(runs)[runs] == np.diff(lines.offsets)[lines.road[segments]] - 1
    has_endpoint = np.bincount(runs, is_endpoint[segments] | is_endpoint[segments + 1]) > 0
    return is_whole_road | ((lengths >= _MIN_OVERLAP_M) | has_endpoint)[runs]
