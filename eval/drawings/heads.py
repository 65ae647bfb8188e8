"""Train heads on frozen maps of the paper's drawings: the head comparison, the ablations, and three of the sweeps.

python -m eval.drawings.heads house-of-graphs.zip --tables heads,ablations
"""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import click
import numpy as np

from eval.drawings.common import CONFIG_DIRECTORY, RESULTS_DIRECTORY, record_result
from eval.drawings.frozen import build_model_with_new_head, evaluate_head, fit_on_buffer, precompute_maps
from visadj_plugin.model.io.serialization import DRAWINGS_STARTER
from visadj_plugin.model.io.source import find_model
from visadj_plugin.model.network import RoadModel
from visadj_plugin.training.drawings.matrices import read_matrices, split_matrices
from visadj_plugin.training.drawings.paper_style import draw_benchmark_sample
from visadj_plugin.training.drawings.replay import ReplayItem
from visadj_plugin.training.drawings.synthesis import DrawingGenerator
from visadj_plugin.training.recipe import Recipe, read_recipe

_PAPER_FEATURES = ["visual", "spatial", "topology"]
# The ablations disable tracing, which would mask the effect of ASNS and of the visual features.
ABLATION_BASELINE = {"path": "straight", "neighbours": 12, "pool": 19, "path_samples": 10, "strip": 4}
ABLATIONS: dict[str, dict[str, Any]] = {
    "full": {},
    "node transformer": {"reasoning": "node-transformer"},
    "nearest neighbours": {"sampler": "nearest"},
    "no visual": {"features": ["spatial", "topology"]},
    "no spatial": {"features": ["visual", "topology"]},
    "no topology": {"features": ["visual", "spatial"]},
    "paper's path": {"path": "learned", "path_samples": 9, "strip": 0},
    "traced": {"path": "traced"},
    **{f"alpha {alpha}": {"entmax_alpha": alpha} for alpha in (1.1, 2.0)},
    **{f"tokens {tokens}": {"topology_tokens": tokens} for tokens in (0, 32)},
    **{f"K {count}": {"neighbours": count} for count in (4, 8, 19)},
}
# TopoNet scores every pair, because it has no learned sampler. The three baselines have no candidates to filter.
HEADS: dict[str, dict[str, Any]] = {
    "visadj, traced, strokes": {"features": [*_PAPER_FEATURES, "strokes"]},
    "visadj, traced": {},
    "toponet, traced": {"kind": "toponet", "neighbours": 19},
    "visadj": {"path": "straight", "neighbours": 12, "pool": 19},
    "toponet": {"kind": "toponet", "path": "straight", "neighbours": 19},
    "sat2graph": {"kind": "sat2graph", "neighbours": 12},
    "any2graph": {"kind": "any2graph", "pool": 20},
    "rngdet": {"kind": "rngdet", "neighbours": 10, "layers": 2},
}
_LEARNING_RATES = (0.001, 0.003, 0.009)


class Experiment:
    """Trains heads on the frozen maps of `base_model`, which are computed once."""

    def __init__(self, base_model: RoadModel, splits: dict[str, list[np.ndarray]], drawing_count: int):
        self.base_model, self.splits = base_model, splits
        recipe = read_recipe(CONFIG_DIRECTORY / "drawings-head.yaml", Recipe(model=base_model.settings))
        self.recipe = read_recipe(
            {"batch_size": 8, "warmup": 0.05, "model": {"head": {"features": _PAPER_FEATURES}}}, recipe
        )
        stream = DrawingGenerator(splits["train"], 1, 0).iter_samples(np.random.default_rng(0))
        self.train_items = precompute_maps(base_model, self.recipe, islice(stream, drawing_count))
        self.validation_items = self.precompute_split("val")

    def precompute_split(self, split: str) -> list[ReplayItem]:
        samples = (draw_benchmark_sample(matrix, index) for index, matrix in enumerate(self.splits[split]))
        return precompute_maps(self.base_model, self.recipe, samples)

    def train_head(self, head: dict[str, Any], **overrides: Any) -> tuple[RoadModel, float]:
        """Return the trained model and the CPU time in seconds."""
        recipe = read_recipe({"model": {"head": head}, **overrides}, self.recipe)
        model = build_model_with_new_head(self.base_model, recipe)
        return model, fit_on_buffer(model, recipe, self.train_items)

    def compare_head(
        self, head: dict[str, Any], items: list[ReplayItem], rates: Sequence[float], **overrides: Any
    ) -> dict[str, Any]:
        """Tune the learning rate and the thresholds on `val`, by GIR plus strict edge F1, and score `items`."""
        radius, trials, objectives = self.recipe.labels.radius, {}, {}
        for rate in rates:
            model, _ = trials[rate] = self.train_head(head, learning_rate=rate, **overrides)
            scores = evaluate_head(model, self.validation_items, radius)
            objectives[rate] = round(scores.gir + scores.strict_edge_f1, 4)
        best_rate = max(objectives, key=objectives.__getitem__)
        model, seconds = trials[best_rate]
        scores = evaluate_head(model, items, radius, self.validation_items)
        return {"scores": scores, "learning_rate": best_rate, "objectives": objectives, "seconds": seconds}


@click.command()
@click.argument("graphs", type=Path)
@click.option("--model", default=DRAWINGS_STARTER, help="The model that supplies the frozen maps.")
@click.option("--tables", default="heads,ablations")
@click.option("--rows", help="Semicolon-separated names of heads or ablations.")
@click.option("--drawings", default=700, help="Training sample count.")
@click.option("--head-steps", default=300)
@click.option("--rate", "rates", multiple=True, default=_LEARNING_RATES, help="A learning rate to try. Repeatable.")
@click.option("--ablation-steps", default=200)
@click.option("--seed", default=0)
@click.option("--split", type=click.Choice(["val", "test"]), default="val", help="Split of the head comparison.")
@click.option("--results", type=Path, default=RESULTS_DIRECTORY)
def main(graphs: Path, model: str, tables: str, rows: str | None, seed: int, results: Path, **options: Any) -> None:
    experiment = Experiment(find_model(model).load_model(), split_matrices(read_matrices(graphs)), options["drawings"])
    selected_rows = rows.split(";") if rows else [*HEADS, *ABLATIONS, "full, next seed"]
    if "heads" in tables:
        split, steps = options["split"], options["head_steps"]
        items = experiment.validation_items if split == "val" else experiment.precompute_split(split)
        for name in filter(HEADS.__contains__, selected_rows):
            result = experiment.compare_head(HEADS[name], items, options["rates"], steps=steps, seed=seed)
            record_result(results, f"heads-{split}", name, **result, steps=steps)
    if "ablations" in tables:
        overrides = {"steps": options["ablation_steps"], "losses": {"coverage": 0.1}}
        runs = {name: (head, seed) for name, head in ABLATIONS.items()} | {"full, next seed": ({}, seed + 1)}
        for name in filter(runs.__contains__, selected_rows):
            head, run_seed = runs[name]
            trained_model, seconds = experiment.train_head(ABLATION_BASELINE | head, seed=run_seed, **overrides)
            scores = evaluate_head(trained_model, experiment.validation_items, experiment.recipe.labels.radius)
            record_result(results, "ablations", name, scores, steps=overrides["steps"], seconds=seconds)


if __name__ == "__main__":
    main()
