"""Format the scores of both heads as a Markdown table with paired intervals."""

from statistics import fmean
from typing import Any

from visadj_plugin.metrics.bootstrap import Difference, compare
from visadj_plugin.metrics.result import METRICS

HEADS = ("toponet", "visadj")
_COLUMNS = {"topo_precision": "TOPO precision", "topo_recall": "TOPO recall", "topo_f1": "TOPO F1", "apls": "APLS"}

Scores = dict[str, Any]  # The output of `visadj score --json`.


def format_table(scores: dict[str, dict[int, Scores]]) -> str:
    """Return the table for `scores[head][seed]`, in percent. An undefined score of a tile counts as 0."""
    comparison = compare(*(_average_seeds(list(scores[head].values())) for head in HEADS))
    differences = [comparison.metrics[metric] for metric in _COLUMNS]
    rows = [["Head", "Seed", *_COLUMNS.values()], ["---"] * (2 + len(_COLUMNS))]
    for head in HEADS:
        for seed, result in scores[head].items():
            rows.append([head, str(seed), *(f"{100 * (result['with_zeros'][name] or 0):.2f}" for name in _COLUMNS)])
    rows.append([HEADS[0], "mean", *(f"{100 * difference.a:.2f}" for difference in differences)])
    rows.append([HEADS[1], "mean", *(f"{100 * difference.b:.2f}" for difference in differences)])
    rows.append([f"{HEADS[1]} - {HEADS[0]}", "mean", *map(_format_difference, differences)])
    if differences[0].low is None:
        note = f"No interval: {comparison.tile_count} tiles are too few."
    else:
        note = f"In brackets: 95% paired bootstrap intervals over {comparison.tile_count} tiles, averaged over seeds."
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", f"Protocol: {comparison.protocol}. {note}"])


def _average_seeds(results: list[Scores]) -> Scores:
    """Average each tile over the seeds, because the results of one tile are not independent samples."""
    tiles = [
        {"name": rows[0]["name"]} | {metric: fmean(row[metric] or 0 for row in rows) for metric in METRICS}
        for rows in zip(*(result["tiles"] for result in results), strict=True)
    ]
    return {"protocol": results[0]["protocol"], "tiles": tiles}


def _format_difference(difference: Difference) -> str:
    text = f"{100 * difference.difference:+.2f}"
    if difference.low is None or difference.high is None:
        return text
    return f"{text} [{100 * difference.low:+.2f}, {100 * difference.high:+.2f}]"
