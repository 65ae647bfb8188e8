"""RNGDet++ (Xu et al., 2023): an agent visits vertices, and predicts their neighbors given the graph so far."""

from collections import deque
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.arrays import convert_to_numpy
from visadj_plugin.model.heads.baselines.base import (
    CROP_RESOLUTION,
    DIM,
    MAP_CHANNELS,
    BaselineHead,
    QueryDecoder,
    crop_around,
    snap_vectors,
    stack_points,
)
from visadj_plugin.model.layers import build_mlp, sample_bilinear
from visadj_plugin.model.settings import HeadSettings

_CROP_SIZES = (64, 256, 1024)  # Pixels. One region of interest for each range of edge lengths.
_TOKEN_SIZE = 4  # Crop samples per token side.


class IterativeTracingHead(BaselineHead):
    """A DETR decoder over regions of interest around the current vertex, with `neighbours` vertex queries.

    Each region has the probability maps and a raster of the edges traced so far. A step goes to an adjacent
    node, not a fixed distance along a line. Training imitates a breadth-first traversal of the true graph.
    """

    def __init__(self, settings: HeadSettings, feature_width: int, stride: int, window_size: int):
        super().__init__(settings, stride)
        self.vector_scale = window_size / 4
        scale_count = len(_CROP_SIZES)
        self.patch_embed = nn.Conv2d(
            scale_count * (MAP_CHANNELS + 1), scale_count * DIM, _TOKEN_SIZE, _TOKEN_SIZE, groups=scale_count
        )
        self.pos_embed = nn.Parameter(torch.randn(scale_count * (CROP_RESOLUTION // _TOKEN_SIZE) ** 2, DIM) / 4)
        self.feature_proj, self.token_mlp = nn.Linear(feature_width, DIM), build_mlp(DIM, DIM, DIM)
        self.decoder = QueryDecoder(settings.neighbours, settings.layers)
        self.output = build_mlp(DIM, DIM, 3)

    def _crop_inputs(self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Return each node's features [N, C] and map crops [N, scales, MAP_CHANNELS, R, R]."""
        centers, batch_index = stack_points(points, features)
        crops = [crop_around(maps[:, :MAP_CHANNELS], centers, batch_index, size) for size in _CROP_SIZES]
        # Averaging dilutes a thin line in proportion to the crop size.
        crops = [crop * (size / _CROP_SIZES[0]) ** 0.5 for crop, size in zip(crops, _CROP_SIZES, strict=True)]
        return sample_bilinear(features.permute(0, 2, 3, 1), centers, batch_index, self.stride), torch.stack(crops, 1)

    def _predict_vertices(self, node_features: Tensor, crops: Tensor, histories: np.ndarray) -> Tensor:
        """Return (logit, dx, dy) for each node and query, [N, K, 3]."""
        regions = torch.cat([crops, crops.new_tensor(histories)[:, :, None]], dim=2).flatten(1, 2)
        tokens = self.patch_embed(regions).unflatten(1, (-1, DIM)).movedim(2, 4).flatten(1, 3) + self.pos_embed
        tokens = torch.cat([tokens, self.feature_proj(node_features)[:, None]], dim=1)
        return self.output(self.decoder(tokens + self.token_mlp(tokens)))

    def compute_loss(
        self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray], adjacencies: Sequence[np.ndarray]
    ) -> Tensor:
        """Return the set loss of every step, after a Hungarian matching of queries to untraced neighbors."""
        steps = [step for window in zip(points, adjacencies, strict=True) for step in _record_expert_steps(*window)]
        if not steps:
            return features.new_zeros(())
        histories, step_vectors = zip(*steps, strict=True)
        predicted = self._predict_vertices(*self._crop_inputs(features, maps, points), np.stack(histories))
        target = np.zeros(predicted.shape, np.float32)
        for step_target, queries, vectors in zip(target, convert_to_numpy(predicted), step_vectors, strict=True):
            vectors = vectors / self.vector_scale
            costs = np.abs(queries[:, None, 1:] - vectors).sum(axis=2) - np.tanh(queries[:, :1] / 2) / 2
            rows, columns = linear_sum_assignment(np.nan_to_num(costs))
            step_target[rows] = np.column_stack([np.ones(len(rows)), vectors[columns]])
        labels, target_vectors = predicted.new_tensor(target).split([1, 2], dim=2)
        validity_loss = functional.binary_cross_entropy_with_logits(predicted[..., :1], labels)
        return validity_loss + (labels * (predicted[..., 1:] - target_vectors).abs()).sum(dim=2).mean()

    def predict_logits(self, features: Tensor, maps: Tensor, points: np.ndarray) -> np.ndarray:
        """Trace the graph. The agent follows the edges with a probability above 0.5."""
        node_features, crops = self._crop_inputs(features, maps, [points])
        logits = np.full((len(points),) * 2, -np.inf)

        def predict_neighbors(node: int, history: np.ndarray, is_visited: np.ndarray) -> np.ndarray:
            queries = convert_to_numpy(
                self._predict_vertices(node_features[node, None], crops[node, None], history[None])[0]
            )
            targets = snap_vectors(points, node, queries[:, 1:] * self.vector_scale)
            np.maximum.at(logits[node], targets, queries[:, 0])
            return np.flatnonzero(logits[node] > 0)

        _traverse_graph(points, predict_neighbors)
        return logits


def _record_expert_steps(points: np.ndarray, adjacency: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, in node order, the history at each node and the vectors to its neighbors that are not yet traced."""
    steps = {}

    def follow_true_edges(node: int, history: np.ndarray, is_visited: np.ndarray) -> np.ndarray:
        neighbors = np.flatnonzero(adjacency[node] & ~is_visited)
        steps[node] = history, points[neighbors] - points[node]
        return neighbors

    _traverse_graph(points, follow_true_edges)
    return [steps[node] for node in range(len(points))]


def _traverse_graph(points: np.ndarray, find_neighbors: Callable[[int, np.ndarray, np.ndarray], np.ndarray]) -> None:
    """Visit each node once, breadth first. `find_neighbors` gets the node, its history and the visited mask."""
    is_visited, traced_edges = np.zeros(len(points), bool), list[tuple[int, int]]()
    for start in range(len(points)):
        queue = deque([start])
        while queue:
            if not is_visited[node := queue.popleft()]:
                is_visited[node] = True
                history = _render_history(points[np.array(traced_edges, int).reshape(-1, 2)] - points[node])
                neighbors = find_neighbors(node, history, is_visited).tolist()
                traced_edges += [(node, neighbor) for neighbor in neighbors]
                queue.extend(neighbors)


def _render_history(segments: np.ndarray) -> np.ndarray:
    """Rasterize `segments` [E, 2, 2], which are relative to the current vertex, as [scales, R, R] from 0 to 1."""
    rasters = np.zeros((len(_CROP_SIZES), CROP_RESOLUTION, CROP_RESOLUTION), np.uint8)
    for raster, size in zip(rasters, _CROP_SIZES, strict=True):
        pixels = segments * (CROP_RESOLUTION / size) + (CROP_RESOLUTION - 1) / 2
        cv2.polylines(raster, list((16 * pixels).astype(np.int32)), False, (255,), 1, cv2.LINE_AA, shift=4)
    return rasters / np.float32(255)
