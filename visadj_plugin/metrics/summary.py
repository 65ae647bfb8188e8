"""Means over tiles, computed as each protocol's reference scripts compute them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from visadj_plugin.geo.datasets.tile_names import get_tile_key
from visadj_plugin.metrics.result import METRICS, Score

Means = dict[str, float | None]


@dataclass(frozen=True)
class Tile:
    """A tile's result. `score` is None if the tile has no proposal."""

    name: str
    score: Score | None


@dataclass(frozen=True)
class Summary:
    """The scores of several tiles.

    `means` follow the protocol. `with_zeros` include every tile, with 0 for a missing or undefined score.
    `dropped` maps "apls" and "topo" to the tiles that are excluded from `means`, each with the reason.
    """

    protocol: str
    tiles: tuple[Tile, ...]
    means: Means
    with_zeros: Means
    dropped: dict[str, dict[str, str]]

    @property
    def missing(self) -> list[str]:
        return [tile.name for tile in self.tiles if tile.score is None]

    @property
    def standard_error(self) -> dict[str, float]:
        """The standard error of `means` that is due to sampling. It is empty if no network was sampled."""
        included = [(t.score or Score()).standard_error for t in self.tiles if t.name not in self.dropped["apls"]]
        names = [name for name in METRICS if any(name in errors for errors in included)]
        return {name: math.hypot(*(errors.get(name, 0) for errors in included)) / len(included) for name in names}

    def to_dict(self) -> dict:
        """Return the output of `--json`. Each row of `tiles` has the tile's `name` and the four metrics."""
        rows = [{"name": t.name, "missing": t.score is None, **(t.score or Score()).to_dict()} for t in self.tiles]
        return {
            **self.means,
            "protocol": self.protocol,
            "standard_error": self.standard_error or None,
            "with_zeros": self.with_zeros,
            "tile_count": len(rows),
            "missing": self.missing,
            "dropped": self.dropped,
            "tiles": rows,
        }


def summarize_tiles(tiles: Sequence[Tile], protocol: str, *, topo: bool = True) -> Summary:
    """Average `tiles`, which must be in scoring order. `topo` is whether TOPO was requested."""
    topo = topo and protocol != "challenge"
    # Under `general`, a missing proposal scores 0 and is never excluded.
    excludable_tiles = [tile for tile in tiles if tile.score is not None or protocol != "general"]
    dropped = {
        "apls": _find_apls_exclusions(excludable_tiles, protocol),
        "topo": _find_topo_exclusions(excludable_tiles, protocol) if topo else {},
    }
    means: Means = dict.fromkeys(METRICS)
    with_zeros: Means = dict.fromkeys(METRICS)
    for metric in METRICS if topo else METRICS[:1]:
        values = {tile.name: getattr(tile.score, metric, None) or 0.0 for tile in tiles}
        if (protocol, metric) == ("cityscale", "apls"):
            values = {name: round(value * 1e6) // 10 / 1e5 for name, value in values.items()}
        included = [value for name, value in values.items() if name not in dropped[metric[:4]]]
        means[metric] = fmean(included) if included else None
        with_zeros[metric] = fmean(values.values()) if values else None
    if protocol == "spacenet":
        for row in (means, with_zeros):
            row["topo_f1"] = Score(None, row["topo_precision"], row["topo_recall"]).topo_f1
    return Summary(protocol, tuple(tiles), means, with_zeros, dropped)


def _find_apls_exclusions(tiles: Sequence[Tile], protocol: str) -> dict[str, str]:
    dropped, aborting_tile = {}, None
    # The cityscale script reads its results in lexicographic file order, and stops at the first NaN.
    for tile in sorted(tiles, key=lambda tile: f"{get_tile_key(tile.name)}.txt") if protocol == "cityscale" else tiles:
        if tile.score is None:
            dropped[tile.name] = "no proposal"
        elif tile.score.apls is None:
            dropped[tile.name] = "undefined"
            aborting_tile = aborting_tile or (tile.name if protocol == "cityscale" else None)
        elif tile.score.details.get("truth_points") == 0:
            dropped[tile.name] = "empty truth"
        elif tile.score.details.get("empty_submission"):
            dropped[tile.name] = "empty proposal"
        elif aborting_tile:
            dropped[tile.name] = f"the published script stops at {aborting_tile}"
    return dropped


def _find_topo_exclusions(tiles: Sequence[Tile], protocol: str) -> dict[str, str]:
    dropped, aborting_tile = {}, None
    for tile in tiles:
        if tile.score is None:
            dropped[tile.name] = "no proposal"
            aborting_tile = aborting_tile or tile.name
        elif tile.score.topo_f1 is None:
            dropped[tile.name] = "undefined"
        elif protocol == "spacenet" and not (tile.score.topo_precision or tile.score.topo_recall):
            dropped[tile.name] = "precision and recall are 0"
        elif aborting_tile:
            dropped[tile.name] = f"the published script stops at {aborting_tile}"
    return dropped
