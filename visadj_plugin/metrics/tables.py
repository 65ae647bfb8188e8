"""Plain-text tables of results."""

from visadj_plugin.metrics.bootstrap import MIN_TILE_COUNT, Comparison
from visadj_plugin.metrics.result import METRICS
from visadj_plugin.metrics.summary import Summary

_TITLES = dict(zip(METRICS, ("APLS", "TOPO precision", "TOPO recall", "TOPO F1"), strict=True))


def format_summary_table(summary: Summary) -> str:
    """Return a table with one row per tile, followed by the means."""
    rows = [[summary.protocol, *_TITLES.values(), ""]]
    for tile in summary.tiles:
        exclusions = [
            f"{name.upper()}: {reasons[tile.name]}" for name, reasons in summary.dropped.items() if tile.name in reasons
        ]
        comment = f"excluded ({'; '.join(exclusions)})" if exclusions and len(summary.tiles) > 1 else ""
        if tile.score is None and not exclusions:
            comment = "no proposal: counted as 0"
        rows.append([tile.name, *(_format_score(getattr(tile.score, name, None)) for name in METRICS), comment])
    if len(summary.tiles) > 1:
        counts = [
            f"{len(summary.tiles) - len(reasons)} for {name.upper()}" for name, reasons in summary.dropped.items()
        ]
        comment = f"of {len(summary.tiles)} tiles: {', '.join(counts)}" if any(summary.dropped.values()) else ""
        rows.append(["mean", *map(_format_score, summary.means.values()), comment])
        if comment:
            rows.append(["mean with zeros", *map(_format_score, summary.with_zeros.values()), "all tiles"])
    if summary.standard_error:
        errors = [_format_score(summary.standard_error.get(name)) for name in METRICS]
        rows.append(["standard error", *errors, "sampled"])
    return _align_columns(rows)


def format_comparison_table(comparison: Comparison) -> str:
    rows = [[f"{comparison.protocol}, {comparison.tile_count} tiles", "A", "B", "B - A", "95% interval", ""]]
    for name, row in comparison.metrics.items():
        interval, conclusion = "-", f"not tested (fewer than {MIN_TILE_COUNT} tiles)"
        if row.low is not None:
            interval = f"{row.low:+.4f} to {row.high:+.4f}"
            conclusion = f"{'B' if row.low > 0 else 'A'} is better" if row.real else "not significant"
        scores = _format_score(row.a), _format_score(row.b), f"{row.difference:+.4f}"
        rows.append([_TITLES[name], *scores, interval, conclusion])
    return _align_columns(rows)


def _format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _align_columns(rows: list[list[str]]) -> str:
    """Left-align the first and last columns, and right-align the others."""
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths), comment]) for name, *cells, comment in rows
    ]
    return "\n".join(line.rstrip() for line in lines)
