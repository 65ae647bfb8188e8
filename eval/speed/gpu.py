"""Extraction on a GPU beside SAM-Road++'s encoder alone, with a profile and a comparison with the CPU's result.

Usage: python -m eval.speed.gpu TILE DIRECTORY [--km2 400]

TILE is 1 m imagery, which is repeated to a scene in DIRECTORY.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from segment_anything.modeling import ImageEncoderViT

from eval.output_speed import write_repeated_raster
from visadj_plugin import extract_roads, find_model, score
from visadj_plugin.geo.raster.scene import Scene
from visadj_plugin.inference import stitch
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.model.devices import get_thread_count
from visadj_plugin.model.heads import pipelines
from visadj_plugin.model.heads.base import GraphHead

TILE_PIXELS = 2048**2
UPSTREAM_WINDOW_COUNT = 256  # SAM-Road++'s default for one tile
PROFILED_STAGES = {
    "read and normalize": (Scene, "read_window"),
    "segmentation": (Predictor, "predict_windows"),
    "node detection": (Predictor, "find_nodes"),
    "neighbor search": (pipelines, "find_nearest_neighbors"),
    "candidate selection": (pipelines, "select_candidates"),
    "head": (GraphHead, "run_stage"),
    "decoding": (Predictor, "decode_window_graphs"),
    "post-processing after stitching": (stitch, "_postprocess_graph"),
}


def measure_seconds(function: Callable[[], Any], device: str) -> tuple[float, Any]:
    """Return the wall time of `function`, including its queued work on `device`, and its result."""
    start_time = time.perf_counter()
    result = function()
    if device != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start_time, result


@torch.no_grad()
def time_upstream_encoder(device: str, batch_size: int, window_count: int) -> float:
    """Return the seconds per tile of SAM ViT-B in float32, with random weights, on windows of 512 px."""
    options = {"use_rel_pos": True, "window_size": 14, "global_attn_indexes": (2, 5, 8, 11)}
    encoder = ImageEncoderViT(512, **options).to(device).eval()
    batch = torch.randn(batch_size, 3, 512, 512, device=device)
    measure_seconds(partial(encoder, batch), device)
    batch_count = window_count // batch_size
    seconds, _ = measure_seconds(lambda: [encoder(batch) for _ in range(batch_count)], device)
    return seconds * UPSTREAM_WINDOW_COUNT / (batch_count * batch_size)


def print_profile(extract: Callable[[], Any], device: str, tile_count: float) -> None:
    """Print each stage's time per tile, summed over threads. Wall time includes waiting for the device and the GIL."""
    wall_seconds, cpu_seconds = Counter[str](), Counter[str]()

    def wrap_stage(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run_stage(*arguments: Any, **options: Any) -> Any:
            start_cpu_time = time.thread_time()
            stage_device = device if name in ("segmentation", "head") else "cpu"
            seconds, result = measure_seconds(partial(function, *arguments, **options), stage_device)
            wall_seconds[name] += seconds
            cpu_seconds[name] += time.thread_time() - start_cpu_time
            return result

        return run_stage

    with ExitStack() as stack:
        for name, (owner, attribute) in PROFILED_STAGES.items():
            stack.enter_context(patch.object(owner, attribute, wrap_stage(name, getattr(owner, attribute))))
        extract()
    for name in PROFILED_STAGES:
        print(f"  {name}: {wall_seconds[name] / tile_count:.4f} s wall, {cpu_seconds[name] / tile_count:.4f} s CPU")


def main() -> None:
    """Print each measurement as soon as it is complete."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tile", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--km2", type=float, default=400)
    parser.add_argument("--comparison-size", type=int, default=3000, help="pixels on a side of the CPU comparison")
    parser.add_argument("--upstream-windows", type=int, default=UPSTREAM_WINDOW_COUNT)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--model")
    parser.add_argument("--batch-size", type=int)
    arguments = parser.parse_args()
    device, directory, side = arguments.device, arguments.directory, round(1000 * arguments.km2**0.5)
    directory.mkdir(parents=True, exist_ok=True)
    scene, crop = (
        write_repeated_raster(
            arguments.tile, directory / f"{size}.tif", size, compress="deflate", num_threads="all_cpus"
        )
        for size in (side, arguments.comparison_size)
    )
    model, tile_count = find_model(arguments.model), side**2 / TILE_PIXELS
    extract = partial(extract_roads, model=model, device=device, batch_size=arguments.batch_size)
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else device}, {get_thread_count()} CPU threads")

    window_count = arguments.upstream_windows
    upstream_seconds = time_upstream_encoder(device, min(16, window_count), window_count)
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    print(f"SAM-Road++'s encoder: {upstream_seconds:.3f} s per tile", flush=True)
    seconds, crop_network = measure_seconds(partial(extract, crop), device)
    print(f"Start-up and {arguments.comparison_size} px: {seconds:.1f} s", flush=True)

    def time_scene(label: str, *output: Path) -> None:
        block_times: list[float] = []
        run = partial(
            extract, scene, *output, overwrite=True, progress=lambda *_: block_times.append(time.perf_counter())
        )
        seconds, network = measure_seconds(run, device)
        print(
            f"{label}: {seconds:.1f} s, {seconds / tile_count:.3f} s per tile, "
            f"{upstream_seconds * tile_count / seconds:.1f} times upstream's encoder; "
            f"{time.perf_counter() - block_times[-1]:.1f} s after the last block; {len(network.graph.edges)} edges",
            flush=True,
        )

    time_scene(f"{arguments.km2:g} km², first run")
    time_scene(f"{arguments.km2:g} km², second run")
    time_scene(f"{arguments.km2:g} km², with GeoJSON output", directory / "roads.geojson")
    if device == "cuda":
        print(f"Peak GPU memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")
    print("Profile per tile:")
    print_profile(partial(extract, scene), device, tile_count)
    scores = score(extract_roads(crop, model=model, device="cpu"), crop_network, quiet=True)
    print(f"Against the CPU's result: APLS {scores.apls:.3f}, TOPO F1 {scores.topo_f1:.3f}")


if __name__ == "__main__":
    main()
