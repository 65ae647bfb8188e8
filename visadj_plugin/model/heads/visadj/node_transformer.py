"""The paper's ablation of LineGT: attention among nodes, after which each edge is classified independently."""

from functools import partial

from torch import Tensor, nn

from visadj_plugin.model.chunking import apply_in_chunks
from visadj_plugin.model.layers import build_ffn, build_mlp, gather_rows
from visadj_plugin.model.settings import HeadSettings


class NodeTransformer(nn.Module):
    """Each node attends to its nearest neighbors, which in a drawing are all other nodes."""

    def __init__(self, settings: HeadSettings):
        super().__init__()
        width, layers = settings.edge_width, range(settings.layers)
        self.embed = nn.Linear(settings.width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in layers)
        self.attention = nn.ModuleList(nn.MultiheadAttention(width, settings.heads, batch_first=True) for _ in layers)
        self.ffn = nn.ModuleList(build_ffn(width) for _ in layers)
        self.ends = build_mlp(width, width, width)

    def forward(self, local: Tensor, neighbor_indices: Tensor, pairs: Tensor) -> Tensor:
        """Return the term [E, edge_width] that each edge's two nodes add to its token."""
        nodes = self.embed(local)
        for norm, attention, ffn in zip(self.norms, self.attention, self.ffn, strict=True):
            normalized = norm(nodes)
            attend = partial(_attend_to_neighbors, attention, normalized)
            nodes = nodes + apply_in_chunks(attend, normalized, neighbor_indices)[0]
            nodes = nodes + ffn(nodes)
        return self.ends(gather_rows(nodes, pairs).sum(dim=1))


def _attend_to_neighbors(attention: nn.Module, nodes: Tensor, queries: Tensor, indices: Tensor) -> tuple[Tensor]:
    neighbors = gather_rows(nodes, indices)
    return (attention(queries[:, None], neighbors, neighbors, need_weights=False)[0][:, 0],)
