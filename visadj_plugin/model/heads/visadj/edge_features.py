"""The token of each candidate edge, from samples on its path, its geometry and its two nodes."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.chunking import apply_in_chunks
from visadj_plugin.model.layers import (
    LENGTH_UNIT,
    build_mlp,
    build_transformer,
    convert_to_polar,
    encode_direction,
    encode_probability,
    gather_rows,
    sample_bilinear,
    sample_maps,
)
from visadj_plugin.model.settings import HeadSettings

_CLEARANCE_NEIGHBOR_COUNT = 10  # nearest nodes of each end that are tested for lying on an edge's path
_STRIP_SUBSAMPLES = 5  # points along a path that are averaged into one strip sample


def evaluate_bezier(start: Tensor, offset: Tensor, curve_offset: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """Return x and y [E, T] at `t` [E or 1, T] on the quadratic Bézier curve with midpoint offset `curve_offset`."""
    weight = 4 * t * (1 - t)
    x, y = (start[:, k, None] + t * offset[:, k, None] + weight * curve_offset[:, k, None] for k in (0, 1))
    return x, y


def compute_path_clearance(
    start: Tensor, offset: Tensor, curve_offset: Tensor, x: Tensor, y: Tensor, ignore_mask: Tensor
) -> Tensor:
    """Return the distance [E, 1] from the path to the nearest node at `x`, `y` [E, P], relative to its length."""
    length, direction = convert_to_polar(offset)
    step = direction / length
    t = ((x - start[:, :1]) * step[:, :1] + (y - start[:, 1:]) * step[:, 1:]).clamp(0, 1)
    path_x, path_y = evaluate_bezier(start, offset, curve_offset, t)
    squared = (x - path_x).square() + (y - path_y).square() + 1e9 * ignore_mask
    return ((squared.amin(dim=1, keepdim=True) + 1e-6).sqrt() / length).clamp(max=1)


class BezierPath(nn.Module):
    """Predicts each path's midpoint offset [E, 2]. It is initially zero, and symmetric in the two nodes."""

    def __init__(self, width: int):
        super().__init__()
        self.node_proj = nn.Linear(width, 16)
        self.offset_mlp = build_mlp(2 * 16 + 4, 32, 1)
        self.offset_mlp[2] = nn.Linear(32, 1, bias=False)  # a bias would cancel between the two ends
        nn.init.zeros_(self.offset_mlp[2].weight)  # type: ignore[arg-type]

    def forward(self, projected_nodes: Tensor, pairs: Tensor, offset: Tensor) -> Tensor:
        """`projected_nodes` [N, 16] is `node_proj` of the nodes' descriptors."""
        first, second = gather_rows(projected_nodes, pairs).unbind(1)
        direction = convert_to_polar(offset)[1]
        forward = self.offset_mlp(torch.cat([first, second, encode_direction(direction)], dim=-1))
        backward = self.offset_mlp(torch.cat([second, first, encode_direction(-direction)], dim=-1))
        return 0.3 * (forward - backward).tanh() * torch.stack([-offset[:, 1], offset[:, 0]], dim=-1)


