"""Compares graph heads on one frozen segmentation network: the same maps, nodes, crops, steps and post-processing.

Usage: python -m eval.heads DATA... --maps MODEL --config configs/fold.yaml -o DIRECTORY [--jobs N]

MODEL is the output of the recipe's stage `fold`, which has seen none of the held-out tiles. Each head
is trained as in the stage `head`, gets its thresholds from the `val` splits, and is scored on the held-out tiles.
A run that is interrupted continues with the missing results.
"""

import argparse
import hashlib
import json
import time
from itertools import groupby, product
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch

from visadj_plugin import compare, find_model, score
from visadj_plugin.graph.simplify import clip_graph
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.model.backends.torch_backend import TorchBackend
from visadj_plugin.model.devices import resolve_device
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.settings import ModelSettings
from visadj_plugin.processes import get_process_pool
from visadj_plugin.training.data.loading import load_regions
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.initialization import build_initial_model, resolve_recipe
from visadj_plugin.training.loop import fit_module
from visadj_plugin.training.recipe import merge_recipe_keys, read_recipe, read_recipe_keys
from visadj_plugin.training.road_module import RoadTrainingModule
from visadj_plugin.training.stages import parse_staged_recipe
from visadj_plugin.training.validation import Validation, calibrate_and_tune, select_validation_regions

REPEATED_VARIANTS = {
    "visadj": {},
    "toponet": {"model": {"head": {"kind": "toponet"}}},
    "independent-edges": {"model": {"head": {"reasoning": "independent"}}},
}
SINGLE_VARIANTS = {
    "skeleton": {"model": {"head": {"kind": "skeleton"}}, "parts": "all"},
    "12-neighbors": {"model": {"head": {"neighbours": 12, "path_samples": 15}}},
    "4-neighbors": {"model": {"head": {"neighbours": 4, "pool": 12}}},
    "strips": {"model": {"head": {"strip": 6}}},
    "model-labelled": {},  # half of the crops are from the model-labelled directory in DATA
    "equivalent-edges": {"labels": {"ignore_equivalent_edges": True}},
    "out-of-fold": {},  # trained on every second held-out tile, and scored on the others
}
VARIANTS = REPEATED_VARIANTS | SINGLE_VARIANTS
SQUARE_SIZE = 600  # meters; the unit of scoring and of resampling
MIN_ROAD_LENGTH = 1000  # meters; APLS on less is dominated by noise
METRICS = ("apls", "topo_f1")

SegmentationCache = dict[bytes, tuple[torch.Tensor, torch.Tensor]]


