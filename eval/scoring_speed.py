"""CPU time of `visadj score`, `diff` and `view`, including start-up, with a warm compilation cache.

python eval/scoring_speed.py tiles TRUTH.p PROPOSAL.p   27 copies of a tile, against the reference scorers
python eval/scoring_speed.py large 5000                 two generated networks of that length in kilometres

For `tiles`, SAM_ROAD_SCORERS is the cityscale_metrics directory of htcr/sam_road, and SAM_ROAD_APLS the
program built from its apls/main.go. Its TOPO script needs hopcroftkarp, rtree and svgwrite.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
from pyproj import CRS

from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import read_pickle, write_pickle
from visadj_plugin.graph.simplify import densify_graph

TILE_COUNT = 27
SCORE_COMMAND = [Path(sys.executable).with_name("visadj"), "score", "--json"]
EXISTING_PATH = click.Path(exists=True, path_type=Path, resolve_path=True)


def measure_command(command: list, directory: Path, *, check: bool = True) -> tuple[float, float, str]:
    """Return the CPU seconds, peak megabytes and output of `command`."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=None if check else output)
        _, status, usage = os.wait4(process.pid, 0)
        if check and status:
            raise click.ClickException(f"{command[0]} failed.")
        output.seek(0)
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read()


def run_reference_scorers(truth: Path, proposal: Path, scorers: Path, apls: Path, directory: Path) -> dict:
    inputs = [directory / "cityscale/20cities/region_8_graph_gt.pickle", directory / "run/graph/8.p"]
    seconds = 0.0
    for source, target, converted in zip((truth, proposal), inputs, ("a.json", "b.json"), strict=True):
        target.parent.mkdir(parents=True)
        write_pickle(read_pickle(source), target)  # The reference scripts cannot read NumPy values from Python 2.
        seconds += measure_command([sys.executable, scorers / "apls/convert.py", target, converted], directory)[0]
    seconds += measure_command([apls, "a.json", "b.json", "apls.txt"], directory)[0]
    # The script iterates over the whole test split, and fails at the first absent tile.
    command = [sys.executable, scorers / "topo/main.py", "-savedir", "run"]
    topo_seconds, _, output = measure_command(command, directory / "run", check=False)
    if not (directory / "run/results/topo/8.topo.p").exists():
        raise click.ClickException(f"The reference TOPO failed:\n{output[-2000:]}")
    return {
        "apls": (directory / "apls.txt").read_text().split()[-1],
        "topo": (directory / "run/results/topo/8.txt").read_text().splitlines()[-1],
        "apls_cpu_s": round(seconds, 1),
        "topo_cpu_s": round(topo_seconds, 1),
    }


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("tiles")
@click.argument("truth", type=EXISTING_PATH)
@click.argument("proposal", type=EXISTING_PATH)
@click.option("--scorers", type=EXISTING_PATH, envvar="SAM_ROAD_SCORERS", required=True, show_envvar=True)
@click.option("--apls", type=EXISTING_PATH, envvar="SAM_ROAD_APLS", required=True, show_envvar=True)
def measure_tiles(truth: Path, proposal: Path, scorers: Path, apls: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        reference_result = run_reference_scorers(truth, proposal, scorers, apls, directory)
        print(json.dumps({"reference_one_tile": reference_result}), flush=True)
        for name, source in (("truth", truth), ("proposal", proposal)):
            (directory / name).mkdir()
            for tile in range(TILE_COUNT):
                shutil.copyfile(source, directory / name / f"{tile}.p")
        measure_command([*SCORE_COMMAND, "--protocol", "cityscale", truth, proposal], directory)
        seconds, megabytes, output = measure_command(
            [*SCORE_COMMAND, "--protocol", "cityscale", "truth", "proposal"], directory
        )
    speedup = TILE_COUNT * (reference_result["apls_cpu_s"] + reference_result["topo_cpu_s"]) / seconds
    print_result(seconds, megabytes, output, speedup=round(speedup))


def generate_streets(kilometres: float, drop_fraction: float) -> RoadNetwork:
    """Return a jittered grid of 100 m blocks with a vertex every 20 m, without `drop_fraction` of its streets."""
    side, rng = round((kilometres * 5) ** 0.5) + 1, np.random.default_rng(0)
    node_indices = np.arange(side * side).reshape(side, side)
    nodes = np.column_stack(np.divmod(node_indices.ravel(), side)) * 100 + rng.uniform(-20, 20, (side * side, 2))
    edges = np.concatenate(
        [np.column_stack([indices[:-1].ravel(), indices[1:].ravel()]) for indices in (node_indices, node_indices.T)]
    )
    graph = densify_graph(Graph(nodes, edges[rng.random(len(edges)) >= drop_fraction]), 20)
    noise = np.random.default_rng(int(drop_fraction > 0)).normal(0, 1, graph.nodes.shape)
    origin = np.array([400_000, 5_000_000])
    return RoadNetwork(graph.transform_nodes(lambda points: points + noise + origin), Frame(0, 0, crs=CRS(32632)))


@main.command("large")
@click.argument("kilometres", type=float)
@click.option("--command", "names", multiple=True, default=("score", "diff", "view"), show_default=True)
def measure_large(kilometres: float, names: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for name, size in (("warm", 10), ("large", kilometres)):
            truth = generate_streets(size, 0).save(directory / f"{name}.gpkg")
            proposal = generate_streets(size, 0.1).save(directory / f"{name}.geojson")
            arguments = {
                "score": [truth, proposal, "--json"],
                "diff": [proposal, truth, "-o", f"{name}-diff.gpkg", "--json"],
                "view": [truth, "-o", f"{name}.html"],
            }
            for command in names:
                seconds, megabytes, _ = measure_command([SCORE_COMMAND[0], command, *arguments[command]], directory)
                print(
                    json.dumps(
                        {"command": command, "km": size, "cpu_s": round(seconds, 1), "peak_mb": round(megabytes)}
                    )
                )


def print_result(seconds: float, megabytes: float, output: str, **extra_fields: float) -> None:
    result = json.loads(output)
    scores = {name: result[name] for name in ("apls", "topo_precision", "topo_recall", "standard_error")}
    print(json.dumps({"cpu_s": round(seconds, 1), "peak_mb": round(megabytes), **scores, **extra_fields}))


if __name__ == "__main__":
    main()
