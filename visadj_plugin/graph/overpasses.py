"""Separation of roads that cross on different levels, which node detection joins in one junction."""

from collections import defaultdict

import numpy as np

from visadj_plugin.graph.core import Graph

_PAIRINGS = np.array([[(0, 1), (2, 3)], [(0, 2), (1, 3)], [(0, 3), (1, 2)]])
_MIN_STRAIGHTNESS = 0.8  # the cosine of the largest turn of a road through the crossing


def separate_overpasses(graph: Graph, min_probability: float, max_offset: float) -> Graph:
    """Replace each four-way junction on a bridge by two edges that cross without a shared node.

    A junction is on a bridge if the mean `bridge` attribute of one of its two roads exceeds `min_probability`. Two
    three-way junctions that are at most `max_offset` apart count as one four-way junction.
    """
    if "bridge" not in graph.edge_attributes:
        return graph
    bridge_probabilities = np.nan_to_num(graph.edge_attributes["bridge"])
    degrees = graph.degrees
    is_near_bridge = np.zeros(len(graph.nodes), bool)
    is_near_bridge[graph.edges[bridge_probabilities > min_probability]] = True
    edges_by_node = defaultdict(set)
    for edge, end in np.argwhere(is_near_bridge[graph.edges]):
        edges_by_node[graph.edges[edge, end]].add(edge)
    is_junction_pair = (degrees[graph.edges] == 3).all(axis=1) & (graph.lengths <= max_offset)
    junctions = [[node] for node in np.flatnonzero(is_near_bridge & (degrees == 4))]
    junctions += graph.edges[is_junction_pair & is_near_bridge[graph.edges].all(axis=1)].tolist()

    edges = graph.edges.copy()
    keep_mask = np.ones(len(edges), bool)
    for junction in junctions:
        local_edges = np.array(sorted(set().union(*(edges_by_node[node] for node in junction))))
        is_inside = np.isin(edges[local_edges], junction) & keep_mask[local_edges, None]
        rows, inner_ends = np.nonzero(is_inside & ~is_inside[:, ::-1])
        if len(rows) != 4:
            continue
        incident_edges = local_edges[rows]
        neighbors = edges[incident_edges, 1 - inner_ends]
        offsets = graph.nodes[neighbors] - graph.nodes[edges[incident_edges, inner_ends]]
        directions = offsets / np.hypot(*offsets.T).clip(1e-9)[:, None]
        straightness = -directions[_PAIRINGS].prod(axis=2).sum(axis=2).max(axis=1)
        roads = _PAIRINGS[straightness.argmax()]
        is_bridge = bridge_probabilities[incident_edges[roads]].mean(axis=1).max() > min_probability
        if is_bridge and straightness.max() >= _MIN_STRAIGHTNESS:
            keep_mask[local_edges[is_inside.any(axis=1)]] = False
            keep_mask[incident_edges[roads[:, 0]]] = True
            edges[incident_edges[roads[:, 0]]] = neighbors[roads]
            for first, second in roads:
                edges_by_node[neighbors[second]].add(incident_edges[first])
    return graph.derive_graph(graph.nodes, edges).keep_edges(keep_mask).drop_duplicate_edges()
