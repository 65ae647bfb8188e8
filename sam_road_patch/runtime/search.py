"""Tune the three thresholds by APLS and TOPO on the validation split, using upstream's inference."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import product
from typing import Any

import numpy as np

from sam_road_patch.runtime.edges import infer_scored_graph
from sam_road_patch.runtime.embeddings import hash_arrays
from sam_road_patch.runtime.run import ScriptRun
from visadj_plugin.geo.datasets.labels import Tile
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import flip_spacenet, read_pickle
from visadj_plugin.inference.graph_decoding import select_edges
from visadj_plugin.inference.threshold_search import tune_thresholds
from visadj_plugin.metrics.scoring import score_tiles


def search_thresholds(run: ScriptRun, net: Any) -> None:
    """Write the best thresholds to `run.config`, and print the metrics of each grid point as a JSON line."""
    layout, search = run.layout, run.options.threshold_search
    ids = layout.filter_existing(layout.splits["validation"], "validation")
    tiles = [layout.tiles[tile_id] for tile_id in ids[:: math.ceil(len(ids) / search.tiles)]]
    truths = [read_pickle(tile.truth) for tile in tiles]
    candidates = [_infer_candidates(run, net, tile) for tile in tiles]

    def compute_objective(thresholds: dict[str, float]) -> float:
        junction, road, edge = thresholds.values()
        graphs = [select_edges(by_key[junction, road], edge, node_spacing=run.pruning_spacing) for by_key in candidates]
        rows = zip((tile.name for tile in tiles), truths, graphs, strict=True)
        # The protocol's own mean omits undefined tiles, which would reward an empty prediction.
        means = score_tiles(rows, layout.protocol, quiet=True).with_zeros
        metrics = {name: means[name] or 0.0 for name in ("apls", "topo_f1")}
        print(json.dumps(thresholds | metrics))
        return sum(metrics.values())

    grid = {"ITSC_THRESHOLD": search.junction, "ROAD_THRESHOLD": search.road, "TOPO_THRESHOLD": search.edge}
    best = tune_thresholds(grid, compute_objective)
    print("Chosen on validation:", ", ".join(f"{key}={value}" for key, value in best.items()))
    run.config.update(best)


def _infer_candidates(run: ScriptRun, net: Any, tile: Tile) -> dict[tuple[float, float], Graph]:
    """Return the scored edges in the coordinates of the tile's truth, for each junction and road threshold."""
    print(f"Searching thresholds on {tile.name}", file=sys.stderr)
    search, config, candidates = run.options.threshold_search, deepcopy(run.config), {}
    image = run.script["read_rgb_img"](str(tile.image))
    # The encoder and the NMS dominate the run time.
    with (
        _memoize_attribute(net, "infer_masks_and_img_features"),
        _memoize_attribute(sys.modules["graph_extraction"], "nms_points"),
    ):
        for junction, road in product(search.junction, search.road):
            config.update(ITSC_THRESHOLD=junction, ROAD_THRESHOLD=road, TOPO_THRESHOLD=min(search.edge))
            graph, _ = infer_scored_graph(run.script["infer_one_img"], net, image, config)
            graph = graph.transform_nodes(lambda nodes: np.fliplr(nodes) + 0.5)
            candidates[junction, road] = flip_spacenet(graph) if tile.flipped else graph
    return candidates


@contextmanager
def _memoize_attribute(owner: Any, name: str) -> Iterator[None]:
    """Memoize the function `owner.name` within the context."""
    function, cache = getattr(owner, name), {}

    def call_once(*arrays: Any) -> Any:
        if (key := hash_arrays(arrays)) not in cache:
            cache[key] = function(*arrays)
        return cache[key]

    setattr(owner, name, call_once)
    try:
        yield
    finally:
        setattr(owner, name, function)
