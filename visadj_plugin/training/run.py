"""One training run, from data to a model directory."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, output_directory
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.model.backends.base import Backend
from visadj_plugin.model.backends.onnx_backend import OnnxBackend
from visadj_plugin.model.backends.onnx_export import export_onnx_models
from visadj_plugin.model.backends.torch_backend import TorchBackend
from visadj_plugin.model.devices import get_thread_count
from visadj_plugin.model.io.serialization import save_model
from visadj_plugin.model.io.source import ModelSource, find_model
from visadj_plugin.model.network import RoadModel
from visadj_plugin.training.data.loading import DEFAULT_OPTIONS, ImageOptions, load_regions
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.initialization import build_initial_model, resolve_recipe
from visadj_plugin.training.loop import ProgressCallback, fit_module
from visadj_plugin.training.module import TrainingModule
from visadj_plugin.training.recipe import Recipe, RecipeSource
from visadj_plugin.training.road_module import RoadTrainingModule
from visadj_plugin.training.run_state import CHECKPOINT, RunState, check_output_directory, read_run_state
from visadj_plugin.training.validation import Validation, calibrate_and_tune, select_validation_regions

log = logging.getLogger(__name__)

_CALIBRATION_CROP_COUNT = 96  # with 32, the activation ranges cost up to 0.01 APLS


@dataclass(frozen=True)
class TrainingRun:
    """The arguments of `train`, for a recipe without stages. `device` is already resolved."""

    data: Sequence[PathLike]
    output_directory: Path
    config: RecipeSource = None
    graph_head: str | None = None
    init: PathLike | None = None
    max_minutes: float | None = None
    resume: bool = False
    overwrite: bool = False
    device: str = "cpu"
    image_options: ImageOptions = DEFAULT_OPTIONS
    progress: ProgressCallback | None = None

    def train_model(self) -> ModelSource:
        """Train and save the model."""
        with output_directory(self.output_directory / CHECKPOINT.parent):
            return self._check_and_train()

    def _check_and_train(self) -> ModelSource:
        init_source = None if self.init is None or self.resume else find_model(self.init)
        inputs = init_source.list_files() if init_source else []
        check_output_directory(self.output_directory, resume=self.resume, overwrite=self.overwrite, inputs=inputs)
        stored_recipe, state = read_run_state(self.output_directory) if self.resume else (None, RunState())
        recipe = resolve_recipe(self.config, self.graph_head, stored_recipe, init_source)
        if self.max_minutes is not None:
            state.time_limit = 60 * self.max_minutes
        train_task = self._train_drawings if recipe.model.task == "adjacency" else self._train_roads
        train_task(recipe, state, init_source)
        return find_model(self.output_directory)

    def _train_roads(self, recipe: Recipe, state: RunState, init_source: ModelSource | None) -> None:
        train_regions, validation_regions = load_regions(self.data, recipe, self.image_options)
        self._check_data(state, map(_summarize_region, train_regions + validation_regions))
        lengths_km = [
            sum(region.truth.lengths.sum() for region in regions) * recipe.model.resolution / 1000
            for regions in (train_regions, validation_regions)
        ]
        log.info("Training on %.1f km of road, validating on %.1f km.", *lengths_km)
        model, is_pretrained = build_initial_model(recipe, init_source, resume=self.resume)
        if is_pretrained and recipe.parts == "all" and recipe.interpolate_weights:
            state.start = {key: value.clone() for key, value in model.state_dict().items()}
        module = RoadTrainingModule(model, recipe, train_regions, validation_regions, state)
        if self._fit_module(module):
            if state.start is not None:
                module.interpolate_weights(state.start)
            onnx_models = None
            if recipe.export:
                log.info("Exporting the model for the CPU.")
                onnx_models = export_onnx_models(model, module.sample_images(_CALIBRATION_CROP_COUNT))
            if recipe.tune_thresholds:
                predictor = Predictor(self._build_backend(model, onnx_models), recipe.model)
                validation = Validation(predictor, select_validation_regions(validation_regions, recipe))
                model.settings = calibrate_and_tune(validation, recipe.model, recipe.labels.radius)
            save_model(model, self.output_directory, onnx_models, overwrite=True)
        module.trainer.strategy.barrier()

    def _train_drawings(self, recipe: Recipe, state: RunState, init_source: ModelSource | None) -> None:
        # Imported here, because they import matplotlib.
        from visadj_plugin.training.drawings.data import load_drawings
        from visadj_plugin.training.drawings.module import DrawingTrainingModule

        source, validation_samples = load_drawings(self.data, recipe)
        self._check_data(state, (sample.truth.edges.tobytes() for sample in validation_samples))
        model, _ = build_initial_model(recipe, init_source, resume=self.resume)
        module = DrawingTrainingModule(model, recipe, source, validation_samples, state)
        if self._fit_module(module):
            model = module.tune_thresholds(self.device)
            onnx_models = export_onnx_models(model) if recipe.export else None
            save_model(model, self.output_directory, onnx_models, overwrite=True)
        module.trainer.strategy.barrier()

    def _fit_module(self, module: TrainingModule) -> bool:
        device = torch.device(self.device)
        return fit_module(module, self.output_directory, device=device, resume=self.resume, progress=self.progress)

    def _check_data(self, state: RunState, summaries: Iterable[bytes]) -> None:
        """Record the data's fingerprint, and refuse to resume on other data."""
        fingerprint = hashlib.sha256(b"".join(sorted(summaries))).hexdigest()
        if state.data_fingerprint not in (None, fingerprint):
            raise InputError(
                f"--resume: the run in {self.output_directory} used other images or labels than {self.data[0]}. "
                "Give the same data, or start a new run with --init."
            )
        state.data_fingerprint = fingerprint

    def _build_backend(self, model: RoadModel, onnx_models: dict[str, bytes] | None) -> Backend:
        """Return the backend that extraction will use on this device."""
        if onnx_models and self.device == "cpu":
            return OnnxBackend(onnx_models, model.settings.head, get_thread_count())
        return TorchBackend(model, self.device)


def _summarize_region(region: LabeledRegion) -> bytes:
    """Return a digest of the labels and of a sample of the pixels. It does not depend on the files' location."""
    x0, y0, x1, y1 = region.box
    image, _ = region.read_window((x0 + x1) // 2, (y0 + y1) // 2, 64, 64)
    pixels = region.pixels[0][::7, ::7] if region.pixels else image
    arrays = (np.array(region.box), region.truth.segments.round(2), pixels)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
