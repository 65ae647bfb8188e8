"""LineGT, the line-graph transformer: each edge attends to the edges that share a node with it."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from visadj_plugin.model.chunking import apply_in_chunks
from visadj_plugin.model.layers import build_ffn, gather_rows


class IncidentAttention(nn.Module):
    """Attention among the edges at each node, [N, heads, D, D], merged over an edge's two ends.

    The merge weighs each end by its softmax denominator, which gives exactly one softmax over both.
    Time and memory are O(N D²), where D, the maximum candidate count of a node, is about 2K.
    """

    def __init__(self, width: int, heads: int, use_angles: bool):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        # Initially, some heads attend to collinear edges and others to edges that leave in the same direction.
        self.angle = nn.Parameter(torch.linspace(-3, 3, heads)) if use_angles else None

    def forward(self, tokens: Tensor, edges: Tensor, end_slots: Tensor, mask: Tensor, cosines: Tensor) -> Tensor:
        """`edges` [N, D] are the edges at each node; `mask` and `cosines` are [N, 1, D, D]."""
        head_dim = tokens.shape[1] // self.heads
        tables = [projection.reshape(-1, head_dim) for projection in self.qkv(tokens).chunk(3, dim=1)]
        attended, log_normalizer = apply_in_chunks(partial(self._attend_at_nodes, tables), edges, mask, cosines)
        return apply_in_chunks(partial(self._merge_ends, attended, log_normalizer), end_slots)[0]

    def _attend_at_nodes(
        self, tables: list[Tensor], edges: Tensor, mask: Tensor, cosines: Tensor
    ) -> tuple[Tensor, Tensor]:
        head_dim = tables[0].shape[1]
        rows = edges[:, None] * self.heads + torch.arange(self.heads, device=edges.device)[:, None]
        query, key, value = (gather_rows(table, rows) for table in tables)
        # Softmax over a short last axis is five times slower in torch, and faster in ONNX Runtime.
        key_axis = 3 if torch.compiler.is_exporting() else 2
        products = query @ key.transpose(2, 3) if key_axis == 3 else key @ query.transpose(2, 3)
        scores = products.float() * head_dim**-0.5 + mask.transpose(2, key_axis)
        if self.angle is not None:
            scores = scores + self.angle[:, None, None] * cosines
        weights = scores.softmax(dim=key_axis)
        attended = weights.transpose(key_axis, 3) @ value
        # The log of the denominator, without recomputing the exponentials.
        log_normalizer = scores.amax(dim=key_axis) - weights.amax(dim=key_axis).log()
        attended = attended.transpose(1, 2).reshape(-1, self.heads * head_dim)
        return attended, log_normalizer.transpose(1, 2).reshape(-1, self.heads)

    def _merge_ends(self, attended: Tensor, log_normalizer: Tensor, end_slots: Tensor) -> tuple[Tensor]:
        end_weights = gather_rows(log_normalizer, end_slots).softmax(dim=1)
        end_values = gather_rows(attended, end_slots).unflatten(2, (self.heads, -1))
        return (self.out((end_values * end_weights[..., None]).sum(dim=1).flatten(1)),)


class LineGT(nn.Module):
    """Edge tokens [E, C] to edge tokens. Without `use_attention`, each edge is processed independently."""

    def __init__(self, width: int, heads: int, layers: int, *, use_angles: bool = True, use_attention: bool = True):
        super().__init__()
        count = layers if use_attention else 0
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(count))
        self.attention = nn.ModuleList(IncidentAttention(width, heads, use_angles) for _ in range(count))
        self.ffn = nn.ModuleList(build_ffn(width) for _ in range(layers))

    def forward(
        self, tokens: Tensor, direction: Tensor, incident_ends: Tensor, incident_mask: Tensor, end_slots: Tensor
    ) -> Tensor:
        """`direction` [E, 2] is each edge's unit vector; the other arguments are fields of `Candidates`."""
        outward = gather_rows(torch.stack([direction, -direction], dim=1).flatten(0, 1), incident_ends)
        cosines = (outward @ outward.transpose(1, 2))[:, None]
        slot = torch.arange(incident_ends.shape[1], device=tokens.device)
        # An edge is its own neighbor at both ends, so each occurrence has half the weight.
        mask = torch.where(incident_mask, 0.0, -1e4)[:, None, :, None] - math.log(2) * (slot[:, None] == slot).float()
        for layer, ffn in enumerate(self.ffn):
            if self.attention:
                normalized = self.norms[layer](tokens)
                tokens = tokens + self.attention[layer](normalized, incident_ends // 2, end_slots, mask, cosines)
            (tokens,) = apply_in_chunks(partial(_apply_residual, ffn), tokens)
        return tokens


def _apply_residual(layer: nn.Module, tokens: Tensor) -> tuple[Tensor]:
    return (tokens + layer(tokens),)
