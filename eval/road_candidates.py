"""Candidate samplers on roads: the recall of true edges against the number of candidates.

Usage: python -m eval.road_candidates city GRAPH.p
       python -m eval.road_candidates imagery RECIPE DATA...
"""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor, nn

from eval.tables import format_markdown_table
from visadj_plugin import InputError, find_model, score
from visadj_plugin.cli import common
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.draw import render_line_heatmap, render_point_heatmap
from visadj_plugin.graph.pickles import read_pickle
from visadj_plugin.graph.simplify import clip_graph
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.model.backends.torch_backend import TorchBackend
from visadj_plugin.model.heads.base import move_to_device
from visadj_plugin.model.heads.candidates import Nodes, find_nearest_neighbors, select_candidates
from visadj_plugin.model.heads.visadj.head import VisAdjHead
from visadj_plugin.model.nodes import find_nodes
from visadj_plugin.model.settings import ModelSettings, Thresholds
from visadj_plugin.training.data.loading import load_regions
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.labels import Adjacency, label_windows, snap_nodes
from visadj_plugin.training.losses import compute_coverage_loss
from visadj_plugin.training.recipe import Recipe, read_recipe
from visadj_plugin.training.validation import Validation, select_validation_regions

# (sampler, K). A rule prunes the graph of 6 nearest.
SAMPLERS = [(rule, 6) for rule in ("mst", "mean", "lsp")] + [(s, k) for k in (2, 3, 4, 6) for s in ("nearest", "asns")]
_HEADINGS = ["Sampler", "K", "Candidates per node", "Recall, %"]
_RECIPE = Recipe()
_WINDOW, _HEAD = _RECIPE.model.window, _RECIPE.model.head
_TRAIN_WIDTH_FRACTION = 5 / 8  # ASNS trains on the western part of a city.


def count_candidates(truth: Adjacency, pairs: np.ndarray) -> tuple[int, int, int]:
    """Return the counts of undirected candidates, true candidates and true edges."""
    pairs, true_edges = (np.unique(np.sort(edges, axis=1), axis=0) for edges in (pairs, truth.pairs))
    return len(pairs), int((truth.find_rows(*pairs.T) >= 0).sum()), len(true_edges)


def _format_row(
    sampler: str, count: int, node_count: int, counts: Sequence[int], metrics: Sequence[float]
) -> list[str]:
    candidate_count, true_positive_count, true_edge_count = counts
    return [
        sampler,
        str(count),
        f"{candidate_count / node_count:.2f}",
        f"{100 * true_positive_count / true_edge_count:.1f}",
        *map("{:.3f}".format, metrics),
    ]


def _render_maps(roads: Graph, height: int, width: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the ground-truth probability maps, and their nodes with Gaussian position noise."""
    labels = _RECIPE.labels
    junctions = render_point_heatmap(roads.nodes[roads.degrees != 2], height, width, labels.node_sigma)
    maps = np.stack([junctions, render_line_heatmap(roads.segments, height, width, labels.road_sigma)])
    points = find_nodes(maps, _RECIPE.model.nodes, Thresholds(junction=0.5, road=0.5))
    return maps, points + rng.normal(0, labels.node_noise, points.shape)


class MaskSampler(nn.Module):
    """The head's ASNS, on three convolutions of the maps in place of an image encoder."""

    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Conv2d(2, 16, 4, 4), nn.Conv2d(16, 32, 4, 2, 1), nn.Conv2d(32, 32, 3, 1, 1)]
        self.encode = nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())))
        self.head = VisAdjHead(_HEAD, 32, 8, _WINDOW)

    def forward(self, maps: Sequence[np.ndarray], points: Sequence[np.ndarray]) -> tuple[Nodes, Tensor]:
        nodes, batch = find_nearest_neighbors(points, _HEAD.pool, _HEAD.reach), torch.from_numpy(np.stack(maps))
        return nodes, self.head.score_neighbors(self.encode(batch), batch, *move_to_device(nodes[:3], batch))[0]


def _sample_rotated_window(roads: Graph, rng: np.random.Generator) -> Graph:
    center, rotation = rng.choice(roads.nodes) + rng.uniform(-32, 32, 2), np.exp(2j * np.pi * rng.random())
    matrix = np.array([[rotation.real, rotation.imag], [-rotation.imag, rotation.real]])
    return clip_graph(
        roads.transform_nodes(lambda p: (p - center) @ matrix + _WINDOW / 2), (-16, -16, _WINDOW + 16, _WINDOW + 16)
    )


