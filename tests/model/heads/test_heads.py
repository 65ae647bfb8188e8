import numpy as np
import pytest
import torch

from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.model import chunking
from visadj_plugin.model.heads.base import move_to_device
from visadj_plugin.model.heads.candidates import Nodes, find_nearest_neighbors, select_candidates
from visadj_plugin.model.network import build_head
from visadj_plugin.model.settings import HeadSettings, ModelSettings
from visadj_plugin.training.head_step import compute_head_losses
from visadj_plugin.training.labels import snap_nodes
from visadj_plugin.training.recipe import Losses

HEAD_VARIANTS = {
    "default": {},
    "paper": {"sampler": "asns-paper", "geometry": "paper"},
    "nearest": {"sampler": "nearest"},
    "independent": {"reasoning": "independent"},
    "node transformer": {"reasoning": "node-transformer"},
    "spatial only": {"features": ("spatial",)},
    "toponet": {"kind": "toponet"},
}


def build_head_and_inputs(variant):
    torch.manual_seed(0)
    head = build_head(ModelSettings(window=128, head=HeadSettings(**HEAD_VARIANTS[variant])), 16, 8).eval()
    with torch.no_grad():
        for weight in head.parameters():
            weight += 0.05 * torch.randn_like(weight)  # some layers start at zero
    return head, torch.randn(2, 16, 16, 16), torch.rand(2, 2, 128, 128)


def get_logits_by_pair(edges, node_ids):
    return {tuple(node_ids[pair]): logit for pair, logit in zip(edges.pairs, edges.logits.tolist(), strict=True)}


@pytest.mark.parametrize("variant", HEAD_VARIANTS)
def test_head_scores_are_invariant_to_node_order(variant):
    head, features, maps = build_head_and_inputs(variant)
    rng = np.random.default_rng(1)
    points, order = rng.uniform(0, 128, (60, 2)), rng.permutation(60)
    first = get_logits_by_pair(head(features[:1], maps[:1], [points]), np.arange(60))
    second = get_logits_by_pair(head(features[:1], maps[:1], [points[order]]), order)
    if variant != "toponet":
        second = {tuple(sorted(pair)): logit for pair, logit in second.items()}
    assert len(first) > 60
    assert second == pytest.approx(first, abs=1e-4)


@pytest.mark.parametrize("variant", HEAD_VARIANTS)
def test_head_scores_are_independent_of_other_windows_in_batch(variant):
    head, features, maps = build_head_and_inputs(variant)
    points = list(np.random.default_rng(2).uniform(0, 128, (2, 30, 2)))
    single = get_logits_by_pair(head(features[1:], maps[1:], points[1:]), np.arange(30))
    batched = get_logits_by_pair(head(features, maps, points), np.arange(-30, 30))
    assert {pair: logit for pair, logit in batched.items() if min(pair) >= 0} == pytest.approx(single, abs=1e-4)


@pytest.mark.parametrize("variant", ["default", "paper", "node transformer", "toponet"])
def test_head_losses_give_gradient_to_every_parameter(variant):
    head, features, maps = build_head_and_inputs(variant)
    truth = build_graph_from_lines([[(5, 20), (64, 30), (120, 20)], [(64, 30), (50, 80), (70, 120)]])
    points = np.concatenate([truth.nodes, truth.segments.mean(axis=1) + 1, [(100, 100)]])
    edges = head(features[:1].requires_grad_(), maps[:1], [points])
    sum(compute_head_losses(edges, snap_nodes(points, truth, 5), head.settings, Losses()).values()).backward()
    assert [name for name, weight in head.named_parameters() if weight.grad is None or not weight.grad.any()] == []


@pytest.mark.parametrize("variant", HEAD_VARIANTS)
@pytest.mark.parametrize("points", [[], [(5, 5)], [(1, 1), (127, 127)]], ids=["none", "one", "too distant"])
def test_head_without_node_pairs_returns_no_edges(variant, points):
    head, features, maps = build_head_and_inputs(variant)
    edges = head(features[:1], maps[:1], [np.reshape(points, (-1, 2)).astype(float)])
    assert edges.pairs.shape == (0, 2)
    assert edges.logits.shape == (0,)


