"""The graph type: 2-D nodes connected by straight, undirected edges."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from visadj_plugin.errors import InputError
from visadj_plugin.graph.edge_keys import encode_edge_keys
from visadj_plugin.graph.groups import argmin_by_group


@dataclass(frozen=True, init=False, eq=False)
class Graph:
    """An undirected graph with 2-D node coordinates and straight edges.

    Args:
        nodes: Node coordinates [N, 2] as (x, y). In an image, the unit is the pixel and pixel centers are at +0.5.
        edges: Node indices [E, 2].
        confidence: Probability [E] that each edge exists. Defaults to 1.
        edge_attributes: Arrays [E, ...] by name. Graph operations select, repeat or average their rows
            together with the edges, and never transform their values.

    Raises:
        InputError: An edge refers to a node that does not exist, or an array does not have one row per edge.
    """

    nodes: np.ndarray
    edges: np.ndarray
    confidence: np.ndarray
    edge_attributes: dict[str, np.ndarray]

    def __init__(
        self,
        nodes: ArrayLike = (),
        edges: ArrayLike = (),
        confidence: ArrayLike | None = None,
        edge_attributes: Mapping[str, ArrayLike] | None = None,
    ):
        nodes = np.asarray(nodes, np.float64).reshape(-1, 2)
        edges = np.asarray(edges, np.int64).reshape(-1, 2)
        confidence = np.ones(len(edges)) if confidence is None else np.asarray(confidence, np.float64)
        attributes = {name: np.asarray(values) for name, values in (edge_attributes or {}).items()}
        if edges.size and not 0 <= edges.min() <= edges.max() < len(nodes):
            raise InputError(f"edges has node indices {edges.min()} to {edges.max()}, but nodes has {len(nodes)} rows.")
        for name, values in {"confidence": confidence, **attributes}.items():
            if values.shape[:1] != (len(edges),):
                raise InputError(f"{name} has shape {values.shape}, but edges has {len(edges)} rows.")
        vars(self).update(nodes=nodes, edges=edges, confidence=confidence, edge_attributes=attributes)

    @property
    def segments(self) -> np.ndarray:
        """Endpoint coordinates of each edge, [E, 2, 2]."""
        return self.nodes.take(self.edges, axis=0)  # several times faster than indexing

    @property
    def lengths(self) -> np.ndarray:
        """Euclidean length of each edge, [E]."""
        (x0, y0), (x1, y1) = self.segments.transpose(1, 2, 0)
        return np.hypot(x1 - x0, y1 - y0)

    @property
    def degrees(self) -> np.ndarray:
        """Degree of each node, [N]."""
        return np.bincount(self.edges.ravel(), minlength=len(self.nodes))

    def derive_graph(
        self, nodes: ArrayLike, edges: ArrayLike, source_edges: np.ndarray | slice = slice(None)
    ) -> "Graph":
        """Return a graph of `nodes` and `edges` with the confidence and attributes of this graph's `source_edges`."""
        attributes = {name: values[source_edges] for name, values in self.edge_attributes.items()}
        return Graph(nodes, edges, self.confidence[source_edges], attributes)

    def transform_nodes(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Graph":
        """Return a copy with `transform` applied to the node coordinates [N, 2]."""
        return self.derive_graph(transform(self.nodes), self.edges)

    def keep_edges(self, selection: np.ndarray | slice) -> "Graph":
        """Return the edges in `selection` (a mask, indices or a slice), without isolated nodes."""
        edge_indices = np.arange(len(self.edges))[selection]
        edges = self.edges.take(edge_indices, axis=0)
        is_used = np.bincount(edges.ravel(), minlength=len(self.nodes)) > 0
        new_indices = np.cumsum(is_used) - 1
        return self.derive_graph(self.nodes.compress(is_used, axis=0), new_indices.take(edges), edge_indices)

    def drop_duplicate_edges(self) -> "Graph":
        """Remove self-loops and isolated nodes, and keep the highest-confidence edge of each node pair."""
        best_edges = np.sort(argmin_by_group(encode_edge_keys(self.edges, len(self.nodes)), -self.confidence))
        return self.keep_edges(best_edges[self.edges[best_edges, 0] != self.edges[best_edges, 1]])

    def merge_coincident_nodes(self) -> "Graph":
        """Merge nodes with identical coordinates, then drop duplicate edges."""
        points, node_indices = np.unique(self.nodes[:, 0] + 1j * self.nodes[:, 1], return_inverse=True)
        nodes = np.column_stack([points.real, points.imag])
        return self.derive_graph(nodes, node_indices[self.edges]).drop_duplicate_edges()


def concatenate_graphs(graphs: Sequence[Graph]) -> Graph:
    """Return the disjoint union of `graphs`. Where a graph lacks an attribute, it is NaN (None for text)."""
    if not graphs:
        return Graph()
    offsets = np.cumsum([0] + [len(graph.nodes) for graph in graphs[:-1]])
    templates = {name: values for graph in graphs for name, values in graph.edge_attributes.items()}

    def get_attribute(graph: Graph, name: str) -> np.ndarray:
        if name in graph.edge_attributes:
            return graph.edge_attributes[name]
        fill_value = np.float32(np.nan) if templates[name].dtype.kind in "fiub" else None
        return np.full((len(graph.edges), *templates[name].shape[1:]), fill_value)

    return Graph(
        np.concatenate([graph.nodes for graph in graphs]),
        np.concatenate([graph.edges + offset for graph, offset in zip(graphs, offsets, strict=True)]),
        np.concatenate([graph.confidence for graph in graphs]),
        {name: np.concatenate([get_attribute(graph, name) for graph in graphs]) for name in templates},
    )


def build_graph_from_lines(lines: Iterable[ArrayLike]) -> Graph:
    """Build a graph from polylines, each a sequence of (x, y), merging shared vertices."""
    polylines = [np.asarray(line, np.float64).reshape(-1, 2) for line in lines]
    if not polylines:
        return Graph()
    line_indices = np.repeat(np.arange(len(polylines)), [len(polyline) for polyline in polylines])
    starts = np.flatnonzero(line_indices[1:] == line_indices[:-1])
    return Graph(np.concatenate(polylines), np.column_stack([starts, starts + 1])).merge_coincident_nodes()
