import json
import pickle
from pathlib import Path

import cv2
import igraph
import numpy as np
import rtree
import torch
from graph_extraction import find_nearest_pairs, nms_points


def read_rgb_img(name):
    return cv2.imread(name)[..., ::-1].copy()


def spacenet_data_partition():
    split_lists = json.loads(Path("../data_split.json").read_text())
    return [split_lists[name] for name in ("train", "validation", "test")]


def cityscale_data_partition():
    return [0, 1], [18], [8]


def globalscale_data_partition():
    return [0, 1], [2375], [2714], [0]


def get_patch_info_one_img(tile_index, *grid):
    return [(tile_index, 0, 0)]


def flip_keys(keys):
    return keys[:, ::-1] * (1, -1) + (0, 400)


class GraphLabelGenerator:
    def __init__(self, config, adjacency, to_pixels):
        self.config, keys = config, list(adjacency)
        points = to_pixels(np.array(keys, float))
        edges = [(keys.index(a), keys.index(b)) for a in keys for b in adjacency[a] if a < b]
        self.full_graph_origin = igraph.Graph(edges, vertex_attrs={"point": list(points)})
        self.subdivide_points = np.concatenate([np.linspace(points[a], points[b], 40) for a, b in edges])
        self.graph_rtee = rtree.Index((n, (*p, *p), None) for n, p in enumerate(self.subdivide_points))

    def sample_patch(self, box, rotation_count):
        inside = sorted(self.graph_rtee.intersection(np.ravel(box)))
        points = nms_points(self.subdivide_points[inside], np.random.random(len(inside)), 16) - box[0]
        for _ in range(rotation_count):
            points = points[:, ::-1] * (1, -1) + (0, self.config.PATCH_SIZE)
        points = points if len(points) else np.zeros((1, 2))
        rows = np.random.randint(len(points), size=8)
        pairs, valid = (part[rows] for part in find_nearest_pairs(points, self.config))
        return points, pairs, valid


class SatMapDataset:
    def __init__(self, config, is_train):
        self.config, self.is_train = config, is_train
        self.IMAGE_SIZE, self.SAMPLE_MARGIN = 400 if config.DATASET == "spacenet" else 2048, 0
        rgb_pattern, gt_graph_pattern = "../{}__rgb.png", "../{}__gt_graph.p"
        keypoint_mask_pattern, road_mask_pattern = "../junctions/{}.png", "../roads/{}.png"
        splits = globals()[config.DATASET + "_data_partition"]()
        tile_ids = splits[0] + splits[1] if is_train else splits[2]
        self.rgbs, self.keypoint_masks, self.road_masks, self.graph_label_generators = [], [], [], []
        for name in tile_ids:
            roads = pickle.loads(Path(gt_graph_pattern.format(name)).read_bytes())
            self.graph_label_generators += [GraphLabelGenerator(config, roads, flip_keys)]
            self.rgbs += [read_rgb_img(rgb_pattern.format(name))]
            self.keypoint_masks += [cv2.imread(keypoint_mask_pattern.format(name), 0)]
            self.road_masks += [cv2.imread(road_mask_pattern.format(name), 0)]

    def __len__(self):
        return None if self.is_train and self.config.DATASET == "globalscale" else len(self.rgbs)

    def __getitem__(self, _):
        crop_size = self.config.PATCH_SIZE
        tile, rotation_count = np.random.randint(len(self.rgbs)), np.random.randint(4)
        x, y = np.random.randint(self.IMAGE_SIZE - crop_size + 1, size=2)
        crop = np.s_[y : y + crop_size, x : x + crop_size]
        layers = [self.rgbs[tile][crop], self.keypoint_masks[tile][crop] / 255, self.road_masks[tile][crop] / 255]
        layers = [np.rot90(layer, rotation_count) for layer in layers]
        points, pairs, valid = self.graph_label_generators[tile].sample_patch(
            ((x, y), (x + crop_size, y + crop_size)), rotation_count
        )
        names = ("rgb", "keypoint_mask", "road_mask", "graph_points")
        item = {name: torch.tensor(a.copy()).float() for name, a in zip(names, [*layers, points], strict=True)}
        connected = np.linalg.norm(points[pairs[..., 0]] - points[pairs[..., 1]], axis=2) < 24
        return item | {"pairs": torch.tensor(pairs), "valid": torch.tensor(valid), "connected": torch.tensor(connected)}


def graph_collate_fn(items):
    return {key: torch.nn.utils.rnn.pad_sequence([item[key] for item in items], True) for key in items[0]}
