"""Vectorization of a road mask."""

import numpy as np

from visadj_plugin.graph.chains import find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.simplify import find_spurs, label_components, simplify_graph
from visadj_plugin.graph.tracing.skeleton import build_skeleton_graph
from visadj_plugin.graph.tracing.straighten import straighten_skeleton

SIMPLIFY_TOLERANCE_PX = 0.5


def trace_mask(mask: np.ndarray) -> Graph:
    """Return the center lines of `mask` [H, W] in pixel coordinates.

    The size limits for holes, spurs and merged junctions scale with the road width.
    """
    graph, radius = build_skeleton_graph(np.asarray(mask, bool))
    for _ in range(2):  # A branched spur needs a second pass.
        graph = _select_edges(graph, ~find_spurs(graph, 2 * radius + 2))
    graph = _merge_junctions(graph, radius)
    graph = _select_edges(graph, ~_find_blob_edges(graph, radius))
    if not len(graph.edges):
        return Graph()
    return simplify_graph(straighten_skeleton(graph, radius, mask.shape[::-1]), SIMPLIFY_TOLERANCE_PX)


def _select_edges(graph: Graph, edges: np.ndarray) -> Graph:
    """Select edges without reindexing the nodes, so that per-node arrays stay valid."""
    return Graph(graph.nodes, graph.edges[edges])


def _merge_junctions(graph: Graph, radius: np.ndarray) -> Graph:
    """Merge junctions whose discs overlap, since skeletonization splits a crossing in two. Updates `radius`."""
    chains = find_chains(graph)
    ends = chains.ends
    is_short = chains.sum_edge_values(graph.lengths) <= radius[ends].sum(axis=1) + 1
    is_contracted = is_short & (graph.degrees[ends] > 2).all(axis=1)
    clusters = label_components(Graph(graph.nodes, ends[is_contracted]))
    cluster_sizes = np.bincount(clusters)
    centroids = np.column_stack([np.bincount(clusters, axis) / cluster_sizes for axis in graph.nodes.T])[clusters]
    representatives = np.unique(clusters, return_index=True)[1][clusters]
    np.maximum.at(radius, representatives, radius + np.hypot(*(graph.nodes - centroids).T))
    return Graph(centroids, representatives[graph.edges[~is_contracted[chains.of_edge]]])


def _find_blob_edges(graph: Graph, radius: np.ndarray) -> np.ndarray:
    """Return the edge mask of components that are no longer than they are wide."""
    start_nodes = graph.edges[:, 0]
    components = label_components(graph)[start_nodes]
    max_radii = np.zeros(len(graph.nodes))
    np.maximum.at(max_radii, components, radius[start_nodes])
    return np.bincount(components, graph.lengths)[components] < max_radii[components] + 2
