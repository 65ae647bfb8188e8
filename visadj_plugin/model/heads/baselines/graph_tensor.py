"""Sat2Graph's graph-tensor encoding (He et al., 2020): each node stores one outgoing edge per angular sector."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.heads.baselines.base import (
    CROP_RESOLUTION,
    DIM,
    LOCAL_CROP_SIZE,
    MAP_CHANNELS,
    BaselineHead,
    crop_around,
    merge_maps,
    snap_vectors,
    stack_points,
)
from visadj_plugin.model.layers import build_mlp, sample_bilinear
from visadj_plugin.model.settings import HeadSettings


class GraphTensorHead(BaselineHead):
    """A dilated convolutional network that predicts a probability and a vector for each of `neighbours` sectors.

    The tensor is evaluated only at the nodes. Edges are encoded whole, without Sat2Graph's intermediate vertices.
    """

    def __init__(self, settings: HeadSettings, feature_width: int, stride: int, window_size: int):
        super().__init__(settings, stride)
        self.vector_scale = window_size / 4
        self.input_proj = nn.Conv2d(feature_width + 16 * MAP_CHANNELS, DIM // 2, 1)
        self.blocks = nn.ModuleList(nn.Conv2d(DIM // 2, DIM // 2, 3, padding=2**i, dilation=2**i) for i in range(4))
        input_width = DIM // 2 + MAP_CHANNELS * CROP_RESOLUTION**2
        self.output = nn.Sequential(
            nn.Linear(input_width, 4 * DIM), nn.ReLU(), build_mlp(4 * DIM, 4 * DIM, 3 * settings.neighbours)
        )

    def _predict_tensor(self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray]) -> Tensor:
        """Return (logit, dx, dy) for each node and sector, [N, K, 3]."""
        grid = self.input_proj(merge_maps(features, maps, self.stride))
        for block in self.blocks:
            grid = grid + block(grid.relu())
        centers, batch_index = stack_points(points, features)
        context = sample_bilinear(grid.permute(0, 2, 3, 1), centers, batch_index, self.stride)
        local = crop_around(maps[:, :MAP_CHANNELS], centers, batch_index, LOCAL_CROP_SIZE).flatten(1)
        return self.output(torch.cat([context, local], dim=1)).unflatten(1, (-1, 3))

    def _encode_graph(self, points: np.ndarray, adjacency: np.ndarray) -> np.ndarray:
        """Return the target tensor [n, K, 3]. Of several edges in one sector, the shortest is kept."""
        sector_count = self.settings.neighbours
        tensor = np.zeros((len(points), sector_count, 3), np.float32)
        sources, targets = np.nonzero(adjacency)
        vectors = (points[targets] - points[sources]) / self.vector_scale
        sectors = np.floor(np.angle(vectors @ (1, 1j)) / (2 * np.pi) * sector_count).astype(int) % sector_count
        for index in np.argsort(-np.hypot(*vectors.T)):
            tensor[sources[index], sectors[index]] = 1, *vectors[index]
        return tensor

    def compute_loss(
        self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray], adjacencies: Sequence[np.ndarray]
    ) -> Tensor:
        """Return the cross-entropy of the sectors plus the regression loss of the vectors of occupied sectors."""
        predicted = self._predict_tensor(features, maps, points)
        target = features.new_tensor(np.concatenate(list(map(self._encode_graph, points, adjacencies))))
        edge_loss = functional.binary_cross_entropy_with_logits(predicted[..., 0], target[..., 0], reduction="none")
        vector_loss = functional.smooth_l1_loss(predicted[..., 1:], target[..., 1:], reduction="none", beta=0.1)
        return (edge_loss + target[..., 0] * vector_loss.sum(dim=2)).sum() / max(edge_loss.numel(), 1)

    def predict_logits(self, features: Tensor, maps: Tensor, points: np.ndarray) -> np.ndarray:
        """See `BaselineHead.predict_logits`."""
        logits = np.full((len(points),) * 2, -np.inf)
        for source, sectors in enumerate(self._predict_tensor(features, maps, [points]).cpu().numpy()):
            targets = snap_vectors(points, source, sectors[:, 1:] * self.vector_scale)
            np.maximum.at(logits[source], targets, sectors[:, 0])
        return logits
