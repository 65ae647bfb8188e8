"""Linear referencing: a position is a road index and a distance along that road."""

from typing import NamedTuple

import numpy as np
import shapely

from visadj_plugin.graph.chains import Chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.jit import compile_kernel


def project_onto_segments(points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fraction [N] along each segment of the projection of `points` [N, 2], and the distance [N] to it."""
    directions, offsets = ends - starts, points - starts
    # The reference TOPO chooses between an edge and its reverse by the rounding of exactly these operations.
    lengths = np.maximum(np.sqrt((directions * directions).sum(axis=1)), 1e-300)
    fractions = np.clip((directions * offsets).sum(axis=1) / lengths / lengths, 0, 1)
    return fractions, np.sqrt(np.square(offsets - fractions[:, None] * directions).sum(axis=1))


class EdgeIndex:
    """R-tree over the edges of a graph."""

    def __init__(self, graph: Graph):
        self._segments = graph.segments
        self._tree = shapely.STRtree(shapely.linestrings(self._segments))

    def find_near_edges(self, points: np.ndarray, radius: float | np.ndarray) -> tuple[np.ndarray, ...]:
        """Return (point index, edge index, fraction, distance) for every edge within `radius` of a point."""
        radius = np.broadcast_to(radius, len(points))
        point_indices, edges = self._tree.query(shapely.box(*(points.T - radius), *(points.T + radius)))
        starts, ends = self._segments[edges, 0], self._segments[edges, 1]
        fractions, distances = project_onto_segments(points[point_indices], starts, ends)
        is_near = distances <= radius[point_indices]
        return point_indices[is_near], edges[is_near], fractions[is_near], distances[is_near]


class Lines(NamedTuple):
    """Road r has the vertices `offsets[r]:offsets[r + 1]`. `along` is each vertex's distance from its road's start."""

    points: np.ndarray
    along: np.ndarray
    offsets: np.ndarray
    road: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        """Length of each road."""
        return self.along[self.offsets[1:] - 1]

    def find_near_segments(self, points: np.ndarray, radius: float | np.ndarray) -> tuple[np.ndarray, ...]:
        """Return (point index, start vertex, fraction, distance along the road, distance) of segments in `radius`."""
        starts = np.flatnonzero(self.road[1:] == self.road[:-1])
        index = EdgeIndex(Graph(self.points, np.column_stack([starts, starts + 1])))
        point_indices, edges, fractions, distances = index.find_near_edges(points, radius)
        vertices = starts[edges]
        positions = self.along[vertices] * (1 - fractions) + self.along[vertices + 1] * fractions
        return point_indices, vertices, fractions, positions, distances


def accumulate_along_chains(chains: Chains, steps: np.ndarray) -> np.ndarray:
    """Return the cumulative sum of `steps` [V - 1] at each of `chains.nodes` [V], restarting at each chain."""
    roads = chains.of_vertex
    totals = np.concatenate([[0.0], np.cumsum(np.where(roads[1:] == roads[:-1], steps, 0))])[: len(roads)]
    return totals - totals[chains.offsets[roads]]


def make_lines(graph: Graph, chains: Chains, scale: np.ndarray | None = None) -> Lines:
    """Build the lines of `chains`. `scale` [N] is the number of graph units per unit of length at each node."""
    points = graph.nodes[chains.nodes]
    steps = np.hypot(*np.diff(points, axis=0).T)
    if scale is not None:
        steps /= (scale[chains.nodes[1:]] + scale[chains.nodes[:-1]]) / 2
    return Lines(points, accumulate_along_chains(chains, steps), chains.offsets, chains.of_vertex)


@compile_kernel
def interpolate_points(lines: Lines, roads: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the coordinates [N, 2] at `positions` [N] along `roads` [N], clamped to each road's ends."""
    vertices, along, offsets = lines.points, lines.along, lines.offsets
    points = np.empty((len(roads), 2))
    for i, road in enumerate(roads):
        low, high = offsets[road], offsets[road + 1] - 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if along[middle] <= positions[i] else (low, middle)
        fraction = min(max((positions[i] - along[low]) / max(along[high] - along[low], 1e-300), 0.0), 1.0)
        for axis in range(2):
            points[i, axis] = vertices[low, axis] * (1 - fraction) + vertices[high, axis] * fraction
    return points
