import json
import os
import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest
import rasterio
from affine import Affine
from pyproj import CRS

from tests.metrics.towns import generate_town
from visadj_plugin import Graph, RoadNetwork
from visadj_plugin.geo.frame import Frame
from visadj_plugin.graph.pickles import flip_spacenet, write_pickle

ROADS = generate_town(3)
UTM = Frame(400, 400, Affine(1, 0, 500_000, 0, -1, 5_000_000), CRS(32632))


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pickle(ROADS, "truth.p")


@pytest.fixture
def run_score(visadj):
    def run_command(*arguments):
        result = visadj("score", *arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout, parse_constant=pytest.fail) | {"stderr": result.stderr}

    return run_command


@pytest.fixture
def run_failing_score(visadj):
    def run_command(*arguments):
        result = visadj("score", *arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        return result.stderr

    return run_command


def write_image(path="image.tif"):
    with rasterio.open(path, "w", "GTiff", 400, 400, 1, UTM.crs, UTM.transform, "uint8"):
        return path


def write_tile_directory(path, graphs):
    path.mkdir(parents=True)
    for name, graph in graphs.items():
        write_pickle(graph, path / name)
    return path


class CodeExecutingObject:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("evil.p", pickle.dumps(CodeExecutingObject()), "code"),
        ("cut.p", pickle.dumps({(1, 2): [(3, 4)], (3, 4): [(1, 2)]})[:-9], "truncated"),
        ("cut.geojson", b'{"type": "FeatureCollection", "features": [{"ty', "truncated"),
        ("cut.gpkg", b"SQLite format 3\0\x10", "truncated"),
        ("cut.csv", b'ImageId,WKT_Pix\na,"LINESTRING (1 2, 3', "truncated"),
        (
            "points.geojson",
            b'{"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 2]}}',
            "points",
        ),
        ("roads.txt", b"", "unsupported extension"),
    ],
)
def test_score_invalid_file_reports_name_and_cause(run_failing_score, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    message = run_failing_score("truth.p", name)
    assert name in message and cause in message
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".fgb", ".shp", ".parquet", ".graphml", ".p"])
@pytest.mark.parametrize("frame", [Frame(400, 400), UTM], ids=["pixels", "utm"])
def test_score_of_each_output_format_against_pickle_is_one(run_score, suffix, frame):
    path = RoadNetwork(ROADS, frame).save(f"roads{suffix}")
    result = run_score("truth.p", path, *(["--image", write_image()] if frame.crs else []))
    assert min(result["apls"], result["topo_f1"]) > 0.999


@pytest.mark.parametrize("protocol", ["general", "challenge", "spacenet"])
def test_score_layers_in_different_crs_needs_no_image(run_score, protocol):
    files = [RoadNetwork(ROADS, UTM).save(name) for name in ("a.gpkg", "b.geojson")]
    assert run_score(*files, "--protocol", protocol)["apls"] > 0.99


def test_score_pixel_graph_against_georeferenced_layer_requires_image(run_failing_score):
    layer = RoadNetwork(ROADS, UTM).save("a.gpkg")
    assert "--image" in run_failing_score(layer, "truth.p")
    write_pickle(ROADS.transform_nodes(lambda points: points * 2), "large.p")
    assert "exceed the 400 x 400" in run_failing_score(layer, "large.p", "--image", write_image())


def test_score_with_drawn_at_rescales_pixel_coordinates(run_score):
    write_pickle(ROADS.transform_nodes(lambda points: points * 2), "large.p")
    assert run_score("truth.p", "large.p", "--image", write_image(), "--drawn-at", "800")["apls"] == 1


def test_score_vectorizes_mask_proposal(run_score):
    mask = np.zeros((400, 400), np.uint8)
    cv2.polylines(mask, list(ROADS.segments.astype(np.int32)), False, 255, 3)
    cv2.imwrite("mask.png", mask)
    assert run_score("truth.p", "mask.png")["apls"] > 0.95


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (flip_spacenet(ROADS), "--flip-proposal"),
        (ROADS.transform_nodes(lambda points: points[:, ::-1]), "transposed"),
        (ROADS.transform_nodes(lambda points: points * (1, -1)), "vertically"),
        (ROADS.transform_nodes(lambda points: points * (-1, 1) + (512, 0)), "horizontally"),
        (ROADS.transform_nodes(lambda points: points * 2), "scaled by 0.5"),
        (ROADS.transform_nodes(lambda points: points + 9000), "do not overlap"),
    ],
)
def test_score_misaligned_proposal_reports_cause_without_correction(run_score, graph, cause):
    write_pickle(graph, "proposal.p")
    result = run_score("truth.p", "proposal.p")
    assert cause in result["stderr"]
    assert result["apls"] < 0.5


def test_score_poor_aligned_proposal_logs_nothing(run_score):
    write_pickle(generate_town(3, drop_fraction=0.7), "proposal.p")
    assert run_score("truth.p", "proposal.p")["stderr"] == ""


