"""The graph extracted from a drawing, and its file formats."""

import json
from dataclasses import dataclass
from pathlib import Path

import networkx as nx
import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, atomic_output
from visadj_plugin.graph.core import Graph

FORMATS = (".graphml", ".json", ".npz")


def check_format(path: PathLike) -> str:
    """Return the lowercase extension of `path`, or raise InputError if it is unsupported."""
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise InputError(f"{path}: has an unsupported extension. Use one of {', '.join(FORMATS)}.")
    return suffix


@dataclass(frozen=True, init=False, eq=False)
class DrawnGraph(Graph):
    """A simple undirected graph, whose `nodes` are (x, y) in image pixels, sorted by y and then x."""

    @property
    def matrix(self) -> np.ndarray:
        """The adjacency matrix [N, N], of 0 and 1."""
        matrix = np.zeros((len(self.nodes),) * 2, np.int32)
        matrix[tuple(self.edges.T)] = 1
        return matrix | matrix.T

    def to_networkx(self) -> nx.Graph:
        """Return a NetworkX graph with the node attributes `x` and `y` and the edge attribute `confidence`."""
        graph = nx.Graph()
        graph.add_nodes_from((index, {"x": x, "y": y}) for index, (x, y) in enumerate(self.nodes.tolist()))
        rows = zip(self.edges.tolist(), self.confidence.tolist(), strict=True)
        graph.add_edges_from((*pair, {"confidence": confidence}) for pair, confidence in rows)
        return graph

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the graph atomically.

        Args:
            path: The output file. Its extension (.graphml, .json or .npz) selects the format.
            overwrite: Whether an existing file is replaced.

        Raises:
            InputError: The extension is unsupported, or `path` cannot be written.
        """
        suffix, arrays = check_format(path), {n: getattr(self, n) for n in ("nodes", "edges", "confidence", "matrix")}
        with atomic_output(path, overwrite=overwrite) as temporary_path, temporary_path.open("wb") as file:
            if suffix == ".graphml":
                nx.write_graphml(self.to_networkx(), file, named_key_ids=True)
            elif suffix == ".json":
                file.write(json.dumps({name: array.tolist() for name, array in arrays.items()}).encode() + b"\n")
            else:
                np.savez_compressed(file, **arrays)

    def format_summary(self) -> str:
        """Return the node and edge counts as text."""
        counts = {"node": len(self.nodes), "edge": len(self.edges)}
        return ", ".join(f"{count} {name}{'s' * (count != 1)}" for name, count in counts.items())


def sort_graph(graph: Graph) -> DrawnGraph:
    """Sort nodes by y and x and edges by node index. Round positions to 2 decimals and confidence to 4."""
    nodes = graph.nodes.round(2)
    order = np.lexsort(nodes.round().T)
    edges = np.sort(np.argsort(order)[graph.edges], axis=1)
    rows = np.lexsort(edges.T[::-1])
    return DrawnGraph(nodes[order], edges[rows], graph.confidence[rows].round(4))
