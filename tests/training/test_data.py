"""Loading training regions from users' files."""

import json
from itertools import product

import numpy as np
import pytest
import shapely
from affine import Affine
from pyproj import CRS

from tests.geo.datasets.layouts import render_image, render_mask, save_png, write_regions, write_spacenet
from tests.geo.raster.variants import TRANSFORM, get_offset_transform, write_raster, write_reprojected
from tests.metrics.towns import generate_town
from visadj_plugin import InputError, RoadNetwork
from visadj_plugin.geo.datasets import labels
from visadj_plugin.geo.frame import Frame
from visadj_plugin.graph.core import build_graph_from_lines, concatenate_graphs
from visadj_plugin.graph.pickles import write_pickle
from visadj_plugin.graph.simplify import clip_graph
from visadj_plugin.metrics.length import length_f1, sample_points_on_edges
from visadj_plugin.training.data import loading
from visadj_plugin.training.data.loading import ImageOptions, load_regions
from visadj_plugin.training.recipe import Recipe

ROADS = generate_town(3)
FRAME = Frame(400, 400, TRANSFORM, CRS(32619))


def write_layer(path, graph=ROADS, crs=FRAME.crs):
    return RoadNetwork(graph, FRAME).in_frame(Frame(0, 0, crs=CRS(crs))).save(path)


def write_wkt_table(path, graphs):
    rows = [f'{name},"{shapely.LineString(ends)}"' for name, graph in graphs.items() for ends in graph.segments]
    path.write_text("\n".join(["ImageId,WKT_Pix", *rows]))
    return path


def compute_on_road_fraction(regions):
    """Return the fraction of the labels that lies on the roads in the images."""
    points = [
        (region, point) for region in regions for point in sample_points_on_edges(region.truth, 50).astype(int).tolist()
    ]
    samples = [region.read_window(x, y, 1, 1) for region, (x, y) in points]
    return np.mean([image.min() > 150 for image, valid in samples if valid.all()])


def sum_road_length(regions):
    return sum(region.truth.lengths.sum() for region in regions)


LABEL_WRITERS = {
    "GeoJSON": lambda d: write_layer(d / "roads.geojson"),
    "Shapefile in feet": lambda d: write_layer(d / "roads.shp", crs=2249),
    "named layer": lambda d: f"{write_layer(d / 'roads.gpkg', crs=3857)}:roads",
    "thin mask of 0 and 1": lambda d: write_raster(
        d / "m.png", render_mask(ROADS, width=1)[None] // 255, None, None, driver="PNG"
    ),
    "wide mask of 0 and 255": lambda d: write_raster(d / "m.tif", render_mask(ROADS, width=9)[None]),
    "coarser mask": lambda d: write_raster(
        d / "m.tif", render_mask(ROADS.transform_nodes(lambda p: p / 2), 200, 3)[None], TRANSFORM @ Affine.scale(2)
    ),
    "pickle": lambda d: (write_pickle(ROADS, d / "roads.p"), d / "roads.p")[1],
    "WKT": lambda d: write_wkt_table(d / "roads.csv", {"other": generate_town(9), "town": ROADS}),
}


@pytest.mark.parametrize("kind", LABEL_WRITERS)
def test_load_regions_aligns_each_label_format_with_the_image(tmp_path, kind):
    train, val = load_regions(
        [write_raster(tmp_path / "town.tif", render_image(ROADS)), LABEL_WRITERS[kind](tmp_path)], Recipe()
    )
    assert compute_on_road_fraction(train + val) > 0.97
    assert train[0].box[2] + 16 == val[0].box[0]
    for region in train + val:
        assert length_f1(clip_graph(ROADS, region.box), region.truth, within=2) > 0.95
    assert 0.1 < sum_road_length(val) / ROADS.lengths.sum() < 0.21


