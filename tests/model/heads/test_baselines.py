from itertools import permutations

import numpy as np
import pytest
import torch

from visadj_plugin.errors import InputError
from visadj_plugin.graph.draw import render_line_heatmap, render_point_heatmap
from visadj_plugin.model.heads.baselines.set_prediction import _compute_edge_costs, solve_transport
from visadj_plugin.model.network import build_head
from visadj_plugin.model.settings import ModelSettings

KINDS = ("sat2graph", "any2graph", "rngdet")
POINTS = np.array([(10.0, 12), (52, 8), (54, 50), (14, 54)])
# The same nodes with different edges, so that a head must read the maps.
EDGE_LISTS = ([(0, 1), (1, 2), (2, 3)], [(0, 2), (0, 3), (1, 3)])


def build_baseline(kind):
    torch.manual_seed(0)
    settings = ModelSettings(task="adjacency", window=64, head={"kind": kind, "pool": 6, "layers": 1})
    return build_head(settings, 4, 16)


def render_inputs():
    node_map = render_point_heatmap(POINTS, 64, 64, 2)
    maps = [(node_map, render_line_heatmap(POINTS[np.array(edges)], 64, 64, 2)) for edges in EDGE_LISTS]
    return torch.zeros(2, 4, 4, 4), torch.tensor(np.array(maps)).float()


def build_adjacency(edges):
    matrix = np.zeros((4, 4), bool)
    matrix[tuple(np.transpose(edges))] = True
    return matrix | matrix.T


@pytest.mark.parametrize("kind", KINDS)
def test_baseline_learns_two_graphs_on_the_same_nodes(kind):
    head, inputs = build_baseline(kind), (*render_inputs(), [POINTS, POINTS])
    optimizer = torch.optim.Adam(head.parameters(), 2e-3, foreach=True)
    for _ in range(150):
        optimizer.zero_grad()
        head.compute_loss(*inputs, list(map(build_adjacency, EDGE_LISTS))).backward()
        optimizer.step()
    edges = head.eval()(*inputs)
    expected = [[4 * window + a, 4 * window + b] for window, pairs in enumerate(EDGE_LISTS) for a, b in pairs]
    assert edges.pairs[edges.logits.numpy() > 0].tolist() == expected


def test_untrained_set_prediction_has_a_query_at_each_node():
    _, positions, _ = build_baseline("any2graph")._predict_graphs(*render_inputs(), [POINTS, POINTS[::-1]])
    assert 64 * positions[:, :4].detach().numpy() == pytest.approx(np.array([POINTS, POINTS[::-1]]), abs=2)


@pytest.mark.parametrize("kind", KINDS)
def test_baseline_with_fewer_than_two_nodes_has_finite_loss_and_no_edges(kind):
    head, inputs = build_baseline(kind), (*render_inputs(), [POINTS[:0], POINTS[:1]])
    assert head.compute_loss(*inputs, [np.zeros((0, 0), bool), np.zeros((1, 1), bool)]).isfinite()
    assert head.eval()(*inputs).pairs.shape == (0, 2)
    with pytest.raises(InputError, match=r"only with model\.task='adjacency'"):
        head.train()(*inputs)


def test_solve_transport_finds_the_best_permutation_of_an_isomorphic_graph():
    edges, order = torch.tensor(build_adjacency([(0, 1), (1, 2), (1, 3), (2, 3)])).float(), [2, 0, 3, 1]
    terms = (8 * edges[order][:, order] - 4, edges, torch.full((4,), 0.25))

    def compute_loss(plan):
        return float((plan * _compute_edge_costs(plan, *terms)).sum())

    expected = min(compute_loss(torch.eye(4)[list(permutation)]) for permutation in permutations(range(4)))
    assert expected == pytest.approx(np.log1p(np.exp(-4)), abs=1e-5)
    assert compute_loss(solve_transport(torch.zeros(4, 4), *terms)) == pytest.approx(expected, abs=1e-5)
