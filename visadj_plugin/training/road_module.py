"""The training step for roads."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from visadj_plugin.model.network import RoadModel
from visadj_plugin.training.data.augment import Batch
from visadj_plugin.training.data.batches import BatchSource, HostBatch
from visadj_plugin.training.data.hard_negatives import measure_false_positives
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.distillation import Distillation
from visadj_plugin.training.head_step import build_head_inputs, run_head_step
from visadj_plugin.training.losses import (
    compute_attribute_losses,
    compute_segmentation_loss,
    find_unlabelled_minor_roads,
)
from visadj_plugin.training.module import TrainingModule, collate_unchanged
from visadj_plugin.training.recipe import Augmentation, Recipe
from visadj_plugin.training.run_state import RunState

log = logging.getLogger(__name__)

_INTERPOLATION_ALPHAS = (1.0, 0.75, 0.5, 0.25)
_NO_AUGMENTATION = Augmentation(turn=0, colour=0, artefacts=0, occlusion=0)
_MAX_VALIDATION_CROPS = 512
_MAX_COVERAGE = 6  # crops per pixel


class Segmentation(NamedTuple):
    """The decoder's `logits` and `features`, the encoder's `last_level`, and the dense `losses`."""

    logits: Tensor
    features: Tensor
    last_level: Tensor
    losses: dict[str, Tensor]


class RoadTrainingModule(TrainingModule):
    """Trains the segmentation network and the graph head on crops of labelled regions."""

    def __init__(
        self,
        model: RoadModel,
        recipe: Recipe,
        train_regions: Sequence[LabeledRegion],
        validation_regions: Sequence[LabeledRegion],
        state: RunState | None = None,
    ):
        super().__init__(model, recipe, state)
        self.train_regions = train_regions
        self.validation_regions = validation_regions
        unaugmented_keys = {"augmentation": _NO_AUGMENTATION, "seed": 0, "compile": False}
        self.unaugmented_recipe = recipe.model_copy(update=unaugmented_keys)
        incomplete_names = recipe.labels.incomplete_datasets
        self.is_incomplete = np.array([Path(region.source).name in incomplete_names for region in train_regions])
        self.distillation = Distillation(model, recipe) if recipe.teacher else None
        self.run_training_segmentation = self.run_segmentation
        if recipe.compile:
            self.run_training_segmentation = torch.compile(self.run_segmentation, dynamic=False)

    def on_fit_start(self) -> None:
        """Build the batch sources, now that the device is known."""
        self.train_source = BatchSource(self.train_regions, self.recipe, self.device)
        self.validation_source = BatchSource(self.validation_regions, self.unaugmented_recipe, self.device)
        if self.distillation:
            self.distillation.get_teacher().to(self.device)
        if self.recipe.hard_negative_fraction:
            if self.state.false_positives is None:
                with self.trainer.precision_plugin.forward_context():
                    false_positives = measure_false_positives(self.model.eval(), self.train_source)
                self.state.false_positives = torch.from_numpy(false_positives)
            self.train_source.sampler.add_hard_negatives(self.state.false_positives.numpy())

    def train_dataloader(self) -> DataLoader:
        """Return the batches from the current step on."""
        stream = self.train_source.stream_batches(range(self.global_step, sys.maxsize), self.global_rank)
        worker_count = self.recipe.loader_workers if stream.reads_blocks else 0
        # Spawned, because a forked worker would share open rasters with its parent.
        context = "spawn" if worker_count else None
        return DataLoader(
            stream, None, collate_fn=collate_unchanged, num_workers=worker_count, multiprocessing_context=context
        )

    def val_dataloader(self) -> DataLoader:
        """Return the same unaugmented batches at every call."""
        batch_count = 1 + min(self.recipe.validate_every // 16, 32, _MAX_VALIDATION_CROPS // self.recipe.batch_size)
        batch_count = min(
            batch_count, 1 + self._compute_max_crop_count(self.validation_regions) // self.recipe.batch_size
        )
        return DataLoader(self.validation_source.stream_batches(range(batch_count)), None, collate_fn=collate_unchanged)

    def run_segmentation(self, batch: Batch, is_incomplete: Tensor | None = None) -> Segmentation:
        """Run the encoder and the decoder. `is_incomplete` [B] marks the crops of `incomplete_datasets`."""
        levels = self.model.encode_image(batch.image)
        logits, features = self.model.decoder(levels)
        loss_mask, losses = batch.valid_mask, {}
        if self.recipe.model.decoder.attributes:
            losses = compute_attribute_losses(features, batch.attributes)
            if is_incomplete is not None:
                is_ignored = find_unlabelled_minor_roads(logits, features, batch.targets) & is_incomplete[:, None, None]
                loss_mask = loss_mask & ~is_ignored
        segmentation_loss = compute_segmentation_loss(logits, batch.targets, loss_mask, self.recipe.losses)
        return Segmentation(logits, features, levels[-1], {"node": segmentation_loss, **losses})

    def compute_losses(self, batch: HostBatch, teacher_forcing_probability: float) -> dict[str, Tensor]:
        """Return the unweighted losses of the segmentation network and of the graph head."""
        source = self.train_source if self.training else self.validation_source
        augmented = source.build_batch(batch.crops, batch.blocks)
        if self.training:
            is_incomplete = torch.from_numpy(self.is_incomplete[batch.crops.region_indices])
            is_incomplete = is_incomplete.to(self.device, non_blocking=True)
            logits, features, last_level, losses = self.run_training_segmentation(augmented, is_incomplete)
        else:
            logits, features, last_level, losses = self.run_segmentation(augmented)
        if self.distillation:
            losses |= self.distillation(augmented, logits, (last_level, features))
        if self.model.head is None:
            return losses
        rng = np.random.default_rng([self.recipe.seed, self.global_step])
        inputs = build_head_inputs(logits, augmented, batch.truths, self.recipe, teacher_forcing_probability, rng)
        return losses | run_head_step(self.model.head, features, *inputs, self.recipe.losses)

    @torch.no_grad()
    def interpolate_weights(self, initial_state: dict[str, Tensor]) -> None:
        """Interpolate between `initial_state` and the tuned weights for the lowest validation loss (WiSE-FT).

        Fine-tuning overfits a few square kilometers within minutes. A model between the two then generalizes better.
        """
        source = self.validation_source
        model = self.model.to(source.device).eval()
        tuned_state = {key: value.clone() for key, value in model.state_dict().items() if value.is_floating_point()}
        batches = [source.build_batch(batch.crops, batch.blocks) for batch in self.val_dataloader()]

        def load_interpolation(alpha: float) -> None:
            state = {key: initial_state[key].to(value).lerp(value, alpha) for key, value in tuned_state.items()}
            model.load_state_dict(state, strict=False)

        def compute_loss(alpha: float) -> float:
            load_interpolation(alpha)
            return sum(float(self.run_segmentation(batch).losses["node"]) for batch in batches)

        best_alpha = min(_INTERPOLATION_ALPHAS, key=compute_loss)
        load_interpolation(best_alpha)
        log.info("Interpolating with the initial weights: alpha=%g has the lowest validation loss.", best_alpha)

    def sample_images(self, count: int) -> list[np.ndarray]:
        """Return up to `count` training crops as uint8 RGB [H, W, 3], to calibrate int8.

        They are not augmented, because color jitter widens the activation ranges and so coarsens the quantization.
        """
        source = BatchSource(self.train_regions, self.unaugmented_recipe, torch.device("cpu"))
        rng = np.random.default_rng(self.recipe.seed)
        count = min(count, self._compute_max_crop_count(self.train_regions))
        batches = (source.build_batch(source.sampler.sample_crops(rng, 1)) for _ in range(count))
        return [batch.image[0].round().byte().contiguous().numpy() for batch in batches]

    def _compute_max_crop_count(self, regions: Sequence[LabeledRegion]) -> int:
        """Return the number of crops beyond which a sample of `regions` mostly repeats its pixels."""
        return 1 + _MAX_COVERAGE * sum(region.pixel_count for region in regions) // self.recipe.model.window**2
