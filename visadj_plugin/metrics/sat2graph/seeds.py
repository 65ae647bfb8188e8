"""Generation, pairing and suppression of TOPO's seeds."""

import math
from typing import NamedTuple

import numpy as np

from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.groups import argmin_by_group
from visadj_plugin.graph.lines import EdgeIndex, project_onto_segments
from visadj_plugin.jit import compile_kernel
from visadj_plugin.metrics.sat2graph.apls import follow_chain
from visadj_plugin.metrics.sat2graph.sphere import (
    METRES_PER_DEGREE,
    ORIGIN_LATITUDE,
    ORIGIN_LONGITUDE,
    compute_distance,
)
from visadj_plugin.metrics.sat2graph.walk import CsrGraph, compute_heading

MATCH_DISTANCE = 1e-4
_SEED_SPACING = 5e-4
_MAX_PAIRING_COSINE_DISTANCE = 0.04
_SUPPRESSION_SEARCH_RADIUS, _SUPPRESSION_DISTANCE = 3e-4, 2e-4
_MIN_UNSUPPRESSED_PRECISION = 0.9


class Seeds(NamedTuple):
    """Seed coordinates [N, 2], the two nodes of each seed's edge [N, 2], and the distances to them [N, 2]."""

    points: np.ndarray
    ends: np.ndarray
    end_distances: np.ndarray

    def select_rows(self, indices: np.ndarray) -> "Seeds":
        return Seeds(self.points[indices], self.ends[indices], self.end_distances[indices])


def generate_seeds(truth: CsrGraph, south: float, east: float) -> Seeds:
    """Return seeds along the chains of `truth`, except near the boundary of the region."""
    rows = _sample_chains(truth)
    seeds = Seeds(rows[:, :2], rows[:, 2:4].astype(np.int64), rows[:, 4:])
    padding = np.array([300, 500]) / METRES_PER_DEGREE
    low, high = np.array([south, ORIGIN_LONGITUDE]) - padding, np.array([ORIGIN_LATITUDE, east]) + padding
    return seeds.select_rows((np.minimum(seeds.points - low, high - seeds.points) > 0.07 * (high - low)).all(axis=1))


@compile_kernel
def _sample_chains(truth: CsrGraph) -> np.ndarray:
    points, offsets, neighbors = truth.points, truth.offsets, truth.neighbors
    is_interior = np.zeros(len(points), np.bool_)
    seeds = []
    for node in range(len(points)):
        for next_node in neighbors[offsets[node] : offsets[node + 1]]:
            if offsets[node + 1] - offsets[node] == 2 or is_interior[next_node]:
                continue
            chain = follow_chain(offsets, neighbors, node, next_node)
            is_interior[chain[1:-1]] = True
            along = np.zeros(len(chain))
            for k in range(1, len(chain)):
                slot = offsets[chain[k]]
                while neighbors[slot] != chain[k - 1]:
                    slot += 1
                along[k] = along[k - 1] + truth.length[slot]
            seed_count = max(1, int(along[-1] / _SEED_SPACING)) if along[-1] >= _SEED_SPACING / 2 else 0
            for i in range(seed_count):
                position = (i + 1) / (seed_count + 1) * along[-1]
                for k in range(len(chain) - 1):
                    if along[k] <= position <= along[k + 1] and along[k] < along[k + 1]:
                        a, b, fraction = chain[k], chain[k + 1], (position - along[k]) / (along[k + 1] - along[k])
                        lat = (1 - fraction) * points[a, 0] + fraction * points[b, 0]
                        lon = (1 - fraction) * points[a, 1] + fraction * points[b, 1]
                        seeds.append((lat, lon, float(a), float(b), position - along[k], along[k + 1] - position))
    return np.array(seeds).reshape(-1, 6) if seeds else np.empty((0, 6))


