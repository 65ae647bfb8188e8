"""Chains: the maximal paths whose inner nodes have degree 2. One chain is one road of the output."""

from dataclasses import dataclass

import numpy as np

from visadj_plugin.graph.core import Graph
from visadj_plugin.jit import compile_adaptive_kernel


@dataclass(frozen=True)
class Chains:
    """Chain i visits `nodes[offsets[i]:offsets[i + 1]]`. Edge e belongs to chain `of_edge[e]`."""

    nodes: np.ndarray
    offsets: np.ndarray
    of_edge: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def ends(self) -> np.ndarray:
        """First and last node of each chain, [C, 2]. They are equal on a ring."""
        return np.column_stack([self.nodes[self.offsets[:-1]], self.nodes[self.offsets[1:] - 1]])

    @property
    def of_vertex(self) -> np.ndarray:
        """Chain index of each entry of `nodes`."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def sum_edge_values(self, edge_values: np.ndarray) -> np.ndarray:
        """Return the sum of `edge_values` [E] over each chain, [C]."""
        return np.bincount(self.of_edge, edge_values, minlength=len(self))


def build_adjacency(graph: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR adjacency (offsets, neighbors, edge_indices). Node v has the slots `offsets[v]:offsets[v + 1]`."""
    ends = graph.edges.ravel()
    # This is a stable argsort. Sorting the values is vectorized, and sorting their indices is not.
    order = np.sort(ends << 32 | np.arange(len(ends))) & 0xFFFFFFFF
    offsets = np.concatenate([[0], np.cumsum(graph.degrees)])
    return offsets, ends[order ^ 1], order // 2


def find_chains(graph: Graph) -> Chains:
    """Split the graph at every node whose degree is not 2. A ring starts at its lowest node index."""
    return Chains(*_traverse_chains(*build_adjacency(graph)))


@compile_adaptive_kernel
def _traverse_chains(
    offsets: np.ndarray, neighbors: np.ndarray, edge_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    chain_of_edge = np.full(len(edge_indices) // 2, -1)
    nodes = np.empty(len(edge_indices), np.int64)
    chain_offsets = np.zeros(len(chain_of_edge) + 1, np.int64)
    chain_count = vertex_count = 0
    for is_ring_pass in (False, True):
        for start_node in range(len(offsets) - 1):
            if (offsets[start_node + 1] - offsets[start_node] == 2) != is_ring_pass:
                continue
            for slot in range(offsets[start_node], offsets[start_node + 1]):
                if chain_of_edge[edge_indices[slot]] >= 0:
                    continue
                nodes[vertex_count] = start_node
                vertex_count += 1
                while chain_of_edge[edge_indices[slot]] < 0:
                    chain_of_edge[edge_indices[slot]] = chain_count
                    node = nodes[vertex_count] = neighbors[slot]
                    vertex_count += 1
                    if offsets[node + 1] - offsets[node] == 2:
                        slot = offsets[node] + (edge_indices[offsets[node]] == edge_indices[slot])
                chain_count += 1
                chain_offsets[chain_count] = vertex_count
    return nodes[:vertex_count], chain_offsets[: chain_count + 1], chain_of_edge
