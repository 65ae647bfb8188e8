"""Replace upstream's training nodes, which lie exactly on the roads, with nodes detected in the predicted masks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.edge_keys import find_edge_indices
from visadj_plugin.model.heads.candidates import find_nearest_neighbors
from visadj_plugin.model.nodes import find_nodes
from visadj_plugin.model.settings import NodeSettings, Thresholds
from visadj_plugin.training.labels import label_windows
from visadj_plugin.training.recipe import Labels


def replace_nodes(batch: dict[str, Any], masks: dict[int, np.ndarray], config: Any, labels: Labels) -> dict[str, Any]:
    """Return `batch` with new nodes, pairs and labels for each crop that has probabilities [2, H, W] in `masks`."""
    node_settings = NodeSettings(junction_radius=config.ITSC_NMS_RADIUS, road_radius=config.ROAD_NMS_RADIUS)
    thresholds = Thresholds(junction=config.ITSC_THRESHOLD, road=config.ROAD_THRESHOLD)
    points = list(batch["graph_points"])
    batch = batch | {key: batch[key].clone() for key in ("pairs", "valid", "connected")}
    for index, crop_masks in masks.items():
        max_node_count = int(crop_masks[0].size / config.ROAD_NMS_RADIUS**2)  # An untrained mask has many more peaks.
        nodes = np.floor(find_nodes(crop_masks, node_settings, thresholds))[:max_node_count]
        if len(nodes) < 2:
            continue
        points[index] = batch["graph_points"].new_tensor(nodes)
        samples = _sample_pairs(nodes, Graph(*batch["truths"][index]), batch["valid"].shape[1:], config, labels)
        for key, values in samples.items():
            batch[key][index] = values
    return batch | {"graph_points": pad_sequence(points, batch_first=True)}


def _sample_pairs(
    nodes: np.ndarray, target_graph: Graph, shape: tuple[int, int], config: Any, labels: Labels
) -> dict[str, Tensor]:
    """Pair S source nodes with their K nearest neighbors, for `shape` (S, K). Every node is used before any repeats."""
    source_count, neighbor_count = shape
    neighbors = find_nearest_neighbors([nodes], neighbor_count, config.NEIGHBOR_RADIUS)
    sources = np.resize(torch.randperm(len(nodes)).numpy(), source_count)
    targets, valid = neighbors.neighbor_indices[sources], neighbors.neighbor_mask[sources]
    pairs = np.stack(np.broadcast_arrays(sources[:, None], targets), axis=2)
    adjacency = label_windows([nodes], [target_graph], labels.radius, labels.matching)
    connected = valid & (find_edge_indices(adjacency.pairs, pairs, len(nodes)) >= 0)
    return {"pairs": torch.tensor(pairs), "valid": torch.tensor(valid), "connected": torch.tensor(connected)}
