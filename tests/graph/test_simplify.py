import networkx
import numpy as np
import pytest
import shapely

from tests.common import DEGENERATE, compute_component_lengths
from visadj_plugin.graph.core import Graph, build_graph_from_lines, concatenate_graphs
from visadj_plugin.graph.simplify import (
    clip_graph,
    densify_graph,
    drop_small_components,
    label_components,
    prune_spurs,
    simplify_graph,
)


def generate_random_walks(seed):
    """Return random walks on a lattice, with shared vertices, rings and parallel chains."""
    steps = np.random.default_rng(seed).integers(-1, 2, (6, 25, 2))
    return build_graph_from_lines(100 + 15 * steps.cumsum(axis=1))


GRAPHS = DEGENERATE | {f"random walks {seed}": generate_random_walks(seed) for seed in range(12)}
parametrize_graphs = pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)


def convert_to_geometry(graph):
    return shapely.MultiLineString(graph.segments.tolist())


def describe_topology(graph):
    """Return the junctions and endpoints with their degrees, and the edge count minus the node count."""
    graph = graph.drop_duplicate_edges()
    ends = sorted((*node, degree) for node, degree in zip(graph.nodes, graph.degrees, strict=True) if degree != 2)
    return ends, len(graph.edges) - len(graph.nodes)


@parametrize_graphs
@pytest.mark.parametrize("tolerance", [0.01, 8, 1000])
def test_simplify_graph_preserves_topology_within_tolerance(graph, tolerance):
    simplified = simplify_graph(densify_graph(graph.drop_duplicate_edges(), 4), tolerance)
    assert describe_topology(simplified) == describe_topology(graph)
    assert (shapely.distance(shapely.points(graph.nodes), convert_to_geometry(simplified)) <= tolerance).all()
    assert len(simplified.edges) <= len(graph.edges) + 2


def test_simplify_graph_averages_confidence_by_length():
    line = Graph([(40, 0), (0, 0), (30, 0), (40, 10)], [(0, 3), (2, 1), (0, 2)], [0.1, 1.0, 0.6])
    simplified = simplify_graph(line, 0.5)
    assert dict(zip(simplified.lengths, simplified.confidence, strict=True)) == pytest.approx({40: 0.9, 10: 0.1})


@parametrize_graphs
def test_densify_graph_preserves_length_and_degrees(graph):
    dense = densify_graph(graph, 7)
    assert (dense.lengths <= 7 + 1e-9).all()
    assert dense.lengths.sum() == pytest.approx(graph.lengths.sum())
    assert np.array_equal(dense.degrees[: len(graph.nodes)], graph.degrees)


@parametrize_graphs
@pytest.mark.parametrize("box", [(50, 33, 121, 140), (100, 100, 130, 190), (500, 500, 600, 600)])
def test_clip_graph_matches_shapely(graph, box):
    clipped = clip_graph(graph, box)
    expected = shapely.length(shapely.intersection(shapely.linestrings(graph.segments), shapely.box(*box)))
    assert np.sort(clipped.lengths) == pytest.approx(np.sort(expected[expected > 0]))
    assert ((clipped.nodes >= box[:2]) & (clipped.nodes <= box[2:])).all()


@parametrize_graphs
def test_label_components_matches_networkx(graph):
    union = concatenate_graphs([graph, generate_random_walks(99), DEGENERATE["overpass"]])
    labels = label_components(union)
    components = networkx.connected_components(networkx.Graph(union.edges.tolist()))
    assert sorted(map(sorted, components)) == [np.flatnonzero(labels == n).tolist() for n in range(labels.max() + 1)]
    lengths = compute_component_lengths(union)
    assert drop_small_components(union, 200).lengths.sum() == pytest.approx(lengths[lengths >= 200].sum())


def test_prune_spurs_drops_only_short_dead_ends_at_junctions():
    road, spur, street = [(0, 0), (50, 0), (55, 0), (99, 0)], [(50, 0), (50, 3), (50, 6)], [(55, 0), (55, 30)]
    pruned = prune_spurs(build_graph_from_lines([road, spur, street, [(0, 9), (4, 9)]]), 10)
    assert pruned.lengths.sum() == 99 + 30 + 4
    for graph in DEGENERATE.values():
        assert prune_spurs(graph, 10).lengths.sum() == graph.lengths.sum()
