"""Graph pickles: a dict from a node (row, col) to the list of its neighbors."""

import pickle
from itertools import chain
from pathlib import Path

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import find_unique_edges
from visadj_plugin.graph.pickles.unpickler import UnhashedDict, load_restricted_pickle

PICKLE_SUFFIXES = (".p", ".pickle", ".pkl")
SPACENET_SIZE = 400
MAX_FILE_SIZE = 500_000_000
MAX_COORDINATE = 1_000_000_000


class ListedGraph(Graph):
    """A graph that preserves the adjacency list order of its pickle, on which the reference scorers depend.

    `keys` [N, 2] are the exact (row, col); `links` [L, 2] are (key index, neighbor index) in file order.
    """

    keys: np.ndarray
    links: np.ndarray

    def __init__(self, keys: np.ndarray, links: np.ndarray):
        edges = links[np.sort(find_unique_edges(links, len(keys))[1])]
        super().__init__(keys[:, ::-1] + 0.5, edges[edges[:, 0] != edges[:, 1]])
        vars(self).update(keys=keys, links=links)


def convert_to_listed_graph(graph: Graph) -> ListedGraph:
    """Return `graph` as a round trip through a pickle would."""
    if isinstance(graph, ListedGraph):
        return graph
    keys, indices = find_unique_points(graph.nodes[:, ::-1] - 0.5)
    links = indices[np.stack([graph.edges, graph.edges[:, ::-1]], axis=1).reshape(-1, 2)]
    links = find_unique_points(links[links[:, 0] != links[:, 1]])[0]
    return ListedGraph(keys, links[np.argsort(links[:, 0], kind="stable")])


def find_unique_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique rows of `points` [N, 2] in order of first occurrence, and each point's index among them."""
    _, first_indices, inverse = np.unique(points[:, 0] + 1j * points[:, 1], return_index=True, return_inverse=True)
    order = np.argsort(first_indices)
    return points[first_indices[order]], np.argsort(order)[inverse]


def flip_spacenet(graph: Graph) -> Graph:
    """Map row to 400 - row, which converts between image coordinates and those of SpaceNet's pickles."""
    if isinstance(graph, ListedGraph):
        return ListedGraph(graph.keys * (-1, 1) + (SPACENET_SIZE, 0), graph.links)
    return graph.transform_nodes(lambda points: points * (1, -1) + (0, SPACENET_SIZE + 1))


def write_pickle(graph: Graph, path: str | Path) -> None:
    """Write a graph pickle. Integral coordinates are written as int, as in the published datasets."""
    listed = convert_to_listed_graph(graph)
    keys = [tuple(int(v) if v.is_integer() else v for v in key) for key in listed.keys.tolist()]
    neighbors: dict[tuple, list[tuple]] = {key: [] for key in keys}
    for source, target in listed.links.tolist():
        neighbors[keys[source]].append(keys[target])
    Path(path).write_bytes(pickle.dumps(neighbors, protocol=2))


def read_pickle(path: str | Path) -> ListedGraph:
    """Read a graph pickle of Python 2 or 3 without executing code from it."""
    try:
        if (file_size := Path(path).stat().st_size) > MAX_FILE_SIZE:
            raise InputError(f"has {file_size:,} bytes, and the limit is {MAX_FILE_SIZE:,}. Split it into tiles.")
        return _build_listed_graph(load_restricted_pickle(Path(path).read_bytes()), file_size)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (AttributeError, TypeError, OverflowError) as error:
        raise InputError(f"{path}: is not a dict from (row, col) to neighbors. Expected a graph pickle.") from error


def _build_listed_graph(content: UnhashedDict, file_size: int) -> ListedGraph:
    counts = list(map(len, content.values))
    # A link takes at least two bytes, unless the file lists one neighbor list under many keys.
    if sum(counts) > file_size:
        raise InputError(f"lists {sum(counts):,} links in {file_size:,} bytes. Give each node its own neighbor list.")
    pairs = list(chain(content.keys, *content.values))
    if set(map(len, pairs)) - {2} or set(map(type, pairs)) - {tuple, list}:
        raise TypeError
    coordinates = list(chain.from_iterable(pairs))
    if set(map(type, coordinates)) - {int, float}:
        raise TypeError
    points = np.array(coordinates, np.float64).reshape(-1, 2)
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise InputError(f"contains a coordinate that is NaN or exceeds {MAX_COORDINATE:,} px. Remove that node.")
    keys, indices = find_unique_points(points)
    return ListedGraph(keys, np.column_stack([np.repeat(indices[: len(counts)], counts), indices[len(counts) :]]))
