import pickle
import shutil
from itertools import pairwise

import addict
import cv2
import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from sam_road_patch.data import tiles
from sam_road_patch.data.detected_nodes import replace_nodes
from tests.sam_road_patch import datasets
from visadj_plugin.graph.core import Graph, build_graph_from_lines
from visadj_plugin.graph.draw import render_line_heatmap
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.training.recipe import Labels


def count_distinct(items, key):
    return len({item[key].numpy().tobytes() for item in items})


def test_augmentation_keeps_masks_aligned_and_applies_only_to_fit_maps(scripts):
    for fit, expected_counts in (("all", [1, 1]), ("maps", [12, 2])):
        crops = scripts("train.py", "--fit", fit, "--steps", 1, config="cpu-encoder", WINDOW_POOL=1)["train_ds"]
        items = [crops[index] for index in range(12)]
        assert [count_distinct(items, key) for key in ("rgb", "road_mask")] == expected_counts
    for item in items:
        gray = item["rgb"].mean(dim=2)
        assert (gray[item["road_mask"] > 0] > gray.median() + 20).float().mean() > 0.95


def test_min_road_share_resamples_crops_below_threshold(scripts):
    crops = scripts("train.py", "--fit", "maps", "--steps", 1)["train_ds"]

    def sample_road_fractions(min_fraction):
        crops.options = crops.options.model_copy(update={"min_road_share": min_fraction})
        return np.array([crops[index]["road_mask"].mean() for index in range(12)])

    baseline = sample_road_fractions(0)
    assert baseline.min() < np.median(baseline) <= sample_road_fractions(float(np.median(baseline))).min()
    assert sample_road_fractions(1).max() < 1  # An unreachable fraction must terminate.


def test_unpickled_dataset_uses_configured_splits_and_aligned_labels(scripts):
    script = scripts("train.py", "--graph-head", "visadj", "--steps", 1, WINDOW_POOL=6)
    assert (len(script["train_ds"].rgbs), len(script["val_ds"].rgbs)) == (2, 1)
    # Spawned loader workers receive the dataset by pickling.
    crops = pickle.loads(pickle.dumps(script["train_ds"]))
    items = [crops[index] for index in range(40)]
    assert count_distinct(items, "rgb") == 6 < count_distinct(items, "graph_points")
    assert torch.equal(items[7]["graph_points"], script["train_ds"][7]["graph_points"])
    for item in items:
        road_points = densify_graph(Graph(*item["truths"]), 0.5).nodes
        assert len(item["graph_points"]) > 10
        assert cKDTree(road_points).query(item["graph_points"])[0].max() < 0.3
        x, y = road_points.round().astype(int).clip(0, 255).T
        assert (item["rgb"][y, x] == 220).all()
        assert item["road_mask"][y, x].mean() > 0.98


def test_dataset_decodes_only_sampled_tiles_and_pickles_without_pixels(scripts, tmp_path, monkeypatch):
    monkeypatch.setenv("VISADJ_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tiles, "_MIN_FREE_BYTES", 0)
    data = datasets.write_city_dataset(tmp_path, [*range(30), 2375], size=512)
    script = scripts("train.py", "--steps", 1, config="globalscale", data=data, PATCH_SIZE=128, BATCH_SIZE=1)
    assert len(script["train_ds"].rgbs) == 30
    assert 1 <= len(list(tmp_path.glob("cache/sam-road/tiles/*.npy"))) <= 3
    assert len(pickle.dumps(script["train_ds"].dataset.rgbs)) < 512 * 512

    # The cache is keyed by the file, so a replaced image is decoded again.
    assert script["train_ds"].rgbs[0].any()
    cv2.imwrite(str(data / "region_0_sat.png"), np.zeros((512, 512, 3), np.uint8))
    assert not script["train_ds"].rgbs[0].any()


@pytest.mark.parametrize(
    ("overrides", "expected_count"), [({}, 2), ({"WINDOW_POOL": "null"}, 0), ({"MAPS.augment": True}, 0)]
)
def test_embedding_cache_stores_training_crops_only_if_they_repeat(scripts, overrides, expected_count):
    net = scripts("train.py", "--fit", "maps", "--steps", 1, PATCH_SIZE=64, **overrides)["net"].train()
    cache = net.image_encoder.forward
    shutil.rmtree(cache.directory, ignore_errors=True)
    assert net.image_encoder(torch.randn(2, 3, 64, 64)).shape == (2, 256, 4, 4)
    assert len(list(cache.directory.glob("*"))) == expected_count


def test_replace_nodes_labels_only_consecutive_detected_nodes():
    config = addict.Dict(ITSC_NMS_RADIUS=8, ROAD_NMS_RADIUS=16, ITSC_THRESHOLD=0.5, ROAD_THRESHOLD=0.5)
    config.NEIGHBOR_RADIUS = 64
    true_road = build_graph_from_lines([[(0, 40), (127, 40)]])
    # The predicted road is 3 px off, and a false one runs beside it.
    predicted = render_line_heatmap(np.array([[(0, 43.5), (127, 43.5)], [(0, 90.5), (127, 90.5)]]), 128, 128, 2)
    batch = {
        "graph_points": torch.ones(2, 3, 2),
        "pairs": torch.zeros(2, 32, 8, 2, dtype=torch.int32),
        **dict.fromkeys(("valid", "connected"), torch.zeros(2, 32, 8, dtype=torch.bool)),
        "truths": [(true_road.nodes, true_road.edges)] * 2,
    }
    batch = replace_nodes(batch, {1: np.stack([0 * predicted, predicted])}, config, Labels())
    assert (batch["graph_points"][0, :3] == 1).all()
    assert not batch["valid"][0].any()
    points = batch["graph_points"][1]
    assert set(points[:, 1].tolist()) == {43, 90}
    expected_xs = sorted(points[points[:, 1] == 43, 0].tolist())
    segments = points[batch["pairs"][1][batch["connected"][1]].long()]
    assert (segments[..., 1] == 43).all()
    assert {tuple(sorted(xs)) for xs in segments[..., 0].tolist()} == set(pairwise(expected_xs))
