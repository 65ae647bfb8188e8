"""Paired bootstrap test of the difference between two results on the same tiles."""

import json
import logging
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, ValidationError
from scipy.special import ndtr, stdtrit

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.datasets.tile_names import get_tile_key
from visadj_plugin.metrics.result import METRICS, compute_harmonic_mean

log = logging.getLogger(__name__)

RESAMPLE_COUNT = 10_000
MIN_TILE_COUNT = 6  # With fewer tiles, even a gain on every tile has p > 0.05 in a sign test.

type _Fraction = Annotated[float, Field(ge=0, le=1)] | None


class _TileRow(BaseModel):
    name: str = Field(max_length=1000)
    apls: _Fraction = None
    topo_precision: _Fraction = None
    topo_recall: _Fraction = None
    topo_f1: _Fraction = None


class _Result(BaseModel):
    protocol: str = Field(max_length=100)
    tiles: list[_TileRow] = Field(min_length=1, fail_fast=True)


@dataclass(frozen=True)
class Difference:
    """`difference` is b - a, with a 95% confidence interval from `low` to `high`. `real` is whether that excludes 0."""

    a: float
    b: float
    difference: float
    low: float | None
    high: float | None
    real: bool


@dataclass(frozen=True)
class Comparison:
    """The difference in each metric that both results define."""

    protocol: str
    tile_count: int
    metrics: dict[str, Difference]

    def to_dict(self) -> dict:
        """Return the output of `visadj compare --json`."""
        return asdict(self)


def compare(a: PathLike | dict, b: PathLike | dict) -> Comparison:
    """Test whether two results on the same tiles differ, with a paired bootstrap over the tiles.

    Args:
        a: The JSON output of `score` or `benchmark`, as a file or a dict.
        b: The result to compare with `a`.

    Returns:
        The mean difference of each metric, with its 95% confidence interval.

    Raises:
        InputError: A result is invalid, or the results differ in their protocol or tiles.
    """
    (protocol, rows_a), (protocol_b, rows_b) = _read_result(a, "a"), _read_result(b, "b")
    sources = f"{_get_source_name(a, 'a')} and {_get_source_name(b, 'b')}"
    if protocol != protocol_b:
        raise InputError(f"{sources}: have the protocols {protocol!r} and {protocol_b!r}. Use one protocol.")
    if unpaired := sorted(rows_a.keys() ^ rows_b.keys()):
        raise InputError(
            f"{sources}: {len(unpaired)} tiles are in only one result ({', '.join(unpaired[:5])}). "
            "Score both on the same tiles."
        )
    names = sorted(rows_a)
    values = np.array([[rows[name] for name in names] for rows in (rows_a, rows_b)], float)
    is_defined = np.isfinite(values).any(axis=1).all(axis=0)
    if not is_defined.any():
        raise InputError(f"{sources}: no metric is defined in both results. Check the warnings of the scoring runs.")
    if incomplete := np.array(names)[np.isnan(values[..., is_defined]).any(axis=(0, 2))].tolist():
        log.warning("%d tiles have an undefined score, counted as 0: %s", len(incomplete), ", ".join(incomplete))
    values = np.nan_to_num(values)

    tile_count, rng = len(names), np.random.default_rng(0)
    means = _compute_means(values, protocol)
    resamples = (values[:, rng.integers(tile_count, size=tile_count)] for _ in range(RESAMPLE_COUNT))
    differences = np.array([np.diff(_compute_means(resample, protocol), axis=0)[0] for resample in resamples])
    is_testable = tile_count >= MIN_TILE_COUNT
    # Percentile intervals are too narrow for few tiles, so they are expanded with Student's t distribution.
    tail = ndtr(math.sqrt(tile_count / (tile_count - 1)) * stdtrit(tile_count - 1, 0.025)) if is_testable else 0
    metrics = {}
    for index in np.flatnonzero(is_defined):
        low, high = np.quantile(differences[:, index], [tail, 1 - tail]).tolist()
        interval = (low, high, low > 0 or high < 0) if is_testable else (None, None, False)
        mean_a, mean_b = means[:, index].tolist()
        metrics[METRICS[index]] = Difference(mean_a, mean_b, mean_b - mean_a, *interval)
    return Comparison(protocol, tile_count, metrics)


def _compute_means(values: np.ndarray, protocol: str) -> np.ndarray:
    """Reduce `values` [2, tiles, metrics] to the protocol's means [2, metrics]."""
    means = values.mean(axis=1)
    if protocol == "spacenet":
        means[:, 3] = [compute_harmonic_mean(precision, recall) for precision, recall in means[:, 1:3]]
    return means


def _get_source_name(source: PathLike | dict, parameter: str) -> str:
    return parameter if isinstance(source, dict) else str(source)


def _read_result(source: PathLike | dict, parameter: str) -> tuple[str, dict[str, list[float | None]]]:
    """Return the protocol, and the metrics of each tile key."""
    name = _get_source_name(source, parameter)
    try:
        if isinstance(source, dict):
            result = _Result.model_validate(source)
        else:
            content = Path(source).read_bytes()
            # PowerShell redirects output as UTF-16. pydantic's parser limits the nesting depth.
            result = _Result.model_validate_json(content.decode(json.detect_encoding(content)))
    except OSError as error:
        raise InputError(f"{name}: cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{name}: is not Unicode text ({error}). Save it as UTF-8.") from error
    except ValidationError as error:
        detail = error.errors(include_input=False)[0]
        location = ".".join(map(str, detail["loc"])) or "file"
        raise InputError(
            f"{name}: {location}: {detail['msg']}. "
            "Specify the per-tile scores that visadj score or visadj benchmark prints with --json."
        ) from error
    rows = {get_tile_key(tile.name): [getattr(tile, metric) for metric in METRICS] for tile in result.tiles}
    if len(rows) < len(result.tiles):
        raise InputError(f"{name}: has duplicate tile names. Keep one row per tile.")
    return result.protocol, rows
