"""Shortest paths between positions on roads. The search visits only junctions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from visadj_plugin.graph.chains import build_adjacency
from visadj_plugin.graph.core import Graph
from visadj_plugin.jit import compile_inline_kernel, compile_kernel

_MAX_BLOCK_SIZE = 100_000  # Number of path lengths in memory at once.


class RoutingGraph(NamedTuple):
    """Road r connects the junctions `ends[r]`, with the costs `forward[r]` and `backward[r]`.

    `offsets`, `neighbors`, `road` and `cost` are the adjacency in CSR format.
    """

    ends: np.ndarray
    forward: np.ndarray
    backward: np.ndarray
    offsets: np.ndarray
    neighbors: np.ndarray
    road: np.ndarray
    cost: np.ndarray


class EdgePositions(NamedTuple):
    """`along` is the cost from the start of `road` to the position, and `reverse_along` the cost of the reverse path.

    `road` is -1 for an unmatched point.
    """

    road: np.ndarray
    along: np.ndarray
    reverse_along: np.ndarray


def build_routing_graph(ends: np.ndarray, forward: np.ndarray, backward: np.ndarray | None = None) -> RoutingGraph:
    """Build the adjacency of roads with the junctions `ends` [R, 2]. `backward` defaults to `forward` [R]."""
    backward = forward if backward is None else backward
    junctions, ends = np.unique(ends, return_inverse=True)
    offsets, neighbors, road = build_adjacency(Graph(np.zeros((len(junctions), 2)), ends))
    cost = np.where(ends[road, 1] == neighbors, forward[road], backward[road])
    return RoutingGraph(ends, forward, backward, offsets, neighbors, road, cost)


def iter_paired_path_lengths(
    source: RoutingGraph, points: EdgePositions, target: RoutingGraph, matches: EdgePositions, origins: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield blocks of (origins [B], lengths from them to `points` [B, N], lengths between their `matches` [B, N]).

    A length is infinite if no path exists.
    """
    block_size = max(1, _MAX_BLOCK_SIZE // max(1, len(points.road)))
    for block_start in range(0, len(origins), block_size):
        block_origins = origins[block_start : block_start + block_size]
        source_lengths = compute_path_lengths(source, points, block_origins)
        yield block_origins, source_lengths, compute_path_lengths(target, matches, block_origins)


@compile_kernel
def compute_path_lengths(routes: RoutingGraph, positions: EdgePositions, origins: np.ndarray) -> np.ndarray:
    """Return the shortest path lengths [len(origins), len(positions)]."""
    ends, backward = routes.ends, routes.backward
    roads, along, reverse_along = positions
    lengths = np.full((len(origins), len(roads)), np.inf)
    distances = np.empty(len(routes.offsets) - 1)
    for row, i in enumerate(origins):
        if roads[i] < 0:
            continue
        distances[:] = np.inf
        run_dijkstra(routes, roads[i], along[i], reverse_along[i], np.inf, distances)
        for j, road in enumerate(roads):
            if road < 0:
                continue
            through_end = distances[ends[road, 1]] + backward[road] - reverse_along[j]
            shortest = min(distances[ends[road, 0]] + along[j], through_end)
            if road == roads[i]:
                direct = along[j] - along[i] if along[j] >= along[i] else reverse_along[i] - reverse_along[j]
                shortest = min(shortest, direct)
            lengths[row, j] = shortest
    return lengths


@compile_kernel
def run_dijkstra(
    routes: RoutingGraph, road: int, along: float, reverse_along: float, max_distance: float, distances: np.ndarray
) -> np.ndarray:
    """Fill `distances`, which must be infinite initially, and return the junctions within `max_distance`."""
    offsets, neighbors, cost = routes.offsets, routes.neighbors, routes.cost
    # A binary heap in two arrays. Compiled heapq takes twice as long.
    keys, nodes = np.empty(len(neighbors) + 3), np.empty(len(neighbors) + 3, np.int64)
    visited_nodes = np.empty(len(offsets), np.int64)
    heap_size = visited_count = 0
    for length, node in ((reverse_along, routes.ends[road, 0]), (routes.forward[road] - along, routes.ends[road, 1])):
        if length <= max_distance and length < distances[node]:
            visited_nodes[visited_count] = node
            visited_count += distances[node] == np.inf
            distances[node] = length
            heap_size = _push_heap(keys, nodes, heap_size, length, node)
    while heap_size:
        length, node = keys[0], nodes[0]
        heap_size = _pop_heap(keys, nodes, heap_size)
        if length > distances[node]:
            continue
        for slot in range(offsets[node], offsets[node + 1]):
            new_length, neighbor = length + cost[slot], neighbors[slot]
            if new_length < distances[neighbor] and new_length <= max_distance:
                visited_nodes[visited_count] = neighbor
                visited_count += distances[neighbor] == np.inf
                distances[neighbor] = new_length
                if offsets[neighbor + 1] - offsets[neighbor] > 1:  # A degree-1 node needs no expansion.
                    heap_size = _push_heap(keys, nodes, heap_size, new_length, neighbor)
    return visited_nodes[:visited_count]


@compile_inline_kernel
def _push_heap(keys: np.ndarray, nodes: np.ndarray, size: int, key: float, node: int) -> int:
    index = size
    while index > 0 and keys[(index - 1) >> 1] > key:
        parent = (index - 1) >> 1
        keys[index], nodes[index] = keys[parent], nodes[parent]
        index = parent
    keys[index], nodes[index] = key, node
    return size + 1


@compile_inline_kernel
def _pop_heap(keys: np.ndarray, nodes: np.ndarray, size: int) -> int:
    size -= 1
    index, child = 0, 1
    while child < size:
        child += keys[child + 1] < keys[child]
        keys[index], nodes[index] = keys[child], nodes[child]
        index, child = child, 2 * child + 1
    if index < size:
        _push_heap(keys, nodes, index, keys[size], nodes[size])
    return size
