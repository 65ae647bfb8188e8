"""The results of all cells, as Markdown."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from eval.graph_construction.features import FEATURES
from eval.graph_construction.nodes import NODES
from eval.tables import format_markdown_table

# Each edge construction, as (prune, control), with its heading.
COLUMNS = {
    ("none", None): "base",
    ("mean", None): "mean",
    ("lsp", None): "lsp",
    ("mst", None): "mst",
    ("none", "no-edges"): "no edges",
    ("none", "random"): "random, as base",
    ("mst", "random"): "random, as mst",
}


def format_tables(results: list[dict[str, Any]]) -> str:
    """Format the test (or else validation) accuracy, and the graph statistics averaged over the features."""
    results_by_cell = {(row["nodes"], row["features"], row["prune"], row["control"]): row for row in results}
    key, kinds = "accuracy" if "accuracy" in results[0] else "validation", [(n, f) for n in NODES for f in FEATURES]
    scores = 100 * np.array([[results_by_cell[*kind, *edges][key] for edges in COLUMNS] for kind in kinds])
    gains = scores - scores[:, :1]
    accuracy = [[*kind, *_format_numbers(row, 1)] for kind, row in zip(kinds, scores, strict=True)] + [
        ["Mean", "", *_format_numbers(scores.mean(axis=0), 1)],
        [
            "Standard error of the gain over base",
            "",
            *_format_numbers(gains.std(axis=0, ddof=1) / len(kinds) ** 0.5, 1),
        ],
    ]
    statistics_rows = []
    for nodes in NODES:
        for edges, name in list(COLUMNS.items())[:4]:
            mean = np.mean(
                [list(results_by_cell[nodes, features, *edges]["graph"].values()) for features in FEATURES], axis=0
            )
            statistics_rows.append([f"{nodes}, {name}", *_format_numbers(mean[:2], 0), *_format_numbers(mean[2:], 2)])
    best = max((row for row in results if not row["control"]), key=lambda row: row["validation"])
    return "\n\n".join(
        [
            f"{key.capitalize()}, %",
            format_markdown_table(["Nodes", "Features", *COLUMNS.values()], accuracy),
            format_markdown_table(
                ["Graph", "Nodes", "Edges", "Density", "Clustering", "Mean path length"], statistics_rows
            ),
            "Best by validation: {nodes} {features} {prune}, {validation:.4f}".format(**best),
        ]
    )


def _format_numbers(values: Iterable[float], decimals: int) -> list[str]:
    return [f"{value:.{decimals}f}" for value in values]
