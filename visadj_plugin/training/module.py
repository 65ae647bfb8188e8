"""The Lightning module that every task shares: optimizer, schedule, time limit and checkpoint state."""

import math
import re
import time
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from visadj_plugin.model.io.migration import TRAINING_RECORD, migrate_training_checkpoint
from visadj_plugin.model.network import RoadModel
from visadj_plugin.training.losses import compute_total_loss
from visadj_plugin.training.recipe import Recipe
from visadj_plugin.training.run_state import RunState

_MIN_LEARNING_RATE_FACTOR = 0.01
_BATCH_NORM_MOMENTUM = 0.02
_SMALL_BATCH_SIZE = 16
_FREEZE_BATCH_NORM_FRACTION = 0.85  # of the run; small batches then use the running statistics, as inference does


def compute_learning_rate_factor(progress: float, warmup: float) -> float:
    """Return the factor of a linear warm-up and a cosine decay, for `progress` from 0 to 1."""
    if progress < warmup:
        return progress / warmup
    cosine = (1 + math.cos(math.pi * min((progress - warmup) / (1 - warmup), 1))) / 2
    return _MIN_LEARNING_RATE_FACTOR + (1 - _MIN_LEARNING_RATE_FACTOR) * cosine


def collate_unchanged(batch: Any) -> Any:
    """Return a loader's batch without converting its arrays."""
    return batch


class TrainingModule(LightningModule):
    """A subclass provides the data loaders and `compute_losses`."""

    def __init__(self, model: RoadModel, recipe: Recipe, state: RunState | None = None):
        super().__init__()
        self.model = model
        self.recipe = recipe
        self.state = state or RunState()
        self.last_step_time: float | None = None
        self.frozen_modules: list[torch.nn.Module] = []
        if recipe.parts != "all":
            trainable_name = "attributes" if recipe.parts == "head-and-attributes" else None
            decoder_layers = [layer for name, layer in model.decoder.named_children() if name != trainable_name]
            self.frozen_modules = [model.encoder, *decoder_layers]
        for frozen_module in self.frozen_modules:
            frozen_module.requires_grad_(False)
        self.batch_norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        for layer in self.batch_norms:
            layer.momentum = _BATCH_NORM_MOMENTUM

    def compute_losses(self, batch: Any, teacher_forcing_probability: float) -> dict[str, Tensor]:
        """Return the unweighted losses, by their field names in `Losses`."""
        raise NotImplementedError

    @property
    def time_fraction(self) -> float:
        """The fraction of the time limit that has elapsed."""
        return self.state.elapsed_seconds / (self.state.time_limit or math.inf)

    def estimate_step_count(self) -> int:
        """Return the number of steps of the whole run, extrapolated if the time limit will end it."""
        if not self.time_fraction:
            return self.recipe.steps
        return min(math.ceil(self.global_step / min(self.time_fraction, 1)), self.recipe.steps)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Leave the transfer to `compute_losses`."""
        return batch

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return AdamW, with a group for each peak learning rate and weight decay."""
        parameters = {name: tensor for name, tensor in self.named_parameters() if tensor.requires_grad}
        depths = _compute_backbone_depths([name for name in parameters if name.startswith("model.encoder.backbone.")])
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in parameters.items():
            rate = self.recipe.learning_rate
            if name in depths:
                rate = self.recipe.encoder_learning_rate * self.recipe.layer_decay ** depths[name]
            groups.setdefault((rate, self.recipe.weight_decay * (parameter.ndim > 1)), []).append(parameter)
        return torch.optim.AdamW(
            [{"params": tensors, "peak": rate, "weight_decay": decay} for (rate, decay), tensors in groups.items()],
            foreach=True,
        )

    def on_train_start(self) -> None:
        """Take no step if a resumed run has already reached its time limit."""
        self.trainer.should_stop = self.time_fraction >= 1

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """Set the modes of the layers and the learning rate."""
        progress = max((self.global_step + 1) / self.recipe.steps, self.time_fraction)
        self.model.train()
        for frozen_module in self.frozen_modules:
            frozen_module.eval()
        if self.recipe.batch_size < _SMALL_BATCH_SIZE and progress > _FREEZE_BATCH_NORM_FRACTION:
            for layer in self.batch_norms:
                layer.eval()
        factor = compute_learning_rate_factor(progress, self.recipe.warmup)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak"] * factor
        self.log("learning_rate", self.recipe.learning_rate * factor, batch_size=1)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Advance the clock, which starts after the first step so that it excludes compilation."""
        now = time.monotonic()
        self.state.elapsed_seconds += now - (self.last_step_time or now)
        self.last_step_time = now
        if self.state.time_limit is not None:
            # One clock for all processes, so that they use the same learning rate.
            self.state.elapsed_seconds = self.trainer.strategy.broadcast(self.state.elapsed_seconds)
            self.trainer.should_stop = self.time_fraction >= 1

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Return the total loss of a training batch."""
        self._seed_torch(self.recipe.seed, self.global_rank, self.global_step)
        forcing_steps = self.recipe.labels.teacher_forcing * self.recipe.steps
        probability = max(0.0, 1 - self.global_step / forcing_steps) if forcing_steps else 0.0
        return self._log_losses("train", self.compute_losses(batch, probability))

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """Log the losses of a validation batch."""
        self._seed_torch(batch_idx)
        self._log_losses("val", self.compute_losses(batch, 0.0))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the recipe and the run's state."""
        checkpoint[TRAINING_RECORD] = self.state.build_checkpoint_entry(self.recipe)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Upgrade a checkpoint of an earlier format."""
        migrate_training_checkpoint(checkpoint)

    def _seed_torch(self, *entropy: int) -> None:
        """Make a step's random numbers independent of earlier steps, so that a resumed run repeats them."""
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))

    def _log_losses(self, stage: str, losses: dict[str, Tensor]) -> Tensor:
        total = compute_total_loss(losses, self.recipe.losses, self.model.head)
        values = {f"{stage}_{name}": loss for name, loss in {"loss": total, **losses}.items()}
        self.log_dict(values, batch_size=1, sync_dist=not self.training)
        return total


def _compute_backbone_depths(names: list[str]) -> dict[str, int]:
    """Return the number of transformer blocks that follow each parameter's block. Embeddings precede all blocks."""
    matches = {name: re.search(r"\bblocks\.(\d+)", name) for name in names}
    block_count = 1 + max((int(match[1]) for match in matches.values() if match), default=-1)
    return {
        name: block_count - 1 - int(match[1]) if match else block_count * ("embed" in name or "token" in name)
        for name, match in matches.items()
    }
