import cv2
import numpy as np
import pytest
import torch

from visadj_plugin.model.backends.torch_nodes import find_batch_nodes
from visadj_plugin.model.nodes import find_nodes
from visadj_plugin.model.settings import NodeSettings, Thresholds


@pytest.mark.parametrize(
    "settings",
    [
        NodeSettings(),
        NodeSettings(junction_radius=2.5, road_radius=0.5, refine_radius=5),
        NodeSettings(along_roads=False),
    ],
)
@pytest.mark.parametrize("level_count", [4, 10_000], ids=["plateaus", "smooth"])
def test_find_batch_nodes_matches_sequential_detection(settings, level_count):
    noise = np.random.default_rng(level_count).normal(0.2, 1.5, (3, 2, 48, 80))
    maps = np.float32([[cv2.GaussianBlur(plane, None, 2) for plane in window] for window in noise]).clip(0, 1)
    maps = np.round(maps * level_count) / level_count
    maps[1] = 0
    actual = find_batch_nodes(torch.as_tensor(maps), settings, Thresholds())
    assert [len(points) > 3 for points in actual] == [True, False, True]
    for points, window_maps in zip(actual, maps, strict=True):
        np.testing.assert_allclose(points, find_nodes(window_maps, settings, Thresholds()), atol=1e-4)


def test_find_batch_nodes_on_zero_maps_returns_no_points():
    points = find_batch_nodes(torch.zeros(2, 2, 16, 16), NodeSettings(), Thresholds())
    assert [window_points.shape for window_points in points] == [(0, 2), (0, 2)]
