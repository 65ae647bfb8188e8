"""Measures false road on generated water, and on railways and rivers in Pardubice.

Usage: python -m eval.roads.false_roads EUROPE_DATA MODEL...
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine
from scipy.spatial import cKDTree

from eval.tables import format_markdown_table
from visadj_plugin import Graph, extract_roads, read_network
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.inference.graph_decoding import sample_nearest
from visadj_plugin.training.data.water import synthesize_water

MATCH_DISTANCE = 8  # meters
WATER_SCENE_COUNT = 12
# A tile, and the rows that its railway covers as fractions of the height. None selects the tile's rivers.
AREAS = {
    "Railway yard": ("train", "pardubice_21", (0.10, 0.19)),
    "Railway line": ("val", "pardubice_22", (0.17, 0.197)),
    "River Labe": ("train", "pardubice_10", None),
    "River Chrudimka": ("val", "pardubice_22", None),
}


def build_area_mask(image_path: Path, rows: tuple[float, float] | None) -> np.ndarray:
    """Return the mask of `rows`, or of large dark areas that are bluer than vegetation, with their banks."""
    with rasterio.open(image_path) as dataset:
        red, green, blue = (cv2.blur(band, (9, 9)).astype(int) for band in dataset.read((1, 2, 3)))
    if rows:
        fractions = np.linspace(0, 1, len(red))[:, None]
        return np.broadcast_to((fractions > rows[0]) & (fractions < rows[1]), red.shape)
    is_water = ((green < 60) & (blue > green - 4)).astype(np.uint8)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_water)
    is_large = (statistics[:, cv2.CC_STAT_AREA] > 8000)[labels] & is_water
    return cv2.dilate(is_large, np.ones((41, 41), np.uint8)) > 0


def measure_false_length(data: Path, area: str, model: str) -> float:
    """Return the meters of extracted road in `area` that are far from every label."""
    split, name, rows = AREAS[area]
    image_path = data / split / "images" / f"{name}.tif"
    network = extract_roads(image_path, model=model)
    pixel_size = network.frame.measure_pixel_size()[0]
    truth = read_network(data / split / "labels" / f"{name}.geojson").in_frame(network.frame).graph
    proposal: Graph = densify_graph(network.graph, 2)
    midpoints = proposal.segments.mean(axis=1)
    is_false = cKDTree(densify_graph(truth, 2).nodes).query(midpoints)[0] * pixel_size > MATCH_DISTANCE
    return proposal.lengths[is_false & sample_nearest(build_area_mask(image_path, rows), midpoints)].sum() * pixel_size


def measure_water_length(model: str) -> float:
    """Return the meters of road in generated water scenes of 512 m."""
    rng = np.random.default_rng(1)
    scenes = (synthesize_water(512, rng).transpose(2, 0, 1) for _ in range(WATER_SCENE_COUNT))
    transform = Affine(1, 0, 330_000, 0, -1, 4_690_000)
    networks = (extract_roads(scene, transform=transform, crs="EPSG:32619", model=model) for scene in scenes)
    return sum(network.graph.lengths.sum() for network in networks)


if __name__ == "__main__":
    data_directory, *models = sys.argv[1:]
    table = [["Generated water", *(f"{measure_water_length(model):.0f}" for model in models)]]
    for area_name, (area_split, *_) in AREAS.items():
        lengths = [measure_false_length(Path(data_directory), area_name, model) for model in models]
        table.append([f"{area_name} (`{area_split}`)", *(f"{length:.0f}" for length in lengths)])
    print(format_markdown_table(["Meters of false road", *models], table))