class PathTransformer(nn.Module):
    """A transformer over samples of the local stream and both maps along each path, to [E, 2 * path_width]."""

    def __init__(self, settings: HeadSettings, stride: int):
        super().__init__()
        self.settings, self.stride, width = settings, stride, settings.path_width
        self.input_proj = nn.Linear(settings.width, width)
        self.maps = nn.Linear(8, width)
        self.axis = nn.Linear(2, width)
        self.pos_embed = nn.Parameter(0.1 * torch.randn(settings.path_samples, width))
        self.layers = build_transformer(width, 1, 1)
        self.strip_mlp = build_mlp(2 * (2 * settings.strip + 1), 2 * width, width) if settings.strip else None

    def forward(
        self,
        projected_stream: Tensor,
        maps: Tensor,
        batch_index: Tensor,
        start: Tensor,
        offset: Tensor,
        curve_offset: Tensor,
    ) -> Tensor:
        """`projected_stream` is the local stream [B, h, w, path_width] after `input_proj`."""
        count = self.settings.path_samples
        t = torch.arange(1, count + 1, device=start.device).reshape(1, -1) / (count + 1)
        (x, y), batch_index = evaluate_bezier(start, offset, curve_offset, t), batch_index[:, None]
        direction = convert_to_polar(offset)[1][:, None]
        dx, dy = (self.settings.path_radius * direction).unbind(-1)
        # Except for strips, every term is symmetric in the two nodes, so the token is independent of their order.
        tokens = sample_bilinear(projected_stream, torch.stack([x, y], dim=-1), batch_index, self.stride)
        tokens = tokens * (1 + self.axis(encode_direction(direction)[..., 2:]))
        if self.strip_mlp is None:
            center, left, right = (sample_maps(maps, x - side * dy, y + side * dx, batch_index) for side in (0, 1, -1))
            probabilities = torch.cat([center, torch.maximum(left, right)]).permute(1, 2, 0)
            tokens = tokens + self.maps(encode_probability(probabilities))
        else:
            fine = (torch.arange(count * _STRIP_SUBSAMPLES, device=start.device)[None] + 0.5) / (
                count * _STRIP_SUBSAMPLES
            )
            x, y = (
                values.unflatten(1, (count, _STRIP_SUBSAMPLES))
                for values in evaluate_bezier(start, offset, curve_offset, fine)
            )
            strips = sample_strips(maps, batch_index, x, y, direction, self.settings.strip)
            tokens = tokens + self.strip_mlp(4 * strips - 1)
        tokens = _apply_single_head_layer(self.layers[0], tokens + (self.pos_embed + self.pos_embed.flip(0)))
        return torch.cat([tokens.mean(dim=1), tokens.amax(dim=1)], dim=-1)


def _apply_single_head_layer(layer: Any, tokens: Tensor) -> Tensor:
    """Return `layer(tokens)` for a pre-norm transformer layer with one head, without its transposes of [E, T, C].

    With one head, the key projection folds into the query's, and the value projection into the output's.
    """
    attention, normalized = layer.self_attn, layer.norm1(tokens)
    query_weight, key_weight, value_weight = attention.in_proj_weight.chunk(3)
    query_bias, _, value_bias = attention.in_proj_bias.chunk(3)  # softmax is invariant to the key's bias
    query = functional.linear(normalized.flatten(0, 1), key_weight.T @ query_weight, query_bias @ key_weight)
    scores = query.view_as(tokens) @ normalized.transpose(1, 2) * tokens.shape[2] ** -0.5
    attended = (scores.softmax(dim=2) @ normalized).flatten(0, 1)
    output_weight, output_bias = attention.out_proj.weight @ value_weight, attention.out_proj(value_bias)
    rows = tokens.flatten(0, 1) + functional.linear(attended, output_weight, output_bias)
    return (rows + layer.linear2(layer.linear1(layer.norm2(rows)).relu())).view_as(tokens)


@torch.no_grad()
def sample_strips(
    maps: Tensor, batch_index: Tensor, x: Tensor, y: Tensor, direction: Tensor, half_width: int
) -> Tensor:
    """Return the profiles [E, T, C] of the road map and the last map, normal to the path points [E, T, S].

    The mean over S removes aliasing, which resolves a line's width and position to a fraction of a pixel.
    """
    batch, _, height, width = maps.shape
    steps = torch.arange(-half_width, half_width + 1, device=x.device)[:, None, None, None]
    x, y = x.permute(2, 0, 1), y.permute(2, 0, 1)
    x = (x - steps * direction[..., 1]) * (2 / width) - 1
    y = ((y + steps * direction[..., 0]).clamp(0.5, height - 0.5) + height * batch_index) * (2 / (batch * height)) - 1
    # The windows are stacked vertically, because their path counts differ.
    stacked = maps[:, 1:].transpose(0, 1).reshape(1, -1, batch * height, width)
    grid = torch.stack([x, y], dim=-1).reshape(1, len(steps), -1, 2)
    values = functional.grid_sample(stacked, grid, align_corners=False).reshape(-1, *x.shape).mean(dim=2)
    return torch.cat([values[0], values[-1]]).permute(1, 2, 0)


