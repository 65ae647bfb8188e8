"""Score a model, and the rule-based baseline, on the drawings of one split.

python -m eval.drawings.benchmark house-of-graphs.zip --split test
"""

from pathlib import Path

import click
import numpy as np

from eval.drawings.common import RESULTS_DIRECTORY, record_result
from eval.drawings.rules import extract_graph_by_rule, find_ambiguities, shows_every_edge
from eval.drawings.sets import RENDERERS
from visadj_plugin.drawings.adjacency import read_adjacency
from visadj_plugin.metrics.adjacency import score_adjacency
from visadj_plugin.training.drawings.matrices import read_matrices, split_matrices

_FULL_SPLIT_SETS = ("paper", "neato", "circo")  # The other sets are limited by --first.
_CLEARANCES = (0, 1, 2, 3, 4, 6, 8)


@click.command()
@click.argument("graphs", type=Path)
@click.option("--split", type=click.Choice(["val", "test"]), default="val")
@click.option("--model")
@click.option("--sets", default=",".join([*RENDERERS, "rule"]))
@click.option("--first", default=100, help="Graph count for the sets outside the benchmark.")
@click.option("--seconds", default=0.1, help="Timeout of each edit distance search.")
@click.option("--results", type=Path, default=RESULTS_DIRECTORY)
def main(graphs: Path, split: str, model: str | None, sets: str, first: int, seconds: float, results: Path) -> None:
    splits = split_matrices(read_matrices(graphs))
    for name in sets.split(","):
        if name == "rule":
            _evaluate_rule_baseline(splits, split, seconds, results)
            continue
        truths, predictions = [], []
        for index, matrix in enumerate(splits[split][: None if name in _FULL_SPLIT_SETS else first]):
            sample = RENDERERS[name](matrix, index)
            truths.append(sample.truth)
            predictions.append(read_adjacency(sample.image, model=model))
        record_result(results, split, name, score_adjacency(truths, predictions, seconds=seconds))
        if visible := [pair for pair in zip(truths, predictions, strict=True) if shows_every_edge(pair[0])]:
            visible_truths, visible_predictions = zip(*visible, strict=True)
            scores = score_adjacency(visible_truths, visible_predictions, seconds=seconds)
            record_result(results, split, f"{name}, every edge visible", scores)


def _evaluate_rule_baseline(splits: dict[str, list[np.ndarray]], split: str, seconds: float, results: Path) -> None:
    """Tune the clearance on `val`, then score `split`."""
    samples_by_split = {
        name: [RENDERERS["paper"](matrix, n) for n, matrix in enumerate(splits[name])] for name in {"val", split}
    }

    def score_split(name: str, clearance: float, seconds: float = 0):  # type: ignore[no-untyped-def]
        predictions = [extract_graph_by_rule(sample.image, clearance) for sample in samples_by_split[name]]
        return score_adjacency([sample.truth for sample in samples_by_split[name]], predictions, seconds=seconds)

    best_clearance = max(_CLEARANCES, key=lambda clearance: score_split("val", clearance).gir)
    record_result(results, split, "rule", score_split(split, best_clearance, seconds), clearance=best_clearance)
    has_hidden_edge, has_addable_edge = np.array([find_ambiguities(sample) for sample in samples_by_split[split]]).T
    fractions = {
        "hidden_edge": has_hidden_edge.mean(),
        "room_for_an_edge": has_addable_edge.mean(),
        "either": (has_hidden_edge | has_addable_edge).mean(),
    }
    record_result(results, split, "ambiguous", None, **{key: float(fraction) for key, fraction in fractions.items()})


if __name__ == "__main__":
    main()
