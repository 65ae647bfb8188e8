"""The Lightning trainer: checkpoints, logs and progress."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

from visadj_plugin.errors import InputError
from visadj_plugin.files import atomic_output
from visadj_plugin.training.module import TrainingModule
from visadj_plugin.training.run_state import CHECKPOINT, STALE_MARKER

log = logging.getLogger(__name__)

ProgressCallback = Callable[[int, int], None]


class _CheckpointCallback(Callback):
    """Reports progress, and replaces the checkpoint atomically after each validation."""

    def __init__(self, path: Path, progress: ProgressCallback | None):
        self.path = path
        self.progress = progress

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self.progress and trainer.is_global_zero:
            self.progress(trainer.global_step, cast(TrainingModule, pl_module).estimate_step_count())

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            metrics = trainer.callback_metrics.items()
            losses = [f"{key.removeprefix('val_')} {value:.4f}" for key, value in metrics if key.startswith("val_")]
            log.info("Step %d, validation: %s", trainer.global_step, ", ".join(losses))
        self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with atomic_output(self.path, overwrite=True) as temporary_path:
            trainer.save_checkpoint(temporary_path)
        self.path.with_name(STALE_MARKER.name).unlink(missing_ok=True)


def select_precision(device: torch.device) -> Literal["32-true", "16-mixed", "bf16-mixed"]:
    """Return the fastest precision that `device` supports natively."""
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "32-true"


def fit_module(
    module: TrainingModule,
    output_directory: Path,
    *,
    device: torch.device,
    resume: bool = False,
    progress: ProgressCallback | None = None,
) -> bool:
    """Train, with the checkpoint and the logs in `output_directory/training`. Return whether this is rank 0."""
    recipe = module.recipe
    checkpoint_path = output_directory / CHECKPOINT
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    trainer = Trainer(
        accelerator=device.type,
        devices=recipe.devices if device.index is None else [device.index],
        strategy="ddp_find_unused_parameters_true" if recipe.devices > 1 else "auto",
        precision=select_precision(device) if recipe.precision == "auto" else recipe.precision,
        benchmark=device.type == "cuda" and recipe.model.head.kind == "skeleton",  # a head's shapes vary by step
        max_steps=recipe.steps,
        val_check_interval=recipe.validate_every,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        gradient_clip_val=2.0,
        log_every_n_steps=min(10, recipe.validate_every),
        logger=[CSVLogger(checkpoint_path.parent, "csv"), TensorBoardLogger(checkpoint_path.parent, "tensorboard")],
        callbacks=[_CheckpointCallback(checkpoint_path, progress)],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    if not resume and checkpoint_path.exists():
        (output_directory / STALE_MARKER).touch()
    module.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        trainer.fit(module.train(), ckpt_path=checkpoint_path if resume else None, weights_only=True)
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise InputError(f"{output_directory}: training diverged, so no model was saved. Lower learning_rate.")
    return trainer.is_global_zero
