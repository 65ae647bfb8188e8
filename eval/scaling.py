"""How time and memory grow: extraction with the area and the workers, and the VisAdj head with the node count.

Usage: python -m eval.scaling scenes TILE DIRECTORY [KM2...] | workers TILE DIRECTORY [KM2] | head
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from eval.extraction_speed import measure_extract_command, write_scene

NODE_SPACING_PX = 22  # the mean in a dense town
ONE_PASS = ("--passes", 1)  # the serial stages then have their largest share of the time


def measure_scenes(tile: str, directory: str, *areas_km2: str) -> None:
    """Print the cost of extracting `tile`, repeated to each area."""
    for area in map(float, areas_km2 or (100, 1000)):
        image = write_scene(Path(tile), Path(directory), round(1000 * area**0.5))
        cost = measure_extract_command(image, Path(directory), *ONE_PASS)
        print(f"{area:g} km²: {cost['cpu'] / area:.3f} CPU s per km², {cost['peak_gb']:.2f} GB", flush=True)
        image.unlink()


def measure_workers(tile: str, directory: str, area_km2: str = "100") -> None:
    """Print the wall time of extraction with one worker and with two."""
    image = write_scene(Path(tile), Path(directory), round(1000 * float(area_km2) ** 0.5))
    costs = [measure_extract_command(image, Path(directory), *ONE_PASS, "--workers", count) for count in (1, 2)]
    one, two = (cost["wall"] for cost in costs)
    print(f"{area_km2} km²: one worker {one:.1f} s, two workers {two:.1f} s, {one / two:.2f} times")
    image.unlink()


def measure_heads() -> None:
    """Run `measure_head` for each case in its own process, since peak memory is per process."""
    node_count_cases = [("starter", count, 6, "infer") for count in (1_000, 10_000, 100_000)]
    width_cases = [("starter", 2_000, 12, "train"), ("paper", 2_000, 12, "infer"), ("paper", 2_000, 12, "train")]
    for case in node_count_cases + width_cases:
        subprocess.run([sys.executable, "-m", "eval.scaling", "head-case", *map(str, case)], check=True)


def measure_head(variant: str, node_count: str, neighbor_count: str, mode: str) -> None:
    """Print the cost of one call. The variant "paper" has the paper's widths; "train" includes the backward pass."""
    import torch

    from visadj_plugin import find_model
    from visadj_plugin.model.network import build_head
    from visadj_plugin.training.recipe import read_recipe

    settings = find_model().settings
    if variant == "paper":
        settings = read_recipe(Path(__file__).parents[1] / "configs" / "paper-us-cities.yaml").model
    head_settings = settings.head.model_copy(update={"neighbours": int(neighbor_count)})
    head, size = build_head(settings.model_copy(update={"head": head_settings}), 64, 16), settings.window
    assert head is not None
    window_count = -(-int(node_count) * NODE_SPACING_PX**2 // size**2)
    points = np.array_split(np.random.default_rng(0).uniform(0, size, (int(node_count), 2)), window_count)
    inputs = torch.randn(window_count, 64, size // 16, size // 16), torch.rand(window_count, 2, size, size)
    start_time = time.process_time()
    with torch.set_grad_enabled(mode == "train"):
        logits = head(*inputs, points).logits
    if mode == "train":
        logits.sum().backward()
    seconds, peak_gb = time.process_time() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{variant}, {node_count} nodes, K = {neighbor_count}, {mode}: {seconds:.2f} CPU s, {peak_gb:.2f} GB")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    commands = {"scenes": measure_scenes, "workers": measure_workers, "head": measure_heads, "head-case": measure_head}
    commands[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
