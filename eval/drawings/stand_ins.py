"""Both heads on the same frozen maps of three proxies for the paper's real datasets.

python -m eval.drawings.stand_ins DATA WORK --split test

DATA contains city-graphs, massachusetts and vessels. Models that are already in WORK are not trained again.
"""

from itertools import islice
from pathlib import Path

import click
import cv2
import numpy as np

from eval.drawings.common import CONFIG_DIRECTORY, RESULTS_DIRECTORY, record_result
from eval.drawings.frozen import build_model_with_new_head, evaluate_head, fit_on_buffer, precompute_maps
from visadj_plugin.graph.draw import render_line_heatmap
from visadj_plugin.graph.pickles import read_pickle, write_pickle
from visadj_plugin.graph.simplify import clip_graph
from visadj_plugin.model.io.serialization import load_model, save_model
from visadj_plugin.training.drawings.patches import read_patches
from visadj_plugin.training.recipe import read_recipe
from visadj_plugin.training.train import train

# (initial model, evaluation stride, training patch count, head steps, batch size)
DATASETS = {
    "city": (None, 16, 1500, 400, 16),
    "massachusetts": ("starter", 96, 600, 300, 8),
    "vessels": (None, 150, 120, 250, 2),
}
_CITY_SIZE, _CITY_SCALE = 2048, 0.6  # a patch then spans about 110 m, as in Toulouse
_CITY_STRIPS = {"train": (0, 0.7), "val": (0.7, 0.8), "test": (0.8, 1)}


def draw_city(graph_path: Path, directory: Path) -> Path:
    """Black roads on white, in three disjoint strips."""
    size = int(_CITY_SIZE * _CITY_SCALE)
    roads = read_pickle(graph_path).transform_nodes(lambda points: points * _CITY_SCALE)
    for split, fractions in _CITY_STRIPS.items():
        left, right = (int(fraction * size) for fraction in fractions)
        strip = clip_graph(roads, (left, 0, right, size)).transform_nodes(lambda points, left=left: points - (left, 0))  # type: ignore[misc]
        for subdirectory in ("images", "graphs"):
            (directory / split / subdirectory).mkdir(parents=True, exist_ok=True)
        background = render_line_heatmap(strip.segments, size, right - left, 0.7) < 0.5
        cv2.imwrite(str(directory / split / "images" / "city.png"), 255 * background.view(np.uint8))
        write_pickle(strip, directory / split / "graphs" / "city.p")
    return directory


@click.command()
@click.argument("data", type=Path)
@click.argument("work", type=Path)
@click.option("--sets", default=",".join(DATASETS))
@click.option("--split", type=click.Choice(["val", "test"]), default="val")
@click.option("--results", type=Path, default=RESULTS_DIRECTORY)
def main(data: Path, work: Path, sets: str, split: str, results: Path) -> None:
    for name in sets.split(","):
        (init, stride, count, steps, batch), directory = DATASETS[name], data / name
        if name == "city":
            directory = draw_city(data / "city-graphs" / "region_0_refine_gt_graph.p", work / "city-data")
        config, segmentation_directory = CONFIG_DIRECTORY / f"drawings-patches-{name}.yaml", work / f"{name}-maps"
        base_recipe = read_recipe(config)
        if not (segmentation_directory / "model.json").exists():
            stage = read_recipe({"model": {"head": {"kind": "skeleton"}}}, base_recipe).model_dump(exclude_unset=True)
            train(directory, segmentation_directory, config=stage, init=init, overwrite=True)
        base_model, patches = load_model(segmentation_directory), []
        evaluation_items = {
            split_name: precompute_maps(
                base_model, base_recipe, read_patches(directory / split_name, base_recipe).iter_grid(stride)
            )
            for split_name in {"val", split}
        }
        for kind, learning_rate in (("visadj", 0.002), ("toponet", 0.001)):
            if not (head_directory := work / f"{name}-{kind}").exists():
                overrides = {"parts": "head", "steps": steps, "batch_size": batch, "learning_rate": learning_rate}
                recipe = read_recipe({"model": {"head": {"kind": kind}}, **overrides}, base_recipe)
                if not patches:
                    stream = read_patches(directory / "train", base_recipe).iter_samples(np.random.default_rng(1))
                    patches = precompute_maps(base_model, base_recipe, islice(stream, count))
                model = build_model_with_new_head(base_model, recipe)
                print(f"{name}, {kind}: {fit_on_buffer(model, recipe, patches):.0f} s")
                save_model(model, head_directory, overwrite=True)
            scores = evaluate_head(
                load_model(head_directory), evaluation_items[split], base_recipe.labels.radius, evaluation_items["val"]
            )
            record_result(results, f"stand-ins-{split}", f"{name}, {kind}", scores, steps=steps)


if __name__ == "__main__":
    main()
