"""The protocol of one cell: choose the epoch count by validation, refit, and test once."""

import sys
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import numpy as np
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold

from eval.graph_construction.data import Split
from eval.graph_construction.graphs import Cell, Graphs, build_graphs, compute_graph_statistics
from eval.graph_construction.network import iter_training_epochs, predict_classes
from eval.graph_construction.store import compute_digest
from visadj_plugin.errors import InputError

_STANDARDIZATION_GRAPH_COUNT = 2000


@dataclass(frozen=True)
class Budget:
    """Training settings. With `limit`, one 20% validation split is used; otherwise `folds` of ten folds."""

    limit: int | None
    folds: int
    epochs: int
    patience: int
    width: int
    side: int
    seed: int


def build_run_key(cell: Cell, budget: Budget, train: Split, test: Split | None) -> dict[str, Any]:
    """Return all settings that a result depends on, with a digest of the data."""
    return asdict(cell) | asdict(budget) | {"data": compute_digest(*train, *test or ())}


def run_cell(cell: Cell, budget: Budget, train: Split, test: Split | None) -> dict[str, Any]:
    """Without `test` there is no refit, and the result has no `accuracy` or `f1`."""
    start_time, folds, train_count = time.process_time(), _split_folds(train.labels, budget), len(train.labels)
    graphs = build_graphs(np.concatenate([train.images, test.images]) if test else train.images, cell, budget.side)
    _standardize_features(graphs, min(train_count, _STANDARDIZATION_GRAPH_COUNT))
    options = {"width": budget.width, "seed": budget.seed}

    def iter_validation_accuracies(
        fold_number: int, train_rows: np.ndarray, validation_rows: np.ndarray
    ) -> Iterable[float]:
        for epoch, network in enumerate(
            islice(iter_training_epochs(graphs, train.labels, train_rows, **options), budget.epochs), 1
        ):
            accuracy = np.mean(predict_classes(network, graphs, validation_rows) == train.labels[validation_rows])
            print(f"{cell}, fold {fold_number}, epoch {epoch}: {accuracy:.4f}", file=sys.stderr)
            yield accuracy

    best_epochs = [
        find_best_epoch(iter_validation_accuracies(fold_number, *fold), budget.patience)
        for fold_number, fold in enumerate(folds, 1)
    ]
    best_epoch, validation = np.mean(best_epochs, axis=0).tolist()
    result = {"validation": round(validation, 4), "best_epoch": round(best_epoch), "train_images": train_count}
    if test:
        print(f"{cell}: refitting for {round(best_epoch)} epochs", file=sys.stderr)
        network = next(
            islice(
                iter_training_epochs(graphs, train.labels, np.arange(train_count), **options),
                round(best_epoch) - 1,
                None,
            )
        )
        predicted = predict_classes(network, graphs, train_count + np.arange(len(test.labels)))
        result |= {
            "accuracy": round(float(np.mean(predicted == test.labels)), 4),
            "f1": round(f1_score(test.labels, predicted, average="macro"), 4),
            "test_images": len(test.labels),
        }
    result |= {"graph": compute_graph_statistics(graphs), "cpu_seconds": round(time.process_time() - start_time, 1)}
    return build_run_key(cell, budget, train, test) | result


def find_best_epoch(accuracies: Iterable[float], patience: int) -> tuple[int, float]:
    """Return the best one-based epoch and its accuracy, consuming at most `patience` epochs after it."""
    best = (0, -1.0)
    for epoch, accuracy in enumerate(accuracies, 1):
        if accuracy > best[1]:
            best = (epoch, accuracy)
        elif epoch - best[0] >= patience:
            break
    return best


def _split_folds(labels: np.ndarray, budget: Budget) -> list[tuple[np.ndarray, np.ndarray]]:
    fold_count = 5 if budget.limit else 10
    if np.bincount(labels).max() < fold_count:
        raise InputError(f"{len(labels)} training images are too few for {fold_count} folds. Increase --limit.")
    splits = StratifiedKFold(fold_count, shuffle=True, random_state=budget.seed).split(labels, labels)
    return list(islice(splits, budget.folds))


def _standardize_features(graphs: Graphs, count: int) -> None:
    """Standardize in place, since the backbone's features would otherwise dominate the position."""
    sample = graphs.x[:count][graphs.node_mask[:count]].float()
    mean, std = sample.mean(dim=0), sample.std(dim=0).clamp(min=1e-3)
    for chunk in graphs.x.split(256):
        chunk.copy_((chunk - mean) / std)