def pair_seeds(seeds: Seeds, truth: CsrGraph, proposal: CsrGraph) -> tuple[Seeds, Seeds]:
    """Return the seeds that have a parallel proposal edge nearby, located on the truth and on that edge."""
    index = EdgeIndex(Graph(proposal.points, proposal.directed_edges))
    seed, edge = index.find_near_edges(seeds.points, 2 * MATCH_DISTANCE)[:2]
    a, b = proposal.points[proposal.directed_edges[edge].T]
    axis_scale = np.column_stack([np.ones(len(a)), np.cos(np.radians(a[:, 0]))])
    distance = project_onto_segments((seeds.points[seed] - a) * axis_scale, np.zeros_like(a), (b - a) * axis_scale)[1]
    seed_directions = truth.points[seeds.ends[seed, 1]] - truth.points[seeds.ends[seed, 0]]
    is_parallel = _compute_cosine_distances(b - a, seed_directions) < _MAX_PAIRING_COSINE_DISTANCE
    candidates = np.flatnonzero((distance < MATCH_DISTANCE) & is_parallel)
    nearest = candidates[argmin_by_group(seed[candidates], distance[candidates], edge[candidates])]
    seeds, ends = seeds.select_rows(seed[nearest]), proposal.directed_edges[edge[nearest]]
    return seeds, Seeds(seeds.points, ends, compute_distance(proposal.points[ends], seeds.points[:, None]))


@compile_kernel
def _compute_cosine_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    distances = np.empty(len(first))
    for i in range(len(first)):
        (a, b), (c, d) = compute_heading(first[i, 0], first[i, 1]), compute_heading(second[i, 0], second[i, 1])
        distances[i] = 1 - abs(a * c + b * d)
    return distances


@compile_kernel
def suppress_seeds(seeds: Seeds, precision: np.ndarray, proposal: CsrGraph) -> np.ndarray:
    """Return the mask of seeds that remain after non-maximum suppression by precision along the proposal."""
    points = seeds.points
    keep_mask, is_suppressed = np.zeros(len(points), np.bool_), np.zeros(len(points), np.bool_)
    for seed in np.argsort(precision, kind="mergesort")[::-1]:
        if is_suppressed[seed] and precision[seed] < _MIN_UNSUPPRESSED_PRECISION:
            continue
        keep_mask[seed] = True
        latitude_radius = _SUPPRESSION_SEARCH_RADIUS + 1e-6
        longitude_radius = _SUPPRESSION_SEARCH_RADIUS / math.cos(math.radians(points[seed, 0])) + 1e-6
        for other_seed in range(len(points)):
            north, east = points[seed, 0] - points[other_seed, 0], points[seed, 1] - points[other_seed, 1]
            if abs(north) <= latitude_radius and abs(east) <= longitude_radius:
                path_distance = _compute_path_distance(seeds, seed, other_seed, proposal)
                is_suppressed[other_seed] |= path_distance < _SUPPRESSION_DISTANCE
    return keep_mask


@compile_kernel
def _compute_path_distance(seeds: Seeds, seed: int, other_seed: int, graph: CsrGraph) -> float:
    (n1, n2), (m1, m2), end_distances = seeds.ends[seed], seeds.ends[other_seed], seeds.end_distances
    if (n1, n2) == (m1, m2) or (n1, n2) == (m2, m1):
        return abs(end_distances[seed, 0] - end_distances[other_seed, int(n1 == m2)])
    # The reference uses n1's distance for both.
    queue = [(n1, -1, end_distances[seed, 0]), (n2, -1, end_distances[seed, 0])]
    visited = [(n1, 0.0)][:0]
    shortest = np.inf
    while queue:
        node, previous, distance = queue.pop(0)
        if distance > _SUPPRESSION_SEARCH_RADIUS or len(
            [1 for visited_node, visited_distance in visited if visited_node == node and visited_distance <= distance]
        ):
            continue
        visited.append((node, distance))
        for slot in range(graph.offsets[node], graph.offsets[node + 1]):
            neighbor = graph.neighbors[slot]
            if neighbor not in (previous, n1, n2):
                if (node, neighbor) == (m1, m2) or (node, neighbor) == (m2, m1):
                    shortest = min(shortest, distance + end_distances[other_seed, int(node == m2)])
                queue.append((neighbor, node, distance + graph.length[slot]))
    return shortest
