"""CPU time and peak memory of vectorize and view, on one 1 m tile repeated to a large scene.

Usage: python eval/output_speed.py IMAGE MASK DIRECTORY [--km2 400]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from visadj_plugin.geo.raster.dataset import open_raster


def write_repeated_raster(source: Path, target: Path, side: int, **profile: object) -> Path:
    with open_raster(source) as dataset:
        tile = dataset.read()
    georeferencing = {"crs": "EPSG:32619", "transform": Affine(1, 0, 300_000, 0, -1, 4_700_000)}
    layout = {"count": len(tile), "dtype": tile.dtype, "tiled": True, "compress": "zstd", "zstd_level": 1}
    with rasterio.open(target, "w", "GTiff", side, side, **(georeferencing | layout | profile)) as file:
        for top in range(0, side, 256):
            rows = tile.take(np.arange(top, min(top + 256, side)), axis=1, mode="wrap")
            file.write(rows.take(np.arange(side), axis=2, mode="wrap"), window=Window(0, top, side, rows.shape[1]))
    return target


def measure_command(*arguments: str | Path, output: Path) -> None:
    command = [Path(sys.executable).with_name("visadj"), *arguments, "-o", output, "--overwrite"]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        raise SystemExit(f"visadj {arguments[0]} failed")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, output.stat().st_size / 1e6
    print(f"  {arguments[0]}: {seconds:.0f} CPU s, {usage.ru_maxrss / 1e6:.2f} GB, {megabytes:.1f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("image", "mask", "directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--km2", type=float, default=400)
    options = parser.parse_args()
    directory, side = options.directory, round(1000 * options.km2**0.5)
    directory.mkdir(parents=True, exist_ok=True)
    with rasterio.Env(GDAL_CACHEMAX=64 << 20):  # A child's peak memory starts from this process's.
        image = write_repeated_raster(options.image, directory / "image.tif", side)
        mask = write_repeated_raster(options.mask, directory / "mask.tif", side)
    roads = directory / "roads.gpkg"
    measure_command("vectorize", mask, output=roads)
    measure_command("view", image, roads, output=directory / "map.html")


if __name__ == "__main__":
    main()
