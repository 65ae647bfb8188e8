"""Storage of completed blocks, from which an interrupted extraction resumes."""

import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from visadj_plugin.extraction.blocks import BlockResult
from visadj_plugin.extraction.probabilities import ProbabilityTile
from visadj_plugin.files import atomic_output
from visadj_plugin.graph.core import Graph
from visadj_plugin.inference.stitch import WindowGraph


class BlockStore:
    """One `.npz` file per block, in a subdirectory that is named by the job's fingerprint."""

    def __init__(self, root_directory: Path, fingerprint: str):
        self.directory = root_directory / fingerprint

    def _get_path(self, block: range) -> Path:
        return self.directory / f"{block.start}-{block.stop}.npz"

    def load_block(self, block: range) -> BlockResult | None:
        """Return the block's result, or None if its file is missing or corrupt."""
        graphs, tiles = defaultdict[str, dict](dict), defaultdict[str, dict](dict)
        try:
            with self._get_path(block).open("rb") as file, np.load(file) as archive:
                for key, array in archive.items():
                    kind, index, name = key.split(".")
                    (graphs if kind == "graph" else tiles)[index][name] = array
            return BlockResult(
                [_deserialize_window_graph(**arrays) for arrays in graphs.values()],
                [ProbabilityTile(**arrays) for arrays in tiles.values()],
            )
        except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error):
            return None

    def save_block(self, block: range, result: BlockResult) -> None:
        """Write the block's result atomically."""
        records = {f"graph.{i}": _serialize_window_graph(graph) for i, graph in enumerate(result.window_graphs)}
        records |= {f"tile.{i}": tile._asdict() for i, tile in enumerate(result.probability_tiles)}
        arrays = {f"{prefix}.{name}": array for prefix, record in records.items() for name, array in record.items()}
        save_arrays = np.savez_compressed if result.probability_tiles else np.savez
        with atomic_output(self._get_path(block), overwrite=True) as temporary_path:
            save_arrays(temporary_path, allow_pickle=False, **arrays)

    def remove_blocks(self) -> None:
        """Remove the blocks of this job and of earlier jobs with the same output, and no other files."""
        for directory in self.directory.parent.glob("*"):
            if re.fullmatch("[0-9a-f]{16}", directory.name):
                shutil.rmtree(directory, ignore_errors=True)
        with suppress(OSError):
            self.directory.parent.rmdir()


def _serialize_window_graph(window_graph: WindowGraph) -> dict[str, np.ndarray]:
    arrays = window_graph._asdict() | vars(window_graph.graph)
    del arrays["graph"]
    return arrays.pop("edge_attributes") | arrays


def _deserialize_window_graph(
    signed_distances: np.ndarray, nodata_boundary: np.ndarray, **arrays: np.ndarray
) -> WindowGraph:
    graph = Graph(arrays.pop("nodes"), arrays.pop("edges"), arrays.pop("confidence"), arrays)
    return WindowGraph(graph, signed_distances, nodata_boundary)
