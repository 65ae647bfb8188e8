"""SAM-Road++'s own `infer_one_img` beside `extract_roads`, with one checkpoint and equal windows. Prints JSON.

Usage: SAM_ROAD_CHECKOUT=... python -m eval.upstream_inference TILE DIRECTORY

The checkpoint has upstream's architecture and random weights, which take the same time as trained ones. On both
sides, its maps are replaced by the starter model's, so that the later stages get a real road network.
"""

import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from eval.output_speed import write_repeated_raster
from sam_road_patch.options import find_config
from sam_road_patch.runtime.dependencies import install_import_shims
from visadj_plugin import extract_roads, find_model
from visadj_plugin.geo.raster.dataset import open_raster
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.model.backends.torch_backend import TorchBackend

# The image size that `extract_roads` covers with 2 x 2 windows, for each bundled config.
IMAGE_SIZES = {"cityscale": 928, "spacenet": 400}
WINDOW_COUNT = 4


def build_upstream_model(config_path: Path, directory: Path) -> tuple[Any, Any, torch.nn.Module]:
    """Return upstream's unpatched inferencer module, its config and a model with random weights."""
    sys.path.insert(0, os.environ["SAM_ROAD_CHECKOUT"])
    install_import_shims()
    with patch.object(sys, "argv", ["inferencer.py", "--device", "cpu"]):
        inferencer = import_module("inferencer")
    config = inferencer.load_config(config_path)
    torch.save({"image_encoder.pos_embed": torch.zeros(1, 1, 1, 768)}, sam_path := directory / "sam.pth")
    config.update(SAM_CKPT_PATH=str(sam_path), INFER_PATCHES_PER_EDGE=2, SAMPLE_MARGIN=0)
    with patch.object(inferencer.SAMRoadplus, "resize_sam_pos_embed", lambda *_: {}):
        model = inferencer.SAMRoadplus(config).eval()
    return inferencer, config, model


def substitute_starter_maps(predict: Callable[..., Any], seconds: Counter, channel_axis: int) -> Callable[..., Any]:
    """Wrap a segmentation method. Its time goes to `seconds["segmentation"]`, and the starter's to "excluded"."""
    starter = Predictor.from_model(device="cpu")

    def predict_with_starter_maps(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
        start_time = time.process_time()
        _, features = predict(*arguments)
        end_time = time.process_time()
        maps = starter.predict_windows(list(np.asarray(arguments[-1]).astype(np.uint8))).host_maps
        seconds.update(segmentation=end_time - start_time, excluded=time.process_time() - end_time, windows=len(maps))
        return torch.as_tensor(maps).movedim(1, channel_axis), features

    return predict_with_starter_maps


def time_inference(run: Callable[[], Any], owner: Any, method_name: str, channel_axis: int) -> dict[str, float]:
    """Return the CPU seconds of `run`, in the segmentation method `owner.method_name` and in all."""
    seconds: Counter = Counter()
    with patch.object(owner, method_name, substitute_starter_maps(getattr(owner, method_name), seconds, channel_axis)):
        start_time = time.process_time()
        run()
        total = time.process_time() - start_time - seconds["excluded"]
    if seconds["windows"] != WINDOW_COUNT:
        raise SystemExit(f"expected {WINDOW_COUNT} windows, got {seconds['windows']}")
    return {"segmentation": seconds["segmentation"], "total": total}


def compare_inference(tile: Path, directory: Path, config_name: str) -> dict[str, dict[str, float]]:
    """Time both implementations on one image, with their models loaded beforehand."""
    config_path, size = find_config(config_name), IMAGE_SIZES[config_name]
    image_path = write_repeated_raster(tile, directory / f"{size}.tif", size)
    with open_raster(image_path) as dataset:
        image = dataset.read().transpose(1, 2, 0)
    inferencer, config, model = build_upstream_model(config_path, directory)
    torch.save({"state_dict": model.state_dict()}, checkpoint_path := directory / f"{config_name}.ckpt")
    source = find_model(checkpoint_path, config_path)
    extract_roads(image_path, device="cpu")  # loads the compiled kernels

    def run_upstream() -> None:
        inferencer.infer_one_img(model, image, config)

    seconds = {"upstream": time_inference(run_upstream, model, "infer_masks_and_img_features", 3)}
    for name, int8 in (("float32", False), ("int8", True)):
        # The first window loads and quantizes the weights.
        predictor = Predictor.from_model(replace(source, int8=int8), device="cpu")
        predictor.predict_windows([image[: config.PATCH_SIZE, : config.PATCH_SIZE]])
        run_visadj = partial(extract_roads, image_path, model=source, int8=int8, device="cpu")
        seconds[name] = time_inference(run_visadj, TorchBackend, "predict_maps", 1)
    checkpoint_path.unlink()
    return seconds


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        results = {name: compare_inference(Path(sys.argv[1]), Path(sys.argv[2]), name) for name in IMAGE_SIZES}
    print(json.dumps(results))
