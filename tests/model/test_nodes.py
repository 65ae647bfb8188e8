import numpy as np
import pytest
from scipy.spatial.distance import pdist

from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.draw import render_line_heatmap, render_point_heatmap
from visadj_plugin.model.nodes import find_nodes
from visadj_plugin.model.settings import NodeSettings, Thresholds


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("peak_probability", [0.35, 1.0])
def test_find_nodes_returns_junction_and_spaced_centerline_points(seed, peak_probability):
    rng = np.random.default_rng(seed)
    center, angle = rng.uniform(50, 70, 2), rng.uniform(0, np.pi)
    direction = np.array([np.cos(angle), np.sin(angle)])
    road = build_graph_from_lines([[center - 45 * direction, center + 45 * direction]])
    maps = peak_probability * np.stack(
        [render_point_heatmap(center[None], 128, 128, 3.5), render_line_heatmap(road.segments, 128, 128, 2.5)]
    )
    points = find_nodes(maps, NodeSettings(road_radius=10), Thresholds())
    assert np.hypot(*(points[0] - center)) < 0.25
    assert np.abs((points - center) @ (direction[1], -direction[0])).max() < 0.25
    assert pdist(points).min() > 8
    assert np.diff(np.sort((points - center) @ direction)).max() < 23


def test_find_nodes_on_zero_maps_returns_no_points():
    assert find_nodes(np.zeros((2, 64, 64)), NodeSettings(), Thresholds()).shape == (0, 2)
