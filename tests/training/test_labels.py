"""Edge labels and losses."""

import numpy as np
import pytest
import torch

from tests.common import DEGENERATE
from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.training.labels import match_nodes, snap_nodes
from visadj_plugin.training.losses import (
    compute_attribute_losses,
    compute_coverage_loss,
    compute_edge_loss,
    compute_segmentation_loss,
    find_unlabelled_minor_roads,
)
from visadj_plugin.training.recipe import Losses


def convert_to_pair_set(pairs):
    return {tuple(sorted(pair)) for pair in pairs.tolist()}


@pytest.mark.parametrize("name", DEGENERATE)
@pytest.mark.parametrize("label_nodes", [snap_nodes, match_nodes])
def test_labels_of_true_nodes_equal_true_edges(name, label_nodes):
    graph = densify_graph(DEGENERATE[name].drop_duplicate_edges(), 13.7)
    if name == "overpass":
        graph = DEGENERATE[name]  # after densification, both roads would have a node at the crossing
    assert convert_to_pair_set(label_nodes(graph.nodes, graph, 3).pairs) == convert_to_pair_set(graph.edges)


def test_snap_nodes_chains_nodes_along_a_road_and_omits_outliers():
    points = np.array([(71, 2), (5, -3), (33, 1), (50, 30), (95, 0)], float)
    adjacency = snap_nodes(points, build_graph_from_lines([[(0, 0), (100, 0)]]), 7)
    assert convert_to_pair_set(adjacency.pairs) == {(1, 2), (0, 2), (0, 4)}


def test_snap_nodes_does_not_connect_parallel_roads():
    truth = build_graph_from_lines([[(0, 0), (50, 0)], [(0, 9), (50, 9)]])
    points = np.array([(10, 1), (40, 1), (10, 8), (40, 8)], float)
    assert convert_to_pair_set(snap_nodes(points, truth, 7).pairs) == {(0, 1), (2, 3)}


@pytest.mark.parametrize(("hub_x", "expected"), [(45, {(0, 2), (0, 3), (2, 3)}), (50, set())])
def test_snap_nodes_lists_equivalent_edges_only_at_a_junction_without_a_node(hub_x, expected):
    truth = build_graph_from_lines([[(0, 0), (50, 0), (100, 0)], [(50, 0), (50, 50)]])
    points = np.array([(30, 0), (hub_x, 0), (58, 0), (50, 10)], float)
    assert convert_to_pair_set(snap_nodes(points, truth, 7).equivalent_pairs) == expected


def test_coverage_loss_has_a_gradient_where_entmax_is_zero():
    scores = torch.tensor([[9.0, 0.0, -9.0]], requires_grad=True)
    is_connected = torch.tensor([[False, False, True]])
    compute_coverage_loss(scores, torch.ones(1, 3, dtype=torch.bool), is_connected, 1.5, Losses()).backward()
    assert scores.grad[0].tolist() == pytest.approx([1, 0, -1], abs=1e-4)


def test_segmentation_loss_has_no_gradient_at_invalid_pixels():
    logits = torch.randn(1, 2, 8, 8, requires_grad=True)
    valid_mask = torch.arange(64).reshape(1, 8, 8) < 32
    compute_segmentation_loss(logits, torch.rand(1, 2, 8, 8), valid_mask, Losses(squared_error=1)).backward()
    assert torch.equal((logits.grad != 0).all(dim=1), valid_mask)


def test_losses_without_valid_elements_are_zero():
    maps = torch.zeros(1, 2, 8, 8)
    assert compute_edge_loss(torch.zeros(0), torch.zeros(0, dtype=torch.bool), Losses()) == 0
    assert compute_segmentation_loss(maps, maps, torch.zeros(1, 8, 8), Losses()) == 0
    assert compute_attribute_losses(torch.randn(1, 5, 1, 1), maps) == {"road_class": 0, "bridge": 0}


def test_attribute_losses_raise_the_labelled_class_and_bridge_logits():
    features = torch.zeros(1, 7, 1, 2, requires_grad=True)
    codes = torch.zeros(1, 2, 8, 16)
    codes[0, :, :, :8] = torch.tensor([3.0, 255.0])[:, None, None]
    sum(compute_attribute_losses(features, codes).values()).backward()
    assert features.grad[0, :, 0, 0].sign().tolist() == [0, 0, 1, 1, -1, 1, -1]
    assert not features.grad[..., 1].any()


def test_find_unlabelled_minor_roads_selects_only_unlabelled_service_roads():
    # Four cells: an unlabelled service road, an unlabelled major road, a labelled service road, and no road.
    logits = torch.tensor([5.0, 5, 5, -5]).repeat_interleave(8).expand(1, 2, 8, 32)
    targets = torch.tensor([0.0, 0, 1, 0]).repeat_interleave(8).expand(1, 2, 8, 32)
    features = 9 * torch.eye(5)[[2, 0, 2, 2]].T.reshape(1, 5, 1, 4)
    assert find_unlabelled_minor_roads(logits, features, targets)[0, 0, ::8].tolist() == [True, False, False, False]
