"""TOPO's traversal, which samples the neighborhood of a seed. It uses a FIFO queue, not Dijkstra's algorithm."""

import math
from typing import NamedTuple

import numpy as np

from visadj_plugin.graph.pickles import ListedGraph, find_unique_points
from visadj_plugin.jit import compile_kernel
from visadj_plugin.metrics.sat2graph.sphere import compute_distance, convert_to_degrees

SAMPLE_SPACING = 5e-5
_HEADING_LONGITUDE_SCALE = math.cos(math.radians(40))


class CsrGraph(NamedTuple):
    """Node v has the slots `offsets[v]:offsets[v + 1]`: its outgoing edges, then its incoming edges."""

    points: np.ndarray
    directed_edges: np.ndarray  # In file order.
    offsets: np.ndarray
    neighbors: np.ndarray
    length: np.ndarray
    reverse_slots: np.ndarray
    is_two_way: np.ndarray


def build_csr_graph(graph: ListedGraph) -> CsrGraph:
    links = find_unique_points(graph.links[graph.links[:, 0] != graph.links[:, 1]])[0]
    keys, node_indices = find_unique_points(graph.keys[links.ravel()])
    points, directed_edges = convert_to_degrees(keys), node_indices.reshape(-1, 2)
    slots, slot_indices = find_unique_points(np.concatenate([directed_edges, directed_edges[:, ::-1]]))
    reverse_slots = np.empty(len(slots), np.int64)
    reverse_slots[slot_indices] = np.roll(slot_indices, len(directed_edges))
    is_two_way = np.maximum(np.arange(len(slots)), reverse_slots) < len(directed_edges)
    order = np.argsort(slots[:, 0], kind="stable")
    node, neighbors = slots[order, 0], slots[order, 1]
    offsets = np.searchsorted(node, np.arange(len(points) + 1))
    length = compute_distance(points[neighbors], points[node])
    reverse_slots = np.argsort(order)[reverse_slots[order]]
    return CsrGraph(points, directed_edges, offsets, neighbors, length, reverse_slots, is_two_way[order])


@compile_kernel
def compute_heading(north: float, east: float) -> tuple[float, float]:
    east *= _HEADING_LONGITUDE_SCALE
    norm = math.sqrt(north * north + east * east)
    return (north / norm, east / norm) if norm else (0.0, 0.0)


@compile_kernel
def sample_neighborhood(
    graph: CsrGraph, n1: int, n2: int, d1: float, d2: float, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples [N, 5] for `count_matches`, and whether each lies on a two-way edge [N].

    The seed lies on the edge (`n1`, `n2`), at the distances `d1` and `d2` from these nodes.
    """
    points, _, offsets, neighbors, lengths, reverse_slots, is_two_way = graph
    slot = offsets[n1]
    while neighbors[slot] != n2:
        slot += 1
    samples = [(0.0, 0.0, n1, slot)][:0]
    fraction = 0.0
    while fraction <= 1:
        lat = points[n1, 0] * fraction + points[n2, 0] * (1 - fraction)
        lon = points[n1, 1] * fraction + points[n2, 1] * (1 - fraction)
        excess_1 = d1 - _compute_point_distance(lat, lon, points[n1])
        if min(excess_1, d2 - _compute_point_distance(lat, lon, points[n2])) < radius:
            samples.append((lat, lon, n1, slot))
        fraction += SAMPLE_SPACING / max(lengths[slot], 1e-300)

    distances, sampled_lengths = np.ones(len(points)), np.full(len(neighbors), np.nan)
    queue, head = [(n1, -1, d1), (n2, -1, d2)], 0
    while head < len(queue):
        node, previous, path_distance = queue[head]
        head += 1
        previous_distance = distances[node]
        if path_distance > radius or previous_distance <= path_distance:
            continue
        distances[node] = path_distance
        for slot in range(offsets[node], offsets[node + 1]):
            neighbor, length = neighbors[slot], lengths[slot]
            if neighbor == previous or neighbor == n1 or neighbor == n2:  # noqa: SIM109 (faster when compiled)
                continue
            queue.append((neighbor, node, path_distance + length))
            if previous_distance + length < radius:
                continue
            offset = SAMPLE_SPACING * math.ceil(path_distance / SAMPLE_SPACING) - path_distance
            while offset < length:
                fraction = offset / length
                position = length * fraction  # Differs from `offset` by a rounding error, which breaks ties.
                if path_distance + position > radius:
                    break
                if not position < sampled_lengths[slot]:  # A comparison with NaN (not sampled yet) is false.
                    if position > length - sampled_lengths[reverse_slots[slot]]:
                        break
                    lat = points[neighbor, 0] * fraction + points[node, 0] * (1 - fraction)
                    lon = points[neighbor, 1] * fraction + points[node, 1] * (1 - fraction)
                    samples.append((lat, lon, node, slot))
                offset += SAMPLE_SPACING
            sampled_lengths[slot] = offset - SAMPLE_SPACING
    return _deduplicate_samples(samples, points, neighbors, is_two_way)


@compile_kernel
def _compute_point_distance(lat: float, lon: float, point: np.ndarray) -> float:
    return math.hypot(lat - point[0], (lon - point[1]) * math.cos(math.radians(lat)))


@compile_kernel
def _deduplicate_samples(
    samples: list, points: np.ndarray, neighbors: np.ndarray, is_two_way: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows, sample_is_two_way = np.empty((len(samples), 5)), np.empty(len(samples), np.bool_)
    # An open-addressing hash table, because numba's set of tuples takes longer than the traversal.
    table, directions, row_count = np.full(4 * len(samples) + 1, -1), np.empty((len(samples), 2)), 0
    for lat, lon, node, slot in samples:
        north, east = points[neighbors[slot], 0] - points[node, 0], points[neighbors[slot], 1] - points[node, 1]
        bucket = (int(lat * 1e9) * 8191 + int(lon * 1e9)) % len(table)
        while table[bucket] >= 0:
            k = table[bucket]
            if rows[k, 0] == lat and rows[k, 1] == lon and directions[k, 0] == north and directions[k, 1] == east:
                break
            bucket = (bucket + 1) % len(table)
        if table[bucket] < 0:
            table[bucket], sample_is_two_way[row_count] = row_count, is_two_way[slot]
            directions[row_count, 0], directions[row_count, 1] = north, east
            rows[row_count, 0], rows[row_count, 1], rows[row_count, 4] = lat, lon, math.cos(math.radians(lat))
            rows[row_count, 2], rows[row_count, 3] = (np.nan, np.nan) if north == east else compute_heading(north, east)
            row_count += 1
    return rows[:row_count], sample_is_two_way[:row_count]
