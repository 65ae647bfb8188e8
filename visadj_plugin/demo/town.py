"""Rendering of a synthetic town and its ground-truth roads. Lengths are in metres."""

import cv2
import numpy as np
from scipy.spatial import cKDTree

from visadj_plugin.graph.core import Graph, build_graph_from_lines
from visadj_plugin.graph.draw import render_line_heatmap
from visadj_plugin.graph.simplify import clip_graph, drop_small_components

PIXEL_SIZE_M = 0.5
_BLOCK_SIZE_M = 105
_ROOF_COLORS = np.array([(150, 148, 145), (95, 92, 92), (140, 105, 90), (190, 188, 182), (120, 112, 104)])


def plan_streets(side: int, rng: np.random.Generator) -> Graph:
    """Return a warped grid with a side length of `side`, in which some streets are absent and some are dead ends."""
    steps, lines = np.linspace(0, 1, 13)[:, None], []
    corners = range(-3 * _BLOCK_SIZE_M, side + 3 * _BLOCK_SIZE_M, _BLOCK_SIZE_M)
    for x in corners:
        for y in corners:
            for direction in np.eye(2):
                vertex_count = rng.choice([13, 8, 0], p=[0.7, 0.12, 0.18])
                lines.append((np.array([x, y]) + _BLOCK_SIZE_M * direction * steps)[:vertex_count])
    angle, phase = rng.uniform(0.15, 0.4), rng.uniform(0, 6, 2)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    warped = build_graph_from_lines(lines).transform_nodes(
        lambda points: (points + 24 * np.sin(points[:, ::-1] / 120 + phase) - side / 2) @ rotation + side / 2
    )
    return clip_graph(drop_small_components(warped, 3 * _BLOCK_SIZE_M), (0, 0, side, side))


def draw_town(side: int = 640, seed: int = 3) -> tuple[np.ndarray, Graph]:
    """Return a uint8 RGB image [H, W, 3] with pixels of `PIXEL_SIZE_M`, and the streets in its pixel coordinates."""
    rng, size = np.random.default_rng(seed), int(side / PIXEL_SIZE_M)
    streets = plan_streets(side, rng).transform_nodes(lambda points: points / PIXEL_SIZE_M)

    def generate_noise(scale_m: float) -> np.ndarray:
        cells = rng.standard_normal((int(side / scale_m) + 2,) * 2, np.float32)
        return cv2.resize(cells, (size, size), interpolation=cv2.INTER_CUBIC)[..., None]

    background = np.array([96, 108, 72]) + generate_noise(40) * (9, 5, 5) + generate_noise(7) * (5, 4, 3)
    image = background.clip(0, 255).astype(np.uint8)
    houses = _draw_houses(image, streets, rng)
    road_heatmap = render_line_heatmap(streets.segments, size, size, 4 / PIXEL_SIZE_M)
    image[road_heatmap > 0.5] = (158, 152, 138)
    image = np.where(road_heatmap[..., None] > 0.62, (128, 128, 130) + 4 * generate_noise(25), image).astype(np.uint8)
    trees = rng.integers(size, size=(side * side // 70, 2))
    x, y = trees.T
    is_forest = generate_noise(90)[y, x, 0] + rng.normal(0, 0.8, len(trees)) > 0
    is_clear_of_houses = cKDTree(houses).query(trees)[0] > 11 / PIXEL_SIZE_M
    _draw_trees(image, trees[is_forest & is_clear_of_houses & (road_heatmap[y, x] < 0.25)], rng)
    image = cv2.GaussianBlur(image + 4 * generate_noise(1), (0, 0), 0.7)
    return image.clip(0, 255).astype(np.uint8), streets


def _draw_houses(image: np.ndarray, streets: Graph, rng: np.random.Generator) -> np.ndarray:
    """Draw houses with driveways on both sides of the streets, and return their centers [N, 2]."""
    street_index, centers = cKDTree(streets.nodes), [np.array([-1e3, -1e3])]
    for start, end in streets.segments:
        angle = np.arctan2(*(end - start)[::-1])
        for sign in (-1, 1):
            center = start + sign * rng.uniform(18, 23) / PIXEL_SIZE_M * np.array([-np.sin(angle), np.cos(angle)])
            clearance = min(street_index.query(center)[0], np.hypot(*(centers - center).T).min() - 6 / PIXEL_SIZE_M)
            if clearance < 17 / PIXEL_SIZE_M or rng.random() < 0.3:
                continue
            centers.append(center)
            cv2.line(image, start.astype(int).tolist(), center.astype(int).tolist(), (140, 136, 128), 5)
            extent = (rng.uniform(11, 17) / PIXEL_SIZE_M, rng.uniform(8, 11) / PIXEL_SIZE_M)
            footprint = cv2.boxPoints((center.tolist(), extent, float(np.degrees(angle))))
            ridge = (footprint[[0, 2]] + footprint[[1, 3]]) / 2
            lit_half = np.vstack([footprint[0], ridge, footprint[3]])
            roof, shadow = rng.choice(_ROOF_COLORS), np.array([36, 42, 40])
            for shape, color in ((footprint - 4, shadow), (footprint, 0.85 * roof), (lit_half, 1.1 * roof)):
                cv2.fillConvexPoly(image, shape.astype(np.int32), color.tolist(), cv2.LINE_AA)
    return np.array(centers)


def _draw_trees(image: np.ndarray, centers: np.ndarray, rng: np.random.Generator) -> None:
    radii = (rng.uniform(2.5, 5.5, len(centers)) / PIXEL_SIZE_M).astype(int).tolist()
    for center, radius in zip(centers, radii, strict=True):
        cv2.circle(image, (center - 4).tolist(), radius, (34, 42, 36), -1, cv2.LINE_AA)
    for center, radius in zip(centers, radii, strict=True):
        foliage_color = rng.uniform(0.8, 1.2) * np.array([58, 76, 48])
        cv2.circle(image, center.tolist(), radius, foliage_color.tolist(), -1, cv2.LINE_AA)
        cv2.circle(image, (center + 2).tolist(), radius // 2, (1.2 * foliage_color).tolist(), -1, cv2.LINE_AA)
