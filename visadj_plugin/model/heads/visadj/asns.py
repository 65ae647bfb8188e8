"""ASNS, the attention-sparse neighbor sampler."""

from functools import partial

import torch
from torch import Tensor, nn

from visadj_plugin.model.chunking import apply_in_chunks
from visadj_plugin.model.layers import LENGTH_UNIT, build_mlp, convert_to_polar, encode_direction, gather_rows
from visadj_plugin.model.settings import HeadSettings

_GEOMETRY_DIM = 16


class Asns(nn.Module):
    """Scores [N, P] for each node's neighbors. The entmax of a row is the node's distribution over them.

    The paper's score is the product of a local query and a global key, with no geometry. The default adds a
    term in distance and direction, weighted by the node's descriptor, which can favor the road's direction.
    """

    def __init__(self, settings: HeadSettings):
        super().__init__()
        self.query = nn.Linear(settings.width, settings.width, bias=False)
        self.key = nn.Linear(settings.width, settings.width, bias=False)
        # The mean over heads of scaled dot products is one dot product.
        self.scale = (settings.width * settings.heads) ** -0.5
        self.geometry = None
        if settings.sampler == "asns":
            self.geometry = build_mlp(6, 2 * _GEOMETRY_DIM, _GEOMETRY_DIM)
            self.geometry_query = nn.Linear(settings.width, _GEOMETRY_DIM)

    def forward(self, local: Tensor, context: Tensor, points: Tensor, neighbor_indices: Tensor) -> Tensor:
        """`local` and `context` [N, C] are the nodes' descriptors."""
        return apply_in_chunks(
            partial(self._compute_scores, self.key(context), points), local, points, neighbor_indices
        )[0]

    def _compute_scores(
        self, keys: Tensor, points: Tensor, local: Tensor, sources: Tensor, neighbor_indices: Tensor
    ) -> tuple[Tensor]:
        scores = (gather_rows(keys, neighbor_indices) * self.query(local)[:, None]).sum(dim=-1) * self.scale
        if self.geometry is None:
            return (scores,)
        length, direction = convert_to_polar((gather_rows(points, neighbor_indices) - sources[:, None]) / LENGTH_UNIT)
        distance = (length + 0.1).log()
        geometry = self.geometry(torch.cat([length, distance, encode_direction(direction)], dim=-1))
        # The distance term makes the initial ranking that of nearest neighbors.
        return (scores + (geometry * self.geometry_query(local)[:, None]).mean(dim=-1) * 4 - distance[..., 0],)
