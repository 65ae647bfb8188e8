from functools import partial

import numpy as np
import pytest

from visadj_plugin import Graph, InputError
from visadj_plugin.graph.clean import prune_redundant_edges
from visadj_plugin.graph.core import concatenate_graphs
from visadj_plugin.graph.edge_keys import find_edge_indices, find_unique_edges
from visadj_plugin.graph.join import join_touching_lines
from visadj_plugin.graph.simplify import clip_graph, densify_graph, simplify_graph

NODES = [(0, 0), (30, 0), (40, 0)]
EDGES = [(0, 1), (1, 2)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edges": [(0, 3)]}, "node indices 0 to 3"),
        ({"edges": [(-1, 0)]}, "node indices -1 to 0"),
        ({"edges": EDGES, "confidence": [1]}, r"confidence has shape \(1,\)"),
        ({"edges": EDGES, "edge_attributes": {"width_m": [1, 2, 3]}}, r"width_m has shape \(3,\)"),
    ],
)
def test_graph_rejects_inconsistent_arrays(arguments, message):
    with pytest.raises(InputError, match=message):
        Graph(NODES, **arguments)


@pytest.mark.parametrize(
    "operation",
    [
        Graph.merge_coincident_nodes,
        partial(densify_graph, spacing=7),
        partial(clip_graph, box=(20, 20, 70, 70)),
        partial(join_touching_lines, tolerance=5),
        partial(prune_redundant_edges, spacing=5),
        partial(simplify_graph, tolerance=50),
        lambda graph: concatenate_graphs([Graph(), graph, graph]),
    ],
)
def test_graph_operation_keeps_attributes_aligned_with_edges(operation):
    rng = np.random.default_rng(0)
    confidence = rng.random(40)
    attributes = {"vector": confidence[:, None] * [1, 2]}
    result = operation(Graph(rng.uniform(0, 100, (30, 2)), rng.integers(30, size=(40, 2)), confidence, attributes))
    assert len(result.edges) > 5
    assert result.edge_attributes["vector"] == pytest.approx(result.confidence[:, None] * [1, 2])


def test_simplify_graph_averages_floats_and_takes_other_attributes_from_longest_edge():
    attributes = {"width_m": [4.0, 8.0], "speed": [np.nan, 50], "osm_id": [7, 9], "name": ["long", "short"]}
    simplified = simplify_graph(Graph(NODES, EDGES, edge_attributes=attributes), 1)
    actual = {name: values.item() for name, values in simplified.edge_attributes.items()}
    assert actual == pytest.approx({"width_m": 5, "speed": 50, "osm_id": 7, "name": "long"})


def test_concatenate_graphs_fills_missing_attributes():
    labeled = Graph(NODES, EDGES[:1], edge_attributes={"width_m": [4.0], "name": ["A1"]})
    attributes = concatenate_graphs([labeled, Graph(NODES, EDGES[1:])]).edge_attributes
    np.testing.assert_array_equal(attributes["width_m"], [4, np.nan])
    assert attributes["name"].tolist() == ["A1", None]


def test_edge_lookup_ignores_direction():
    edges = np.array([(2, 1), (0, 3), (1, 2)])
    assert [array.tolist() for array in find_unique_edges(edges, 4)] == [[[0, 3], [1, 2]], [1, 0], [1, 0, 1]]
    assert find_edge_indices(edges, np.array([(3, 0), (1, 2), (2, 3), (0, 1)]), 4).tolist() == [1, 0, -1, -1]
    assert find_edge_indices(edges[:0], edges, 4).tolist() == [-1, -1, -1]
