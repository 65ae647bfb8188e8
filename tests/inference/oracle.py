"""A model that reads its maps from the image, so that any error comes from windows, stitching or georeferencing."""

from dataclasses import dataclass

import numpy as np

from visadj_plugin.model.backends.base import Backend, WindowEdges
from visadj_plugin.model.heads.candidates import find_nearest_neighbors, select_candidates
from visadj_plugin.model.io.source import ModelSource


class OracleBackend(Backend):
    """The red and green bands are the two maps. An edge's logit follows the lowest road probability on it."""

    def predict_maps(self, images):
        maps = images[..., :2].transpose(0, 3, 1, 2).astype(np.float32) / 255
        return maps, maps[:, :, ::8, ::8]

    def predict_edges(self, features, maps, points):
        return [score_window_edges(*window) for window in zip(maps[:, 1], points, strict=True)]


def score_window_edges(road_map, points):
    nodes = find_nearest_neighbors([points], 6, 40)
    pairs = select_candidates(nodes, np.zeros(nodes.neighbor_indices.shape), 6).pairs
    start, end = points[pairs].transpose(1, 0, 2)
    x, y = (start + np.linspace(0, 1, 15)[:, None, None] * (end - start)).astype(int).transpose(2, 0, 1)
    logits = 5 + np.log(road_map[y, x].min(axis=0, initial=1) + 1e-4) - np.hypot(*(end - start).T) / 12
    return WindowEdges(pairs, logits, np.zeros(pairs.shape))


@dataclass(frozen=True)
class OracleModel(ModelSource):
    def load_backend(self, *arguments, **options):
        return OracleBackend()
