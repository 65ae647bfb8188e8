"""CPU time and peak memory of reading imagery for a 1 m model, on one 8-bit image repeated to several sizes.

Usage: python -m eval.reading_speed IMAGE
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import rasterio
import rasterio.shutil
from affine import Affine

from eval.output_speed import write_repeated_raster
from visadj_plugin.extraction.blocks import Job
from visadj_plugin.extraction.imagery import open_for_model
from visadj_plugin.model.io.source import find_model

UNCOMPRESSED = {"compress": "none"}
DEGREES = {"crs": "EPSG:4326", "transform": Affine(126e-7, 0, -71, 0, -94e-7, 42)}
# File name: (side in pixels, creation options).
CASES = {
    "1 m, 4 km2.tif": (2048, UNCOMPRESSED),
    "degrees, 4 km2.tif": (1950, UNCOMPRESSED | DEGREES),
    "0.3 m, 4 km2.tif": (6826, UNCOMPRESSED | {"transform": Affine(0.3, 0, 300_000, 0, -0.3, 4_700_000)}),
    "tiled, 90 km2.tif": (9487, {}),
    "striped, 90 km2.tif": (9487, {"tiled": False}),
    "JPEG, 90 km2.jpg": (9487, UNCOMPRESSED),
}


def write_case(image: Path, path: Path, side: int, options: dict) -> None:
    with rasterio.Env(GDAL_CACHEMAX=64 << 20):
        tiff_path = write_repeated_raster(image, path.with_suffix(".tif"), side, **options)
        if tiff_path != path:
            rasterio.shutil.copy(tiff_path, path, driver="JPEG")


def measure_reading(path: Path) -> str:
    """Read every window of the starter model, as an extraction does."""
    model, start = find_model(), time.process_time()
    job = Job(open_for_model(path, model.settings), model, "cpu", 1)
    for block in job.plan_blocks():
        job.read_block(block)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{time.process_time() - start:.2f} CPU s, peak {peak_megabytes:.0f} MB"


def main() -> None:
    # Each step runs in a new process, so that it has its own peak memory.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        for name, (side, options) in CASES.items():
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, name)
                executor.submit(write_case, Path(sys.argv[1]), path, side, options).result()
                print(f"{name}: {executor.submit(measure_reading, path).result()}", flush=True)


if __name__ == "__main__":
    main()
