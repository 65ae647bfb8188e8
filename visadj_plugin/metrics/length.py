"""Length-based precision and recall, which ignore connectivity."""

import numpy as np

from visadj_plugin.geo.projection import Roads, project_to_local_crs
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.lines import EdgeIndex
from visadj_plugin.metrics.general.overlaps import merge_overlapping_lines
from visadj_plugin.metrics.result import compute_harmonic_mean

_MAX_SAMPLE_COUNT = 200_000


def sample_points_on_edges(graph: Graph, count: int) -> np.ndarray:
    """Return `count` equally spaced points [count, 2] along the edges. `graph` must have an edge."""
    lengths = graph.lengths
    cumulative_lengths = np.cumsum(lengths)
    distances = (np.arange(count) + 0.5) / count * cumulative_lengths[-1]
    edge = np.searchsorted(cumulative_lengths, distances)
    start, end = graph.nodes[graph.edges[edge].T]
    return end + (start - end) * ((cumulative_lengths[edge] - distances) / np.maximum(lengths[edge], 1e-300))[:, None]


def compute_near_fraction(index: EdgeIndex, points: np.ndarray, radius: float | np.ndarray) -> float:
    """Return the fraction of `points` [N, 2] that lie within `radius` of an indexed edge."""
    return len(np.unique(index.find_near_edges(points, radius)[0])) / len(points)


def length_f1(truth: Roads, proposal: Roads, within: float = 5.0) -> float:
    """Compute the F1 score of road length, regardless of connectivity.

    Args:
        truth: The ground-truth network, of any type that `score` accepts.
        proposal: The predicted network.
        within: The maximum distance in metres at which a point matches the other network.

    Returns:
        The harmonic mean of the matched fractions of both networks' lengths, or 0 if one is empty.

    Raises:
        InputError: Only one of the networks has a geodetic CRS.
    """
    pair = project_to_local_crs(truth, proposal)
    graphs = [merge_overlapping_lines(graph.merge_coincident_nodes()) for graph in (pair.truth, pair.proposal)]
    if not all(len(graph.edges) for graph in graphs):
        return 0.0
    fractions = []
    for source, target in (graphs, graphs[::-1]):
        sample_count = int(np.clip(source.lengths.sum() * 4 / within, 1000, _MAX_SAMPLE_COUNT))
        points = sample_points_on_edges(source, sample_count)
        fractions.append(compute_near_fraction(EdgeIndex(target), points, within * pair.compute_scale(points)))
    return compute_harmonic_mean(*fractions)
