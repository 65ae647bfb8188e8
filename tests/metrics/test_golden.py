"""Parity with the reference scorers on generated networks (see reference/) and on real ones."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine

CASE_COUNT = 34
REFERENCE_DIRECTORY = Path(__file__).with_name("reference")


def convert_to_pickle(source, target):
    graph = json.loads(source.read_text())
    nodes = [tuple(node) for node in graph["nodes"]]
    neighbors = {node: [] for node in nodes}
    for i, j in graph["edges"]:
        neighbors[nodes[i]].append(nodes[j])
        neighbors[nodes[j]].append(nodes[i])
    target.write_bytes(pickle.dumps(neighbors))
    return target


def write_blank_image(path, case):
    width, height = case["image_size"]
    transform = Affine.from_gdal(*case["geotransform"])
    with rasterio.open(path, "w", "GTiff", width, height, 1, "EPSG:4326", transform, "uint8", sparse_ok=True):
        return path


def check_sat2graph(visadj, case_directory, case, temporary_directory):
    files = [case_directory / "gt.p", case_directory / "prop.p"]
    if not files[0].exists():
        files = [
            convert_to_pickle(case_directory / f"{name}.json", temporary_directory / f"{name}.p")
            for name in ("truth", "proposal")
        ]
    result = json.loads(visadj("score", *files, "--protocol", case["protocol"], "--json").stdout)
    apls, topo = case["apls"], case["topo"]
    if apls["mean"] is None:
        assert result["apls"] is None
    else:
        assert apls["min"] - 0.003 <= result["apls"] <= apls["max"] + 0.003
    for name in ("precision", "recall", "f1"):
        assert result[f"topo_{name}"] == pytest.approx(topo[name], abs=5e-5)
    for name in topo.keys() & {"seeds", "seeds_scored", "seeds_kept"}:
        assert result["tiles"][0]["details"][name] == topo[name]


def check_cosmiq(visadj, case_directory, case, temporary_directory):
    arguments = [
        case_directory / "truth.geojson",
        next(case_directory.glob("proposal.*")),
        "--protocol",
        "challenge",
        "--json",
    ]
    if "geotransform" in case:
        arguments += ["--image", write_blank_image(temporary_directory / "chip.tif", case)]
    result = json.loads(visadj("score", *arguments).stdout)
    details = result["tiles"][0]["details"]
    assert result["apls"] == pytest.approx(case["apls"]["mean"], abs=1e-4)
    for direction in ("truth_onto_proposal", "proposal_onto_truth"):
        assert details[direction] == pytest.approx(case["apls"][direction], abs=1e-4)
    assert {name: details[f"{name}_points"] for name in ("truth", "proposal")} == case["control_points"]


@pytest.mark.parametrize("name", sorted(path.name for path in REFERENCE_DIRECTORY.glob("cases/*")))
def test_score_of_generated_case_matches_recorded_reference_output(visadj, tmp_path, name):
    case = json.loads((REFERENCE_DIRECTORY / "expected.json").read_text())["cases"][name]
    check_case = check_cosmiq if case["protocol"] == "cosmiq" else check_sat2graph
    check_case(visadj, REFERENCE_DIRECTORY / "cases" / name, case, tmp_path)


@pytest.mark.parametrize("case_index", range(CASE_COUNT))
def test_score_matches_reference_scorer(shared, visadj, tmp_path, case_index):
    cases = json.loads((shared / "metrics/expected.json").read_text())["cases"]
    assert len(cases) == CASE_COUNT
    name, case = list(cases.items())[case_index]
    check = check_cosmiq if case["protocol"] == "cosmiq" else check_sat2graph
    check(visadj, shared / "metrics/cases" / name, case, tmp_path)


def test_score_with_flip_proposal_reproduces_published_values(shared, visadj):
    directories = shared / "data/spacenet-benchmark-layout", shared / "data/peer-results/gld-road"
    unflipped, flipped = (
        visadj("score", *directories, "--protocol", "spacenet", "--json", *flags) for flags in ([], ["--flip-proposal"])
    )
    names = "AOI_2_Vegas_1521", "AOI_2_Vegas_699", "AOI_3_Paris_406"

    def get_column(run, metric):
        rows = {row["name"]: row for row in json.loads(run.stdout)["tiles"]}
        return np.array([rows[name][metric] for name in names])

    assert get_column(flipped, "apls") == pytest.approx([0.932, 0.721, 0.785], abs=1e-3)
    assert get_column(flipped, "topo_f1") == pytest.approx([0.896, 0.761, 0.884], abs=1e-3)
    assert get_column(unflipped, "apls") == pytest.approx([0.25, 0.01, 0.01], abs=5e-3)
    assert unflipped.stderr.count("(--flip-proposal)") == 3
    assert "--flip-proposal" not in flipped.stderr


def test_score_wkt_table_on_smaller_image_requires_drawn_at(shared, visadj):
    chip_directory = shared / "data/spacenet/test"
    arguments = [
        "score",
        chip_directory / "labels/AOI_2_Vegas_1521.geojson",
        shared / "data/rasters/vegas_labels_wkt_pix.csv",
    ]
    arguments += ["--image", chip_directory / "images/AOI_2_Vegas_1521.tif", "--json"]
    failed_run = visadj(*arguments)
    assert failed_run.exit_code == 2
    assert "--drawn-at" in failed_run.stderr
    assert json.loads(visadj(*arguments, "--drawn-at", "1300").stdout)["apls"] > 0.98
