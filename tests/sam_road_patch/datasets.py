"""Small datasets in the benchmark layouts: bright roads on a dark background."""

import json

import cv2
import numpy as np

from visadj_plugin.graph.core import Graph, build_graph_from_lines
from visadj_plugin.graph.pickles import flip_spacenet, write_pickle


def build_street_grid(size):
    """Return a grid without rotational or reflection symmetry."""
    xs, ys = np.arange(30, size, 150) + 0.5, np.arange(60, size, 170) + 0.5
    horizontal_lines = [[(x, y) for x in (0.5, *xs, size - 0.5)] for y in ys]
    return build_graph_from_lines(horizontal_lines + [[(x, y) for y in (0.5, *ys, size - 0.5)] for x in xs])


def _write_image(graph, size, path):
    image = np.full((size, size, 3), 40, np.uint8)
    cv2.polylines(image, list(graph.segments.astype(np.int32)), False, (220, 220, 220), 7)
    cv2.imwrite(str(path), image)


def write_spacenet_dataset(directory):
    splits = {"train": ["AOI_1_A_1", "AOI_1_A_2", "empty"], "validation": ["AOI_1_A_3"], "test": ["AOI_1_A_4"]}
    (directory / "data_split.json").write_text(json.dumps(splits))
    (tile_directory := directory / "RGB_1.0_meter").mkdir()
    for name in (name for names in splits.values() for name in names):
        graph = Graph() if name == "empty" else build_street_grid(400)
        _write_image(graph, 400, tile_directory / f"{name}__rgb.png")
        write_pickle(flip_spacenet(graph), tile_directory / f"{name}__gt_graph.p")
    return directory


def write_city_dataset(directory, tile_ids, size=768):
    graph = build_street_grid(size)
    for tile_id in tile_ids:
        _write_image(graph, size, directory / f"region_{tile_id}_sat.png")
        for suffix in ("refine_gt_graph.p", "graph_gt.pickle"):
            write_pickle(graph, directory / f"region_{tile_id}_{suffix}")
    return directory
