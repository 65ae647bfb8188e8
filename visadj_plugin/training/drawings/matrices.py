"""Adjacency matrix datasets, their fixed split, and random graph generators."""

import io
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np

from visadj_plugin.errors import InputError

SPLIT_SEED = 0
MAX_NODE_COUNT = 60
_SPLIT_FRACTIONS = (0.7, 0.1)  # train and val; the rest is test
_MAX_FILE_BYTES = 128 + 8 * MAX_NODE_COUNT**2 + 1024


def contains_matrices(path: Path) -> bool:
    return path.suffix.lower() == ".zip" or next(path.rglob("*.npy"), None) is not None


def read_matrices(path: Path) -> list[np.ndarray]:
    """Read every `.npy` file in a zip archive or a directory, sorted by file name."""
    try:
        root = path if path.is_dir() else zipfile.Path(path)
        files = sorted(_list_matrix_files(root), key=lambda file: (file.name, str(file)))
        return [_read_matrix(file) for file in files]
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read as a zip archive of .npy files ({error}). Check it.") from error


def _list_matrix_files(directory: Path | zipfile.Path) -> list[Path | zipfile.Path]:
    visible = [entry for entry in directory.iterdir() if not entry.name.startswith(".")]
    nested = [file for entry in visible if entry.is_dir() for file in _list_matrix_files(entry)]
    return nested + [entry for entry in visible if entry.name.endswith(".npy")]


def _read_matrix(file: Path | zipfile.Path) -> np.ndarray:
    with file.open("rb") as stream:
        content = stream.read(_MAX_FILE_BYTES)
    try:
        matrix = np.load(io.BytesIO(content), allow_pickle=False)
        if matrix.ndim == 2 and 1 <= matrix.shape[0] == matrix.shape[1] <= MAX_NODE_COUNT:
            adjacency = matrix.astype(float) != 0
            return (adjacency | adjacency.T) & ~np.eye(len(matrix), dtype=bool)
    except (ValueError, EOFError, TypeError, MemoryError, AttributeError):
        pass
    raise InputError(f"{file}: is not a square matrix of 1 to {MAX_NODE_COUNT} nodes. Remove it.")


def split_matrices(matrices: list[np.ndarray]) -> dict[str, list[np.ndarray]]:
    """Split deterministically into 70% train, 10% val and 20% test."""
    # NumPy guarantees a stable stream only for the legacy generator.
    order = np.random.RandomState(SPLIT_SEED).permutation(len(matrices))
    split_indices = np.split(order, np.cumsum([round(fraction * len(matrices)) for fraction in _SPLIT_FRACTIONS]))
    return {
        name: [matrices[i] for i in indices]
        for name, indices in zip(("train", "val", "test"), split_indices, strict=True)
    }


def sample_random_graph(rng: np.random.Generator, min_nodes: int = 21, max_nodes: int = MAX_NODE_COUNT) -> np.ndarray:
    """Sample a tree, Watts-Strogatz, Barabási-Albert, geometric or Erdős-Rényi graph."""
    node_count, seed = int(rng.integers(min_nodes, max_nodes + 1)), int(rng.integers(1 << 31))
    generators = (
        lambda: nx.random_labeled_tree(node_count, seed=seed),
        lambda: nx.watts_strogatz_graph(node_count, min(4, node_count), 0.15, seed=seed),
        lambda: nx.barabasi_albert_graph(node_count + 2, int(rng.integers(1, 3)), seed=seed).subgraph(
            range(node_count)
        ),
        lambda: nx.random_geometric_graph(node_count, 1.2 / node_count**0.5, seed=seed),
        lambda: nx.gnm_random_graph(node_count, int(node_count * rng.uniform(1, 2)), seed=seed),
    )
    return nx.to_numpy_array(generators[rng.integers(len(generators))]()) > 0
