"""A region's image and dense targets as one uint8 array, so that a single resampling transforms them all."""

import cv2
import numpy as np

from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.draw import render_line_heatmap, render_point_heatmap
from visadj_plugin.training.data.model_labels import read_maps
from visadj_plugin.training.data.regions import Box, LabeledRegion, slice_overlap
from visadj_plugin.training.recipe import Labels

# Channels 0 to 2 are RGB. ROAD_CLASS is 1 + the index in ROAD_CLASSES and BRIDGE is 1 + 254 * the probability;
# both are 0 where they are unknown.
VALID, JUNCTION, ROAD, ROAD_CLASS, BRIDGE = range(3, 8)
CHANNEL_COUNT = 8
ATTRIBUTE_WIDTH_PX = 11  # every road then covers the center of a feature cell
_BOUNDARY_OFFSETS = 4 * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])


def read_channels(region: LabeledRegion, box: Box, labels: Labels) -> np.ndarray:
    """Return the channels [H, W, CHANNEL_COUNT] of `box`, with all of them zero where there is no data."""
    x0, y0, x1, y1 = box
    image, valid_mask = region.read_window(x0, y0, x1 - x0, y1 - y0)
    channels = np.zeros((*valid_mask.shape, CHANNEL_COUNT), np.uint8)
    channels[..., :VALID] = image
    channels[..., VALID] = 255
    if region.maps_path is None:
        _render_targets(channels, region, box, labels)
    else:
        maps = read_maps(region.maps_path, *region.shape)[slice_overlap(region.box, box)]
        channels[slice_overlap(box, region.box)][..., JUNCTION : JUNCTION + maps.shape[2]] = maps
    channels.view(np.int64)[..., 0] *= valid_mask
    return channels


def _render_targets(channels: np.ndarray, region: LabeledRegion, box: Box, labels: Labels) -> None:
    height, width = channels.shape[:2]
    margin = 4 * max(labels.road_sigma, labels.node_sigma) + ATTRIBUTE_WIDTH_PX
    truth = region.query_truth((box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin))
    junctions = truth.nodes[truth.degrees != 2]
    # A road that leaves the valid area has no dead end there.
    junctions = junctions[region.contains_data(junctions[:, None] + _BOUNDARY_OFFSETS).all(axis=1)]
    truth = truth.transform_nodes(lambda points: points - box[:2])
    junction_map = render_point_heatmap(junctions - box[:2], height, width, labels.node_sigma)
    road_map = render_line_heatmap(truth.segments, height, width, labels.road_sigma)
    channels[..., JUNCTION] = cv2.convertScaleAbs(junction_map, alpha=255)
    channels[..., ROAD] = cv2.convertScaleAbs(road_map, alpha=255)
    if (classes := truth.edge_attributes.get("class_probabilities")) is not None:
        codes = np.where(classes.any(axis=1), 1 + classes.argmax(axis=1), 0)
        channels[..., ROAD_CLASS] = _render_codes(truth, codes, height, width)
    if (bridges := truth.edge_attributes.get("bridge")) is not None:
        channels[..., BRIDGE] = _render_codes(truth, np.where(bridges > 0.5, 255, 1), height, width)


def _render_codes(graph: Graph, codes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Draw each edge with its code. Where edges overlap, the larger code is kept."""
    canvas = np.zeros((height, width), np.uint8)
    segments = np.floor(graph.segments).astype(np.int32)
    for code in np.unique(codes).tolist():
        cv2.polylines(canvas, list(segments[codes == code]), False, (code,), ATTRIBUTE_WIDTH_PX)
    return canvas
