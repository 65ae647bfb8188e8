"""The CPU time of extraction beside an earlier release and beside SAM-Road++, on one thread and in one run.

Usage: SAM_ROAD_CHECKOUT=... python -m eval.extraction_speed TILE CHIP DIRECTORY [--baseline PYTHON MODEL]

TILE is dense 1 m imagery, which is repeated to 2048 px in DIRECTORY. CHIP is a GeoTIFF of about 650 px. PYTHON is
the interpreter of another installation, which runs the model directory MODEL.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import rasterio

from eval.output_speed import write_repeated_raster

TILE_SIZE = 2048
ROUND_COUNT = 3
UPSTREAM_WINDOW_COUNT = 256  # SAM-Road++'s default for one tile
# Numba is imported first, because small jobs otherwise interpret the kernels until they have used its import time.
# The first call then loads the model and the compiled kernels. This runs on release 0.4.0 too.
TIMING_SCRIPT = """
import sys, time, numba, visadj_plugin
model, seconds = visadj_plugin.find_model(sys.argv[2]), []
for _ in range(3):
    start_time = time.process_time()
    visadj_plugin.extract_roads(sys.argv[1], model=model, device="cpu")
    seconds.append(time.process_time() - start_time)
print(min(seconds[1:]))
"""


def measure_extract_command(image: Path, directory: Path, *options: object, **environment: str) -> dict[str, float]:
    """Return the CPU seconds, wall seconds and peak memory of one `visadj extract`, including start-up."""
    command = [Path(sys.executable).with_name("visadj"), "extract", image, "-o", directory / "roads.geojson"]
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [*command, "--overwrite", *map(str, options)], stdout=subprocess.DEVNULL, env=os.environ | environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"visadj extract {image} failed with wait status {status}")
    wall_seconds = time.perf_counter() - start_time
    return {"cpu": usage.ru_utime + usage.ru_stime, "wall": wall_seconds, "peak_gb": usage.ru_maxrss / 1e6}


def write_scene(tile: Path, directory: Path, size: int) -> Path:
    """Repeat `tile` to a GeoTIFF of `size` pixels on a side."""
    directory.mkdir(parents=True, exist_ok=True)
    with rasterio.Env(GDAL_CACHEMAX=32 << 20):  # a child process inherits this process's peak memory
        return write_repeated_raster(tile, directory / f"{size}.tif", size, compress="deflate")


def time_tile(python: object, model: object, scene: Path) -> float:
    """Return the CPU seconds of `extract_roads` in the installation of `python`, with the model loaded."""
    return float(subprocess.check_output([str(python), "-P", "-c", TIMING_SCRIPT, scene, str(model)]))


def print_upstream_comparison(tile: Path, directory: Path, tile_seconds: float) -> None:
    """Print the times with upstream's checkpoint, and their extrapolation to upstream's default for a tile."""
    command = [sys.executable, "-m", "eval.upstream_inference", tile, directory]
    results = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    for (name, seconds), precision in product(results.items(), ("float32", "int8")):
        upstream, visadj = seconds["upstream"], seconds[precision]
        print(
            f"One checkpoint, {name} config, 2 x 2 windows: upstream {upstream['total']:.1f} s "
            f"({upstream['segmentation']:.1f} s segmentation), visadj in {precision} {visadj['total']:.1f} s "
            f"({visadj['segmentation']:.1f} s), {upstream['total'] / visadj['total']:.2f} times"
        )
    upstream = results["cityscale"]["upstream"]
    segmentation_seconds = upstream["segmentation"] / 4 * UPSTREAM_WINDOW_COUNT
    graph_seconds = (upstream["total"] - upstream["segmentation"]) * (TILE_SIZE / 928) ** 2
    total = segmentation_seconds + graph_seconds
    print(f"SAM-Road++'s default, extrapolated: {total:.0f} s per tile, {total / tile_seconds:.0f} times visadj's")


def main() -> None:
    """Print each measurement as soon as it is complete."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("tile", "chip", "directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--baseline", nargs=2, metavar=("PYTHON", "MODEL"))
    arguments = parser.parse_args()
    chip, directory, options = arguments.chip, arguments.directory, ("--model", arguments.model)
    os.environ["OMP_NUM_THREADS"] = "1"
    scene = write_scene(arguments.tile, directory, TILE_SIZE)

    with tempfile.TemporaryDirectory() as cache_directory:
        first_run = measure_extract_command(chip, directory, *options, NUMBA_CACHE_DIR=cache_directory)
    warm_run = min((measure_extract_command(chip, directory, *options) for _ in range(3)), key=lambda run: run["wall"])
    for label, run in (("empty compile cache", first_run), ("warm", warm_run)):
        print(f"Chip, {label}: {run['wall']:.2f} s wall, {run['cpu']:.2f} s CPU", flush=True)

    installations = [(sys.executable, arguments.model), *([arguments.baseline] if arguments.baseline else [])]
    # Alternated, because the speed of a shared CPU varies from one minute to the next.
    rounds = [[time_tile(python, model, scene) for python, model in installations] for _ in range(ROUND_COUNT)]
    tile_seconds = min(seconds[0] for seconds in rounds)
    print(f"{TILE_SIZE} px tile: {tile_seconds:.2f} s CPU", flush=True)
    if arguments.baseline:
        baseline_seconds = min(seconds[1] for seconds in rounds)
        print(f"Baseline: {baseline_seconds:.2f} s CPU; ratio {tile_seconds / baseline_seconds:.2f}", flush=True)
    if "SAM_ROAD_CHECKOUT" in os.environ:
        print_upstream_comparison(arguments.tile, directory, tile_seconds)


if __name__ == "__main__":
    main()
