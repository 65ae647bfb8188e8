"""Generate test cases, and record the reference scorers' outputs for them in this directory.

    python -m tests.metrics.reference.record_scores SAM_ROAD APLS COSMIQ PYTHON

SAM_ROAD is a checkout of htcr/sam_road, APLS the program built from its spacenet_metrics/apls/main.go, and COSMIQ a
checkout of CosmiQ/apls. PYTHON is an interpreter with their dependencies, including NetworkX 2.3, Shapely 1.8,
GeoPandas 0.6, pandas 1.5 and NumPy 1.23.
"""

import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS

from tests.metrics.test_golden import convert_to_pickle
from tests.metrics.towns import generate_town
from visadj_plugin import RoadNetwork
from visadj_plugin.geo.frame import Frame
from visadj_plugin.graph.core import build_graph_from_lines, concatenate_graphs
from visadj_plugin.graph.simplify import densify_graph

DIRECTORY = Path(__file__).parent
APLS_RUN_COUNT = 10
# (protocol, seed, origin in pixels). An origin above 1111 selects the large TOPO radius of cityscale.
CASES = [("spacenet", 0, 0), ("spacenet", 1, 0), ("spacenet", 2, 0), ("cityscale", 3, 80), ("cityscale", 4, 1200)]
CASES += [("cosmiq", 5, 0), ("cosmiq", 6, 0), ("cosmiq", 7, 0)]


def generate_pair(seed, origin):
    """Return a truth, and a proposal with missing roads, noise, an overpass and a false ring, in whole pixels."""
    false_roads = build_graph_from_lines([[(40, 83), (290, 197)], [(352, 20), (391, 22), (388, 61), (352, 20)]])
    truth = densify_graph(generate_town(seed, drop_fraction=0.1), 45)
    proposal = densify_graph(concatenate_graphs([generate_town(seed, drop_fraction=0.25), false_roads]), 30)
    noise = np.random.default_rng(seed).normal(0, 1.2, proposal.nodes.shape)
    proposal = proposal.transform_nodes(lambda points: points + noise)
    return [graph.transform_nodes(lambda points: (points + origin).round()) for graph in (truth, proposal)]


def run_program(*command, directory=None, check=True):
    return subprocess.run(command, cwd=directory, check=check, capture_output=True, text=True).stdout


def record_sat2graph(case_directory, protocol, checkout, apls_program, python):
    scripts = Path(checkout, f"{protocol}_metrics")
    truth_names = {"spacenet": "RGB_1.0_meter/8__gt_graph.p", "cityscale": "20cities/region_8_graph_gt.pickle"}
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        directory = root / "run"
        paths = {"truth": root / protocol / truth_names[protocol], "proposal": directory / "graph/8.p"}
        for path in paths.values():
            path.parent.mkdir(parents=True)
        (root / protocol / "data_split.json").write_text('{"test": [8]}')
        for name, path in paths.items():
            convert_to_pickle(case_directory / f"{name}.json", path)
            run_program(python, scripts / "apls/convert.py", path, name, directory=directory)
        flags = ["spacenet"] * (protocol == "spacenet")
        outputs = [run_program(apls_program, *paths, "out", *flags, directory=directory) for _ in range(APLS_RUN_COUNT)]
        values = [float(output.split()[-1]) for output in outputs]
        # The cityscale script fails at the first tile of the test split that is absent, after scoring this one.
        run_program(python, scripts / "topo/main.py", "-savedir", "run", directory=directory, check=False)
        last_line = (directory / "results/topo/8.txt").read_text().splitlines()[-1]
    precision, recall = map(float, re.findall(r"=([\d.]+)", last_line))
    return {
        "apls": {"mean": math.fsum(values) / len(values), "min": min(values), "max": max(values)},
        "topo": {"precision": precision, "recall": recall, "f1": 2 * precision * recall / (precision + recall)},
    }


def main(sam_road, apls_program, cosmiq, python):
    frame, cases = Frame(400, 400, Affine(1, 0, 660_000, 0, -1, 4_000_000), CRS(32611)), {}
    for protocol, seed, origin in CASES:
        directory = DIRECTORY / "cases" / f"{protocol}_{seed}"
        directory.mkdir(parents=True, exist_ok=True)
        for name, graph in zip(("truth", "proposal"), generate_pair(seed, origin), strict=True):
            if protocol == "cosmiq":
                lines = RoadNetwork(graph, frame).to_geodataframe()[["geometry"]].to_crs(4326)
                (directory / f"{name}.geojson").write_text(lines.to_json(drop_id=True))
            else:
                content = {"nodes": graph.nodes.astype(int).tolist(), "edges": graph.edges.tolist()}
                (directory / f"{name}.json").write_text(json.dumps(content))
        if protocol == "cosmiq":
            scores = json.loads(run_program(python, DIRECTORY / "run_cosmiq.py", cosmiq, directory).splitlines()[-1])
        else:
            scores = record_sat2graph(directory, protocol, sam_road, apls_program, python)
        cases[directory.name] = {"protocol": protocol, **scores}
    (DIRECTORY / "expected.json").write_text(json.dumps({"cases": cases}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
