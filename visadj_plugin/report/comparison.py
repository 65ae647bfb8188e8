"""Errors and scores of a network against the ground truth."""

import numpy as np

from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import project_to_local_crs
from visadj_plugin.geo.roads import compute_road_confidence
from visadj_plugin.graph.chains import find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.lines import EdgeIndex
from visadj_plugin.graph.simplify import densify_graph, simplify_graph
from visadj_plugin.metrics.length import length_f1
from visadj_plugin.metrics.scoring import score
from visadj_plugin.report.content import MATCH_RADIUS_M

_BATCH_SIZE = 100_000


def find_unmatched_segments(truth: Graph, proposal: Graph, frame: Frame) -> dict[str, Graph]:
    """Return the "missed" and "false" segments, which are farther than `MATCH_RADIUS_M` from the other network."""
    # A false segment has its road's confidence, so that the map's threshold hides both.
    chains = find_chains(proposal)
    road_confidence = compute_road_confidence(chains, proposal.confidence, proposal.lengths)[chains.of_edge]
    return {
        "missed": _select_far_segments(Graph(truth.nodes, truth.edges), proposal, frame),
        "false": _select_far_segments(Graph(proposal.nodes, proposal.edges, road_confidence), truth, frame),
    }


def _select_far_segments(graph: Graph, other: Graph, frame: Frame) -> Graph:
    if not len(graph.edges) or not len(other.edges):
        return graph
    segments = densify_graph(graph, MATCH_RADIUS_M / 2 / max(frame.measure_pixel_size()))
    pair = project_to_local_crs(RoadNetwork(other, frame), RoadNetwork(segments, frame))
    index, is_far = EdgeIndex(pair.truth), np.ones(len(segments.edges), bool)
    for start in range(0, len(is_far), _BATCH_SIZE):
        midpoints = pair.proposal.nodes[segments.edges[start : start + _BATCH_SIZE]].mean(axis=1)
        is_far[start + index.find_near_edges(midpoints, MATCH_RADIUS_M * pair.compute_scale(midpoints))[0]] = False
    return simplify_graph(segments.keep_edges(is_far), 0.01)


def compute_scores(truth: RoadNetwork, proposal: RoadNetwork) -> dict[str, float]:
    """Return the defined scores by their display name."""
    result = score(truth, proposal)
    scores = {
        "APLS": result.apls,
        "TOPO precision": result.topo_precision,
        "TOPO recall": result.topo_recall,
        "TOPO F1": result.topo_f1,
        "Length F1": None if result.apls is None else length_f1(truth, proposal, MATCH_RADIUS_M),
    }
    return {name: value for name, value in scores.items() if value is not None}
