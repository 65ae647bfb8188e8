"""Confidence calibration and threshold tuning on the validation regions."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import product

import numpy as np
from scipy.optimize import minimize

from visadj_plugin.graph.core import Graph
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.inference.stitch import stitch_window_graphs
from visadj_plugin.inference.threshold_search import tune_thresholds
from visadj_plugin.inference.windows import WindowGrid, read_windows
from visadj_plugin.metrics.scoring import score
from visadj_plugin.model.settings import ModelSettings, Thresholds
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.labels import snap_nodes
from visadj_plugin.training.recipe import Recipe

log = logging.getLogger(__name__)

_THRESHOLD_GRID = {
    "edge": (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65),
    "dead_end": (0.0, 0.3, 0.5, 0.65, 0.8, 0.9),
    "doubt": (15.0, 25.0, 40.0, 70.0, 120.0, 1e6),
    "detour": (0.0, 15.0, 30.0, 60.0),
    "road": (0.02, 0.04, 0.07, 0.1, 0.15, 0.25, 0.35, 0.5, 0.65),
    "junction": (0.1, 0.2, 0.3, 0.45, 0.6),
}
_INITIAL_THRESHOLDS = {"edge": 0.15, "dead_end": 0.65, "doubt": 70.0, "detour": 30.0, "road": 0.15, "junction": 0.3}
_MIN_GAIN_PER_KM = 0.02  # the noise of the objective on 1 km of road; it falls with the root of the length
_MAX_REGION_SIDE = 2048
_MIN_DATASET_PIXELS = 3_000_000
_DIHEDRAL_ORDER = (0, 7, 3, 4, 1, 6, 2, 5)


class Validation:
    """The dense predictions of `regions`, cached so that other thresholds and heads are quick to evaluate."""

    def __init__(self, predictor: Predictor, regions: Sequence[LabeledRegion]):
        self.backend = predictor.backend
        self.regions = regions
        self.batches = [
            list(predictor.predict_batches(read_windows(region.read_window, _plan_windows(region, predictor.settings))))
            for region in regions
        ]
        self._predict_cached = lru_cache(maxsize=4)(self._predict_candidates)

    def predict_candidates(self, settings: ModelSettings) -> list[list[list[Graph]]]:
        """Return the candidate graph of each window of each batch of each region."""
        node_thresholds = Thresholds(junction=settings.thresholds.junction, road=settings.thresholds.road)
        return self._predict_cached(settings.model_copy(update={"thresholds": node_thresholds}))

    def _predict_candidates(self, settings: ModelSettings) -> list[list[list[Graph]]]:
        predictor = Predictor(self.backend, settings)
        return [[predictor.predict_edges(dense) for _, dense in batches] for batches in self.batches]

    def predict_graphs(self, settings: ModelSettings) -> Iterator[Graph]:
        """Yield what extraction returns for each region."""
        predictor = Predictor(self.backend, settings)
        for region, batches, candidates in zip(
            self.regions, self.batches, self.predict_candidates(settings), strict=True
        ):
            window_graphs = [
                window_graph
                for (windows, dense), batch_candidates in zip(batches, candidates, strict=True)
                for window_graph in predictor.decode_window_graphs(windows, batch_candidates, dense)
            ]
            yield stitch_window_graphs(window_graphs, region.box, settings)

    def score_regions(self, settings: ModelSettings) -> np.ndarray:
        """Return APLS and TOPO F1 of each region, [R, 2]."""
        to_meters = partial(np.multiply, settings.resolution)
        scores = [
            score(region.truth.transform_nodes(to_meters), graph.transform_nodes(to_meters), quiet=True)
            for region, graph in zip(self.regions, self.predict_graphs(settings), strict=True)
        ]
        return np.array([(result.apls or 0, result.topo_f1 or 0) for result in scores])

    def compute_metrics(self, settings: ModelSettings) -> np.ndarray:
        """Return APLS and TOPO F1. A dataset is weighted by the root of its road length, a region by its length."""
        lengths = np.array([region.truth.lengths.sum() for region in self.regions])
        sources = np.unique([region.source for region in self.regions], return_inverse=True)[1]
        weights = lengths / np.sqrt(np.bincount(sources, lengths))[sources]
        return np.average(self.score_regions(settings), axis=0, weights=weights)

    def collect_edge_labels(self, settings: ModelSettings, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the confidence of each candidate edge, and whether it is a true edge."""
        confidences, labels = [np.empty(0)], [np.empty(0, bool)]
        for region, batches, candidates in zip(
            self.regions, self.batches, self.predict_candidates(settings), strict=True
        ):
            for (windows, _), graphs in zip(batches, candidates, strict=True):
                for window, graph in zip(windows, graphs, strict=True):
                    truth = region.query_truth((window.x, window.y, window.x + window.width, window.y + window.height))
                    adjacency = snap_nodes(graph.nodes + np.array([window.x, window.y]), truth, radius)
                    confidences.append(graph.confidence)
                    labels.append(adjacency.find_rows(*graph.edges.T) >= 0)
        return np.concatenate(confidences), np.concatenate(labels)


