"""Detection of mismatched coordinate conventions between two networks."""

from collections.abc import Callable, Iterator

import numpy as np

from visadj_plugin.geo.frame import has_geodetic_crs
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import project_to_local_crs, project_to_lonlat
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.lines import EdgeIndex
from visadj_plugin.graph.pickles import SPACENET_SIZE
from visadj_plugin.metrics.length import compute_near_fraction, sample_points_on_edges

_SAMPLE_COUNT, _RADIUS_M = 400, 5.0
_MIN_OVERLAP, _MIN_OVERLAP_GAIN = 0.5, 0.25

Hypothesis = tuple[str, Callable[[np.ndarray], np.ndarray]]


def diagnose_misalignment(truth: RoadNetwork, proposal: RoadNetwork) -> str | None:
    """Return a message if the networks do not overlap, or overlap much more after a flip, transposition or scaling."""
    if not len(truth.graph.edges) or not len(proposal.graph.edges):
        return None
    pair = project_to_local_crs(truth, proposal)
    truth_graph, proposal_graph, radius, height = pair.truth, pair.proposal, _RADIUS_M, 0
    if truth.frame == proposal.frame and (truth.frame.width or not pair.is_geodetic):
        truth_graph, proposal_graph, height = truth.graph, proposal.graph, truth.frame.height
        radius /= float(np.mean(truth.frame.measure_pixel_size()))
    index, points = EdgeIndex(truth_graph), sample_points_on_edges(proposal_graph, _SAMPLE_COUNT)
    overlap = compute_near_fraction(index, points, radius)
    if overlap > 1 - _MIN_OVERLAP_GAIN:
        return None
    overlaps = [
        (compute_near_fraction(index, transform(points), radius), cause)
        for cause, transform in _iter_hypotheses(truth_graph, proposal_graph, height)
    ]
    # The hypotheses are in descending order of prior probability, and several may be nearly equivalent.
    best_overlap, cause = next(candidate for candidate in overlaps if candidate[0] >= max(overlaps)[0] - 0.1)
    if best_overlap >= max(_MIN_OVERLAP, overlap + _MIN_OVERLAP_GAIN):
        return f"Only {overlap:.0%} of the proposal lies on the truth, but {best_overlap:.0%} does {cause}."
    return None if overlap else _explain_zero_overlap(truth, proposal, truth_graph, proposal_graph)


def _iter_hypotheses(truth: Graph, proposal: Graph, height: int) -> Iterator[Hypothesis]:
    low, high = truth.nodes.min(axis=0), truth.nodes.max(axis=0)
    yield (
        "with row mapped to 400 - row, as in SpaceNet's pickles. Toggle flip_proposal (--flip-proposal)",
        lambda points: points * (1, -1) + (0, SPACENET_SIZE + 1),
    )
    yield ("when transposed. One file probably stores (x, y) instead of (row, col)", lambda points: points[:, ::-1])
    for offset in {low[1] + high[1], 0, height, 2 ** np.ceil(np.log2(max(high[1], 1)))}:
        yield (
            "when flipped vertically. The y axes of the two files probably have opposite directions",
            lambda points, offset=offset: points * (1, -1) + (0, offset),  # type: ignore[misc]
        )
    for offset in {low[0] + high[0], 2 ** np.ceil(np.log2(max(high[0], 1)))}:
        yield (
            "when flipped horizontally. The x axes of the two files probably have opposite directions",
            lambda points, offset=offset: points * (-1, 1) + (offset, 0),  # type: ignore[misc]
        )
    yield (
        "when transposed and flipped. One file probably stores (x, y) instead of (400 - row, col)",
        lambda points: points[:, ::-1] * (1, -1) + (0, SPACENET_SIZE + 1),
    )
    ratio = high.max() / max(proposal.nodes.max(), 1e-9)
    if not 0.8 < ratio < 1.25:
        yield (
            f"when scaled by {ratio:.3g}. The files probably refer to different image sizes. Set drawn_at (--drawn-at)",
            lambda points: points * ratio,
        )


def _explain_zero_overlap(truth: RoadNetwork, proposal: RoadNetwork, truth_graph: Graph, proposal_graph: Graph) -> str:
    if not _are_bounds_disjoint(truth_graph.nodes, proposal_graph.nodes):
        return "No road of the proposal lies on the truth. They may be different tiles, or shifted."
    if not has_geodetic_crs(truth.frame.crs):
        return (
            f"The networks do not overlap: the truth spans {_format_bounds(truth_graph)} "
            f"and the proposal {_format_bounds(proposal_graph)}. "
            "One may be in map coordinates and the other in pixels, or they may be different tiles."
        )
    first, second = project_to_lonlat(truth), project_to_lonlat(proposal)
    is_swapped = not _are_bounds_disjoint(first.nodes, second.nodes[:, ::-1])
    cause = "Longitude and latitude are swapped in one" if is_swapped else "One has the wrong CRS or another location"
    return (
        f"The networks do not overlap: the truth spans {_format_bounds(first)} "
        f"and the proposal {_format_bounds(second)}. {cause}."
    )


def _are_bounds_disjoint(a: np.ndarray, b: np.ndarray) -> bool:
    return bool((a.min(axis=0) > b.max(axis=0)).any() or (b.min(axis=0) > a.max(axis=0)).any())


def _format_bounds(graph: Graph) -> str:
    (left, top), (right, bottom) = graph.nodes.min(axis=0), graph.nodes.max(axis=0)
    return f"({left:.7g}, {top:.7g}) to ({right:.7g}, {bottom:.7g})"
