"""Edge scores and edge selection around upstream's `infer_one_img`."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from sam_road_patch.edge_scores import write_edge_scores
from sam_road_patch.runtime.run import ScriptRun
from visadj_plugin.graph.core import Graph
from visadj_plugin.inference.graph_decoding import select_edges


class _RecordingThreshold:
    """A TOPO_THRESHOLD that records the score of each accepted edge, which upstream does not return."""

    __array_ufunc__ = None  # Makes NumPy delegate `score > self` to `__lt__`.

    def __init__(self, threshold: float):
        self.threshold, self.scores = threshold, list[float]()

    def __lt__(self, score: float) -> bool:
        if is_accepted := score > self.threshold:
            self.scores.append(score)
        return is_accepted

    __le__ = __lt__


def infer_scored_graph(infer: Callable, net: Any, image: np.ndarray, config: Any) -> tuple[Graph, tuple[Any, ...]]:
    """Return the result of `infer` as a graph with scores and (row, column) nodes, and also unchanged."""
    config = deepcopy(config)
    config["TOPO_THRESHOLD"] = threshold = _RecordingThreshold(config.TOPO_THRESHOLD)
    outputs = infer(net, image, config)
    return Graph(outputs[0], outputs[1], threshold.scores), outputs


class ScoreSavingInference:
    """Replaces the inferencer's `read_rgb_img` and `infer_one_img`, to save the edge scores of each tile."""

    def __init__(self, run: ScriptRun, tile_ids_by_path: dict[str, Any]):
        self.run, self.tile_ids_by_path, self.tile_id = run, tile_ids_by_path, None
        self.upstream_read, self.upstream_infer = run.script["read_rgb_img"], run.script["infer_one_img"]

    def install_wrappers(self) -> None:
        self.run.script.update(read_rgb_img=self.read_image, infer_one_img=self.infer_graph)

    def read_image(self, path: str) -> np.ndarray:
        self.tile_id = self.tile_ids_by_path.get(path, self.tile_id)
        return self.upstream_read(path)

    def infer_graph(self, net: Any, image: np.ndarray, config: Any) -> tuple[Any, ...]:
        accepted, outputs = infer_scored_graph(self.upstream_infer, net, image, config)
        graph = select_edges(accepted, -np.inf, node_spacing=self.run.pruning_spacing)
        write_edge_scores(graph, self.run.inference_directory, str(self.tile_id))
        if self.run.pruning_spacing is None:
            return outputs
        # Upstream's format: integer nodes, and each edge in both directions.
        return graph.nodes.astype(np.int64), np.vstack([graph.edges, graph.edges[:, ::-1]]), *outputs[2:]
