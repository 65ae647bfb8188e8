import cv2
import numpy as np
import pytest
import shapely

from tests.common import DEGENERATE
from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.tracing import skeleton
from visadj_plugin.graph.tracing.trace import trace_mask

PIXELS = np.meshgrid(np.arange(200) + 0.5, np.arange(200) + 0.5)


def rasterize_graph(graph, width):
    return shapely.contains_xy(shapely.multilinestrings(graph.segments).buffer(width / 2), *PIXELS)


def build_line_through(point, degrees):
    step = 300 * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    return [point - step, point, point + step]


def list_junction_and_endpoint_degrees(graph):
    return sorted(graph.degrees[graph.degrees != 2])


@pytest.mark.parametrize("width", [1.5, 5, 15])
@pytest.mark.parametrize("seed", range(12))
def test_trace_mask_gives_one_junction_and_straight_roads_for_crossing(seed, width):
    rng = np.random.default_rng(seed)
    center, angle = rng.uniform(90, 110, 2), rng.uniform(0, 180)
    truth = build_graph_from_lines(
        [build_line_through(center, angle), build_line_through(center, angle + rng.uniform(55, 90))]
    )
    graph = trace_mask(rasterize_graph(truth, width))
    assert list_junction_and_endpoint_degrees(graph) == [1, 1, 1, 1, 4]
    assert np.hypot(*(graph.nodes[graph.degrees == 4][0] - center)) < 1.5
    assert np.abs(graph.nodes[graph.degrees == 1] - 100).max(axis=1) == pytest.approx(100)
    assert shapely.distance(shapely.points(graph.nodes), shapely.multilinestrings(truth.segments)).max() < 2
    assert len(graph.nodes) < 20


@pytest.mark.parametrize("width", [1, 3, 11])
def test_trace_mask_locates_t_junction_exactly(width):
    graph = trace_mask(
        rasterize_graph(build_graph_from_lines([[(-9, 50.5), (209, 50.5)], [(80.5, 50.5), (80.5, 209)]]), width)
    )
    assert graph.nodes[np.argsort(graph.nodes @ (1, 2))] == pytest.approx(
        np.array([(0, 50.5), (80.5, 50.5), (200, 50.5), (80.5, 200)]), abs=0.1
    )


@pytest.mark.parametrize("name", ["one edge", "ring", "crossroads", "lollipop", "two ways round"])
def test_trace_mask_preserves_rings_and_parallel_roads(name):
    graph, truth = trace_mask(rasterize_graph(DEGENERATE[name], 5)), DEGENERATE[name]
    assert list_junction_and_endpoint_degrees(graph) == list_junction_and_endpoint_degrees(truth)
    assert graph.lengths.sum() == pytest.approx(truth.lengths.sum(), rel=0.06)  # Sharp corners are cut.


@pytest.mark.parametrize("seed", range(8))
def test_trace_mask_ignores_holes_bumps_and_noise(seed):
    rng = np.random.default_rng(seed)
    mask = rasterize_graph(DEGENERATE["crossroads"], 13).astype(np.uint8)
    for x in range(20, 190, 25):
        cv2.circle(mask, (x, 100 + int(rng.choice([-6, 6]))), 3, 1, -1)
    mask ^= rng.random(mask.shape) < 0.01
    assert list_junction_and_endpoint_degrees(trace_mask(mask > 0)) == [1, 1, 1, 1, 4]


def test_trace_mask_is_independent_of_tile_size(monkeypatch):
    lines = np.random.default_rng(0).uniform(0, 200, (9, 2, 2))
    mask = np.tile(rasterize_graph(build_graph_from_lines(lines), 7), (2, 3))
    expected = trace_mask(mask)
    monkeypatch.setattr(skeleton, "TILE_SIZE", 128)
    assert np.array_equal(trace_mask(mask).segments, expected.segments)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 2), (60, 45)])
@pytest.mark.parametrize("road_fraction", [0, 0.1, 0.5, 0.9, 1])
def test_trace_mask_returns_valid_graph_for_random_mask(shape, road_fraction):
    graph = trace_mask(np.random.default_rng(0).random(shape) < road_fraction)
    assert ((graph.nodes >= 0) & (graph.nodes <= shape[::-1])).all()
    assert len(graph.drop_duplicate_edges().edges) == len(graph.edges)
    assert road_fraction or not len(graph.edges)
