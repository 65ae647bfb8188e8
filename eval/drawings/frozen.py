"""Train several heads on precomputed outputs of one frozen segmentation network."""

import tempfile
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch

from visadj_plugin.inference.graph_decoding import select_edges
from visadj_plugin.inference.predictor import DensePrediction, Predictor
from visadj_plugin.metrics.adjacency import AdjacencyScores, score_adjacency
from visadj_plugin.model.backends.torch_backend import TorchBackend
from visadj_plugin.model.network import RoadModel
from visadj_plugin.training.drawings.module import DrawingTrainingModule
from visadj_plugin.training.drawings.replay import ReplayItem
from visadj_plugin.training.drawings.sample import Sample
from visadj_plugin.training.drawings.thresholds import tune_drawing_thresholds
from visadj_plugin.training.loop import fit_module, select_precision
from visadj_plugin.training.recipe import Recipe


class FixedBufferModule(DrawingTrainingModule):
    """Trains on a fixed replay buffer, without validation."""

    def __init__(self, model: RoadModel, recipe: Recipe, replay_items: Sequence[ReplayItem]):
        super().__init__(model, recipe.model_copy(update={"validate_every": 10**9, "compile": False}), None, [])  # type: ignore[arg-type]
        self.replay_buffer = deque(replace(item, priority=1.0) for item in replay_items)

    def train_dataloader(self) -> Any:
        return repeat([])

    def val_dataloader(self) -> Any:
        return []


def fit_on_buffer(model: RoadModel, recipe: Recipe, replay_items: Sequence[ReplayItem]) -> float:
    """Train `model`, and return the CPU time in seconds."""
    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        fit_module(FixedBufferModule(model, recipe, replay_items), Path(directory), device=torch.device("cpu"))
    return time.process_time() - start_time


def precompute_maps(model: RoadModel, recipe: Recipe, samples: Iterable[Sample]) -> list[ReplayItem]:
    items, module = [ReplayItem(sample) for sample in samples], FixedBufferModule(model.eval(), recipe, [])
    precision = select_precision(torch.device("cpu")) if recipe.precision == "auto" else recipe.precision
    with torch.autocast("cpu", enabled=precision == "bf16-mixed"):
        for item in items:
            module.get_cached_maps([item])
            item.sample = replace(item.sample, image=np.empty(0), strokes=None)
    return items


def build_model_with_new_head(base_model: RoadModel, recipe: Recipe) -> RoadModel:
    torch.manual_seed(recipe.seed)
    model = RoadModel(recipe.model)
    model.encoder, model.decoder = base_model.encoder, base_model.decoder
    return model


def _build_dense_prediction(item: ReplayItem) -> DensePrediction:
    assert item.maps is not None and item.features is not None
    maps = (item.maps / 255).permute(2, 0, 1)[None]
    return DensePrediction(maps, item.features[None].float(), np.ones((1, *maps.shape[2:]), bool))


def evaluate_head(
    model: RoadModel, items: Sequence[ReplayItem], radius: float, val: Sequence[ReplayItem] = (), seconds: float = 0
) -> AdjacencyScores:
    """Score at thresholds tuned on `val`. Without `val`, use the cached nodes and an edge threshold of 0.5."""
    predictor, predictions = Predictor(TorchBackend(model), model.settings.replace_thresholds(edge=0.5)), []
    if val:
        truths = [item.sample.truth for item in val]
        settings = tune_drawing_thresholds(predictor, map(_build_dense_prediction, val), truths, radius)
        predictor = predictor.replace_thresholds(settings.thresholds)
    for item in items:
        (graph,) = predictor.predict_edges(_build_dense_prediction(item), None if val else [np.asarray(item.points)])
        predictions.append(select_edges(graph, predictor.settings.thresholds.edge))
    return score_adjacency([item.sample.truth for item in items], predictions, radius=radius, seconds=seconds)
