"""Any2Graph (Krzakala et al., 2024): set prediction with the partially masked fused Gromov-Wasserstein loss."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.arrays import convert_to_numpy
from visadj_plugin.model.heads.baselines.base import (
    CROP_RESOLUTION,
    DIM,
    LOCAL_CROP_SIZE,
    MAP_CHANNELS,
    BaselineHead,
    QueryDecoder,
    crop_around,
    encode_grid_positions,
    encode_positions,
    merge_maps,
    stack_points,
)
from visadj_plugin.model.layers import build_mlp, build_transformer
from visadj_plugin.model.settings import HeadSettings

_POSITION_WEIGHT = 5.0  # Positions are fractions of the window.
_MAX_SOLVER_ITERATIONS = 5
_MAX_FREQUENCY = 30.0  # radians per window, of the rotary position embedding
_OFFSET_SCALE = 0.02  # of a position from its anchor


class SetPredictionHead(BaselineHead):
    """A transformer whose `pool` queries each predict a node's presence and position, and jointly an adjacency matrix.

    Each detected node anchors one query, as in two-stage DETR. Free queries would spend thousands of steps on
    locating the nodes, which every other head is given. Nodes beyond `pool` get no edge.
    """

    wave_vectors: Tensor

    def __init__(self, settings: HeadSettings, feature_width: int, stride: int, window_size: int):
        super().__init__(settings, stride)
        self.input_proj = nn.Conv2d(feature_width + 16 * MAP_CHANNELS, DIM, 2, stride=2)
        self.encoder = build_transformer(DIM, 4, 1)
        self.decoder = QueryDecoder(settings.pool, settings.layers)
        self.query_mlp = build_mlp(MAP_CHANNELS * CROP_RESOLUTION**2 + 2, 4 * DIM, DIM)
        self.node_mlp, self.pair_proj = build_mlp(DIM, DIM, 3), build_mlp(DIM, 4 * DIM, 4 * DIM)
        self.edge_mlp = build_mlp(2 * DIM, DIM, 1)
        # Wave vectors on a sunflower spiral, which covers all directions and scales evenly.
        index = torch.arange(2 * DIM)
        waves = torch.polar(_MAX_FREQUENCY * (index + 1) / len(index), index * torch.pi * (3 - 5**0.5))
        self.register_buffer("wave_vectors", torch.view_as_real(waves).T.contiguous(), persistent=False)

    def _anchor_queries(self, maps: Tensor, points: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Return the queries [B, M, DIM] and their anchors [B, M, 2]. Those after a window's nodes are learned."""
        points = [window_points[: self.settings.pool] for window_points in points]
        centers, batch_index = stack_points(points, maps)
        positions = centers / maps.new_tensor(maps.shape[:1:-1])
        crops = crop_around(maps[:, :MAP_CHANNELS], centers, batch_index, LOCAL_CROP_SIZE).flatten(1)
        node_queries = self.query_mlp(torch.cat([crops, 8 * positions - 4], dim=1)) + encode_positions(
            positions.flip(1)
        )
        slots = batch_index, torch.cat([torch.arange(len(nodes), device=maps.device) for nodes in points])
        queries = self.decoder.queries.repeat(len(points), 1, 1).index_put(slots, node_queries)
        return queries, maps.new_full((*queries.shape[:2], 2), 0.5).index_put(slots, positions)

    def _predict_graphs(
        self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return presence logits [B, M], positions [B, M, 2] from 0 to 1, and symmetric edge logits [B, M, M]."""
        grid = self.input_proj(merge_maps(features, maps, self.stride))
        tokens = grid.flatten(2).mT + encode_grid_positions(grid.shape[2], grid.shape[3], grid.device)
        queries, anchors = self._anchor_queries(maps, points)
        embeddings = self.decoder(self.encoder(tokens), queries)
        nodes, ends = self.node_mlp(embeddings), self.pair_proj(embeddings)
        positions = anchors + _OFFSET_SCALE * nodes[..., 1:]
        return nodes[..., 0], positions, self._predict_edge_logits(ends, anchors)

    def _predict_edge_logits(self, ends: Tensor, anchors: Tensor) -> Tensor:
        """Decode the sum of each two `ends` [B, M, C], after a rotary embedding of their `anchors`.

        The magnitude of that sum depends on the relative position, which a sum of absolute embeddings hides.
        """
        phases = anchors @ self.wave_vectors
        real, imaginary = (ends + 1).chunk(2, dim=2)
        rotated = real * phases.cos() - imaginary * phases.sin(), real * phases.sin() + imaginary * phases.cos()
        magnitudes = sum((part[:, None] + part[:, :, None]).square() for part in rotated)
        return self.edge_mlp(magnitudes / 2 - 2)[..., 0]

    def compute_loss(
        self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray], adjacencies: Sequence[np.ndarray]
    ) -> Tensor:
        """Return the mean over windows of the loss under the best transport plan from queries to padded nodes."""
        query_count, losses = self.settings.pool, []
        predictions = zip(*self._predict_graphs(features, maps, points), points, adjacencies, strict=True)
        for presence, positions, edge_logits, window_points, adjacency in predictions:
            node_count = min(len(window_points), query_count)
            padding = query_count - node_count
            mask = features.new_tensor(np.arange(query_count) < node_count)
            target_positions = np.pad(window_points[:node_count] / maps.shape[:1:-1], ((0, padding), (0, 0)))
            target_edges = features.new_tensor(np.pad(adjacency[:node_count, :node_count], (0, padding)))
            weights = mask / max(node_count, 1)

            distances = (positions[:, None] - features.new_tensor(target_positions)).abs().sum(dim=2)
            presence_costs = functional.softplus(presence)[:, None] - presence[:, None] * mask
            node_costs = presence_costs / query_count + _POSITION_WEIGHT * distances * weights
            edge_terms = (edge_logits, target_edges, weights)
            with torch.no_grad():
                plan = solve_transport(node_costs, *edge_terms)
            losses.append((plan * (node_costs + _compute_edge_costs(plan, *edge_terms))).sum())
        return torch.stack(losses).mean()

    def predict_logits(self, features: Tensor, maps: Tensor, points: np.ndarray) -> np.ndarray:
        """Assign queries to the nodes one to one, by position and presence, and read their edges."""
        presence, positions, edge_logits = (output[0] for output in self._predict_graphs(features, maps, [points]))
        distances = (positions[:, None] - features.new_tensor(points / maps.shape[:1:-1])).abs().sum(dim=2)
        costs = _POSITION_WEIGHT * distances + functional.softplus(-presence)[:, None]
        queries, nodes = linear_sum_assignment(convert_to_numpy(costs))
        logits = np.full((len(points),) * 2, -np.inf)
        logits[np.ix_(nodes, nodes)] = convert_to_numpy(edge_logits)[np.ix_(queries, queries)]
        return logits


def _compute_edge_costs(plan: Tensor, logits: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
    """Return C [M, M] with C[i, j] = sum over k, l of plan[k, l] * w[j] * w[l] * BCE(logits[i, k], edges[j, l]).

    w is `weights`. The cross-entropy is softplus(logit) - logit * edge, so the sum factors into matrix products.
    """
    pair_weights = torch.outer(weights, weights)
    return functional.softplus(logits) @ plan @ pair_weights - logits @ plan @ (edges * pair_weights)


def solve_transport(node_costs: Tensor, logits: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
    """Return a doubly stochastic plan [M, M] that locally minimizes the loss, by the conditional gradient method."""
    plan = torch.full_like(node_costs, 1 / len(node_costs))
    identity = torch.eye(len(plan), device=plan.device)
    for _ in range(_MAX_SOLVER_ITERATIONS):
        gradient = node_costs + 2 * _compute_edge_costs(plan, logits, edges, weights)
        # NaN costs would stop the solver here, before the trainer reports the divergence.
        direction = identity[linear_sum_assignment(convert_to_numpy(gradient.nan_to_num()))[1]] - plan
        # Along `direction` the loss changes by slope * t + curvature * t ** 2, for t from 0 to 1.
        slope = float((gradient * direction).sum())
        curvature = float((direction * _compute_edge_costs(direction, logits, edges, weights)).sum())
        if slope > -1e-7:
            break
        plan = plan + direction * (min(1.0, -slope / (2 * curvature)) if curvature > 0 else 1.0)
    return plan
