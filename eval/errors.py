"""Ranks a model's errors on the validation regions by the APLS that correcting each kind would gain.

Usage: python -m eval.errors CONFIG DATA... [--model MODEL]
"""

import argparse
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from eval.roads.validation_set import predict_validation_set
from eval.tables import format_markdown_table
from visadj_plugin import Graph, score
from visadj_plugin.graph.core import concatenate_graphs
from visadj_plugin.graph.simplify import densify_graph, label_components
from visadj_plugin.inference.predictor import Predictor

SAMPLE_SPACING, MATCH_DISTANCE, MAX_GAP_LENGTH = 2, 6, 50  # meters


class UnmatchedSegments(NamedTuple):
    """For each edge, the length of its unmatched segment (0 if matched) and whether that connects two matched nodes."""

    lengths: np.ndarray
    is_link: np.ndarray
    is_attachment_node: np.ndarray


def find_unmatched_segments(graph: Graph, other: Graph) -> UnmatchedSegments:
    """Return the connected parts of `graph` that are farther than MATCH_DISTANCE from `other`."""
    is_unmatched = cKDTree(other.nodes).query(graph.segments.mean(axis=1))[0] > MATCH_DISTANCE
    node_count = len(graph.nodes)
    node_segments = label_components(Graph(graph.nodes, graph.edges[is_unmatched]))
    degrees = [np.bincount(graph.edges[mask].ravel(), minlength=node_count) for mask in (is_unmatched, ~is_unmatched)]
    is_attachment_node = np.all(degrees, axis=0)
    edge_segments = node_segments[graph.edges[:, 0]]
    lengths = np.bincount(edge_segments, graph.lengths * is_unmatched, node_count)[edge_segments] * is_unmatched
    is_link = np.bincount(node_segments, is_attachment_node, node_count)[edge_segments] > 1
    return UnmatchedSegments(lengths, is_link, is_attachment_node)


def correct_errors(truth: Graph, proposal: Graph) -> dict[str, Graph]:
    """Return `proposal` with no errors corrected, with each kind corrected, and with all corrected."""
    truth, proposal = densify_graph(truth, SAMPLE_SPACING), densify_graph(proposal, SAMPLE_SPACING)
    missing, false = find_unmatched_segments(truth, proposal), find_unmatched_segments(proposal, truth)
    is_missing, is_false = missing.lengths > 0, false.lengths > 0
    is_gap = missing.lengths <= MAX_GAP_LENGTH

    def apply_correction(added: np.ndarray | bool = False, removed: np.ndarray | bool = False) -> Graph:
        added_edges = truth.edges[is_missing & added]
        kept = proposal.keep_edges(~(is_false & removed))
        nodes = truth.nodes.copy()
        if len(kept.edges):
            attachment_points = nodes[missing.is_attachment_node]
            nodes[missing.is_attachment_node] = kept.nodes[cKDTree(kept.nodes).query(attachment_points)[1]]
        return concatenate_graphs([Graph(kept.nodes, kept.edges), Graph(nodes, added_edges)]).merge_coincident_nodes()

    return {
        "": proposal,
        "Gaps up to 50 m": apply_correction(added=missing.is_link & is_gap),
        "Longer missing through roads": apply_correction(added=missing.is_link & ~is_gap),
        "Missing dead ends and islands": apply_correction(added=~missing.is_link),
        "False links": apply_correction(removed=false.is_link),
        "False dead ends and islands": apply_correction(removed=~false.is_link),
        "All of these": apply_correction(added=True, removed=True),
    }


def main() -> None:
    """Print the table of gains."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--model")
    options = parser.parse_args()
    predictor = Predictor.from_model(options.model)
    validation = predict_validation_set(predictor, options.config, options.data)
    rows = []
    for region, proposal in zip(validation.regions, validation.predict_graphs(predictor.settings), strict=True):
        graphs = correct_errors(region.truth, proposal)
        rows.append({name: score(region.truth, graphs[name], topo=False, quiet=True).apls or 0 for name in graphs})
    lengths = [region.truth.lengths.sum() for region in validation.regions]
    apls = {name: 100 * np.average([row[name] for row in rows], weights=lengths) for name in rows[0]}
    baseline = apls.pop("")
    print(f"APLS {baseline:.1f} on {sum(lengths) / 1000:.0f} km of road.\n")
    gains = [(name, f"{apls[name] - baseline:+.1f}") for name in sorted(apls, key=apls.get, reverse=True)]
    print(format_markdown_table(("Corrected", "APLS gained"), gains))


if __name__ == "__main__":
    main()
