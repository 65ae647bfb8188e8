"""Assembly of one routable graph from the classified reference and the new roads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from visadj_plugin.geo.columns import make_unique_names
from visadj_plugin.graph.core import Graph, concatenate_graphs
from visadj_plugin.graph.lines import project_onto_segments
from visadj_plugin.metrics.diff.classification import MATCHED, OUTSIDE, UNMATCHED, Runs
from visadj_plugin.metrics.diff.neighbors import MIN_PARALLEL_COSINE, find_nearest_segments
from visadj_plugin.metrics.diff.segments import (
    SEGMENT_LENGTH_M,
    Segments,
    compute_directions,
    insert_nodes,
    interpolate_vertices,
)

_JUNCTION_RADIUS_M = 5.0
_MIN_LINK_M = 1.0


@dataclass(frozen=True)
class ClassifiedNetwork:
    """`graph` has the output coordinates and the attributes. `segments` are in metres, aligned with the reference."""

    graph: Graph
    segments: Segments
    runs: Runs

    def find_run_indices(self, edge_positions: np.ndarray) -> np.ndarray:
        """Return the run [E] that contains each edge, given the positions [E, 2] of its nodes."""
        return self.runs.of_segment[self.segments.find_segment_indices(edge_positions.mean(axis=1))]


class _Snaps(NamedTuple):
    """For each end [R, 2] of each run: whether it joins the reference, at which position, and from what distance.

    `is_collapsed` [R] marks the runs whose ends join one location, as those of a link between two carriageways do.
    """

    is_snapped: np.ndarray
    positions: np.ndarray
    distances: np.ndarray
    is_collapsed: np.ndarray


def assemble_graph(
    reference: ClassifiedNetwork, roads: ClassifiedNetwork, offsets: np.ndarray, tolerance: float
) -> Graph:
    """Return the matched and missing parts of `reference` and the new parts of `roads`, with a `status` attribute.

    `offsets` [S, 2] are the translations that aligned the segments of `roads`. New lines are not translated.
    """
    snaps = _snap_run_ends(roads, offsets, reference.segments, tolerance)
    split_positions = np.concatenate([snaps.positions[snaps.is_snapped], reference.runs.intervals[:, 0]])
    reference_graph, split_nodes, edge_positions = insert_nodes(reference.graph, reference.segments, split_positions)
    reference_states = reference.runs.states[reference.find_run_indices(edge_positions)]
    snap_nodes = np.full(snaps.is_snapped.shape, -1)
    snap_nodes[snaps.is_snapped] = split_nodes[: snaps.is_snapped.sum()]

    new_graph, new_edges = _connect_new_roads(roads, snaps, snap_nodes, len(reference_graph.nodes))
    graph = _concatenate_with_status(reference_graph, reference_states, new_graph)
    edges = np.concatenate([reference_graph.edges, new_edges])
    keep_mask = np.concatenate([reference_states != OUTSIDE, new_edges[:, 0] != new_edges[:, 1]])
    return graph.derive_graph(graph.nodes, edges).keep_edges(keep_mask)


def _connect_new_roads(
    roads: ClassifiedNetwork, snaps: _Snaps, snap_nodes: np.ndarray, reference_node_count: int
) -> tuple[Graph, np.ndarray]:
    """Return the new lines, and their edges [E, 2] as indices into the reference's nodes followed by their own."""
    runs = roads.runs
    # Where a mapped street ends on a new through road, a link joins the two, so that the new road is not bent.
    new_degrees, matched_degrees = (runs.count_incident_runs(state) for state in (UNMATCHED, MATCHED))
    is_linked = snaps.is_snapped & (new_degrees > 1) & (matched_degrees == 1)
    is_linked &= np.isin(runs.ends, runs.ends[snaps.distances > _MIN_LINK_M])
    is_moved = snaps.is_snapped & ~is_linked
    # The vertices within the snap distance of an end move with it, so that the line does not fold back.
    # An anchor vertex behind them keeps the rest of the line fixed.
    half_lengths = 0.49 * np.diff(runs.intervals)
    merge_distances = np.minimum(snaps.distances, half_lengths) + 0.06
    anchor_distances = snaps.distances + _MIN_LINK_M
    has_anchor = is_moved & (snaps.distances > _MIN_LINK_M) & (anchor_distances < half_lengths)
    anchors = (runs.intervals + anchor_distances * (1, -1))[has_anchor]
    graph, _, edge_positions = insert_nodes(roads.graph, roads.segments, np.append(runs.intervals[:, 0], anchors))

    edge_runs = roads.find_run_indices(edge_positions)
    new_edges = np.flatnonzero((runs.states[edge_runs] == UNMATCHED) & ~snaps.is_collapsed[edge_runs])
    edge_runs, edge_positions = edge_runs[new_edges], edge_positions[new_edges]
    edges = graph.edges[new_edges] + reference_node_count
    links = []
    for end in (0, 1):
        distances = np.abs(edge_positions - runs.intervals[edge_runs, end, None])
        is_merged = is_moved[edge_runs, end, None] & (distances <= merge_distances[edge_runs, end, None])
        rows, columns = np.nonzero(is_linked[edge_runs, end, None] & (distances < 1e-6))
        links.append(np.column_stack([edges[rows, columns], snap_nodes[edge_runs[rows], end], new_edges[rows]]))
        edges = np.where(is_merged, snap_nodes[edge_runs, end, None], edges)
    link_rows = np.concatenate(links)
    link_rows = link_rows[np.unique(link_rows[:, 0], return_index=True)[1]]
    source_edges = np.concatenate([new_edges, link_rows[:, 2]])
    new_graph = graph.derive_graph(graph.nodes, graph.edges[source_edges], source_edges)
    return new_graph, np.concatenate([edges, link_rows[:, :2]])


