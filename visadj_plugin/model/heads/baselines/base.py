"""What the baselines share. Each predicts positions, which are then snapped to the detected nodes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.errors import InputError
from visadj_plugin.model.heads.base import Edges, GraphHead
from visadj_plugin.model.heads.candidates import find_nearest_neighbors
from visadj_plugin.model.layers import sample_bilinear

DIM = 64
CROP_RESOLUTION = 16
LOCAL_CROP_SIZE = 64
MAP_CHANNELS = 2
_ANGLE_COST = 400  # Pixels per radian. The direction of a long edge is easier to predict than its length.


class BaselineHead(GraphHead):
    """A head that is trained through its own `compute_loss`, because its edges come from a discrete decoding."""

    def compute_loss(
        self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray], adjacencies: Sequence[np.ndarray]
    ) -> Tensor:
        """Return the loss for each window's `points` [n, 2] and boolean adjacency matrix [n, n]."""
        raise NotImplementedError

    def predict_logits(self, features: Tensor, maps: Tensor, points: np.ndarray) -> np.ndarray:
        """Return edge logits [n, n] for one window (B = 1) with n >= 2, and -inf for pairs that are not predicted."""
        raise NotImplementedError

    def forward(self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray]) -> Edges:
        """See `GraphHead.forward`. The logits have no gradient."""
        if self.training:
            raise InputError(f"head.kind={self.settings.kind!r} can be trained only with model.task='adjacency'.")
        pairs, logits, node_count = [np.empty((0, 2), np.int64)], [np.empty(0, np.float32)], 0
        for index, window_points in enumerate(points):
            if len(window_points) > 1:
                with torch.no_grad():
                    matrix = self.predict_logits(features[index, None], maps[index, None], window_points)
                matrix = np.maximum(matrix, matrix.T)
                window_pairs = np.argwhere(np.triu(np.isfinite(matrix), 1))
                pairs.append(window_pairs + node_count)
                logits.append(matrix[tuple(window_pairs.T)])
            node_count += len(window_points)
        nodes = find_nearest_neighbors(points, 1, self.settings.reach)
        return Edges(nodes, np.concatenate(pairs), features.new_tensor(np.concatenate(logits)))


def merge_maps(features: Tensor, maps: Tensor, stride: int) -> Tensor:
    """Append 4 x 4 averages of `maps` to each cell of `features`, as [B, C + 16 * MAP_CHANNELS, h, w]."""
    cells = functional.pixel_unshuffle(functional.avg_pool2d(maps[:, :MAP_CHANNELS], stride // 4), 4)
    return torch.cat([features, cells], dim=1)


def crop_around(images: Tensor, centers: Tensor, batch_index: Tensor, size: int) -> Tensor:
    """Return crops [N, C, CROP_RESOLUTION, CROP_RESOLUTION] of `size` pixels around `centers` [N, 2], zero-padded."""
    step = size // CROP_RESOLUTION
    grid = functional.pad(functional.avg_pool2d(images, step), (1, 1, 1, 1)).permute(0, 2, 3, 1)
    axis = (torch.arange(CROP_RESOLUTION, device=centers.device) - (CROP_RESOLUTION - 1) / 2) * step
    offsets = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), dim=2)
    samples = sample_bilinear(grid, centers[:, None, None] + offsets + step, batch_index[:, None, None], step)
    return samples.permute(0, 3, 1, 2)


def stack_points(points: Sequence[np.ndarray], reference: Tensor) -> tuple[Tensor, Tensor]:
    """Return all `points` [N, 2] and the window [N] of each, on the device of `reference`."""
    batch_index = np.repeat(np.arange(len(points)), [len(window_points) for window_points in points])
    return reference.new_tensor(np.concatenate(points)), torch.as_tensor(batch_index, device=reference.device)


def encode_grid_positions(height: int, width: int, device: torch.device) -> Tensor:
    """Return sinusoidal embeddings [height * width, DIM] of the cell centers, in row-major order."""
    axes = [(torch.arange(size, device=device) + 0.5) / size for size in (height, width)]
    return encode_positions(torch.cartesian_prod(*axes))


def encode_positions(positions: Tensor) -> Tensor:
    """Return sinusoidal embeddings [N, DIM] of `positions` [N, 2], which are (y, x) from 0 to 1."""
    frequencies = torch.pi / 2 * torch.logspace(0, 5, DIM // 4, base=2, device=positions.device)
    phases = (positions[..., None] * frequencies).flatten(1)
    return torch.cat([phases.sin(), phases.cos()], dim=1)


class QueryDecoder(nn.Module):
    """DETR's decoder: learned queries attend to image tokens [B, T, DIM], and become [B, query_count, DIM]."""

    def __init__(self, query_count: int, layer_count: int):
        super().__init__()
        self.queries = nn.Parameter(torch.randn(query_count, DIM))
        layer = nn.TransformerDecoderLayer(DIM, 4, 2 * DIM, 0.0, batch_first=True, norm_first=True)
        self.decoder = nn.TransformerDecoder(layer, layer_count, nn.LayerNorm(DIM))

    def forward(self, tokens: Tensor, queries: Tensor | None = None) -> Tensor:
        """`queries` [B, query_count, DIM] replace the learned ones."""
        return self.decoder(self.queries.expand(len(tokens), -1, -1) if queries is None else queries, tokens)


def snap_vectors(points: np.ndarray, source: int, vectors: np.ndarray) -> np.ndarray:
    """Return the node [K] that each of `vectors` [K, 2] from node `source` points to.

    As in Sat2Graph's decoder, the cost is the distance from the predicted end plus a penalty on the angle.
    """
    offsets = (points - points[source]) @ (1, 1j)
    predicted = vectors @ (1, 1j)
    costs = np.abs(offsets - predicted[:, None]) + _ANGLE_COST * np.abs(np.angle(offsets * predicted[:, None].conj()))
    costs[:, source] = np.inf
    return costs.argmin(axis=1)
