"""Linear referencing of a network, and its division into short segments of equal length per road."""

from dataclasses import dataclass

import numpy as np

from visadj_plugin.graph.chains import Chains, find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import find_edge_indices
from visadj_plugin.graph.groups import expand_counts

SEGMENT_LENGTH_M = 5.0
_ROAD_GAP_M = 1.0  # Separates consecutive roads on the position axis.
_VERTEX_TOLERANCE_M = 0.05


@dataclass(frozen=True)
class Segments:
    """A network whose roads are concatenated on one axis, so that one number, the position, locates a point.

    Attributes:
        chains: The roads.
        vertices: The coordinates in metres of `chains.nodes` [V, 2].
        vertex_positions: The position in metres of each of `chains.nodes` [V], in ascending order.
        roads: The road index of each segment [S].
        intervals: The start and end position of each segment [S, 2].
        points: The start and end coordinates of each segment in metres [S, 2, 2].
    """

    chains: Chains
    vertices: np.ndarray
    vertex_positions: np.ndarray
    roads: np.ndarray
    intervals: np.ndarray
    points: np.ndarray

    @property
    def road_intervals(self) -> np.ndarray:
        """The start and end position of each road [R, 2]."""
        return self.vertex_positions[np.column_stack([self.chains.offsets[:-1], self.chains.offsets[1:] - 1])]

    def find_segment_indices(self, positions: np.ndarray) -> np.ndarray:
        """Return the index of the segment that contains each of `positions`."""
        return np.searchsorted(self.intervals[:, 0], positions, side="right") - 1


def divide_roads(graph: Graph) -> Segments:
    """Divide each road of `graph`, which is in metres, into segments of at most `SEGMENT_LENGTH_M`."""
    chains = find_chains(graph)
    vertices = graph.nodes[chains.nodes]
    steps = np.hypot(*np.diff(vertices, axis=0, prepend=vertices[:1]).T).clip(min=1e-6)
    steps[chains.offsets[:-1]] = _ROAD_GAP_M
    positions = np.cumsum(steps)
    starts, ends = positions[chains.offsets[:-1]], positions[chains.offsets[1:] - 1]
    counts = np.ceil((ends - starts) / SEGMENT_LENGTH_M).astype(np.int64)
    roads, ranks = expand_counts(counts)
    intervals = starts[roads, None] + (ranks[:, None] + np.arange(2)) * ((ends - starts) / counts)[roads, None]
    return Segments(chains, vertices, positions, roads, intervals, interpolate_vertices(vertices, positions, intervals))


def compute_directions(points: np.ndarray) -> np.ndarray:
    """Return the unit direction [N, 2] of segments with the end `points` [N, 2, 2]."""
    differences = points[:, 1] - points[:, 0]
    return differences / np.hypot(*differences.T).clip(min=1e-9)[:, None]


def interpolate_vertices(vertices: np.ndarray, vertex_positions: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the coordinates [..., 2] at `positions` [...], in the coordinate system of `vertices` [V, 2]."""
    if not positions.size:
        return np.empty((*positions.shape, 2))
    return np.stack([np.interp(positions, vertex_positions, axis) for axis in vertices.T], axis=-1)


def insert_nodes(graph: Graph, segments: Segments, positions: np.ndarray) -> tuple[Graph, np.ndarray, np.ndarray]:
    """Split the edges of `graph`, which has the topology of `segments` in any coordinate system, at `positions` [P].

    Returns:
        The split graph, the node index [P] at each position, and the positions [E, 2] of each edge's two nodes.
    """
    chains, vertex_positions = segments.chains, segments.vertex_positions
    previous = np.searchsorted(vertex_positions, positions + _VERTEX_TOLERANCE_M) - 1
    is_new = positions - vertex_positions[previous] > _VERTEX_TOLERANCE_M
    new_positions, new_indices = np.unique(positions[is_new].round(2), return_inverse=True)
    node_indices = chains.nodes[previous]
    node_indices[is_new] = len(graph.nodes) + new_indices
    new_points = interpolate_vertices(graph.nodes[chains.nodes], vertex_positions, new_positions)

    slots = np.searchsorted(vertex_positions, new_positions)
    nodes = np.insert(chains.nodes, slots, len(graph.nodes) + np.arange(len(slots)))
    node_positions = np.insert(vertex_positions, slots, new_positions)
    source_vertices = np.insert(np.arange(len(chains.nodes)), slots, slots - 1)
    pairs = np.flatnonzero(np.diff(chains.of_vertex[source_vertices]) == 0)[:, None] + np.arange(2)
    source_pairs = chains.nodes[source_vertices[pairs[:, :1]] + np.arange(2)]
    source_edges = find_edge_indices(graph.edges, source_pairs, len(graph.nodes))
    is_reversed = graph.edges[source_edges, 0] != source_pairs[:, 0]
    pairs[is_reversed] = pairs[is_reversed, ::-1]  # Attributes such as `oneway` refer to the edge's direction.
    split_graph = graph.derive_graph(np.concatenate([graph.nodes, new_points]), nodes[pairs], source_edges)
    return split_graph, node_indices, node_positions[pairs]
