"""Maps and head trained together, on drawings of half the size: the teacher forcing sweep, and the encoders.

python -m eval.drawings.joint house-of-graphs.zip --tables teacher,encoders
"""

import time
from itertools import islice
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
import torch
from torch import Tensor, nn

from eval.drawings.common import CONFIG_DIRECTORY, RESULTS_DIRECTORY, record_result
from eval.drawings.frozen import evaluate_head, fit_on_buffer, precompute_maps
from eval.drawings.heads import ABLATION_BASELINE
from visadj_plugin.model.network import RoadModel
from visadj_plugin.training.drawings.matrices import read_matrices, split_matrices
from visadj_plugin.training.drawings.paper_style import IMAGE_SIZE, draw_benchmark_sample
from visadj_plugin.training.drawings.replay import ReplayItem
from visadj_plugin.training.drawings.sample import Sample
from visadj_plugin.training.drawings.synthesis import DrawingGenerator
from visadj_plugin.training.recipe import read_recipe

RECIPE = {
    "model": {"window": IMAGE_SIZE // 2, "head": {"kind": "visadj", "reach": 400, **ABLATION_BASELINE}},
    "batch_size": 4,
    "learning_rate": 0.003,
    "warmup": 0.05,
    "losses": {"coverage": 0.1, "bend": 0, "focal_gamma": 0},
    "labels": {"radius": 4, "node_noise": 0.1},
}


class MemoizedEncoder(nn.Module):
    """A frozen encoder that caches its output for each image."""

    def __init__(self, encoder: nn.Module):
        super().__init__()
        self.encode, self.cache = encoder.eval().requires_grad_(False).__call__, dict[int, list[Tensor]]()

    def forward(self, images: Tensor) -> list[Tensor]:
        keys = [hash(image.numpy().tobytes()) for image in images.permute(0, 2, 3, 1)]
        for key, image in zip(keys, images, strict=True):
            if key not in self.cache:
                self.cache[key] = [level.bfloat16() for level in self.encode(image[None])]
        return [torch.cat(level) for level in zip(*(self.cache[key] for key in keys), strict=True)]


def downsample_sample(sample: Sample) -> Sample:
    image, strokes = (
        cv2.resize(np.asarray(array), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        for array in (sample.image, sample.strokes)
    )
    return Sample(image, sample.truth.transform_nodes(lambda points: points / 2), strokes, sample.radius / 2)


@click.command()
@click.argument("graphs", type=Path)
@click.option("--tables", default="teacher,encoders")
@click.option("--steps", default=200)
@click.option("--drawings", default=80, help="Training and validation sample count of the encoder comparison.")
@click.option("--results", type=Path, default=RESULTS_DIRECTORY)
def main(graphs: Path, tables: str, steps: int, drawings: int, results: Path) -> None:
    splits = split_matrices(read_matrices(graphs))
    base_recipe = read_recipe(RECIPE | {"steps": steps}, read_recipe(CONFIG_DIRECTORY / "drawings-maps.yaml"))
    stream = DrawingGenerator(splits["train"], 1, 0).iter_samples(np.random.default_rng(0))
    train = [ReplayItem(downsample_sample(sample)) for sample in islice(stream, max(drawings, 400))]
    val = [downsample_sample(draw_benchmark_sample(matrix, n)) for n, matrix in enumerate(splits["val"][:200])]

    def run_experiment(table: str, row: str, overrides: dict[str, Any], count: int | None = None) -> None:
        recipe, start_time = read_recipe(overrides, base_recipe), time.process_time()
        torch.manual_seed(recipe.seed)
        model = RoadModel(recipe.model, "default")
        parameter_count = sum(parameter.numel() for parameter in model.encoder.parameters())
        if model.encoder.pretrained:
            model.encoder = MemoizedEncoder(model.encoder)  # type: ignore[assignment]
        fit_on_buffer(model, recipe, train[:count])
        scores = evaluate_head(model, precompute_maps(model, recipe, val[:count]), recipe.labels.radius)
        record_result(
            results,
            table,
            row,
            scores,
            encoder_weights=parameter_count,
            steps=steps,
            seconds=time.process_time() - start_time,
        )

    for fraction in (0.0, 0.15, 0.5) if "teacher" in tables else ():
        run_experiment("teacher", f"teacher forcing {fraction}", {"labels": {"teacher_forcing": fraction}})
    for name in ("narrow", "resnet18-lite", "sam2-hiera-t", "sam-vit-b") if "encoders" in tables else ():
        # The ink map would let the head bypass the encoder.
        run_experiment("encoders", name, {"model": {"encoder": {"name": name}, "decoder": {"ink": False}}}, drawings)


if __name__ == "__main__":
    main()
