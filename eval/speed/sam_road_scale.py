"""Measure the start-up time and the peak memory of patched training on a dataset of Global-Scale's size.

python -m eval.speed.sam_road_scale PATCHED_CHECKOUT GRAPH_PICKLE WORK [TRAIN.PY ARGUMENTS]

Each of the 3,338 tiles is a hard link to one random image and one graph, which the loader treats as distinct files.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

_TILE_COUNT, _TILE_SIZE = 3338, 2048


def write_dataset(graph_path: Path, directory: Path) -> Path:
    directory.mkdir(parents=True)
    image = np.random.default_rng(0).integers(0, 256, (_TILE_SIZE, _TILE_SIZE, 3), np.uint8)
    cv2.imwrite(str(directory / "region_0_sat.png"), image)
    shutil.copyfile(graph_path, directory / "region_0_refine_gt_graph.p")
    for index in range(1, _TILE_COUNT):
        for suffix in ("sat.png", "refine_gt_graph.p"):
            (directory / f"region_{index}_{suffix}").hardlink_to(directory / f"region_0_{suffix}")
    return directory


def main(checkout: Path, graph_path: Path, work: Path, arguments: list[str]) -> None:
    data, run_directory = write_dataset(graph_path, work / "data"), work / "run"
    command = [sys.executable, "train.py", "--config", "globalscale", "--data", data, "--output_dir", run_directory]
    environment = os.environ | {"VISADJ_CACHE": str(work / "cache")}
    start_time, first_step_seconds, peak_bytes = time.monotonic(), None, np.zeros(2)
    process = psutil.Popen([*command, *arguments], cwd=checkout, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            members = [process, *process.children(recursive=True)]
            usages = [member.memory_full_info() for member in members]
            # PSS counts a shared page once in total, and RSS once per process.
            peak_bytes = np.maximum(peak_bytes, np.sum([(usage.pss, usage.rss) for usage in usages], axis=0))
        if first_step_seconds is None and (run_directory / "metrics.csv").exists():
            first_step_seconds = round(time.monotonic() - start_time)
        time.sleep(0.5)
    print(f"Exit status {process.returncode}. First step: {first_step_seconds} s.")
    print("Peak over all processes: PSS {:.2f} GB, RSS {:.2f} GB.".format(*peak_bytes / 1e9))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:4]), arguments=sys.argv[4:])
