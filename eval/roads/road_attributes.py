"""Measures road classes and overpass separation against labels with OpenStreetMap's `highway` field.

Usage: python -m eval.roads.road_attributes DATA [--split val] [--tiles NAME...] [--model MODEL]
"""

import argparse
from collections import Counter

import numpy as np
import shapely
from scipy.spatial import cKDTree

from visadj_plugin import Graph, find_model
from visadj_plugin.geo.datasets.discovery import find_datasets
from visadj_plugin.graph.road_classes import ROAD_CLASSES
from visadj_plugin.graph.simplify import clip_graph, densify_graph, label_components
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.training.data.loading import cache_pixels, open_region
from visadj_plugin.training.recipe import Recipe
from visadj_plugin.training.validation import Validation

MATCH_DISTANCE = 5  # meters
CROSSING_RADIUS = 15  # meters


def find_crossings(graph: Graph) -> np.ndarray:
    """Return the points [N, 2] where two edges cross without a shared node."""
    lines = shapely.linestrings(graph.segments)
    first, second = shapely.STRtree(lines).query(lines, "crosses")
    return shapely.get_coordinates(shapely.intersection(lines[first], lines[second])[first < second])


def count_crossings(truth: Graph, proposal: Graph) -> Counter[str]:
    """Count the true crossings by their outcome, and the true junctions that the proposal separates."""
    counts = Counter[str]()
    true_crossings = find_crossings(truth)
    for point in true_crossings:
        local = clip_graph(proposal, (*(point - CROSSING_RADIUS), *(point + CROSSING_RADIUS)))
        if len(find_crossings(local)):
            counts["crossings separated"] += 1
        elif (local.degrees > 2).any():
            counts["crossings joined"] += 1
        else:
            counts[f"crossings with {min(len(set(label_components(local))), 2)} unjoined parts and no crossing"] += 1
    junctions = truth.nodes[truth.degrees > 2]
    is_near_proposal = cKDTree(find_crossings(proposal)).query(junctions)[0] < CROSSING_RADIUS
    is_near_truth = cKDTree(true_crossings).query(junctions)[0] < CROSSING_RADIUS
    counts.update({"junctions": len(junctions), "junctions split": int((is_near_proposal & ~is_near_truth).sum())})
    return counts


def measure_class_confusion(truth: Graph, proposal: Graph) -> np.ndarray:
    """Return the matched length [true class, predicted class] of the proposal."""
    truth, proposal = densify_graph(truth, 2), densify_graph(proposal, 2)
    distances, nearest = cKDTree(truth.segments.mean(axis=1)).query(proposal.segments.mean(axis=1))
    true_classes = truth.edge_attributes["class_probabilities"][nearest]
    predicted_classes = np.eye(len(ROAD_CLASSES))[proposal.edge_attributes["class_probabilities"].argmax(axis=1)]
    return (true_classes * (proposal.lengths * (distances < MATCH_DISTANCE))[:, None]).T @ predicted_classes


def main() -> None:
    """Print the counts of crossings and the class accuracy."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--split", default="val")
    parser.add_argument("--tiles", nargs="+", help="Tile names, in place of a split.")
    parser.add_argument("--model")
    options = parser.parse_args()
    source, (dataset,) = find_model(options.model), find_datasets([options.data])
    tiles = [tile for tile in dataset.tiles if tile.name in options.tiles] if options.tiles else None
    regions = [
        cache_pixels(open_region(tile, dataset.name, Recipe(model=source.settings)))
        for tile in tiles or dataset.select([options.split])[0]
    ]
    proposals = Validation(Predictor.from_model(source), regions).predict_graphs(source.settings)
    pairs = [(region.truth, proposal) for region, proposal in zip(regions, proposals, strict=True)]
    counts = Counter[str]()
    for pair in pairs:
        counts.update(count_crossings(*pair))
    print(dict(counts))
    confusion = sum(measure_class_confusion(*pair) for pair in pairs)
    print(f"Kilometers by true (rows) and predicted class {ROAD_CLASSES}:\n{(confusion / 1000).round(1)}")
    total = confusion.sum()
    print(f"Accuracy {confusion.trace() / total:.3f}; most common class {confusion.sum(axis=1).max() / total:.3f}")


if __name__ == "__main__":
    main()
