"""Layers and tensor functions shared by the graph heads."""

from functools import reduce
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

LENGTH_UNIT = 16.0  # pixels; lengths are divided by it to be near 1


def build_mlp(in_features: int, hidden_features: int, out_features: int) -> nn.Sequential:
    """Return a two-layer perceptron with ReLU."""
    return nn.Sequential(nn.Linear(in_features, hidden_features), nn.ReLU(), nn.Linear(hidden_features, out_features))


def build_ffn(dim: int) -> nn.Sequential:
    """Return a pre-norm feed-forward block over [..., dim], without the residual connection."""
    return nn.Sequential(nn.LayerNorm(dim), build_mlp(dim, 2 * dim, dim))


def build_transformer(dim: int, num_heads: int, num_layers: int) -> nn.Sequential:
    """Return a pre-norm transformer encoder over [B, T, dim]."""
    return nn.Sequential(
        *(
            nn.TransformerEncoderLayer(dim, num_heads, 2 * dim, 0.0, batch_first=True, norm_first=True)
            for _ in range(num_layers)
        )
    )


def gather_rows(rows: Tensor, index: Tensor) -> Tensor:
    """Return `rows[index]` for `rows` [N, C], using the kernel with the fastest backward pass."""
    return functional.embedding(index, rows)


def sample_bilinear(grid: Tensor, points: Tensor, batch_index: Tensor, stride: int) -> Tensor:
    """Return samples [..., C] of `grid` [B, H, W, C] at pixel positions `points` [..., 2] and `batch_index` [...]."""
    _, height, width, channels = grid.shape
    rows, first_row = grid.reshape(-1, channels), batch_index * height * width
    x, y = (points / stride).unbind(-1)
    corners = _list_bilinear_corners(x, y, height, width)
    return reduce(torch.add, (gather_rows(rows, first_row + index) * weight[..., None] for index, weight in corners))


def sample_maps(maps: Tensor, x: Tensor, y: Tensor, batch_index: Tensor) -> Tensor:
    """Return bilinear samples [2, ...] of the node and road channels of `maps` [B, C, H, W] at `x` and `y` [...].

    The channels come first, because arithmetic over a last axis of size 2 does not vectorize.
    """
    _, channels, height, width = maps.shape
    values, corners = maps.reshape(-1), _list_bilinear_corners(x, y, height, width)

    def sample_channel(channel: int) -> Tensor:
        offset = (batch_index * channels + channel) * height * width
        terms = (values.gather(0, (offset + index).flatten()).view_as(weight) * weight for index, weight in corners)
        return reduce(torch.add, terms)

    return torch.stack([sample_channel(0), sample_channel(1)])


def _list_bilinear_corners(x: Tensor, y: Tensor, height: int, width: int) -> list[tuple[Tensor, Tensor]]:
    """Return the row-major index and the weight of the four cells around `x`, `y`. The border is replicated."""

    def list_neighbors(coordinates: Tensor, length: int) -> list[tuple[Tensor, Tensor]]:
        lower = (coordinates.detach() - 0.5).floor()
        fraction = coordinates - 0.5 - lower
        return [(lower.long().clamp(0, length - 1), 1 - fraction), ((lower.long() + 1).clamp(0, length - 1), fraction)]

    neighbors = product(list_neighbors(y, height), list_neighbors(x, width))
    return [(row * width + column, y_weight * x_weight) for (row, y_weight), (column, x_weight) in neighbors]


def convert_to_polar(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lengths [..., 1] and unit directions [..., 2] of `offsets` [..., 2]."""
    length = (offsets.square().sum(dim=-1, keepdim=True) + 1e-6).sqrt()
    return length, offsets / length


def encode_direction(direction: Tensor) -> Tensor:
    """Return the cosine and sine of the angle and of twice the angle, [..., 4]. The last two encode the axis."""
    x, y = direction.unbind(-1)
    return torch.stack([x, y, x * x - y * y, 2 * x * y], dim=-1)


def encode_probability(probability: Tensor) -> Tensor:
    """Return `probability` [..., C] and its logarithm, which resolves values near zero, as [..., 2C]."""
    return torch.cat([2 * probability - 1, (probability + 0.003).log() / 2 + 1], dim=-1)
