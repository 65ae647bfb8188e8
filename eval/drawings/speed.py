"""Time one 512 px drawing, from its file to its graph, against one pass of SAM ViT-B at 512 px.

python -m eval.drawings.speed house-of-graphs.zip
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import cv2
import numpy as np
import torch

from eval.drawings.common import RESULTS_DIRECTORY, record_result
from visadj_plugin.drawings.adjacency import read_adjacency
from visadj_plugin.model.encoders.vit import VitEncoder
from visadj_plugin.training.drawings.matrices import read_matrices, split_matrices
from visadj_plugin.training.drawings.paper_style import IMAGE_SIZE, draw_benchmark_sample


def _measure_cpu_time(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


@click.command()
@click.argument("graphs", type=Path)
@click.option("--results", type=Path, default=RESULTS_DIRECTORY)
def main(graphs: Path, results: Path) -> None:
    torch.set_num_threads(1)
    drawing_times = []
    with tempfile.TemporaryDirectory() as directory:
        for index, matrix in enumerate(split_matrices(read_matrices(graphs))["val"][:61]):
            cv2.imwrite(path := f"{directory}/drawing.png", draw_benchmark_sample(matrix, index).image[..., ::-1])
            drawing_times.append(_measure_cpu_time(partial(read_adjacency, path, device="cpu")))
    # segment-anything's own module. Its time does not depend on its weights.
    vit = VitEncoder("sam-vit-b", IMAGE_SIZE).backbone.eval()
    with torch.inference_mode():
        vit_time = min(_measure_cpu_time(partial(vit, torch.randn(1, 3, IMAGE_SIZE, IMAGE_SIZE))) for _ in range(3))
    median, slowest = float(np.median(drawing_times[1:])), max(drawing_times[1:])  # the first loads the model
    record_result(
        results, "speed", "seconds", None, median=median, slowest=slowest, vit_b=vit_time, ratio=vit_time / median
    )


if __name__ == "__main__":
    main()
