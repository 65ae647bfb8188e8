"""Small datasets in the public layouts. The images show the labelled roads, so a wrong frame is detectable."""

import json

import cv2
import numpy as np

from tests.metrics.towns import generate_town
from visadj_plugin.graph.pickles import flip_spacenet, write_pickle


def render_mask(graph, side=400, width=5):
    mask = np.zeros((side, side), np.uint8)
    cv2.polylines(mask, list(np.round((graph.segments - 0.5) * 16).astype(np.int32)), False, 255, width, shift=4)
    return mask


def render_image(graph, side=400):
    """Return a [3, H, W] image of bright roads on a dark, noisy background."""
    background = np.random.default_rng(0).integers(40, 70, (3, side, side), np.uint8)
    return np.maximum(background, render_mask(graph, side) // 255 * 200)


def save_png(path, graph, side=400):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), render_image(graph, side).transpose(1, 2, 0))


def write_regions(directory, region_ids, side=400):
    """Write the US-Cities or Global-Scale layout, in which the training graph differs from the scoring graph."""
    for region_id in region_ids:
        truth = generate_town(region_id, block_size=side / 5.7)
        save_png(directory / f"region_{region_id}_sat.png", truth, side)
        write_pickle(truth, directory / f"region_{region_id}_graph_gt.pickle")
        write_pickle(truth.keep_edges(slice(0, None, 2)), directory / f"region_{region_id}_refine_gt_graph.p")
    return directory


def write_spacenet(directory):
    splits = {"train": ["AOI_2_Vegas_1"], "validation": ["AOI_2_Vegas_2"], "test": ["AOI_3_Paris_3", "AOI_3_Paris_4"]}
    for name in (name for names in splits.values() for name in names):
        save_png(directory / f"RGB_1.0_meter/{name}__rgb.png", generate_town(int(name[-1])))
        write_pickle(flip_spacenet(generate_town(int(name[-1]))), directory / f"RGB_1.0_meter/{name}__gt_graph.p")
    (directory / "data_split.json").write_text(json.dumps(splits))
    return directory