def test_load_regions_with_drawn_at_rescales_pixel_labels(tmp_path):
    paths = [
        write_raster(tmp_path / "a.tif", render_image(ROADS)),
        write_wkt_table(tmp_path / "x.csv", {"a": ROADS.transform_nodes(lambda p: p * 3)}),
    ]
    with pytest.raises(InputError, match="--drawn-at"):
        load_regions(paths, Recipe())
    assert compute_on_road_fraction(load_regions(paths, Recipe(), ImageOptions(drawn_at=(1200, 1200)))[0]) > 0.97


def test_load_regions_reads_one_layer_once_for_images_of_any_crs(tmp_path, monkeypatch):
    reads, read = [], labels.read_network
    monkeypatch.setattr(labels, "read_network", lambda path: (reads.append(path), read(path))[1])
    write_raster(tmp_path / "a.tif", render_image(generate_town(0)))
    write_reprojected(tmp_path / "b.tif", render_image(generate_town(1)), CRS(4326), 2.2, origin=(300, 500))
    write_reprojected(tmp_path / "c.tif", render_image(generate_town(2)), CRS(3857), 0.8, origin=(0, 1000))
    city = [
        generate_town(n).transform_nodes(lambda p, shift=shift: p + shift)
        for n, shift in enumerate([0, (300, 500), (0, 1000)])
    ]
    path = write_layer(tmp_path / "city.geojson", concatenate_graphs(city))
    content = json.loads(path.read_text())
    distant_road = {"type": "LineString", "coordinates": [[21, 0], [21.1, 0]]}
    content["features"].append({"type": "Feature", "properties": {}, "geometry": distant_road})
    path.write_text(json.dumps(content))  # with a road that is outside the images' UTM zone
    train, val = load_regions([tmp_path], Recipe())
    assert len(reads) == 1 and {region.name for region in train} == set("abc")
    assert compute_on_road_fraction(train + val) > 0.97
    assert sum_road_length(train + val) == pytest.approx(concatenate_graphs(city).lengths.sum(), rel=0.05)


@pytest.mark.parametrize("west", [330_000, 833_800])  # The antimeridian is at 833,979 m.
@pytest.mark.parametrize("other", [32660, 32760])  # These differ only by their northing.
def test_load_regions_splits_overlapping_images_into_disjoint_extents(tmp_path, west, other):
    for name, (x, y) in {"a": (0, 0), "b": (30, 150), "c": (60, -100)}.items():
        crs = CRS(other if name == "c" else 32660)
        y += 10_000_000 * (crs == CRS(32760))
        frame = Frame(400, 400, Affine(1, 0, west + x, 0, -1, 1000 + y), crs)
        write_raster(tmp_path / f"{name}.tif", render_image(ROADS), frame.transform, crs)
        RoadNetwork(ROADS, frame).save(tmp_path / f"{name}.gpkg")
    train, val = load_regions([tmp_path], Recipe())
    for first, second in product(train, val):
        assert first.scene.grid.transform.c + first.box[2] + 10 < second.scene.grid.transform.c + second.box[0]
    assert 0.12 < sum_road_length(val) / (3 * ROADS.lengths.sum()) < 0.21


@pytest.mark.parametrize("kind", ["layer", "mask"])
def test_load_regions_excludes_the_unlabelled_extent(tmp_path, kind):
    image = write_raster(tmp_path / "a.tif", np.tile(render_image(ROADS), (1, 3, 3)))
    label_path = (
        write_layer(tmp_path / "a.gpkg")
        if kind == "layer"
        else write_raster(tmp_path / "m.tif", render_mask(ROADS)[None])
    )
    boxes = np.array([region.box for regions in load_regions([image, label_path], Recipe()) for region in regions])
    assert boxes[:, 2:].max(axis=0) == pytest.approx(ROADS.nodes.max(axis=0) + 150 if kind == "layer" else 400, abs=1)


