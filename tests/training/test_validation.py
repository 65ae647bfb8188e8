"""The selection of the regions that tune the thresholds."""

from dataclasses import replace

import numpy as np

from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.draw import render_line_heatmap
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.recipe import Recipe
from visadj_plugin.training.validation import augment_dihedral, select_validation_regions


def build_region(source, width, height):
    road = build_graph_from_lines([[(10.5, 20.5), (70.5, 20.5), (70.5, 50.5)]])
    image = np.dstack([np.round(255 * render_line_heatmap(road.segments, height, width, 1)).astype(np.uint8)] * 3)
    valid_mask = np.ones((height, width), bool)
    valid_mask[:10] = False
    road = road.transform_nodes(lambda points: np.add(points, (30, 7)))
    return LabeledRegion("tile", source, None, road, (30, 7, 30 + width, 7 + height), (image, valid_mask))


def test_augment_dihedral_keeps_each_copy_aligned_with_its_truth():
    regions = augment_dihedral([build_region("small", 130, 90)])
    assert len({region.pixels[0].tobytes() for region in regions}) == 8
    for region in regions:
        image, valid_mask = region.read_window(0, 0, 200, 200)
        x, y = densify_graph(region.truth, 3).nodes.astype(int).T
        assert (image[y, x] == 255).all() and valid_mask[y, x].all()
        assert region.pixel_count == regions[0].pixel_count


def test_augment_dihedral_does_not_copy_large_or_uncached_datasets():
    small, large = build_region("small", 100, 100), build_region("large", 1000, 1000)
    regions = augment_dihedral([small, large, large, replace(small, source="disk", pixels=None)])
    assert [region.source for region in regions] == ["small"] * 8 + ["large"] * 2 + ["disk"]


def test_select_validation_regions_over_the_limit_samples_across_every_dataset(caplog):
    template = replace(build_region("large", 100, 100), pixels=None)
    regions = [replace(template, name=str(index)) for index in range(200)] + [replace(template, source="small")]
    with caplog.at_level("INFO", "visadj_plugin"):
        selected = select_validation_regions(regions, Recipe(max_validation_pixels=20 * 100 * 100))
    indices = [int(region.name) for region in selected if region.source == "large"]
    assert len(selected) == 20 and len(indices) == 19
    assert min(indices) < 50 and max(indices) > 150
    assert "20 of 201" in caplog.text
