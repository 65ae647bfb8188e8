"""The graph head's part of a training step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import find_edge_indices
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.model.heads.base import Edges, GraphHead, move_to_device
from visadj_plugin.model.layers import convert_to_polar
from visadj_plugin.model.nodes import find_nodes
from visadj_plugin.model.settings import HeadSettings
from visadj_plugin.training.data.augment import Batch
from visadj_plugin.training.labels import Adjacency, label_windows
from visadj_plugin.training.losses import compute_coverage_loss, compute_edge_loss
from visadj_plugin.training.recipe import Losses, Recipe

_MAX_NODE_DENSITY = 0.3  # nodes per squared suppression radius; an untrained map has far more


def build_head_inputs(
    logits: Tensor,
    batch: Batch,
    truths: Sequence[Graph],
    recipe: Recipe,
    teacher_forcing_probability: float,
    rng: np.random.Generator,
) -> tuple[Tensor, list[np.ndarray], Adjacency]:
    """Return the probability maps, each crop's nodes, and the labels of those nodes."""
    maps = logits.detach().float().sigmoid() * batch.valid_mask[:, None]
    points = [
        _sample_true_nodes(batch.targets[index].cpu().numpy(), recipe, rng)
        if rng.random() < teacher_forcing_probability
        else _sample_predicted_nodes(crop_maps, recipe, rng)
        for index, crop_maps in enumerate(maps.cpu().numpy())
    ]
    truths = [_drop_masked_edges(*crop) for crop in zip(truths, batch.artifact_mask.cpu().numpy(), strict=True)]
    labels = label_windows(points, truths, recipe.labels.radius, recipe.labels.matching)
    if not recipe.labels.ignore_equivalent_edges:
        labels = replace(labels, equivalent_pairs=labels.equivalent_pairs[:0])
    return maps, points, labels


def run_head_step(
    head: GraphHead, features: Tensor, maps: Tensor, points: list[np.ndarray], truth: Adjacency, weights: Losses
) -> dict[str, Tensor]:
    """Run `head` in float32, because half precision cannot represent a position, and return its losses."""
    with torch.autocast(features.device.type, enabled=False):
        return compute_head_losses(head(features.float(), maps.float(), points), truth, head.settings, weights)


def compute_head_losses(edges: Edges, truth: Adjacency, settings: HeadSettings, weights: Losses) -> dict[str, Tensor]:
    """Return the unweighted `edge`, `coverage` and `bend` losses. A loss that does not apply is zero."""
    logits, nodes = edges.logits, edges.nodes
    rows = truth.find_rows(*edges.pairs.T)
    is_connected = rows >= 0
    is_equivalent = find_edge_indices(truth.equivalent_pairs, edges.pairs, len(nodes.points)) >= 0
    scored = np.flatnonzero(is_connected | ~is_equivalent)
    scored_indices, edge_labels = move_to_device([scored, is_connected[scored]], logits)
    zero = logits.new_zeros((), dtype=torch.float32)
    losses = {"edge": compute_edge_loss(logits[scored_indices], edge_labels, weights), "coverage": zero, "bend": zero}
    if edges.neighbor_scores is not None:
        is_true_neighbor = truth.find_rows(np.arange(len(nodes.neighbor_indices))[:, None], nodes.neighbor_indices) >= 0
        neighbor_mask, neighbor_labels = move_to_device(
            [nodes.neighbor_mask, is_true_neighbor & nodes.neighbor_mask], logits
        )
        losses["coverage"] = compute_coverage_loss(
            edges.neighbor_scores, neighbor_mask, neighbor_labels, settings.entmax_alpha, weights
        )
    if edges.curve_offset is not None and is_connected.any():
        endpoints = nodes.points[edges.pairs[is_connected]]
        true_offsets = truth.curve_offsets[rows[is_connected]].astype(np.float32)
        arrays = [np.flatnonzero(is_connected), endpoints[:, 1] - endpoints[:, 0], true_offsets]
        connected_indices, chords, targets = move_to_device(arrays, logits)
        direction = convert_to_polar(chords)[1]
        normal_targets = targets - direction * (targets * direction).sum(dim=1, keepdim=True)
        losses["bend"] = functional.smooth_l1_loss(edges.curve_offset[connected_indices].float(), normal_targets)
    return losses


def _sample_true_nodes(targets: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
    thresholds = recipe.model.thresholds.model_copy(update={"junction": 0.5, "road": 0.5})
    points = find_nodes(targets, recipe.model.nodes, thresholds)
    return points + rng.normal(0, recipe.labels.node_noise, points.shape)


def _sample_predicted_nodes(maps: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
    """Detect nodes at random thresholds, because the final thresholds are tuned after training."""
    road, junction = np.exp(rng.uniform(np.log([0.04, 0.1]), np.log([0.4, 0.5])))
    thresholds = recipe.model.thresholds.model_copy(update={"junction": junction, "road": road})
    max_node_count = int(_MAX_NODE_DENSITY * maps[0].size / recipe.model.nodes.road_radius**2)
    return find_nodes(maps, recipe.model.nodes, thresholds)[:max_node_count]


def _drop_masked_edges(truth: Graph, mask: np.ndarray) -> Graph:
    if not mask.any():
        return truth
    truth = densify_graph(truth, 4)
    x, y = truth.segments.mean(axis=1).astype(int).clip(0, len(mask) - 1).T
    return truth.keep_edges(~mask[y, x])
