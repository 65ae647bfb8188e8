"""CPU time of each vector writer and reader, on generated street grids.

Usage: python -m eval.speed.vector [--edges 1000 500000]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS

from eval.tables import format_markdown_table
from visadj_plugin import Graph, RoadNetwork, read_network
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.vector.writers import OUTPUT_SUFFIXES
from visadj_plugin.graph.simplify import densify_graph

EDGES_PER_ROAD = 10
BLOCK_SIZE_M = 100


def generate_street_grid(edge_count: int) -> RoadNetwork:
    """Return a square grid of slightly curved roads with about `edge_count` edges."""
    side = round((edge_count / EDGES_PER_ROAD / 2) ** 0.5 + 0.5)
    indices = np.arange(side * side).reshape(side, side)
    edges = [np.column_stack([grid[:-1].ravel(), grid[1:].ravel()]) for grid in (indices, indices.T)]
    junctions = (np.column_stack(np.divmod(indices.ravel(), side)) + 0.5) * BLOCK_SIZE_M
    graph = densify_graph(Graph(junctions, np.concatenate(edges)), 1.01 * BLOCK_SIZE_M / EDGES_PER_ROAD)
    graph = graph.transform_nodes(lambda points: np.random.default_rng(0).normal(points, 0.3))
    size = side * BLOCK_SIZE_M
    return RoadNetwork(graph, Frame(size, size, Affine(1, 0, 500_000, 0, -1, 5_000_000), CRS.from_epsg(32632)))


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, nargs="+", default=[1000, 500_000])
    networks = [generate_street_grid(edge_count) for edge_count in parser.parse_args().edges]
    header = ["Format"]
    header += [f"{action}, {len(network.graph.edges):,} edges" for network in networks for action in ("Write", "Read")]
    rows = []
    networks[-1].format_summary()  # Loads the compiled kernels.
    with tempfile.TemporaryDirectory() as directory:
        for suffix in OUTPUT_SUFFIXES:
            read_network(networks[0].save(Path(directory, f"warmup{suffix}")))  # Excludes imports from the times.
            row = [f"`{suffix}`"]
            for index, network in enumerate(networks):
                path = Path(directory, f"{index}{suffix}")
                for function in (partial(network.save, path), partial(read_network, path)):
                    row.append(f"{measure_cpu_seconds(function):.2f} s")
            rows.append(row)
    print(format_markdown_table(header, rows))


if __name__ == "__main__":
    main()