def test_load_regions_joins_endpoints_on_lines_but_not_crossings(tmp_path):
    lines = build_graph_from_lines([[(10, 200), (390, 200)], [(60, 200.6), (60, 300)], [(150, 100), (150, 300)]])
    (region,), _ = load_regions(
        [write_raster(tmp_path / "a.tif", render_image(lines)), write_layer(tmp_path / "a.gpkg", lines)], Recipe()
    )
    assert region.truth.nodes[region.truth.degrees > 2].round(3).tolist() == [[60, 200]]


def test_load_regions_over_the_cache_limit_reads_equal_pixels_from_disk(tmp_path, monkeypatch):
    paths = [write_raster(tmp_path / "a.tif", render_image(ROADS)), write_layer(tmp_path / "a.gpkg")]
    monkeypatch.setattr(loading, "_READ_SIZE_PX", 150)
    (cached,), _ = load_regions(paths, Recipe())
    (on_disk,), _ = load_regions(paths, Recipe(max_cached_pixels=0))
    assert cached.pixels and not on_disk.pixels
    assert all(map(np.array_equal, cached.read_window(-9, 99, 400, 256), on_disk.read_window(-9, 99, 400, 256)))


def test_load_regions_of_public_layouts_aligns_labels_and_skips_the_test_split(tmp_path):
    directories = [write_regions(tmp_path / "cities", [0, 8, 18]), write_spacenet(tmp_path / "spacenet")]
    (directories[0] / "region_8_sat.png").write_bytes(b"")
    train, val = load_regions(directories, Recipe())
    assert [region.name for region in train + val] == ["region_0", "AOI_2_Vegas_1", "region_18", "AOI_2_Vegas_2"]
    assert compute_on_road_fraction(train + val) > 0.97
    assert len(train[0].truth.edges) == (len(generate_town(0).edges) + 1) // 2


def test_load_regions_with_one_pickle_for_several_images_raises(tmp_path):
    for name in "ab":
        save_png(tmp_path / f"{name}.png", ROADS)
    write_pickle(ROADS, tmp_path / "roads.p")
    with pytest.raises(InputError, match=r"roads\.p: can label several images only"):
        load_regions([tmp_path], Recipe())


def test_load_regions_without_labelled_roads_raises(tmp_path):
    with pytest.raises(InputError, match="too little labelled road"):
        load_regions(
            [
                write_raster(tmp_path / "a.tif", render_image(ROADS)),
                write_layer(tmp_path / "a.gpkg", build_graph_from_lines([])),
            ],
            Recipe(),
        )


def test_train_command_reports_all_data_problems_in_one_error(tmp_path, visadj):
    directory, pixels = tmp_path / "data", render_image(ROADS)
    for name in ("good", "bare", "points", "twice", "small", "cut"):
        write_raster(directory / f"{name}.tif", pixels)
    write_raster(directory / "far.tif", pixels, get_offset_transform(9000, 0))
    write_raster(directory / "coarse.tif", pixels, TRANSFORM @ Affine.scale(10))
    (directory / "cut.tif").write_bytes((directory / "cut.tif").read_bytes()[:9999])
    for name in ("good.gpkg", "far.gpkg", "coarse.gpkg", "cut.gpkg", "twice.gpkg", "twice.fgb"):
        write_layer(directory / name)
    (directory / "points.geojson").write_text('{"type": "Point", "coordinates": [1, 2]}')
    write_raster(directory / "small_mask.png", render_mask(ROADS)[None, :300], None, None, driver="PNG")
    result = visadj("train", directory, tmp_path / "typo", "-o", tmp_path / "model")
    assert result.exit_code == 2 and not (tmp_path / "model").exists()
    for problem in (
        "The data has 8 problems",
        "bare.tif: has no labels",
        "points.geojson: contains points",
        "twice.tif: has several label files",
        "small_mask.png: is 400 x 300 px",
        "cut.tif: is truncated",
        "far.tif: lies outside far.gpkg",
        "coarse.tif: its pixels are 10.0 m",
        "typo: no such file",
    ):
        assert problem in result.stderr
