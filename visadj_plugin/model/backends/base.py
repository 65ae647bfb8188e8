"""The interface through which inference runs a model, in PyTorch or in ONNX Runtime."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from visadj_plugin.model.arrays import Array, convert_to_numpy
from visadj_plugin.model.heads.pipelines import Edges
from visadj_plugin.model.nodes import find_nodes
from visadj_plugin.model.settings import NodeSettings, Thresholds


class WindowEdges(NamedTuple):
    """One window's candidate `pairs` [E, 2] of node indices, with their `logits` [E] and `curve_offset` [E, 2]."""

    pairs: np.ndarray
    logits: np.ndarray
    curve_offset: np.ndarray


class Backend(ABC):
    """Executes a model on batches of windows. Maps and features stay on the backend's device."""

    batch_pixels = 0  # pixels per batch; 0 is one window at a time, which fits a CPU's cache best
    concurrent_batch_count = 1

    def move_to_device(self, array: np.ndarray) -> Array:
        """Return `array` on the backend's device."""
        return array

    @abstractmethod
    def predict_maps(self, images: np.ndarray) -> tuple[Array, Array]:
        """Map uint8 RGB `images` [B, H, W, 3] to probabilities [B, 2, H, W] (nodes, roads) and features."""

    def find_nodes(self, maps: Array, settings: NodeSettings, thresholds: Thresholds) -> list[np.ndarray]:
        """Return each window's nodes [n, 2] for probabilities `maps` [B, 2, H, W]."""
        return [find_nodes(window_maps, settings, thresholds) for window_maps in convert_to_numpy(maps)]

    @abstractmethod
    def predict_edges(self, features: Array, maps: Array, points: Sequence[np.ndarray]) -> list[WindowEdges]:
        """Score the candidate edges between each window's `points` [n, 2]."""


def split_edges(edges: Edges, window_count: int) -> list[WindowEdges]:
    """Copy a batch's `edges` to the host, and split them by window."""
    node_starts = np.searchsorted(edges.nodes.batch_index, np.arange(window_count))
    edge_starts = np.searchsorted(edges.nodes.batch_index[edges.pairs[:, 0]], np.arange(1, window_count))
    curve_offset = np.zeros(edges.pairs.shape) if edges.curve_offset is None else convert_to_numpy(edges.curve_offset)
    columns = (np.split(column, edge_starts) for column in (edges.pairs, convert_to_numpy(edges.logits), curve_offset))
    return [WindowEdges(pairs - start, *rest) for start, pairs, *rest in zip(node_starts, *columns, strict=True)]