def _plan_windows(region: LabeledRegion, settings: ModelSettings) -> WindowGrid:
    return WindowGrid(region.box, settings, region.scene.lattice_origin or (0, 0))


def select_validation_regions(regions: Sequence[LabeledRegion], recipe: Recipe) -> list[LabeledRegion]:
    """Return a seeded sample of up to `max_validation_pixels` that takes from each dataset in turn."""
    crops = [crop for region in augment_dihedral(regions) for crop in _split_region(region) if len(crop.truth.edges)]
    source_counts = Counter[str]()
    ranked = []
    for index in np.random.default_rng(recipe.seed).permutation(len(crops)).tolist():
        source_counts[crops[index].source] += 1
        ranked.append((source_counts[crops[index].source], index))
    selected, pixel_count = [], 0
    for _, index in sorted(ranked):
        if pixel_count < recipe.max_validation_pixels:
            selected.append(crops[index])
            pixel_count += crops[index].pixel_count
    log.info("Tuning thresholds on %d of %d validation crops (%d pixels).", len(selected), len(crops), pixel_count)
    return selected


def augment_dihedral(regions: Sequence[LabeledRegion]) -> list[LabeledRegion]:
    """Add flipped copies of small datasets, in which a single edge could otherwise decide a threshold."""
    pixel_counts = Counter[str]()
    for region in regions:
        pixel_counts[region.source] += region.pixel_count
    copy_counts = {source: max(_MIN_DATASET_PIXELS // count, 1) for source, count in pixel_counts.items()}
    return [
        region.apply_dihedral(transform_index) if transform_index else region
        for region in regions
        for transform_index in _DIHEDRAL_ORDER[: copy_counts[region.source] if region.pixels else 1]
    ]


def _split_region(region: LabeledRegion) -> Iterator[LabeledRegion]:
    x0, y0, x1, y1 = region.box
    for y, x in product(range(y0, y1, _MAX_REGION_SIDE), range(x0, x1, _MAX_REGION_SIDE)):
        yield region.crop_region((x, y, min(x + _MAX_REGION_SIDE, x1), min(y + _MAX_REGION_SIDE, y1)))


def calibrate_confidence(validation: Validation, settings: ModelSettings, radius: float) -> ModelSettings:
    """Return `settings` with the Platt scaling that makes confidence the probability of a true edge."""
    confidences, labels = validation.collect_edge_labels(
        settings.model_copy(update={"calibration": (1.0, 0.0)}), radius
    )
    logits = 2 * np.arctanh((2 * confidences - 1).clip(-1 + 1e-9, 1 - 1e-9))

    def compute_loss(parameters: np.ndarray) -> float:
        margins = np.where(labels, 1, -1) * (parameters[0] * logits + parameters[1])
        # The penalty keeps the result of a small validation set near the identity.
        return np.logaddexp(0, -margins).sum() + 5 * np.square(parameters - (1, 0)).sum()

    parameters = minimize(compute_loss, (1.0, 0.0), bounds=((0.1, 10), (-10, 10))).x
    return settings.model_copy(update={"calibration": tuple(parameters.round(3).tolist())})


def calibrate_and_tune(validation: Validation, settings: ModelSettings, radius: float) -> ModelSettings:
    """Return `settings` with calibrated confidence and the thresholds that maximize APLS plus TOPO F1."""
    if not validation.regions:
        log.warning("The validation regions contain no road, so the thresholds are unchanged.")
        return settings
    grid, start = _THRESHOLD_GRID, _INITIAL_THRESHOLDS
    if settings.head.kind == "skeleton":
        # A skeleton has no junction nodes, and its confidence is the road map's value, not an edge probability.
        grid = {name: values for name, values in grid.items() if name not in ("edge", "junction")}
        start = start | {"edge": 0.0, "dead_end": 0.3}
    else:
        settings = calibrate_confidence(validation, settings, radius)
    settings = settings.replace_thresholds(**start)
    length_km = sum(region.truth.lengths.sum() for region in validation.regions) * settings.resolution / 1000
    thresholds = tune_thresholds(
        grid,
        lambda values: validation.compute_metrics(settings.replace_thresholds(**values)).mean(),
        _MIN_GAIN_PER_KM / max(length_km, 1) ** 0.5,
        start={name: start[name] for name in grid},
    )
    settings = settings.replace_thresholds(**thresholds)
    metrics = validation.compute_metrics(settings)
    log.info("Validation: APLS %.3f, TOPO F1 %.3f, at thresholds %s", *metrics, settings.thresholds)
    return settings
