"""The entry points that a patched checkout calls. Their names and signatures are stored in users' checkouts."""

import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

from visadj_plugin.errors import InputError
from visadj_plugin.extras import require_extra


def _handle_exception(error_type: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if isinstance(error, InputError):
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    sys.__excepthook__(error_type, error, traceback)


sys.excepthook = _handle_exception
require_extra("sam-road", "A patched script")

# ruff: noqa: E402
from sam_road_patch.data.layout import TileId, build_path_pattern
from sam_road_patch.data.tiles import TileStore
from sam_road_patch.options import add_flags
from sam_road_patch.runtime.dependencies import install_import_shims
from sam_road_patch.runtime.edges import ScoreSavingInference
from sam_road_patch.runtime.models import VisAdjMixin
from sam_road_patch.runtime.run import ScriptRun
from sam_road_patch.runtime.search import search_thresholds
from sam_road_patch.table.stages import terminate_with_parent
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import read_pickle, write_pickle
from visadj_plugin.model.devices import resolve_device

_VISIBLE_DEVICES_KEY = "CUDA_VISIBLE_DEVICES"
_visible_devices = os.environ.get(_VISIBLE_DEVICES_KEY)
_run: ScriptRun | None = None

install_import_shims()


def add_options(parser: ArgumentParser, role: str) -> None:
    """Add the patch's flags to the parser of a script whose `role` is "train", "test" or "infer"."""
    # SAM-Road++ sets CUDA_VISIBLE_DEVICES to an empty string on import. Restore the user's value.
    if os.environ.get(_VISIBLE_DEVICES_KEY) == "":
        os.environ.pop(_VISIBLE_DEVICES_KEY)
        os.environ.update({} if _visible_devices is None else {_VISIBLE_DEVICES_KEY: _visible_devices})
    add_flags(parser, role)
    if resolve_device("auto") == "cpu":
        parser.set_defaults(**({"device": "cpu"} if role == "infer" else {"precision": "32-true"}))


def start(args: Namespace, script: dict[str, Any]) -> None:
    """Apply the parsed flags to `script`, the globals of the calling script."""
    global _run
    terminate_with_parent()
    _run = ScriptRun(args, script)
    _run.install_factories()


def tiles(dataset: Any, ids: list[TileId], *patterns: str) -> tuple[Any, ...]:
    """Return the tile ids and path patterns that SatMapDataset loads. With DATA_DIR, tiles are loaded lazily."""
    if _run is None or not _run.options.data_dir:
        return ids, *patterns
    layout, options = _run.layout, _run.options
    split = options.train_split if dataset.is_train else options.val_split
    upstream_split = layout.splits["train"] + layout.splits["validation"] if dataset.is_train else layout.splits["test"]
    purpose = "training" if dataset.is_train else "validation"
    ids = layout.filter_existing(layout.splits[split] if split else upstream_split, purpose)
    dataset.tile_store = TileStore(dataset, [layout.tiles[tile_id] for tile_id in ids])
    return [], *patterns


def images(net: Any, ids: list[TileId], pattern: str) -> tuple[list[TileId], str]:
    """Return the tile ids and the image path pattern for the inferencer, after any threshold search."""
    run = _run
    assert run is not None
    if run.options.data_dir:
        ids = run.layout.filter_existing(run.layout.splits[run.flags["split"] or "test"], "inference")
        pattern = run.layout.image_pattern
    if run.options.suppress_by_score:
        extraction = vars(sys.modules["graph_extraction"])
        extraction["nms_points"] = partial(_suppress_by_score, extraction["nms_points"])
    if run.flags["search_thresholds"]:
        search_thresholds(run, net)
    ScoreSavingInference(run, {pattern.format(tile_id): tile_id for tile_id in ids}).install_wrappers()
    return ids, pattern


def _suppress_by_score(suppress: Callable, points: Any, scores: Any, radius: float) -> Any:
    """Scale `scores` from 0-255 to 0-1, because upstream's NMS never suppresses a score above 1."""
    return suppress(points, scores / 255, radius)


def copy_truths(ids: list[TileId], pattern: str) -> str:
    """Return the path pattern of the ground truth, which SAM-Road's inferencer reads with `pickle.load`.

    The pattern refers to copies that passed the restricted unpickler.
    """
    assert _run is not None
    if not _run.options.data_dir:
        return pattern
    _run.truth_directory = tempfile.TemporaryDirectory(prefix="sam-road-")
    pattern = build_path_pattern(Path(_run.truth_directory.name), "{}.p")
    for tile_id in ids:
        truth_path = _run.layout.tiles[tile_id].truth
        write_pickle(read_pickle(truth_path) if truth_path.exists() else Graph(), pattern.format(tile_id))
    return pattern


def adopt_pairs(net: Any, batch: dict[str, Any]) -> None:
    """Replace the inferencer's candidate pairs in `batch` with those that the VisAdj head scored."""
    if isinstance(net, VisAdjMixin):
        batch.update(pairs=net.predictions.pairs.cpu().numpy(), valid=net.predictions.valid.cpu().numpy())