def _train_sampler(roads: Graph, steps: int, rng: np.random.Generator) -> MaskSampler:
    sampler = MaskSampler()
    optimizer = torch.optim.AdamW(sampler.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        truths = [_sample_rotated_window(roads, rng) for _ in range(2)]
        maps, points = zip(*(_render_maps(truth, _WINDOW, _WINDOW, rng) for truth in truths), strict=True)
        nodes, scores = sampler(maps, points)
        labels = label_windows(list(points), truths, _RECIPE.labels.radius)
        masks = move_to_device(
            [nodes.neighbor_mask, labels.find_rows(np.arange(len(scores))[:, None], nodes.neighbor_indices) >= 0],
            scores,
        )
        optimizer.zero_grad()
        compute_coverage_loss(scores, *masks, _HEAD.entmax_alpha, _RECIPE.losses).backward()
        optimizer.step()
        schedule.step()
    return sampler.eval()


@click.group(cls=common.CommandGroup)
def main() -> None:
    """Compare the pruning rules, nearest neighbors and ASNS as samplers of candidate edges."""


@main.command()
@click.argument("graph", type=common.PATH)
@click.option("--steps", type=click.IntRange(min=1), default=1500, show_default=True, help="Training steps of ASNS.")
def city(graph: Path, steps: int) -> None:
    """Evaluate on maps rendered from a graph pickle at 1 m, training ASNS on its west and testing on its east.

    APLS and TOPO F1 are upper bounds for a sampler: its true candidates, scored against all true edges.
    """
    roads, rng = read_pickle(graph), np.random.default_rng(0)
    if len(roads.edges) == 0 or not _WINDOW <= np.ptp(roads.nodes, axis=0).max() <= 8192:
        raise InputError(f"{graph}: must span {_WINDOW} to 8192 px. Expected the graph of one city tile.")
    torch.manual_seed(0)
    (left, top), (right, bottom) = roads.nodes.min(axis=0), roads.nodes.max(axis=0)
    split_x = left + _TRAIN_WIDTH_FRACTION * (right - left)
    sampler = _train_sampler(clip_graph(roads, (left, top, split_x, bottom)), steps, rng)
    east = clip_graph(roads, (split_x, top, right, bottom)).transform_nodes(partial(np.add, (-split_x, -top)))
    maps, points = _render_maps(
        east, *(_WINDOW * int(side // _WINDOW + 1) for side in (bottom - top, right - split_x)), rng
    )
    truth, rows = snap_nodes(points, east, _RECIPE.labels.radius), []
    with torch.no_grad():
        nodes, asns_scores = sampler([maps], [points])
    distance_scores = -np.indices(asns_scores.shape)[1]  # Neighbors are sorted by distance.
    for name, count in SAMPLERS:
        pairs = select_candidates(nodes, asns_scores.numpy() if name == "asns" else distance_scores, count, name).pairs
        true_edges = Graph(points, pairs[truth.find_rows(*pairs.T) >= 0]).drop_duplicate_edges()
        upper_bound = score(Graph(points, truth.pairs).drop_duplicate_edges(), true_edges, quiet=True)
        counts = count_candidates(truth, pairs)
        rows.append(_format_row(name, count, len(points), counts, (upper_bound.apls, upper_bound.topo_f1)))
    click.echo(f"{len(points)} nodes, {counts[2]} true edges\n")
    click.echo(format_markdown_table([*_HEADINGS, "Best APLS", "Best TOPO F1"], rows))


def _iter_window_candidates(validation: Validation, settings: ModelSettings) -> Iterator[tuple[LabeledRegion, Graph]]:
    """Yield the region and the candidate graph, in scene coordinates, of each window."""
    all_candidates = validation.predict_candidates(settings)
    for region, batches, candidates in zip(validation.regions, validation.batches, all_candidates, strict=True):
        windows = [window for batch_windows, _ in batches for window in batch_windows]
        for window, graph in zip(windows, chain.from_iterable(candidates), strict=True):
            yield region, graph.transform_nodes(partial(np.add, (window.x, window.y)))


@main.command()
@click.argument("recipe_path", metavar="RECIPE", type=common.PATH)
@click.argument("data", type=common.PATH, nargs=-1, required=True)
@common.model
def imagery(recipe_path: Path, data: tuple[Path, ...], model: str | None) -> None:
    """Evaluate on a recipe's validation regions, changing only the sampler of a trained model."""
    source, recipe = find_model(model), read_recipe(recipe_path)
    if (source.settings.head.kind, source.settings.head.sampler) != ("visadj", "asns"):
        raise InputError(f"model={model!r} does not have head.kind 'visadj' and head.sampler 'asns'.")
    recipe = recipe.model_copy(update={"model": source.settings})
    regions = select_validation_regions(load_regions(data, recipe)[1], recipe)
    area_km2 = sum(region.pixel_count for region in regions) * source.settings.resolution**2 / 1e6
    backend = TorchBackend(source.load_model())
    validation = Validation(Predictor(backend, source.settings), regions)
    head, asns, truths, rows = backend.model.head, backend.model.head.asns, None, []
    for name, count in SAMPLERS:
        head.settings = source.settings.head.model_copy(update={"sampler": name, "neighbours": count})
        head.asns = asns if name == "asns" else None
        settings = source.settings.model_copy(update={"head": head.settings})
        start_time = time.process_time()
        candidates = list(_iter_window_candidates(validation, settings))
        seconds = time.process_time() - start_time
        # The nodes, and so the true edges, are the same for every sampler.
        truths = truths or [snap_nodes(graph.nodes, region.truth, recipe.labels.radius) for region, graph in candidates]
        counts = np.sum(list(map(count_candidates, truths, (graph.edges for _, graph in candidates))), axis=0)
        node_count = sum(len(graph.nodes) for _, graph in candidates)
        row = _format_row(name, count, node_count, counts, validation.compute_metrics(settings))
        rows.append([*row, f"{seconds / area_km2:.2f}"])
    click.echo(f"{len(regions)} regions, {area_km2:.1f} km², {node_count} nodes, {counts[2]} true edges\n")
    click.echo(format_markdown_table([*_HEADINGS, "APLS", "TOPO F1", "Nodes and head, s per km²"], rows))


if __name__ == "__main__":
    main()