def _snap_run_ends(roads: ClassifiedNetwork, offsets: np.ndarray, reference: Segments, tolerance: float) -> _Snaps:
    """Snap the ends of new runs that adjoin a matched run, and the dead ends that point at a nearby mapped road."""
    runs, segments = roads.runs, roads.segments
    boundaries = np.searchsorted(runs.of_segment, np.arange(len(runs.states) + 1))
    end_segments = np.column_stack([boundaries[:-1], boundaries[1:] - 1])
    points = segments.points[end_segments, [0, 1]]
    is_attached = runs.count_incident_runs(MATCHED) > 0
    is_dead_end = np.bincount(runs.ends.ravel())[runs.ends] == 1
    is_snapped = (runs.states == UNMATCHED)[:, None] & (is_attached | is_dead_end)
    matches, distances = find_nearest_segments(points[is_snapped], reference.points, tolerance + SEGMENT_LENGTH_M)
    is_snapped[is_snapped] = matches >= 0
    matches, distances = matches[matches >= 0], distances[matches >= 0]

    starts, ends = reference.points[matches].transpose(1, 0, 2)
    directions = compute_directions(reference.points[matches])
    fractions = project_onto_segments(points[is_snapped], starts, ends)[0]
    positions = reference.intervals[matches, 0] + fractions * np.diff(reference.intervals[matches])[:, 0]
    road_ends = reference.road_intervals[reference.roads[matches]]
    nearest_ends = np.where(positions < road_ends.mean(axis=1), *road_ends.T)
    is_at_junction = np.abs(positions - nearest_ends) <= _JUNCTION_RADIUS_M
    # Between junctions, the offset along the mapped road is undone, so that the new line stays straight.
    end_offsets = offsets[end_segments[is_snapped]]
    positions = (positions - (end_offsets * directions).sum(axis=1)).clip(*road_ends.T)
    positions = np.where(is_at_junction, nearest_ends, positions)
    targets = interpolate_vertices(reference.vertices, reference.vertex_positions, positions)

    snap_positions, snap_distances = np.zeros((2, *is_snapped.shape))
    snap_positions[is_snapped] = positions
    snap_distances[is_snapped] = np.hypot(*(points[is_snapped] - end_offsets - targets).T)
    cosines = (compute_directions(segments.points[end_segments[is_snapped]]) * directions).sum(axis=1)
    points[is_snapped] = targets
    is_undershoot = (distances <= tolerance / 2) & (np.abs(cosines) < MIN_PARALLEL_COSINE)
    is_snapped[is_snapped] = is_attached[is_snapped] | is_undershoot
    is_short = np.diff(runs.intervals)[:, 0] <= 2 * tolerance + SEGMENT_LENGTH_M
    is_closed = np.hypot(*(points[:, 1] - points[:, 0]).T) < _JUNCTION_RADIUS_M
    return _Snaps(is_snapped, snap_positions, snap_distances, is_attached.all(axis=1) & is_short & is_closed)


def _concatenate_with_status(reference: Graph, reference_states: np.ndarray, new_roads: Graph) -> Graph:
    """Concatenate both graphs. An existing `status` column is renamed, and integers stay exact beside nulls."""
    statuses = np.array(["matched", "missing"], object)[(reference_states != MATCHED).astype(int)]
    graphs = []
    for graph, status in ((reference, statuses), (new_roads, np.full(len(new_roads.edges), "new", object))):
        attributes = {"status": status}
        for name, values in graph.edge_attributes.items():
            if name.lower() == "status":
                name = make_unique_names([name], ["status", *graph.edge_attributes])[0]
            attributes[name] = values if values.dtype.kind == "f" or values.ndim > 1 else values.astype(object)
        graphs.append(Graph(graph.nodes, graph.edges, graph.confidence, attributes))
    return concatenate_graphs(graphs)
