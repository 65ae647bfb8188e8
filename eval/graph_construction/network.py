"""The classifier, and its training one epoch at a time."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from eval.graph_construction.graphs import Graphs

LEARNING_RATE = 1e-3
BATCH_SIZE = 64


class GcnLayer(nn.Module):
    """The graph convolution of Kipf and Welling, on a batch of dense adjacency matrices."""

    def __init__(self, input_dim: int, output_dim: int):
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(output_dim, input_dim)))
        self.bias = nn.Parameter(torch.zeros(output_dim))

    def forward(self, x: Tensor, propagation: Tensor) -> Tensor:
        """Map `x` [B, N, input_dim] to [B, N, output_dim], given the result of `normalize_adjacency`."""
        return propagation @ functional.linear(x, self.weight) + self.bias


def normalize_adjacency(adjacency: Tensor) -> Tensor:
    """Return D^-1/2 (A + I) D^-1/2 for `adjacency` [B, N, N] without self-loops."""
    adjacency = adjacency + torch.eye(adjacency.shape[-1], dtype=adjacency.dtype)
    scale = adjacency.sum(dim=-1).rsqrt()
    return scale[..., None] * adjacency * scale[:, None]


class Gcn(nn.Module):
    """Three GCN layers with ReLU, and the mean over nodes, to logits [B, classes]."""

    def __init__(self, input_dim: int, width: int, class_count: int):
        super().__init__()
        self.layers = nn.ModuleList(GcnLayer(*dims) for dims in pairwise((input_dim, width, width, width)))
        self.classify = nn.Linear(width, class_count)

    def forward(self, graphs: Graphs) -> Tensor:
        x = graphs.x
        adjacency, node_mask = (part.view(torch.uint8).to(x.dtype) for part in graphs[1:])
        propagation = normalize_adjacency(adjacency)
        with torch.autocast("cpu", enabled=x.dtype == torch.bfloat16):
            for layer in self.layers:
                x = layer(x, propagation).to(x.dtype).relu()
        return self.classify((x * node_mask[..., None]).sum(dim=1).float() / graphs.node_mask.sum(dim=1, keepdim=True))


def iter_training_epochs(
    graphs: Graphs, labels: np.ndarray, rows: np.ndarray, *, width: int, seed: int
) -> Iterator[nn.Module]:
    """Train on the graphs `rows` indefinitely, and yield the network after each epoch."""
    torch.manual_seed(seed)
    network, targets = Gcn(graphs.x.shape[-1], width, labels.max() + 1), torch.from_numpy(labels)
    optimizer, rng = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True), np.random.default_rng(seed)
    while True:
        for batch in torch.from_numpy(rng.permutation(rows)).split(BATCH_SIZE):
            optimizer.zero_grad()
            functional.cross_entropy(network(graphs.select_rows(batch)), targets[batch]).backward()
            optimizer.step()
        yield network


@torch.no_grad()
def predict_classes(network: nn.Module, graphs: Graphs, rows: np.ndarray) -> np.ndarray:
    batches = torch.from_numpy(rows).split(2 * BATCH_SIZE)
    return torch.cat([network(graphs.select_rows(batch)).argmax(dim=1) for batch in batches]).numpy()
