"""Node layouts for synthetic drawings."""

import networkx as nx
import numpy as np


def sample_paper_layout(matrix: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return points [N, 2] from the spring or the Kamada-Kawai layout, with equal probability."""
    graph, seed = nx.from_numpy_array(matrix, edge_attr=None), int(rng.integers(1 << 31))
    if rng.random() < 0.5:
        return _convert_to_array(nx.spring_layout(graph, k=3, iterations=150, seed=seed))
    return _convert_to_array(nx.kamada_kawai_layout(graph))


def sample_layout(matrix: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    graph, seed = nx.from_numpy_array(matrix, edge_attr=None), int(rng.integers(1 << 31))
    kind = rng.choice(["kamada-kawai", "spring", "ring", "layers", "random"], p=[0.4, 0.22, 0.28, 0.07, 0.03])
    if kind == "kamada-kawai":
        return _convert_to_array(nx.kamada_kawai_layout(graph))
    if kind == "spring":
        return _convert_to_array(nx.spring_layout(graph, seed=seed))
    if kind == "ring":
        return _sample_circular_layout(graph, rng)
    return _compute_layered_layout(graph) if kind == "layers" else rng.random((len(matrix), 2))


def _convert_to_array(layout: dict) -> np.ndarray:
    return np.array([layout[node] for node in range(len(layout))], float)


def _sample_circular_layout(graph: nx.Graph, rng: np.random.Generator) -> np.ndarray:
    """Place nodes on a circle, usually in depth-first order and with the leaves outside."""
    order = list(nx.dfs_preorder_nodes(graph)) if rng.random() < 0.7 else rng.permutation(len(graph)).tolist()
    leaves = [node for node in order if graph.degree[node] == 1 and graph.degree[next(iter(graph[node]))] > 1]
    leaves = leaves if rng.random() < 0.7 else []
    positions = nx.circular_layout([node for node in order if node not in leaves])
    for leaf in leaves:
        positions[leaf] = positions[next(iter(graph[leaf]))] * rng.uniform(1.5, 2.2) + rng.normal(0, 0.2, 2)
    return _convert_to_array(positions)


def _compute_layered_layout(graph: nx.Graph) -> np.ndarray:
    roots = [min(component) for component in nx.connected_components(graph)]
    return _convert_to_array(nx.multipartite_layout(graph, dict(enumerate(nx.bfs_layers(graph, roots)))))  # type: ignore[arg-type]


def has_collinear_edge(matrix: np.ndarray, points: np.ndarray, tolerance: float) -> bool:
    """Return whether an edge, or a path of two edges, passes within `tolerance` pixels of an intermediate node."""
    positions = points @ (1, 1j)
    chords = positions[None] - positions[:, None] + 1e-9
    relative = chords[:, None] / chords[:, :, None]  # [first, third, second], with the chord from 0 to 1
    between = (abs(relative.real - 0.5) < 0.49) & (abs(relative.imag * chords[:, :, None]) < tolerance)
    return bool((between & (matrix[:, :, None] | (matrix[:, None] & matrix[None]))).any())


def rotate_layout(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random reflection and a random rotation."""
    angle = rng.integers(4) * np.pi / 2 if rng.random() < 0.6 else rng.uniform(0, 2 * np.pi)
    return (
        points * (rng.choice([-1, 1]), 1) @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    )


def rescale_layout(points: np.ndarray, length: float) -> np.ndarray:
    """Center `points` on the origin, and scale the longer side of their bounding box to `length`."""
    low, high = points.min(axis=0), points.max(axis=0)
    return (points - (low + high) / 2) * length / max((high - low).max(), 1e-9)


def separate_nodes(
    points: np.ndarray, half_size: np.ndarray, length: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Repel overlapping nodes of `half_size` (x, y). Also return the node scale at which none overlap."""
    points, min_spacing = rescale_layout(points, length), 2 * half_size + 4
    spacing_factor = rng.uniform(1.0, 1.3)
    for iteration in range(13):
        offsets = (points[:, None] - points) / min_spacing
        distance = np.hypot(offsets[..., 0], offsets[..., 1]) + 9 * np.eye(len(points))
        if distance.min() >= spacing_factor or iteration == 12:
            break
        displacement = offsets * ((1.05 * spacing_factor - distance).clip(0) / (distance + 1e-6))[..., None]
        points = rescale_layout(
            points + 0.5 * min_spacing * displacement.sum(axis=1) + rng.normal(0, 0.1, points.shape), length
        )
    return points, min(1.0, float(distance.min()))
