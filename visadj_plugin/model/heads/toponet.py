"""TopoNet, the head of SAM-Road++ and the baseline. Its layers load that project's weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.chunking import apply_in_chunks
from visadj_plugin.model.heads.base import GraphHead
from visadj_plugin.model.layers import gather_rows, sample_bilinear
from visadj_plugin.model.settings import HeadSettings

_DIM = 128
_EXTENSION_PX = 8  # length by which a pair's line is extended past each end
_SAMPLE_COUNTS = (15, 20, 15)  # before, between and after the two nodes; each sample reads three pixels
# Constants, because ONNX Runtime's linspace rounds differently and would select other pixels.
_SAMPLE_POSITIONS = [torch.linspace(0, 1, count).tolist() for count in _SAMPLE_COUNTS]


class TopoNet(GraphHead):
    """Scores each node's K nearest neighbors with a transformer over them. A pair may be scored from both ends."""

    def __init__(self, settings: HeadSettings, feature_width: int, stride: int, window_size: int):
        super().__init__(settings, stride)
        self.feature_proj = nn.Linear(feature_width, _DIM)
        self.pair_proj = nn.Linear(2 * _DIM + 2 + 3 * sum(_SAMPLE_COUNTS) * settings.line_features, _DIM)
        layer = nn.TransformerEncoderLayer(_DIM, 4, _DIM, batch_first=True)
        self.transformer_encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
        self.output_proj = nn.Linear(_DIM, 1)

    def classify_edges(
        self,
        features: Tensor,
        maps: Tensor,
        points: Tensor,
        batch_index: Tensor,
        neighbor_indices: Tensor,
        neighbor_mask: Tensor,
    ) -> tuple[Tensor]:
        """Return logits [N, K] for `features` [B, C, h, w], `maps` [B, 2, H, W] and the fields of `Nodes`."""
        margin = 0
        if self.settings.transposed_mask:
            # Upstream trains on integer node coordinates and a zero-padded feature map.
            points, features, margin = points.floor(), functional.pad(features, (1, 1, 1, 1)), self.stride
        grid = features.permute(0, 2, 3, 1)
        descriptors = self.feature_proj(sample_bilinear(grid, points + margin, batch_index, self.stride)).relu()
        end = gather_rows(points, neighbor_indices)
        start = points[:, None].expand_as(end)
        line = [self._sample_lines(maps[:, 1], batch_index, start, end)] if self.settings.line_features else []
        targets = gather_rows(descriptors, neighbor_indices)
        sources = descriptors[:, None].expand_as(targets)
        tokens = self.pair_proj(torch.cat([sources, targets, *line, end - start], dim=2))
        # A node with no neighbor attends to its padding, because a fully masked row gives NaN.
        padding_mask = ~neighbor_mask & neighbor_mask.any(dim=1, keepdim=True)
        (logits,) = apply_in_chunks(self._score_tokens, tokens, padding_mask)
        return (logits,)

    def _score_tokens(self, tokens: Tensor, padding_mask: Tensor) -> tuple[Tensor]:
        return (self.output_proj(self.transformer_encoder(tokens.relu(), src_key_padding_mask=padding_mask))[..., 0],)

    def _sample_lines(self, road_map: Tensor, batch_index: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """Return samples [N, K, 150] of `road_map` [B, H, W] on each pair's line and its two extensions."""
        if self.settings.transposed_mask:
            road_map = road_map.transpose(1, 2)
        max_xy = torch.tensor([road_map.shape[2] - 1, road_map.shape[1] - 1], device=road_map.device)
        step = _EXTENSION_PX * functional.normalize(end - start, dim=2)
        extended = torch.stack([start - step, end + step]).round()
        if self.settings.transposed_mask:
            # Upstream clamps the extensions to the window only for the first two pairs of its first node.
            is_first_node = batch_index != functional.pad(batch_index, (1, 0), value=-1)[:-1]
            is_clamped = is_first_node[:, None] & (torch.arange(end.shape[1], device=end.device) < 2)
            extended = torch.where(is_clamped[..., None], extended.clamp(min=0).minimum(max_xy), extended)
        segments = ((extended[0], start), (start, end), (extended[1], end))
        pixels = []
        for (first, second), positions in zip(segments, _SAMPLE_POSITIONS, strict=True):
            t = torch.tensor(positions, device=road_map.device)[:, None]
            samples = (first[:, :, None] + (second - first)[:, :, None] * t).long().clamp(min=0)
            pixels += [samples + samples.new_tensor(offset) for offset in ((0, 0), (0, 1), (1, 0))]
        x, y = torch.cat(pixels, dim=2).minimum(max_xy).unbind(dim=3)
        return road_map[batch_index[:, None, None], y, x]
