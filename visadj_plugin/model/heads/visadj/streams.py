"""The local and global feature streams, and the transformer with topology tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.layers import build_transformer
from visadj_plugin.model.settings import HeadSettings

GLOBAL_STRIDE = 4  # stride of the global stream, in cells of the local stream


class TopologyTransformer(nn.Module):
    """Mixes a global map [B, H, W, C] with learned tokens, which are then dropped.

    It runs on tiles of `tile_size` cells, the training window size, so the time is linear in the map's area.
    """

    def __init__(self, settings: HeadSettings, tile_size: int):
        super().__init__()
        self.tile_size = tile_size
        self.tokens = nn.Parameter(0.02 * torch.randn(1, settings.topology_tokens, settings.width))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, tile_size * tile_size, settings.width))
        self.layers = build_transformer(settings.width, settings.heads, settings.topology_layers)

    def forward(self, grid: Tensor) -> Tensor:
        (batch, height, width, channels), tile_size = grid.shape, self.tile_size
        row_count, column_count = height // tile_size, width // tile_size
        tiles = grid.reshape(batch, row_count, tile_size, column_count, tile_size, channels).transpose(2, 3)
        cells = tiles.reshape(-1, tile_size * tile_size, channels) + self.pos_embed
        encoded = self.layers(torch.cat([self.tokens.expand(cells.shape[0], -1, -1), cells], dim=1))
        tiles = encoded[:, -tile_size * tile_size :].reshape(
            batch, row_count, column_count, tile_size, tile_size, channels
        )
        return tiles.transpose(2, 3).reshape(batch, height, width, channels)


class Streams(nn.Module):
    """Features [B, C, h, w] to the local stream [B, h, w, width] and the global one, 4 times coarser."""

    def __init__(self, settings: HeadSettings, feature_width: int, grid_size: int):
        super().__init__()
        self.local = nn.Sequential(nn.Linear(feature_width, settings.width), nn.LayerNorm(settings.width))
        self.coarse = nn.Conv2d(feature_width, settings.width, 3, padding=1)
        self.topology = TopologyTransformer(settings, grid_size // GLOBAL_STRIDE)
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        coarse = self.coarse(functional.avg_pool2d(features, GLOBAL_STRIDE)).permute(0, 2, 3, 1)
        return self.local(features.permute(0, 2, 3, 1)), self.norm(self.topology(coarse))
