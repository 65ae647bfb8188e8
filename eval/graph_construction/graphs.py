"""Conversion of images to graphs, padded to one size so that a batch is three dense tensors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eval.graph_construction.features import PRECISION, compute_node_features
from eval.graph_construction.nodes import MAX_NODE_COUNT, find_nodes
from eval.graph_construction.store import CHUNK_SIZE, compute_digest, load_or_compute
from visadj_plugin.cli.common import show_progress
from visadj_plugin.graph.pruning import Rule, nearest_pairs, prune
from visadj_plugin.graph.statistics import clustering, density, mean_path_length

CONTROLS = ("no-edges", "random")
_STATISTICS_GRAPH_COUNT = 200


@dataclass(frozen=True)
class Cell:
    """One graph construction method. A `control` replaces the pruned edges by none, or by as many random ones."""

    nodes: str
    features: str
    prune: Rule = "none"
    control: str | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, (self.nodes, self.features, self.prune, self.control)))


class Graphs(NamedTuple):
    """`x` [B, N, D], symmetric `adjacency` [B, N, N], and `node_mask` [B, N], which is False for padding."""

    x: Tensor
    adjacency: Tensor
    node_mask: Tensor

    def select_rows(self, rows: Tensor) -> "Graphs":
        return Graphs(*(values.index_select(0, rows) for values in self))


def build_graphs(images: np.ndarray, cell: Cell, input_size: int) -> Graphs:
    graphs = None
    with show_progress("Images") as update_progress:
        for start in range(0, len(images), CHUNK_SIZE):
            update_progress(start, len(images))
            chunk = _build_chunk(images[start : start + CHUNK_SIZE], cell, input_size)
            # Preallocate, since concatenating the chunks would double a peak memory of gigabytes.
            graphs = graphs or Graphs(*(values.new_empty(len(images), *values.shape[1:]) for values in chunk))
            for all_values, values in zip(graphs, chunk, strict=True):
                all_values[start : start + CHUNK_SIZE] = values
    return graphs


def _build_chunk(images: np.ndarray, cell: Cell, input_size: int) -> Graphs:
    points = find_nodes(images, cell.nodes)
    x, node_mask = compute_node_features(images, points, cell.features, input_size), np.isfinite(points[..., 0])

    def build_base_edges() -> np.ndarray:
        return _pack_adjacency(
            [nearest_pairs(node_features[is_valid]) for node_features, is_valid in zip(x, node_mask, strict=True)]
        )

    def build_pruned_edges() -> np.ndarray:
        base_edges = map(np.argwhere, _unpack_adjacency(load_or_compute(f"{name}-base", images, build_base_edges)))
        return _pack_adjacency(
            [pairs[prune(node_features, pairs, cell.prune)] for node_features, pairs in zip(x, base_edges, strict=True)]
        )

    name = f"{cell.nodes}-{cell.features}-{input_size}"
    upper = _unpack_adjacency(load_or_compute(f"{name}-{cell.prune}", images, build_pruned_edges))
    # The paper removes the nodes that pruning isolates. A single-node graph keeps its node.
    node_mask &= upper.any(axis=1) | upper.any(axis=2) | (node_mask.sum(axis=1, keepdims=True) == 1)
    if cell.control == "no-edges":
        upper[:] = False
    if cell.control == "random":
        upper = _unpack_adjacency(
            _pack_adjacency(list(map(_sample_random_edges, images, node_mask, upper.sum(axis=(1, 2)))))
        )
    return Graphs(torch.from_numpy(x).to(PRECISION), torch.from_numpy(upper | upper.mT), torch.from_numpy(node_mask))


def _sample_random_edges(image: np.ndarray, node_mask: np.ndarray, count: int) -> np.ndarray:
    possible = np.argwhere(np.triu(np.outer(node_mask, node_mask), 1))
    return np.random.default_rng(int(compute_digest(image), 16)).choice(possible, count, replace=False)


def _pack_adjacency(graphs: list[np.ndarray]) -> np.ndarray:
    upper = np.zeros((len(graphs), MAX_NODE_COUNT, MAX_NODE_COUNT), bool)
    for matrix, pairs in zip(upper, graphs, strict=True):
        matrix[*pairs.T] = True
    return np.packbits(upper, axis=-1)


def _unpack_adjacency(bits: np.ndarray) -> np.ndarray:
    return np.unpackbits(bits, axis=-1, count=MAX_NODE_COUNT).view(bool)


def compute_graph_statistics(graphs: Graphs) -> dict[str, float]:
    """Return the mean statistics of the first `_STATISTICS_GRAPH_COUNT` graphs."""
    rows = []
    for adjacency, node_mask in zip(
        graphs.adjacency[:_STATISTICS_GRAPH_COUNT].numpy(), graphs.node_mask.numpy(), strict=False
    ):
        graph = node_mask.sum(), np.argwhere(np.triu(adjacency[node_mask][:, node_mask]))
        rows.append((graph[0], len(graph[1]), density(*graph), clustering(*graph), mean_path_length(*graph)))
    names = ("nodes", "edges", "density", "clustering", "path_length")
    return dict(zip(names, np.mean(rows, axis=0).round(4).tolist(), strict=True))
