"""Node detection for a batch on an accelerator. It is the parallel form of `model.nodes`, with the same result."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visadj_plugin.model.settings import NodeSettings, Thresholds

_MAX_GATHER_ELEMENTS = 1 << 25  # bounds the memory of one step of non-maximum suppression


class _PaddedGrid:
    """Flat indices into maps [B, H, W] with `margin` pixels of padding, so that no offset leaves its window."""

    def __init__(self, maps: Tensor, margin: int):
        self.margin, self.device = margin, maps.device
        self.shape = len(maps), maps.shape[-2] + 2 * margin, maps.shape[-1] + 2 * margin

    def pad_scores(self, scores: Tensor, **options: object) -> Tensor:
        return functional.pad(scores[:, None], (self.margin,) * 4, **options).flatten()  # type: ignore[arg-type]

    def build_disc(self, squared_radius: float) -> tuple[Tensor, Tensor]:
        """Return the offsets of a disc's pixels as flat indices [D] and as (x, y) [D, 2]."""
        radius = int(squared_radius**0.5)
        offsets = np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius
        offsets = offsets[(offsets**2).sum(axis=1) <= squared_radius]
        flat_offsets = torch.as_tensor(offsets @ (1, self.shape[2]), device=self.device)
        return flat_offsets, torch.as_tensor(offsets.astype(np.float32), device=self.device)


def find_batch_nodes(maps: Tensor, settings: NodeSettings, thresholds: Thresholds) -> list[np.ndarray]:
    """Return each window's points [n, 2] for probabilities `maps` [B, 2, H, W]. Only the points leave the device."""
    grid = _PaddedGrid(maps, int(max(settings.junction_radius, settings.road_radius, settings.refine_radius, 1)))
    peaks = _apply_nms(grid, _find_local_maxima(grid, maps[:, 0], thresholds.junction, 4), settings.junction_radius)
    indices, offsets = [peaks], [_compute_soft_argmax(grid, maps[:, 0], peaks, settings)]
    if settings.along_roads:
        ridge = _apply_nms(grid, _find_local_maxima(grid, maps[:, 1], thresholds.road, 2), settings.road_radius, peaks)
        indices.append(ridge)
        offsets.append(_compute_soft_argmax(grid, maps[:, 1], ridge, settings))
    batch_index, y, x = np.unravel_index(torch.cat(indices).cpu().numpy(), grid.shape)
    points = np.column_stack([x, y]) + (0.5 - grid.margin) + torch.cat(offsets).cpu().numpy()
    window_ends = np.cumsum(np.bincount(batch_index, minlength=len(maps)))
    return np.split(points[np.argsort(batch_index, kind="stable")], window_ends[:-1])


def _find_local_maxima(grid: _PaddedGrid, scores: Tensor, threshold: float, min_direction_count: int) -> Tensor:
    """Return the indices that are maximal along at least `min_direction_count` of 4 directions, best first."""
    indices = (grid.pad_scores(scores) > threshold).nonzero()[:, 0]
    padded, stride = grid.pad_scores(scores, mode="replicate"), grid.shape[2]
    steps = torch.tensor([1, stride, stride + 1, stride - 1], device=grid.device)
    values = padded[indices]
    neighbor_values = torch.maximum(padded[indices[:, None] + steps], padded[indices[:, None] - steps])
    maxima = ((values[:, None] >= neighbor_values).sum(dim=1) >= min_direction_count).nonzero()[:, 0]
    return indices[maxima[values[maxima].argsort(descending=True, stable=True)]]


def _apply_nms(grid: _PaddedGrid, indices: Tensor, radius: float, existing_nodes: Tensor | None = None) -> Tensor:
    """Return the `indices` that have neither an earlier kept index nor one of `existing_nodes` within `radius`.

    In each round, every undecided candidate with the lowest rank in its disc is kept and suppresses that disc.
    """
    disc, count = grid.build_disc(radius**2)[0], len(indices)
    chunk_size = max(_MAX_GATHER_ELEMENTS // len(disc), 1)
    rank_grid = torch.full(grid.shape, count, dtype=torch.int32, device=grid.device).flatten()
    rank_grid[indices] = torch.arange(count, dtype=torch.int32, device=grid.device)
    undecided = torch.arange(count, device=grid.device)
    keep_mask = torch.zeros(count, dtype=torch.bool, device=grid.device)
    kept = indices[:0] if existing_nodes is None else existing_nodes
    while True:
        for chunk in kept.split(chunk_size):
            rank_grid.index_fill_(0, (chunk[:, None] + disc).flatten(), count)
        undecided = undecided[rank_grid[indices[undecided]] < count]
        if not len(undecided):
            return indices[keep_mask]
        min_ranks = [rank_grid[chunk[:, None] + disc].amin(dim=1) for chunk in indices[undecided].split(chunk_size)]
        kept_ranks = undecided[torch.cat(min_ranks) == undecided]
        keep_mask.index_fill_(0, kept_ranks, True)
        kept = indices[kept_ranks]


def _compute_soft_argmax(grid: _PaddedGrid, scores: Tensor, indices: Tensor, settings: NodeSettings) -> Tensor:
    """Return the subpixel offset [N, 2] of each of `indices`."""
    disc, offsets = grid.build_disc(settings.refine_radius * (settings.refine_radius + 1))
    padded = grid.pad_scores(scores, value=-torch.inf)
    ratios = padded[indices[:, None] + disc] / padded[indices, None]
    return (ratios.clamp(max=1) / settings.temperature).softmax(dim=1) @ offsets