def cache_segmentation(model: RoadModel, cache: SegmentationCache) -> None:
    """Make `model` reuse the outputs of earlier runs on the same crops, which halves the time of a run on a CPU."""
    forward = model.forward

    def forward_once(image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        key = hashlib.sha256(image.contiguous().numpy()).digest()
        if key not in cache:
            cache[key] = forward(image)
        return cache[key]

    model.forward = forward_once


def score_squares(validation: Validation, settings: ModelSettings) -> list[dict]:
    """Return the scores of each square of the regions that has enough road."""
    rows = []
    for region, graph in zip(validation.regions, validation.predict_graphs(settings), strict=True):
        x0, y0, x1, y1 = region.box
        for x, y in product(range(x0, x1, SQUARE_SIZE), range(y0, y1, SQUARE_SIZE)):
            box = (x, y, x + SQUARE_SIZE, y + SQUARE_SIZE)
            if (truth := clip_graph(region.truth, box)).lengths.sum() >= MIN_ROAD_LENGTH:
                result = score(truth, clip_graph(graph, box), quiet=True)
                scores = {metric: round(getattr(result, metric) or 0, 4) for metric in METRICS}
                rows.append({"name": f"{region.name}-{x}-{y}", **scores})
    return rows


def run_variant(
    name: str,
    seed: int,
    keys: dict,
    regions: dict[str, list[LabeledRegion]],
    options: argparse.Namespace,
    cache: SegmentationCache | None,
) -> None:
    """Train, tune and score one head, and write the result to the output directory."""
    source, device = find_model(options.maps), resolve_device("auto")
    overrides = {"seed": seed, "validate_every": keys["steps"], "loader_workers": 0}
    recipe = resolve_recipe(merge_recipe_keys(keys | overrides, VARIANTS[name]), None, None, source)
    model, _ = build_initial_model(recipe, source, resume=False)
    if device == "cpu" and cache is not None:
        cache_segmentation(model, cache)
    train_regions, scored_regions = regions["train"], regions["held_out"]
    if name == "out-of-fold":
        train_regions, scored_regions = scored_regions[::2], scored_regions[1::2]
    start_time = time.perf_counter()
    if model.head is not None:
        module = RoadTrainingModule(model, recipe, train_regions, regions["val"])
        fit_module(module, options.output / f"{name}-{seed}", device=torch.device(device))
    result = {"head": name, "seed": seed, "steps": recipe.steps, "seconds": round(time.perf_counter() - start_time)}
    predictor = Predictor(TorchBackend(model, device), recipe.model)
    validation = Validation(predictor, select_validation_regions(regions["val"], read_recipe(keys)))
    settings = calibrate_and_tune(validation, recipe.model, recipe.labels.radius)
    result["thresholds"] = settings.thresholds.model_dump()
    result["squares"] = score_squares(Validation(predictor, scored_regions), settings)
    (options.output / f"{name}-{seed}.json").write_text(json.dumps(result) + "\n")


def average_seeds(results: list[dict], square_names: set[str]) -> dict:
    """Return the mean over seeds of each named square's scores, in the form that `compare` accepts."""
    rows = [
        {"name": squares[0]["name"]} | {metric: np.mean([square[metric] for square in squares]) for metric in METRICS}
        for squares in zip(*(result["squares"] for result in results), strict=True)
        if squares[0]["name"] in square_names
    ]
    return {"protocol": "general", "tiles": rows}


def print_table(directory: Path) -> None:
    """Print each head's scores, and the paired difference of `visadj` from it."""
    results: dict[str, list[dict]] = {}
    for path in sorted(directory.glob("*.json")):
        result = json.loads(path.read_text())
        results.setdefault(result["head"], []).append(result)
    print("| Head | Seeds | Squares | APLS | TOPO F1 | Lead of `visadj` in APLS | in TOPO F1 |\n" + "|---" * 7 + "|")
    for name, runs in results.items():
        names = {square["name"] for square in runs[0]["squares"]}
        leads = compare(average_seeds(runs, names), average_seeds(results.get("visadj", runs), names)).metrics.values()
        means = [f"{100 * lead.a:.1f}" for lead in leads]
        intervals = [f"{100 * d.difference:+.1f} ({100 * d.low:+.1f} to {100 * d.high:+.1f})" for d in leads]
        print(f"| {name} | {len(runs)} | {len(names)} | {' | '.join(means + intervals)} |")


def main() -> None:
    """Run the missing variants, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--maps", required=True)
    parser.add_argument("--config", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    jobs = [(name, seed) for name in options.only for seed in range(options.seeds if name in REPEATED_VARIANTS else 1)]
    jobs.sort(key=itemgetter(1))
    jobs = [(name, seed) for name, seed in jobs if not (options.output / f"{name}-{seed}.json").exists()]
    if jobs:
        staged_recipe = parse_staged_recipe(read_recipe_keys(options.config))
        keys = {stage.name: staged_recipe.get_stage_keys(stage) for stage in staged_recipe.stages}
        held_out_names = keys["fold"]["exclude"]
        train, val = load_regions(options.data, read_recipe(keys["head"] | {"exclude": []}))
        model_labelled = [region for region in train if region.maps_path]
        regions = {
            "train": [region for region in train if region.name not in held_out_names and not region.maps_path],
            "val": [region for region in val if region.name not in held_out_names],
            "held_out": [region for region in train + val if region.name in held_out_names],
        }
        futures = []
        for seed, seed_jobs in groupby(jobs, key=itemgetter(1)):
            cache: SegmentationCache = {}
            for name, _ in seed_jobs:
                train = regions["train"] + (model_labelled if name == "model-labelled" else [])
                arguments = name, seed, keys["head"], regions | {"train": train}, options
                if options.jobs == 1:
                    run_variant(*arguments, cache)
                else:
                    futures.append(get_process_pool(options.jobs).submit(run_variant, *arguments, None))
        for future in futures:
            future.result()
    print_table(options.output)


if __name__ == "__main__":
    main()
