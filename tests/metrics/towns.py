"""Generated road networks."""

import numpy as np

from visadj_plugin.graph.core import Graph


def generate_town(seed, side=5, block_size=70.0, drop_fraction=0.2):
    """Return a jittered grid, within 400 px by default. For one seed, a larger `drop_fraction` gives a subgraph."""
    rng = np.random.default_rng(seed)
    node_indices = np.arange(side * side).reshape(side, side)
    nodes = np.column_stack(np.divmod(node_indices.ravel(), side)) + rng.uniform(-0.3, 0.3, (side * side, 2))
    edges = np.concatenate(
        [np.column_stack([indices[:-1].ravel(), indices[1:].ravel()]) for indices in (node_indices, node_indices.T)]
    )
    return Graph(nodes * block_size + 50, edges).keep_edges(rng.random(len(edges)) >= drop_fraction)


def generate_degenerate_graph(seed):
    """Return random edges on a coarse integer grid, so that lines cross, touch, overlap and form rings."""
    rng = np.random.default_rng(seed)
    return Graph(rng.integers(0, 5, (12, 2)) * 50, rng.integers(0, 12, (10, 2)))


def shuffle_graph(graph, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(graph.nodes))
    return Graph(graph.nodes[order], rng.permuted(rng.permutation(np.argsort(order)[graph.edges]), axis=1))
