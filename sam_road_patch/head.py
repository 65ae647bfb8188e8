"""The VisAdj head, for a pipeline that stores nodes and pairs in SAM-Road++'s padded tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from visadj_plugin.graph.core import Graph
from visadj_plugin.model.heads.base import Edges, move_to_device
from visadj_plugin.model.heads.candidates import index_edges
from visadj_plugin.model.heads.visadj.head import VisAdjHead
from visadj_plugin.model.settings import HeadSettings
from visadj_plugin.training.head_step import compute_head_losses
from visadj_plugin.training.labels import Adjacency, label_windows
from visadj_plugin.training.losses import compute_total_loss
from visadj_plugin.training.recipe import Labels, Losses


class EdgePredictions(NamedTuple):
    """The candidate edges of a batch. Row n lists those of node n, so each edge appears twice with one score.

    Attributes:
        logits: Edge logits [B, N, K, 1].
        scores: Edge probabilities [B, N, K, 1].
        pairs: Node indices [B, N, K, 2] of the candidates that ASNS selected.
        valid: False for padding, [B, N, K].
        connected: Edge labels [B, N, K], or None without target graphs.
        losses: `edge`, `coverage`, `bend` and their weighted sum `total`. Empty without target graphs.
    """

    logits: Tensor
    scores: Tensor
    pairs: Tensor
    valid: Tensor
    connected: Tensor | None
    losses: dict[str, Tensor]


class VisAdjTopoNet(nn.Module):
    """A replacement for SAM-Road's TopoNet.

    Args:
        window: Side length of the input crops, in pixels. A multiple of 64.
        settings: Architecture of the head.
        width: Channel count of the embeddings.
        stride: Pixels per embedding cell.
        losses: Loss weights.
        labels: Settings for matching nodes to the target graphs.
    """

    def __init__(
        self,
        window: int,
        settings: HeadSettings | None = None,
        *,
        width: int = 256,
        stride: int = 16,
        losses: Losses | None = None,
        labels: Labels | None = None,
    ):
        super().__init__()
        self.head = VisAdjHead(settings or HeadSettings(), width, stride, window)
        self.loss_weights, self.labels = losses or Losses(), labels or Labels()

    def forward(
        self,
        embeddings: Tensor,
        masks: Tensor,
        points: Tensor,
        pairs: Tensor | None = None,
        valid: Tensor | None = None,
        truths: Sequence[Graph] | None = None,
    ) -> EdgePredictions:
        """Select and score candidate edges.

        Args:
            embeddings: Image embeddings [B, C, h, w].
            masks: Junction and road probabilities [B, 2, H, W].
            points: Node (x, y) pixel indices [B, N, 2], padded with zeros.
            pairs: The caller's node pairs [B, S, K, 2], used only to distinguish a node at (0, 0) from padding.
            valid: False for padding in `pairs`, [B, S, K].
            truths: The target graph of each crop, in the coordinates of `points`.

        Returns:
            The scored candidates, with labels and losses if `truths` is set.
        """
        nodes = [window_points + 0.5 for window_points in _remove_padding(points, pairs, valid)]
        adjacency = None
        if truths is not None:
            graphs = [graph.transform_nodes(lambda coordinates: coordinates + 0.5) for graph in truths]
            adjacency = label_windows(nodes, graphs, self.labels.radius, self.labels.matching)
            if not self.labels.ignore_equivalent_edges:
                adjacency = Adjacency(adjacency.pairs, adjacency.curve_offsets)
            if self.training:  # Simulate the localization error of detected nodes.
                nodes = [
                    window_points + self.labels.node_noise * torch.randn(window_points.shape).numpy()
                    for window_points in nodes
                ]
        edges = self.head(embeddings, masks.detach().float(), nodes)
        return self._pad_predictions(edges, adjacency, points.shape[:2])

    def _pad_predictions(self, edges: Edges, adjacency: Adjacency | None, shape: tuple[int, ...]) -> EdgePredictions:
        window = edges.nodes.batch_index
        local_index = np.arange(len(window)) - np.searchsorted(window, window)
        incidence = index_edges(edges.pairs, len(window))
        node, slot = np.nonzero(incidence.incident_mask)
        edge, end = np.divmod(incidence.incident_ends[node, slot], 2)

        def scatter_padded(values: Tensor) -> Tensor:
            padded = values.new_zeros(*shape, incidence.incident_mask.shape[1], *values.shape[1:])
            return padded.index_put(tuple(move_to_device([window[node], local_index[node], slot], values)), values)

        ends = np.column_stack([local_index[node], local_index[edges.pairs[edge, 1 - end]]])
        pairs, valid = map(scatter_padded, move_to_device([ends, np.ones(len(edge), bool)], edges.logits))
        logits = scatter_padded(edges.logits.float()[move_to_device([edge], edges.logits)[0], None])
        if adjacency is None:
            return EdgePredictions(logits, logits.sigmoid(), pairs, valid, None, {})
        (connected,) = move_to_device([adjacency.find_rows(*edges.pairs[edge].T) >= 0], logits)
        losses = compute_head_losses(edges, adjacency, self.head.settings, self.loss_weights)
        total = compute_total_loss(losses, self.loss_weights, self.head)
        return EdgePredictions(
            logits, logits.sigmoid(), pairs, valid, scatter_padded(connected), losses | {"total": total}
        )


def _remove_padding(points: Tensor, pairs: Tensor | None, valid: Tensor | None) -> list[np.ndarray]:
    unpadded_points = []
    for batch_index, window_points in enumerate(points.detach().float().cpu().numpy()):
        last_index = np.flatnonzero(window_points.any(axis=1)).max(initial=-1)
        if pairs is not None and valid is not None:
            last_index = pairs[batch_index][valid[batch_index]].cpu().numpy().max(initial=last_index)
        unpadded_points.append(window_points[: last_index + 1])
    return unpadded_points
