"""`visadj benchmark`. An oracle replaces the model on generated layouts, which isolates frames and pairing."""

import json
import re
from importlib import import_module

import numpy as np
import pytest
from pyproj import CRS

from tests.geo.datasets.layouts import render_image, render_mask, save_png, write_regions, write_spacenet
from tests.geo.raster.variants import TRANSFORM, write_raster
from tests.metrics.towns import generate_town
from visadj_plugin import RoadNetwork
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.raster.dataset import read_frame
from visadj_plugin.graph.core import concatenate_graphs

module = import_module("visadj_plugin.extraction.benchmark")


@pytest.fixture
def extracted_names(monkeypatch):
    """Replace extraction with an oracle that returns each image's town. Return the list of extracted images."""
    names = []

    def extract_truth(image, **options):
        names.append(image.stem)
        seed, frame = int(re.findall(r"\d+", image.stem)[-1]), read_frame(image)
        return RoadNetwork(generate_town(seed, block_size=frame.width / 5.7 if "region" in image.stem else 70), frame)

    monkeypatch.setattr(module, "extract_roads", extract_truth)
    return names


@pytest.fixture
def run_benchmark(visadj, tmp_path):
    def run_benchmark(data, *arguments):
        result = visadj("benchmark", data, "--json", "--predictions", tmp_path / "out", *arguments)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout, parse_constant=pytest.fail)

    return run_benchmark


def write_mask_dataset(directory):
    for split, seed in (("train", 1), ("test", 2), ("test", 3)):
        save_png(directory / split / f"images/t{seed}.png", generate_town(seed))
        write_raster(
            directory / split / f"masks/t{seed}.png",
            render_mask(generate_town(seed), width=1)[None],
            None,
            None,
            driver="PNG",
        )
    return directory


def write_layer_dataset(directory):
    frame = Frame(400, 400, TRANSFORM, CRS(32619))
    for seed in (1, 2):
        write_raster(
            directory / f"t{seed}.tif",
            render_image(generate_town(seed)),
            TRANSFORM @ TRANSFORM.translation(400 * seed, 0),
        )
    city = [
        generate_town(seed).transform_nodes(lambda points, seed=seed: points + np.array([400 * seed, 0]))
        for seed in (1, 2, 3)
    ]
    RoadNetwork(concatenate_graphs(city), frame).save(directory / "city.geojson")
    return directory


@pytest.mark.parametrize(
    ("layout", "protocol", "names"),
    [
        (lambda d: write_regions(d / "20cities", [0, 8, 9, 18], 1200).parent, "cityscale", ["region_8", "region_9"]),
        (lambda d: write_regions(d, [9, 2713, 2714, 3337], 1200), "cityscale", ["region_2714", "region_3337"]),
        (write_spacenet, "spacenet", ["AOI_3_Paris_3", "AOI_3_Paris_4"]),
        (write_mask_dataset, "general", ["t2", "t3"]),
        (write_layer_dataset, "general", ["t1", "t2"]),
    ],
    ids=["US-Cities", "Global-Scale", "SpaceNet", "masks", "one layer"],
)
def test_benchmark_with_oracle_predictions_scores_one(
    run_benchmark, visadj, extracted_names, tmp_path, layout, protocol, names
):
    data = layout(tmp_path / "data")
    result = run_benchmark(data, "--split", "all" if layout is write_layer_dataset else "test")
    assert (result["protocol"], [row["name"] for row in result["tiles"]]) == (protocol, names)
    assert result["apls"] > 0.98 and result["topo_f1"] > 0.98
    if protocol != "general":
        flip = ["--flip-proposal"] * (protocol == "spacenet")
        rescored = json.loads(visadj("score", data, tmp_path / "out", "--protocol", protocol, "--json", *flip).stdout)
        assert (rescored["apls"], rescored["topo_f1"]) == (result["apls"], result["topo_f1"])


def test_benchmark_extracts_again_only_changed_tiles(run_benchmark, extracted_names, tmp_path):
    data = write_spacenet(tmp_path / "data")
    first = run_benchmark(data)
    assert run_benchmark(data) == first and len(extracted_names) == 2
    save_png(data / "RGB_1.0_meter/AOI_3_Paris_4__rgb.png", generate_town(5))
    run_benchmark(data)
    assert extracted_names[2:] == ["AOI_3_Paris_4__rgb"]
    run_benchmark(data, "--bands", "3,2,1")
    assert len(extracted_names) == 5


def test_benchmark_reports_all_invalid_tiles_before_extraction(visadj, extracted_names, tmp_path):
    data = write_regions(tmp_path / "data", [8, 9, 19, 28])
    (data / "region_9_graph_gt.pickle").unlink()
    (data / "region_19_sat.png").unlink()
    (data / "region_28_graph_gt.pickle").write_bytes(b"(dp0")
    result = visadj("benchmark", data)
    assert (result.exit_code, extracted_names) == (2, [])
    for problem in ("9_graph_gt.pickle: no such file", "19_sat.png: no such file", "28_graph_gt.pickle: is truncated"):
        assert problem in result.stderr


def test_benchmark_with_invalid_argument_exits_2_and_changes_no_file(visadj, extracted_names, tmp_path):
    data = write_mask_dataset(tmp_path / "data")
    (tmp_path / "t3.p").write_bytes(b"user data")
    for arguments, message in {
        (data, "--split", "val"): "no tile in the split val",
        (data, "--split", "dev"): "--split dev",
        (data, "--predictions", tmp_path): "t3.p: was not written by a benchmark",
        (write_layer_dataset(tmp_path / "unsplit"), "--split", "test"): "has no splits",
        (tmp_path / "none",): "none: no such file",
    }.items():
        result = visadj("benchmark", *arguments)
        assert result.exit_code == 2 and message in result.stderr
    assert not extracted_names and (tmp_path / "t3.p").read_bytes() == b"user data"


def test_benchmark_of_starter_model_on_spacenet_samples_uses_flipped_frame(run_benchmark, shared):
    result = run_benchmark(shared / "data/spacenet-benchmark-layout", "--split", "val")
    assert (result["protocol"], result["tile_count"]) == ("spacenet", 3) and result["seconds"] > 0
    # In a wrong frame these would be near 0.1.
    assert result["with_zeros"]["topo_f1"] > 0.4
