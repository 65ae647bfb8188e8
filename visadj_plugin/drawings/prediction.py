"""Prediction of the graph in one drawing."""

from typing import NamedTuple

import numpy as np

from visadj_plugin.drawings.canvas import Canvas, compute_foreground, compute_zoom, crop_to_foreground, fit_canvas
from visadj_plugin.errors import InputError
from visadj_plugin.graph.core import Graph
from visadj_plugin.inference.graph_decoding import select_edges
from visadj_plugin.inference.predictor import DensePrediction, Predictor
from visadj_plugin.model.nodes import find_nodes
from visadj_plugin.model.settings import ModelSettings

MAX_NODE_COUNT = 256
_MAX_UNSCALED_SIZE_PX = 1024  # for a model that does not rescale its input
_UNCERTAIN_EDGE_MARGIN = 0.35  # on each side of the edge threshold
_UNCERTAIN_NODE_FACTORS = (0.7, 1.4)  # of the node threshold


class _Detection(NamedTuple):
    canvas: Canvas
    dense: DensePrediction
    points: np.ndarray


def predict_drawing_graph(image: np.ndarray, predictor: Predictor, name: str) -> Graph:
    """Return the graph in uint8 RGB `image` [H, W, 3], in its pixels. `name` is for error messages."""
    settings = predictor.settings
    if settings.normalisation == "ink":
        canvas, dense, points = _detect_nodes_with_rescaling(image, predictor)
    else:
        canvas, dense, points = _detect_nodes(_pad_to_window(image, settings, name), predictor)
    _check_node_count(points, name)
    (candidates,) = predictor.predict_edges(dense, [points])
    if settings.rotations > 1 and _is_uncertain(candidates, dense, settings):
        candidates = _average_rotations(canvas, dense, predictor, name)
    return select_edges(candidates, settings.thresholds.edge).transform_nodes(canvas.to_image)


def _check_node_count(points: np.ndarray, name: str) -> None:
    if len(points) > MAX_NODE_COUNT:
        raise InputError(f"{name}: {len(points)} nodes were detected, and the limit is {MAX_NODE_COUNT}. Crop it.")


def _is_uncertain(candidates: Graph, dense: DensePrediction, settings: ModelSettings) -> bool:
    """Return whether the probability of an edge or of a node map peak is near its threshold."""
    if (np.abs(candidates.confidence - settings.thresholds.edge) < _UNCERTAIN_EDGE_MARGIN).any():
        return True
    low, high = (
        len(find_nodes(dense.host_maps[0], settings.nodes, settings.replace_thresholds(junction=threshold).thresholds))
        for threshold in settings.thresholds.junction * np.array(_UNCERTAIN_NODE_FACTORS)
    )
    return low != high


def _average_rotations(canvas: Canvas, dense: DensePrediction, predictor: Predictor, name: str) -> Graph:
    """Return the candidate edges with their mean confidence over rotations. `dense` is for `canvas` unrotated."""
    settings = predictor.settings
    views = [dense, *(predictor.predict_windows([np.rot90(canvas.image, k)]) for k in range(1, settings.rotations))]
    maps = sum(np.rot90(view.host_maps[0, :2], -k, (1, 2)) for k, view in enumerate(views)) / len(views)
    points = find_nodes(np.asarray(maps), settings.nodes, settings.thresholds)
    view_points = points = points[(points < canvas.size).all(axis=1)]
    _check_node_count(points, name)
    confidence = np.zeros((len(points), len(points)))
    for view in views:
        graph = select_edges(predictor.predict_edges(view, [view_points])[0], 0)
        confidence[tuple(np.sort(graph.edges).T)] += graph.confidence / len(views)
        view_points = np.column_stack([view_points[:, 1], view.valid_masks.shape[2] - view_points[:, 0]])
    return Graph(points, np.argwhere(confidence), confidence[confidence > 0].clip(max=1))


def _detect_nodes(canvas: Canvas, predictor: Predictor) -> _Detection:
    dense = predictor.predict_windows([canvas.image])
    (points,) = predictor.find_nodes(dense)
    return _Detection(canvas, dense, points[(points < canvas.size).all(axis=1)])


def _detect_nodes_with_rescaling(image: np.ndarray, predictor: Predictor) -> _Detection:
    """Detect nodes at the scale that fits the window. If they are too close, repeat at up to twice that scale."""
    settings = predictor.settings
    foreground, origin = crop_to_foreground(compute_foreground(image))
    canvas, _, points = detection = _detect_nodes(fit_canvas(foreground, origin, settings.window), predictor)
    if (zoom := compute_zoom(points)) == 1:
        return detection
    scale = canvas.scale.max() * zoom
    is_doubled = settings.any_window and scale * max(foreground.shape) > 1.2 * settings.window
    return _detect_nodes(fit_canvas(foreground, origin, settings.window * (2 if is_doubled else 1), scale), predictor)


def _pad_to_window(image: np.ndarray, settings: ModelSettings, name: str) -> Canvas:
    size = np.array(image.shape[1::-1])
    max_size = max(_MAX_UNSCALED_SIZE_PX, settings.window) if settings.any_window else settings.window
    if size.max() > max_size:
        raise InputError(f"{name}: exceeds {max_size} px on a side, and this model does not rescale images. Crop it.")
    right, bottom = -size % settings.window
    return Canvas(np.pad(image, ((0, bottom), (0, right), (0, 0))), size, np.zeros(2), np.ones(2))
