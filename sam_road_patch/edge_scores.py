"""The sidecar files `scores/<tile>.npz`, which store the edge scores that a graph pickle cannot."""

import zipfile
from pathlib import Path

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import atomic_output
from visadj_plugin.graph.core import Graph


def write_edge_scores(graph: Graph, run_directory: Path, tile_id: str) -> None:
    """Write `segments` [E, 2, 2] and `scores` [E] for a `graph` whose nodes are (row, column) pixel indices."""
    with atomic_output(run_directory / "scores" / f"{tile_id}.npz", overwrite=True) as temporary_path:
        np.savez_compressed(temporary_path, segments=graph.segments.round().astype(np.int32), scores=graph.confidence)


def attach_edge_scores(graph: Graph, run_directory: Path, tile_id: str) -> Graph:
    """Return `graph`, whose nodes are (x, y) pixel centers, with the saved scores as its confidence.

    The confidence is NaN if the run has no `scores` directory, as with an unpatched inferencer.
    """
    if not (run_directory / "scores").exists():
        return Graph(graph.nodes, graph.edges, np.full(len(graph.edges), np.nan))
    path = run_directory / "scores" / f"{tile_id}.npz"
    segments = np.floor(graph.segments[..., ::-1]).astype(np.int32)
    try:
        with np.load(path) as saved:
            scores = dict(zip(_build_segment_keys(saved["segments"]), saved["scores"], strict=True))
        return Graph(graph.nodes, graph.edges, [scores[key] for key in _build_segment_keys(segments)])
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: does not contain the scores of {tile_id}.p. Run inferencer.py again.") from error


def _build_segment_keys(segments: np.ndarray) -> list[frozenset]:
    return [frozenset(map(tuple, segment)) for segment in segments.tolist()]
