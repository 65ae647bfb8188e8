"""Crop sampling, block reading and augmentation."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from visadj_plugin.graph.core import Graph, build_graph_from_lines
from visadj_plugin.graph.draw import render_line_heatmap
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.training.data.batches import BatchSource
from visadj_plugin.training.data.blocks import Atlas, read_blocks
from visadj_plugin.training.data.crops import CropSampler
from visadj_plugin.training.data.hard_negatives import measure_false_positives
from visadj_plugin.training.data.label_attributes import encode_label_attributes
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.data.targets import BRIDGE, JUNCTION, ROAD, ROAD_CLASS, read_channels
from visadj_plugin.training.recipe import Labels, read_recipe

SIDE = 500
CPU = torch.device("cpu")
ROADS = build_graph_from_lines([[(0, 120), (SIDE, 120)], [(0, 380), (SIDE, 380)], [(90, 0), (400, SIDE)]])
NO_COLOR_CHANGE = {"colour": 0, "artefacts": 0, "occlusion": 0}


def build_region(roads=ROADS, source="source", origin=(0, 0)):
    """Return a region whose image is the heatmap of its roads."""
    heatmap = np.round(255 * render_line_heatmap(roads.segments, SIDE, SIDE, 2.5)).astype(np.uint8)
    pixels = np.dstack([heatmap] * 3), np.ones((SIDE, SIDE), bool)
    box = (*origin, origin[0] + SIDE, origin[1] + SIDE)
    return LabeledRegion("tile", source, None, roads.transform_nodes(lambda points: points + origin), box, pixels)


def build_recipe(batch_size=16, augmentation=None, **keys):
    keys |= {"model": {"window": 128}, "steps": 2, "batch_size": batch_size}
    return read_recipe(keys | {"augmentation": NO_COLOR_CHANGE | (augmentation or {})})


def sample_batch(regions, recipe):
    torch.manual_seed(0)
    source = BatchSource(regions, recipe, CPU)
    (host_batch,) = source.stream_batches(range(1))
    return source.build_batch(host_batch.crops, host_batch.blocks), host_batch.truths


def test_batch_with_rotation_and_scaling_keeps_image_targets_and_truth_aligned():
    recipe = build_recipe(augmentation={"turn": 1, "scale": 1.4, "squeeze": 1.5})
    batch, truths = sample_batch([build_region(origin=(30, 7))], recipe)
    assert (batch.image[..., 1] / 255 - batch.targets[:, 1])[batch.valid_mask].abs().max() < 0.01
    values = []
    for road_map, valid_mask, truth in zip(batch.targets[:, 1], batch.valid_mask, truths, strict=True):
        points = densify_graph(truth, 3).nodes
        x, y = points[((points > 0) & (points < 128)).all(axis=1)].astype(int).T
        values += road_map[y, x][valid_mask[y, x]].tolist()
    assert len(values) > 300
    assert np.quantile(values, 0.02) > 0.85


def test_batch_without_rotation_contains_exact_source_pixels():
    region = build_region()
    batch, _ = sample_batch([region], build_recipe(augmentation={"turn": 0}))
    values = batch.image[batch.valid_mask]
    assert (values - values.round()).abs().max() < 0.05


def test_artifacts_remove_the_targets_that_they_cover():
    batch, _ = sample_batch([build_region()], build_recipe(augmentation={"artefacts": 1}))
    assert 0.1 < batch.artifact_mask.float().mean() < 0.8
    assert batch.targets[:, 1][batch.artifact_mask].max() == 0
    assert batch.targets[:, 1][~batch.artifact_mask].max() > 0.9


def test_full_augmentation_stays_in_range_and_leaves_targets_unchanged():
    strong = {"colour": 2, "occlusion": 1, "shadows": 1}
    expected, actual = (sample_batch([build_region()], build_recipe(augmentation=keys))[0] for keys in ({}, strong))
    assert actual.image.min() >= 0 and actual.image.max() <= 255
    assert (actual.image - expected.image).abs().mean() > 5
    assert torch.equal(actual.targets, expected.targets)


def test_atlas_returns_the_blocks_of_the_host_reader():
    regions = [build_region(), build_region(origin=(30, 7)).crop_region((100, 50, 330, 400))]
    regions[0].pixels[1][:200, :100] = False
    sampler = CropSampler(regions, build_recipe())
    crops = sampler.sample_crops(np.random.default_rng(0), 24)
    assert set(crops.region_indices) == {0, 1}
    expected = read_blocks(regions, crops, sampler.block_size, Labels())
    assert torch.equal(Atlas(regions, Labels(), CPU).gather_blocks(crops, sampler.block_size), expected)


def test_sampler_with_more_tries_concentrates_on_roads():
    region = build_region(build_graph_from_lines([[(0, 100), (SIDE, 100)]]))
    fractions = []
    for tries in (1, 8):
        crops = CropSampler([region], build_recipe(tries=tries)).sample_crops(np.random.default_rng(0), 2000)
        fractions.append((crops.centers[:, 1] < 200).mean())
    assert 0.5 < fractions[0] < fractions[1] - 0.08


@pytest.mark.parametrize("fraction", [0.0, 0.3])
def test_sampler_draws_model_labelled_fraction_from_soft_targets(tmp_path, fraction):
    cv2.imwrite(maps_path := tmp_path / "maps.png", np.full((SIDE, 2 * SIDE), 30, np.uint8))
    regions = [build_region(), replace(build_region(Graph(), "soft"), maps_path=maps_path)]
    sampler = CropSampler(regions, build_recipe(model_labelled_fraction=fraction))
    assert sampler.sample_crops(np.random.default_rng(0), 4000).region_indices.mean() == pytest.approx(
        fraction, abs=0.03
    )
    assert (read_channels(regions[1], regions[1].box, Labels())[..., ROAD] == 30).all()


def test_hard_negative_mining_samples_the_unlabelled_line():
    class BrightnessModel:
        settings = build_recipe().model

        def predict_maps(self, image):
            return (image.permute(0, 3, 1, 2)[:, :2] / 255,)

    labelled_line, railway = [(0, 100), (SIDE, 100)], [(0, 400), (SIDE, 400)]
    region = replace(build_region(build_graph_from_lines([labelled_line, railway])), truth=Graph(labelled_line, [0, 1]))
    source = BatchSource([region], build_recipe(hard_negative_fraction=0.9), CPU)
    source.sampler.add_hard_negatives(measure_false_positives(BrightnessModel(), source))
    centers = source.sampler.sample_crops(np.random.default_rng(0), 1000).centers
    assert (np.abs(centers[:, 1] - 400) <= 20).mean() > 0.85


def test_targets_encode_class_and_bridge_and_omit_boundary_endpoints():
    fields = {"Highway": np.array(["primary", "track", "other"], object), "bridge": np.array(["yes", None, "no"])}
    nodes = [(0, 100), (200, 100), (0, 200), (200, 200), (0, 300), (200, 300)]
    region = build_region(encode_label_attributes(Graph(nodes, np.arange(6), edge_attributes=fields)))
    channels = read_channels(region, region.box, Labels())
    assert channels[[100, 200, 300, 400], 50, ROAD_CLASS].tolist() == [1, 4, 0, 0]
    assert channels[[100, 200, 300, 400], 50, BRIDGE].tolist() == [255, 1, 1, 0]
    assert channels[100, 0, JUNCTION] == 0 and channels[100, 200, JUNCTION] > 240
