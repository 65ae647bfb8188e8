import json
import subprocess
import sys

import cv2
import geopandas
import numpy as np
import pytest

import visadj_plugin
from visadj_plugin.demo.town import draw_town


def test_demo_scores_above_0_85_and_does_not_overwrite(visadj, tmp_path):
    result = visadj("demo", "-o", tmp_path)
    assert result.exit_code == 0
    assert "synthetic" in result.stdout
    scores = json.loads(visadj("score", tmp_path / "truth.geojson", tmp_path / "roads.geojson", "--json").stdout)
    assert min(scores["apls"], scores["topo_f1"]) > 0.85
    assert visadj("demo", "-o", tmp_path).exit_code == 2


def test_adjacent_roads_have_identical_endpoint_coordinates(town):
    roads = visadj_plugin.extract_roads(town / "town.tif").to_geodataframe()
    positions = {}
    for road in roads.itertuples():
        for node, position in ((road.u, road.geometry.coords[0]), (road.v, road.geometry.coords[-1])):
            assert positions.setdefault(node, position) == position
    assert 10 < len(positions) < 1.5 * len(roads)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 2000), (150, 110), (700, 60)])
def test_extract_roads_returns_nodes_inside_image_of_any_shape(tmp_path, height, width):
    image = np.tile(cv2.resize(draw_town(200)[0], (200, 200), interpolation=cv2.INTER_AREA), (10, 10, 1))
    cv2.imwrite(path := str(tmp_path / "odd.png"), image[:height, :width])
    nodes = visadj_plugin.extract_roads(path).graph.nodes
    assert ((nodes >= 0) & (nodes <= (width, height))).all()
    assert len(nodes) > 0 or height < 10


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
def test_extract_without_roads_writes_valid_empty_layer(visadj, tmp_path, suffix):
    sea = np.random.default_rng(0).normal((80, 60, 30), 3, (300, 300, 3))
    cv2.imwrite(str(tmp_path / "sea.png"), sea.astype(np.uint8))
    assert visadj("extract", tmp_path / "sea.png", "-o", tmp_path / f"roads{suffix}").exit_code == 0
    assert len(geopandas.read_file(tmp_path / f"roads{suffix}")) == 0


def test_extract_roads_is_invariant_to_swapping_red_and_blue(town):
    original, swapped = (
        visadj_plugin.extract_roads(town / "town.tif", bands=bands) for bands in ([1, 2, 3], [3, 2, 1])
    )
    assert np.array_equal(original.graph.nodes, swapped.graph.nodes)


def test_extract_roads_with_starter_model_does_not_import_torch(town):
    code = "import sys, visadj_plugin; visadj_plugin.extract_roads(sys.argv[1]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, town / "town.tif"], text=True).strip() == "False"


def test_extract_with_classes_keeps_only_roads_of_those_classes(visadj, town, tmp_path):
    def extract_lengths(*options):
        path = tmp_path / "roads.gpkg"
        assert visadj("extract", town / "town.tif", "-o", path, "--overwrite", *options).exit_code == 0
        return geopandas.read_file(path).groupby("highway").length_m.sum()

    all_lengths = extract_lengths()
    assert "residential" in all_lengths.index
    assert extract_lengths("--classes", "Residential").index.tolist() == ["residential"]
    assert (
        extract_lengths("--classes", "major,service,track").sum() < all_lengths.sum() - all_lengths["residential"] / 2
    )
    assert visadj("extract", town / "town.tif", "-o", tmp_path / "other.gpkg", "--classes", "rail").exit_code == 2
