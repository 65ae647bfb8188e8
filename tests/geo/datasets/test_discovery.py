"""Pairing of files and assignment of splits. Only file names matter, so the files are empty."""

import json
from collections import Counter

import pytest

from tests.geo.datasets.layouts import render_image, render_mask
from tests.geo.raster.variants import write_raster
from tests.metrics.towns import generate_town
from visadj_plugin.geo.datasets.discovery import find_datasets


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def count_splits(directory):
    (dataset,) = find_datasets([directory])
    assert not dataset.problems
    return dataset.protocol, dict(Counter(tile.split for tile in dataset.tiles))


@pytest.mark.parametrize(
    ("region_counts", "argument", "expected"),
    [
        ({"20cities": 180}, "", {"train": 144, "val": 9, "test": 27}),
        ({"20cities": 180}, "20cities", {"train": 144, "val": 9, "test": 27}),
        ({"all": 3338}, "all", {"train": 2375, "val": 339, "test": 624}),
        ({"train": 3338, "val": 339}, "", {"train": 2375, "val": 339, "test": 624}),
        ({"train": 200, "val": 20, "test": 30}, "", {"train": 200, "val": 20, "test": 30}),
        ({"in-domain-test": 624}, "in-domain-test", {"test": 624}),
        ({"extra": 130}, "extra", {"test": 130}),
    ],
)
def test_find_datasets_assigns_official_splits_to_regions(tmp_path, region_counts, argument, expected):
    create_files(
        tmp_path, [f"{name}/region_{n}_sat.png" for name, count in region_counts.items() for n in range(count)]
    )
    assert count_splits(tmp_path / argument) == ("cityscale", expected)


@pytest.mark.parametrize("listing", ["data_split.json", "RGB_1.0_meter/dataset.json"])
@pytest.mark.parametrize("argument", ["", "RGB_1.0_meter"])
def test_find_datasets_detects_spacenet_from_root_or_image_directory(tmp_path, listing, argument):
    create_files(tmp_path, [f"RGB_1.0_meter/{name}__rgb.png" for name in "abcd"])
    (tmp_path / listing).write_text(json.dumps({"train": ["a", "b"], "validation": ["c"], "test": ["d"]}))
    assert count_splits(tmp_path / argument) == ("spacenet", {"train": 2, "val": 1, "test": 1})


@pytest.mark.parametrize(
    ("pairs", "other_files", "argument"),
    [
        ({"images/a.tif": "labels/a.png", "images/b.tif": "labels/B.shp"}, ["labels/B.dbf", "images/._a.tif"], ""),
        ({"1_sat.jpg": "1_mask.png", "2_sat.jpg": "2_mask.png"}, ["metadata.csv"], ""),
        ({"a.tif": "a.gpkg", "b.tif": "b.geojson"}, ["a.json", "a.tif.aux.xml"], ""),
        ({"a.tif": "city.gpkg", "b.tif": "city.gpkg"}, ["a.json", "b.json"], ""),
        ({"images/a.tif": "graphs/a.p"}, ["labels/a.png"], ""),
        ({"train/images/a.tif": "train/masks/a.png", "valid/b.tif": "valid/b.p"}, [], ""),
        ({"train/a.tiff": "train_labels/a.tif", "val/b.tiff": "val_labels/b.tif"}, [], ""),
        ({"images/train/a.png": "masks/train/a.png", "images/val/a.png": "masks/val/a.png"}, [], ""),
        ({"train/a.tif": "city.gpkg", "val/b.tif": "city.gpkg"}, [], ""),
        ({"x/a.tif": "roads.gpkg", "x/b.tif": "roads.gpkg"}, ["x/a.json"], "x roads.gpkg"),
        ({"a.tif": "a.osm.pbf", "b.tif": "b.shp"}, ["a.kml", "b.zip"], ""),
        ({"ortho.tif": "roads.csv"}, [], "roads.csv ortho.tif"),
        (
            {"PS-RGB/SN3_AOI_2_Vegas_PS-RGB_img1.tif": "roads/SN3_AOI_2_Vegas_geojson_roads_img1.geojson"},
            ["roads/SN3_AOI_2_Vegas_geojson_roads_img10.geojson"],
            "PS-RGB roads",
        ),
    ],
)
def test_find_datasets_pairs_images_with_labels_in_user_layouts(tmp_path, pairs, other_files, argument):
    create_files(tmp_path, [*pairs, *pairs.values(), *other_files])
    (dataset,) = find_datasets([tmp_path / name for name in argument.split() or [""]])
    assert not dataset.problems
    assert {t.image: t.labels for t in dataset.tiles} == {tmp_path / a: tmp_path / b for a, b in pairs.items()}
    for tile in dataset.tiles:
        name = str(tile.image.relative_to(tmp_path))
        assert tile.split == ("train" if "train" in name else "val" if "val" in name else None)


def test_find_datasets_detects_mask_without_name_suffix_by_pixel_values(tmp_path):
    image, mask = (
        write_raster(tmp_path / "b.tif", render_image(generate_town(0))),
        write_raster(tmp_path / "a.tif", render_mask(generate_town(0))[None]),
    )
    (tile,) = find_datasets([mask, image])[0].tiles
    assert (tile.image, tile.labels) == (image, mask)


def test_dataset_select_returns_errors_of_selected_splits_only(tmp_path):
    (dataset,) = find_datasets([create_files(tmp_path, ["train/a.tif", "train/a.p", "test/b.tif", "test/c.tif"])])
    assert dataset.select(["train", "val"])[1] == []
    assert [problem.count("has no labels") for problem in dataset.select(["test"])[1]] == [1, 1]


def test_find_datasets_treats_file_geodatabase_as_label_file(tmp_path):
    create_files(tmp_path, ["a.tif", "b.tif", "city.gdb/gdb"])
    (dataset,) = find_datasets([tmp_path])
    assert [tile.labels for tile in dataset.tiles] == [tmp_path / "city.gdb"] * 2
