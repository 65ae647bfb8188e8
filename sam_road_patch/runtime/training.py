"""The trainer, loaders and logger of a patched script. A resumed run reproduces an uninterrupted one."""

import csv
import math
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.utils.data import DataLoader, DistributedSampler

from sam_road_patch.data.dataset import CropDataset
from visadj_plugin.errors import InputError
from visadj_plugin.files import atomic_output


class RunState(Callback):
    """Derives all randomness of a step from `seed` and the step number, and rejects a resume with other settings."""

    trainer: Trainer

    def __init__(self, seed: int, settings: dict[str, str]):
        self.seed, self.settings = seed, settings

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.trainer = trainer
        self.seed = trainer.strategy.broadcast(self.seed)

    def on_train_batch_start(self, trainer: Trainer, *unused: Any) -> None:
        sequence = np.random.SeedSequence([self.seed, trainer.global_step, trainer.global_rank])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed, "settings": self.settings}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seed, stored = state_dict["seed"], state_dict["settings"]
        changes = [
            f"{key} was {stored.get(key)} and is {self.settings.get(key)}"
            for key in sorted(stored.keys() | self.settings.keys())
            if stored.get(key) != self.settings.get(key)
        ]
        if changes and self.trainer.state.fn == "fit":
            raise InputError(f"--resume: {'; '.join(changes)}. Restore the settings, or start a new run with --init.")


class _CropSeedSampler(DistributedSampler):
    """Yields crop seeds that depend on the global step. As a DistributedSampler, Lightning does not replace it."""

    def __init__(self, epoch_size: int, batch_size: int, state: RunState):
        self.epoch_size, self.batch_size, self.state = epoch_size, batch_size, state

    def __len__(self) -> int:
        return math.ceil(self.epoch_size / self.state.trainer.world_size)

    def __iter__(self) -> Iterator[int]:
        trainer = self.state.trainer
        start = trainer.global_step * trainer.accumulate_grad_batches * self.batch_size
        for index in range(start, start + len(self)):
            yield (self.state.seed << 32) + index * trainer.world_size + trainer.global_rank


def build_loader(state: RunState, dataset: Any, batch_size: int = 1, **settings: Any) -> DataLoader:
    if isinstance(dataset, CropDataset):
        settings["persistent_workers"] = settings.get("num_workers", 0) > 0
        if dataset.is_train:
            settings |= {"shuffle": False, "sampler": _CropSeedSampler(len(dataset), batch_size, state)}
    return DataLoader(dataset, batch_size, **settings)


class _AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_output(path, overwrite=True) as temporary_path:
            torch.save(checkpoint, temporary_path)


class _ResumableTrainer(Trainer):
    """Passes `--resume`, which upstream parses and ignores, to `fit`."""

    resume_path: Path | None = None

    def fit(self, *args: Any, **kwargs: Any) -> None:
        if self.resume_path:
            kwargs |= {"ckpt_path": self.resume_path, "weights_only": True}
        try:
            super().fit(*args, **kwargs)
        except SIGTERMException:  # Lightning would exit with status 0, as if the run had finished.
            sys.exit(128 + signal.SIGTERM)


def build_trainer(
    settings: dict[str, Any], state: RunState, output_directory: Path | None, resume_path: Path | None
) -> Trainer:
    """Build a trainer from upstream's `settings`. With `output_directory`, only the last epoch is kept."""
    callbacks = [*settings.get("callbacks", ()), state]
    if output_directory:
        callbacks = [callback for callback in callbacks if not isinstance(callback, ModelCheckpoint)]
        callbacks.append(
            ModelCheckpoint(output_directory, "last", enable_version_counter=False, save_on_train_epoch_end=True)
        )
        settings = settings | {"log_every_n_steps": 1}
    trainer = _ResumableTrainer(**{"plugins": [_AtomicCheckpointIO()], **settings, "callbacks": callbacks})
    trainer.resume_path = resume_path
    return trainer


def build_csv_logger(output_directory: Path | None, resumed_step: int) -> CSVLogger:
    """Log to `output_directory/metrics.csv`. Rows before `resumed_step` are kept, where Lightning would delete them."""
    if output_directory is None:
        return CSVLogger(".")
    log_path = output_directory / "metrics.csv"
    rows = list(csv.DictReader(log_path.read_text().splitlines())) if resumed_step and log_path.exists() else []
    logger = CSVLogger(output_directory, name="", version="", flush_logs_every_n_steps=1)
    for row in rows:
        if row["step"] and int(row["step"]) < resumed_step:
            metrics: dict[str, Any] = {key: value for key, value in row.items() if value}
            logger.log_metrics(metrics, int(row["step"]))
    logger.save()
    return logger