class EdgeFeatures(nn.Module):
    """Computes tokens [E, edge_width] and curve offsets [E, 2]."""

    def __init__(self, settings: HeadSettings, stride: int, window_size: int):
        super().__init__()
        self.settings, self.window_size, width = settings, window_size, settings.edge_width
        self.path = BezierPath(settings.width)
        if "visual" in settings.features:
            self.path_encoder = PathTransformer(settings, stride)
            self.visual = nn.Linear(2 * settings.path_width, width)
            self.local_ends = nn.Linear(settings.width, 2 * width)
        if "spatial" in settings.features:
            self.spatial = nn.Linear(7 + bool(settings.strip), width)
        if "topology" in settings.features:
            self.global_ends = nn.Linear(settings.width, 2 * width)
        if settings.geometry == "paper":
            self.position = build_mlp(4, width, width)
        self.combine = nn.Linear(width, width)

    def forward(
        self,
        stream: Tensor,
        maps: Tensor,
        local: Tensor,
        context: Tensor,
        points: Tensor,
        batch_index: Tensor,
        neighbor_indices: Tensor,
        pairs: Tensor,
        curve_offset: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`stream` is [B, h, w, C] and `maps` [B, 2, H, W]; `local` and `context` [N, C] are node descriptors."""
        # Per-node and per-pixel projections are computed once, for all chunks of edges.
        tables = {
            "projected_nodes": self.path.node_proj(local),
            "neighbors": neighbor_indices[:, :_CLEARANCE_NEIGHBOR_COUNT],
        }
        if "visual" in self.settings.features:
            tables |= {"projected_stream": self.path_encoder.input_proj(stream), "local": self.local_ends(local)}
        if "topology" in self.settings.features:
            tables["global"] = self.global_ends(context)
        if curve_offset is None and self.settings.path != "learned":
            curve_offset = points.new_zeros(pairs.shape)
        rows = [pairs] if curve_offset is None else [pairs, curve_offset]
        tokens, curve_offset = apply_in_chunks(partial(self._compute_tokens, tables, maps, points, batch_index), *rows)
        return tokens, curve_offset

    def _compute_tokens(
        self,
        tables: dict[str, Tensor],
        maps: Tensor,
        points: Tensor,
        batch_index: Tensor,
        pairs: Tensor,
        curve_offset: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        ends = gather_rows(points, pairs)
        start, offset = ends[:, 0], ends[:, 1] - ends[:, 0]
        if curve_offset is None:
            curve_offset = self.path(tables["projected_nodes"], pairs, offset)
        # [E, 2, width]: the edge's features in each of its two directions.
        directed = ends.new_zeros(1, 2, self.settings.edge_width) * ends[..., :1]
        if "visual" in self.settings.features:
            path_features = self.path_encoder(
                tables["projected_stream"], maps, batch_index[pairs[:, 0]], start, offset, curve_offset
            )
            directed = directed + self.visual(path_features)[:, None] + _gather_end_roles(tables["local"], pairs)
        if "topology" in self.settings.features:
            directed = directed + _gather_end_roles(tables["global"], pairs)
        if "spatial" in self.settings.features:
            directed = directed + self.spatial(
                self._encode_geometry(points, tables["neighbors"], pairs, start, offset, curve_offset)
            )
        tokens = self.combine(directed.relu().mean(dim=1))
        if self.settings.geometry == "paper":
            tokens = tokens + self.position(torch.cat([ends, ends.flip(1)], dim=-1) / self.window_size).mean(dim=1)
        return tokens, curve_offset

    def _encode_geometry(
        self, points: Tensor, neighbors: Tensor, pairs: Tensor, start: Tensor, offset: Tensor, curve_offset: Tensor
    ) -> Tensor:
        nearby = gather_rows(neighbors, pairs).flatten(1)
        x, y = (points[:, axis].gather(0, nearby.flatten()).view_as(nearby) for axis in (0, 1))
        ignore_mask = (nearby == pairs[:, :1]) | (nearby == pairs[:, 1:])
        clearance = compute_path_clearance(start, offset, curve_offset.detach(), x, y, ignore_mask)
        length, direction = convert_to_polar(offset)
        # An absolute distance in pixels distinguishes a line through a node from one next to it.
        clearance_px = [(clearance * length + 0.3).log().clamp(max=3) - 1] if self.settings.strip else []
        length = length / (self.window_size * 2**0.5 if self.settings.geometry == "paper" else LENGTH_UNIT)
        shared = [length, (length + 0.1).log(), 4 * clearance - 2, *clearance_px]
        return torch.stack(
            [torch.cat([*shared, encode_direction(unit)], dim=-1) for unit in (direction, -direction)], 1
        )


def _gather_end_roles(roles: Tensor, pairs: Tensor) -> Tensor:
    """Return [E, 2, C] from `roles` [N, 2C], which has each node's vectors as a source and as a target."""
    sources, targets = roles.chunk(2, dim=-1)
    return gather_rows(sources, pairs) + gather_rows(targets, pairs.flip(1))
