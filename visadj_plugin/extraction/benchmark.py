"""Extracting and scoring one split of a dataset."""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from visadj_plugin.caching import get_cache_directory
from visadj_plugin.errors import InputError
from visadj_plugin.extraction.blocks import Job
from visadj_plugin.extraction.extract import extract_roads
from visadj_plugin.extraction.imagery import open_for_model
from visadj_plugin.files import PathLike, atomic_output, check_output
from visadj_plugin.geo.datasets.discovery import Dataset, find_datasets, raise_collected_errors
from visadj_plugin.geo.datasets.labels import Tile, get_label_kind
from visadj_plugin.geo.datasets.splits import SPLITS
from visadj_plugin.geo.datasets.tile_names import get_tile_key
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import Roads
from visadj_plugin.geo.raster.dataset import get_dataset_frame, open_raster
from visadj_plugin.geo.vector.layers import read_network
from visadj_plugin.graph.pickles import flip_spacenet, read_pickle
from visadj_plugin.metrics.scoring import score_tiles
from visadj_plugin.metrics.summary import Summary
from visadj_plugin.model.io.source import ModelSource, find_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Benchmark:
    """`seconds` is each tile's extraction time, and `predictions` the directory of the graphs."""

    summary: Summary
    seconds: dict[str, float]
    predictions: Path

    def to_dict(self) -> dict:
        """Return the scores and times as JSON-serializable values."""
        result = self.summary.to_dict()
        rows = [row | {"seconds": self.seconds[row["name"]]} for row in result.pop("tiles")]
        return result | {
            "seconds": sum(self.seconds.values()),
            "predictions": str(self.predictions),
            "tiles": rows,
        }


def benchmark(
    data: PathLike,
    *,
    model: PathLike | ModelSource | None = None,
    split: str = "test",
    protocol: str | None = None,
    predictions: PathLike | None = None,
    device: str = "auto",
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    drawn_at: tuple[int, int] | None = None,
    progress: Callable[[int, int], None] = lambda *counts: None,
) -> Benchmark:
    """Extract and score one split of a dataset. A tile is extracted again only if its inputs have changed.

    Args:
        data: The dataset directory.
        model: A model directory, a checkpoint or a Hugging Face name. None is the starter model.
        split: "train", "val", "test" or "all". Data without splits requires "all".
        protocol: The scoring protocol. None is that of the dataset's published figures.
        predictions: The directory for each tile's graph, `<tile>.p` in image coordinates. None is the user's cache.
        device: A PyTorch device, or "auto".
        bands: The one-based indices of the red, green and blue bands, or of one gray band.
        gsd: The pixel size in metres of images that are not georeferenced.
        drawn_at: The (width, height) of the images that pixel labels refer to, if it differs.
        progress: Called with the number of completed tiles and their total.

    Returns:
        The scores and the extraction time of each tile.

    Raises:
        InputError: The dataset, the model or an argument is invalid.
    """
    dataset = find_datasets([data])[0]
    source = model if isinstance(model, ModelSource) else find_model(model)
    truths = _read_truths(dataset, split, source.settings.resolution, gsd, drawn_at)
    protocol = protocol or dataset.protocol
    log.info("%s: %d tiles, scored with the %s protocol.", dataset.name, len(truths), protocol)
    run_id = hashlib.sha256(repr((Path(data).resolve(), source.digest, source.settings)).encode()).hexdigest()[:16]
    output_directory = Path(predictions) if predictions is not None else get_cache_directory() / "predictions" / run_id
    inputs = [*source.list_files(), *(path for tile in truths for path in (tile.image, tile.truth))]
    for path in (output_directory / f"{tile.name}.p" for tile in truths):
        if (path.exists() or path.with_suffix(".record").exists()) and _read_record(path) is None:
            raise InputError(f"{path}: was not written by a benchmark. Choose another directory for --predictions.")
        check_output(path, overwrite=True, inputs=inputs)

    pairs, seconds = list[tuple[str, Roads, Roads]](), {}
    for tile_index, (tile, truth) in enumerate(truths.items()):
        progress(tile_index, len(truths))
        scene = open_for_model(tile.image, source.settings, bands=bands, gsd=gsd)
        path, fingerprint = output_directory / f"{tile.name}.p", Job(scene, source, device, 1).compute_fingerprint()
        if (record := _read_record(path) or {}).get("fingerprint") != fingerprint or not path.exists():
            _write_record(path, {})  # marks the graph as benchmark output, in case of an interruption
            started = time.perf_counter()
            extract_roads(tile.image, model=source, bands=bands, gsd=gsd, device=device).save(path, overwrite=True)
            record = {"fingerprint": fingerprint, "seconds": round(time.perf_counter() - started, 3)}
            _write_record(path, record)
        seconds[tile.name] = record["seconds"]
        if isinstance(truth, RoadNetwork):
            pairs.append((tile.name, truth, read_network(path, frame=truth.frame)))
        else:
            graph = read_pickle(path)
            pairs.append((tile.name, truth, flip_spacenet(graph) if tile.flipped else graph))
    progress(len(truths), len(truths))
    return Benchmark(score_tiles(pairs, protocol), seconds, output_directory)


def _read_record(graph_path: Path) -> dict | None:
    """Return the record next to a graph, or None if there is none that a benchmark wrote."""
    try:
        record = json.loads(graph_path.with_suffix(".record").read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and set(record) in (set(), {"fingerprint", "seconds"}) else None


def _write_record(graph_path: Path, record: dict) -> None:
    with atomic_output(graph_path.with_suffix(".record"), overwrite=True) as temporary_path:
        temporary_path.write_text(json.dumps(record))


def _read_truths(
    dataset: Dataset, split: str, resolution: float, gsd: float | None, drawn_at: tuple[int, int] | None
) -> dict[Tile, Roads]:
    """Read each tile's ground truth, and raise one InputError that lists every invalid tile."""
    if split.lower() not in (*SPLITS, "all"):
        raise InputError(f"--split {split}: must be train, val, test or all.")
    tiles, errors = dataset.select(SPLITS.values() if split.lower() == "all" else [SPLITS[split.lower()]])
    if split.lower() != "all":
        if dataset.tiles and all(tile.split is None for tile in dataset.tiles):
            raise InputError(
                f"{dataset.name}: has no splits, so --split {split} could include training tiles. "
                "Set --split all to score every tile."
            )
        tiles = [tile for tile in tiles if tile.split is not None]
    truths, tiles_by_key = dict[Tile, Roads](), dict[str, Tile]()
    for tile in tiles:
        if (first := tiles_by_key.setdefault(get_tile_key(tile.name), tile)) is not tile:
            errors.append(f"{tile.image}: has the name of {first.image}. Rename one, or select one split at a time.")
        try:
            with open_raster(tile.image) as image:
                frame = get_dataset_frame(image, gsd=gsd, default_gsd=resolution)
            truths[tile] = tile.read_truth(frame, drawn_at)
            is_pixel_frame = frame == Frame(frame.width, frame.height) and not drawn_at
            if tile.flipped or (get_label_kind(tile.truth) == "pickle" and is_pixel_frame):
                truths[tile] = read_pickle(tile.truth)  # The published scorers depend on its frame and order.
        except InputError as error:
            errors.append(str(error))
    raise_collected_errors(errors)
    if not tiles:
        raise InputError(f"{dataset.name}: has no tile in the split {split}. Choose another --split.")
    return truths