@pytest.mark.parametrize("variant", ["default", "paper"])
def test_head_runs_on_meta_device(variant):
    head, features, maps = (part.to("meta") for part in build_head_and_inputs(variant))
    nodes = find_nearest_neighbors([np.random.default_rng(0).uniform(0, 128, (20, 2))], 24, 64)
    node_inputs = move_to_device(nodes[:3], features)
    scores, *descriptors = head.score_neighbors(features, maps, *node_inputs)
    candidates = select_candidates(nodes, np.zeros(scores.shape), 6)
    logits, _ = head.classify_edges(*descriptors, *node_inputs, *move_to_device(candidates, features))
    assert logits.is_meta
    assert len(logits) == len(candidates.pairs)


def test_select_candidates_includes_pair_selected_by_one_node():
    nodes = find_nearest_neighbors([np.array([(0.0, 0), (1, 0), (10, 0)])], 2, 64)
    assert select_candidates(nodes, -np.arange(2.0) * np.ones((3, 1)), 1).pairs.tolist() == [[0, 1], [1, 2]]


def test_chunked_evaluation_matches_unchunked_scores(monkeypatch):
    head, features, maps = build_head_and_inputs("default")
    points = list(np.random.default_rng(3).uniform(0, 128, (2, 40, 2)))
    unchunked = head(features, maps, points)
    monkeypatch.setattr(chunking, "_CPU_CHUNK_ROWS", 7)
    with torch.no_grad():
        chunked = head(features, maps, points)
    assert np.array_equal(chunked.pairs, unchunked.pairs)
    assert torch.allclose(chunked.logits, unchunked.logits, atol=1e-4)


@pytest.mark.parametrize("sampler", ["mean", "lsp", "mst"])
def test_pruning_sampler_prunes_each_window_independently(sampler):
    _, features, maps = build_head_and_inputs("nearest")
    unpruned, pruned = (build_head(ModelSettings(window=128, head={"sampler": s}), 16, 8) for s in ("nearest", sampler))
    points = list(np.random.default_rng(4).uniform(0, 1, (2, 30, 2)) * np.array([40, 128])[:, None, None])
    batched, single = pruned(features, maps, points).pairs, pruned(features[1:], maps[1:], points[1:]).pairs
    assert set(map(tuple, batched)) < set(map(tuple, unpruned(features, maps, points).pairs))
    assert np.array_equal(batched[batched[:, 0] >= 30] - 30, single)


@pytest.mark.parametrize("variant", ["default", "node transformer", "toponet"])
@pytest.mark.parametrize("is_training", [False, True])
def test_attention_batch_stays_within_cuda_grid_limit(variant, is_training):
    head, features, maps = (part.to("meta") for part in build_head_and_inputs(variant))
    count, batch_sizes = 70_000, []
    for name, module in head.named_modules():
        if name.endswith("norm1") or isinstance(module, torch.nn.MultiheadAttention):
            module.register_forward_pre_hook(lambda module, inputs: batch_sizes.append(len(inputs[0])))
    neighbors = (np.arange(count)[:, None] + 1) % count
    nodes = Nodes(np.zeros((count, 2), np.float32), np.zeros(count, int), neighbors, np.ones((count, 1), bool))
    with torch.set_grad_enabled(is_training):
        if variant == "toponet":
            logits, *_ = head.run_stage("classify_edges", features, maps, *nodes)
        else:
            _, *descriptors = head.run_stage("score_neighbors", features, maps, *nodes[:3])
            candidates = select_candidates(nodes, np.zeros((count, 1)), 1)
            logits, _ = head.run_stage("classify_edges", *descriptors, *nodes[:3], *candidates)
    assert len(logits) == count
    assert max(batch_sizes) == 65_535