def test_score_swapped_longitude_and_latitude_reports_cause(run_failing_score):
    lonlat = RoadNetwork(ROADS, UTM).in_frame(Frame(0, 0, crs=CRS(4326)))
    swapped = RoadNetwork(lonlat.graph.transform_nodes(lambda points: points[:, ::-1]), lonlat.frame)
    assert "swapped" in run_failing_score(lonlat.save("a.geojson"), swapped.save("b.geojson"))


def test_score_undefined_apls_is_null_with_reason(run_score):
    write_pickle(Graph(), "empty.p")
    result = run_score("truth.p", "empty.p", "--protocol", "spacenet")
    assert (result["apls"], result["topo_f1"]) == (None, 0)
    assert "the proposal has no roads" in result["stderr"]


@pytest.fixture
def city_dataset(tmp_path):
    """Return a dataset with all splits and both graph variants, and an output directory of SAM-Road++."""
    graphs = {f"region_{i}_graph_gt.pickle": generate_town(i) for i in (0, 8, 9, 18, 19)}
    graphs |= {name.replace("graph_gt.pickle", "refine_gt_graph.p"): generate_town(99) for name in graphs}
    data = write_tile_directory(tmp_path / "data/20cities", graphs)
    run_directory = write_tile_directory(tmp_path / "run/graph", {f"{i}.p": generate_town(i) for i in (8, 9)}).parent
    (run_directory / "mask").mkdir()
    for unrelated_name in ("region_8_sat.png", "region_8_gt.png", "region_8_refine_gt_graph_samplepoints.json"):
        (data / unrelated_name).touch()
    for unrelated_name in ("mask/8_road.png", "config.yaml", "graph/._8.p"):
        (run_directory / unrelated_name).touch()
    return data.parent, run_directory


def test_score_directories_pairs_split_and_counts_missing_tiles_as_zero(run_score, visadj, city_dataset):
    result = run_score(*city_dataset)
    assert [row["name"] for row in result["tiles"]] == ["region_8", "region_9", "region_19"]
    assert (result["apls"], result["with_zeros"]["apls"]) == pytest.approx((2 / 3, 2 / 3))
    assert result["missing"] == ["region_19"]
    assert (
        "test split" in result["stderr"] and "1 of 3 tiles have no proposal and score 0: region_19" in result["stderr"]
    )
    assert "no proposal: counted as 0" in visadj("score", *city_dataset).stdout
    assert "mean with zeros" in visadj("score", *city_dataset, "--protocol", "spacenet").stdout


def test_score_proposals_from_several_splits_requires_split(run_score, run_failing_score, city_dataset):
    write_pickle(generate_town(0), city_dataset[1] / "graph/0.p")
    assert "--split" in run_failing_score(*city_dataset)
    assert run_score(*city_dataset, "--split", "all")["tile_count"] == 5
    assert run_score(*city_dataset, "--split", "train")["tile_count"] == 1


def test_score_single_file_is_paired_with_its_tile_in_directory(run_score, city_dataset):
    assert run_score(city_dataset[0], city_dataset[1] / "graph/9.p")["apls"] == 1
    assert run_score(city_dataset[0] / "20cities/region_9_graph_gt.pickle", city_dataset[1])["apls"] == 1


def test_score_empty_or_unrelated_directory_reports_cause(run_score, run_failing_score, city_dataset, tmp_path):
    empty = write_tile_directory(tmp_path / "empty", {})
    result = run_score(city_dataset[0], empty)
    assert (result["apls"], result["with_zeros"]["apls"], len(result["missing"])) == (0, 0, 3)
    assert "every proposal is missing" in result["stderr"]
    assert "contains no road files" in run_failing_score(empty, city_dataset[1])
    assert "no tile name" in run_failing_score(
        city_dataset[0], write_tile_directory(tmp_path / "other", {"x.p": ROADS})
    )
    assert "both tile" in run_failing_score(
        city_dataset[0], write_tile_directory(tmp_path / "twice", {"8.p": ROADS, "region_8.pkl": ROADS})
    )


def test_score_wkt_table_pairs_rows_with_tiles(run_score, tmp_path):
    rows = ["ImageId,WKT_Pix", "AOI_2_Vegas_img2,LINESTRING EMPTY"]
    rows += [f'AOI_2_Vegas_img1,"LINESTRING ({a} {b}, {c} {d})"' for (a, b), (c, d) in ROADS.segments]
    (tmp_path / "all.csv").write_text("\n".join(rows))
    images = write_tile_directory(tmp_path / "images", {})
    for tile in (1, 2):
        RoadNetwork(ROADS, UTM).save(f"labels/spacenetroads_AOI_2_Vegas_img{tile}.geojson")
        write_image(images / f"SN3_roads_train_AOI_2_Vegas_PS-RGB_img{tile}.tif")
    result = run_score("labels", "all.csv", "--image", images, "--protocol", "challenge")
    assert (result["apls"], result["with_zeros"]["apls"]) == pytest.approx((1, 0.5), abs=0.01)
    assert run_score("truth.p", "all.csv", "--image-id", "AOI_2_Vegas_1")["apls"] == 1


def test_score_files_does_not_import_torch():
    code = "import sys, visadj_plugin as v; v.score_files('truth.p', 'truth.p'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
