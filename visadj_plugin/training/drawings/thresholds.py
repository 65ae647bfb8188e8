"""Tune the node and edge thresholds on validation images."""

import logging
from collections.abc import Iterable, Sequence
from functools import cache

from visadj_plugin.drawings.prediction import MAX_NODE_COUNT
from visadj_plugin.graph.core import Graph
from visadj_plugin.inference.graph_decoding import select_edges
from visadj_plugin.inference.predictor import DensePrediction, Predictor
from visadj_plugin.inference.threshold_search import tune_thresholds
from visadj_plugin.metrics.adjacency import AdjacencyScores, score_adjacency
from visadj_plugin.model.settings import ModelSettings

log = logging.getLogger(__name__)

# The defaults come first, and are kept unless another value gains more than one image's share of the score.
_GRID = {"junction": (0.3, 0.15, 0.45, 0.55), "edge": (0.5, 0.35, 0.65, 0.2)}


def tune_drawing_thresholds(
    predictor: Predictor, dense_predictions: Iterable[DensePrediction], truths: Sequence[Graph], radius: float
) -> ModelSettings:
    """Return the settings that maximize GIR plus strict edge F1. Each dense prediction is of one image."""
    candidates = [_predict_candidates(predictor, dense) for dense in dense_predictions]

    @cache
    def compute_scores(junction: float, edge: float) -> AdjacencyScores:
        graphs = [select_edges(by_threshold[junction], edge) for by_threshold in candidates]
        return score_adjacency(truths, graphs, radius=radius, seconds=0)

    def compute_objective(thresholds: dict[str, float]) -> float:
        scores = compute_scores(**thresholds)
        return scores.gir + scores.strict_edge_f1

    best = tune_thresholds(_GRID, compute_objective, min_gain=1 / len(truths))
    scores = compute_scores(**best)
    log.info("Validation: GIR %.3f, edge F1 %.3f, at thresholds %s and %s.", scores.gir, scores.edge_f1, *best.values())
    return predictor.settings.replace_thresholds(**best)


def _predict_candidates(predictor: Predictor, dense: DensePrediction) -> dict[float, Graph]:
    """Return the scored edges for each node threshold. Thresholds that detect the same nodes share one head call."""
    candidates, graphs_by_node_count = {}, dict[int, Graph]()
    for threshold in _GRID["junction"]:
        thresholds = predictor.settings.replace_thresholds(junction=threshold).thresholds
        points = predictor.replace_thresholds(thresholds).find_nodes(dense)[0][:MAX_NODE_COUNT]
        if len(points) not in graphs_by_node_count:
            graphs_by_node_count[len(points)] = predictor.predict_edges(dense, [points])[0]
        candidates[threshold] = graphs_by_node_count[len(points)]
    return candidates
