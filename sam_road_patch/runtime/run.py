"""The state of one patched script run, and the factories that replace upstream's."""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import lightning.pytorch as lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from sam_road_patch.data.dataset import CropDataset, collate_crops
from sam_road_patch.data.layout import Layout, find_layout
from sam_road_patch.edits import MODEL_CLASSES
from sam_road_patch.options import Options, apply_override, find_config, read_options
from sam_road_patch.runtime.builder import build_model, freeze_modules, load_weights
from sam_road_patch.runtime.embeddings import CachedEncoder
from sam_road_patch.runtime.models import CompatibilityMixin
from sam_road_patch.runtime.training import RunState, build_csv_logger, build_loader, build_trainer
from visadj_plugin.errors import InputError
from visadj_plugin.model.devices import resolve_device
from visadj_plugin.model.io.checkpoints import open_checkpoint
from visadj_plugin.model.io.upstream_config import read_config
from visadj_plugin.model.io.weights import read_checkpoint
from visadj_plugin.model.settings import HeadSettings
from visadj_plugin.training.loop import select_precision

# Config keys that may differ between a run and its resumption. The data is compared by file names and sizes.
_RESUME_EXEMPT_KEYS = {"TRAIN_EPOCHS", "DATA_WORKER_NUM", "DATA_DIR", "SAM_CKPT_PATH"}


class ScriptRun:
    """`script` is the globals of train.py, test.py or inferencer.py, and `role` is "train", "test" or "infer"."""

    config: Any
    options: Options
    state: RunState
    inference_directory: Path
    truth_directory: TemporaryDirectory

    def __init__(self, args: Namespace, script: dict[str, Any]):
        self.script, self.role = script, args.patch_role
        self.flags = {name.removeprefix("patch_"): vars(args)[name] for name in vars(args) if name.startswith("patch_")}
        self.fit = self.flags.get("fit", "all")
        self.output_directory = Path("save", name) if (name := self.flags.get("output_dir")) else None
        self.resume_path = Path(args.resume) if getattr(args, "resume", None) else None
        checkpoint_path = (self.resume_path or self.flags["init"]) if self.role == "train" else args.checkpoint
        self._validate_flags(checkpoint_path)
        self.checkpoint = open_checkpoint(Path(checkpoint_path)) if checkpoint_path else None
        self.head_kind = self._resolve_head_kind(self.flags["graph_head"])

    def _validate_flags(self, checkpoint_path: str | Path | None) -> None:
        last_path = self.output_directory and self.output_directory / "last.ckpt"
        resumed_path = self.resume_path and self.resume_path.resolve()
        if last_path and last_path.exists() and last_path.resolve() != resumed_path:
            raise InputError(
                f"{self.output_directory}: already contains last.ckpt. "
                f"Continue with --resume {last_path}, or use another --output_dir."
            )
        if self.flags.get("steps") is not None and self.flags["steps"] < 1:
            raise InputError(f"--steps {self.flags['steps']}: must be at least 1.")
        if not checkpoint_path and self.role != "train":
            raise InputError("--checkpoint is required.")
        if not checkpoint_path and self.fit == "head":
            raise InputError("--fit head requires --init, a checkpoint with a trained encoder and decoder.")

    def _resolve_head_kind(self, requested_kind: str | None) -> str:
        if self.checkpoint is None:
            return "skeleton" if self.fit == "maps" else requested_kind or "toponet"
        path, stored_kind = self.checkpoint.path, self.checkpoint.head.kind
        kind = "skeleton" if self.fit == "maps" else requested_kind or stored_kind.replace("skeleton", "toponet")
        if kind == stored_kind or (self.role == "train" and not self.resume_path):
            return kind
        if self.resume_path and "skeleton" in (kind, stored_kind):
            raise InputError(f"{path}: was not trained with --fit {self.fit}. Resume with the original --fit.")
        if stored_kind == "skeleton":
            raise InputError(f"{path}: has no trained head. Train one with train.py --init --fit head.")
        raise InputError(f"{path}: was trained with the {stored_kind} head, not {kind}. Omit --graph-head.")

    def install_factories(self) -> None:
        """Rebind the names through which the script creates its config, model, data, trainer and logger."""
        wrappers: dict[str, Callable] = {
            "load_config": self.load_config,
            **dict.fromkeys(MODEL_CLASSES, self.build_model),
            "SatMapDataset": self.build_dataset,
            "graph_collate_fn": collate_crops,
            "create_output_dir_and_save_config": self.create_inference_directory,
        }
        for name, value in list(self.script.items()):
            if name in wrappers:
                self.script[name] = partial(wrappers[name], value)
            elif value is DataLoader:
                self.script[name] = lambda *args, **kwargs: build_loader(self.state, *args, **kwargs)
            elif value is lightning.Trainer:
                self.script[name] = self.build_trainer
            elif value is lightning:
                self.script[name] = SimpleNamespace(**vars(lightning) | {"Trainer": self.build_trainer})
        if self.role == "train" and not self.flags["wandb"]:
            if wandb := self.script.get("wandb"):
                self.script["wandb"] = SimpleNamespace(**vars(wandb) | {"init": lambda *args, **kwargs: None})
            resumed_step = self._read_resumed_step()
            self.script["WandbLogger"] = lambda *args, **kwargs: build_csv_logger(self.output_directory, resumed_step)

    def _read_resumed_step(self) -> int:
        if self.resume_path is None:
            return 0
        content = read_checkpoint(self.resume_path)
        if "optimizer_states" not in content:
            raise InputError(f"--resume {self.resume_path}: contains no optimizer state. Load it with --init.")
        return content["global_step"]

    def load_config(self, upstream_load: Callable, name: str | None) -> Any:
        path = find_config(name or "")
        read_config(path)  # Validates the file before upstream parses it.
        try:
            self.config = upstream_load(str(path))
        except UnicodeError as error:
            raise InputError(f"{path}: is in an encoding that load_config cannot read. Save it as UTF-8.") from error
        for assignment in self.flags["set"] or ():
            apply_override(self.config, assignment)
        if self.flags["data"]:
            self.config["DATA_DIR"] = str(Path(self.flags["data"]).absolute())
        self.options = options = read_options(self.config, path)
        if options.seed is not None:
            lightning.seed_everything(options.seed, verbose=False)
        if options.data_dir or options.train_split or options.val_split or self.flags.get("split"):
            split_ids = tuple(self.layout.splits.values())
            for namespace in (self.script, vars(sys.modules["dataset"])):
                namespace["spacenet_data_partition"] = lambda: split_ids
        seed = int(np.random.randint(2**31)) if options.seed is None else options.seed
        self.state = RunState(seed, self._describe_settings())
        return self.config

    def _describe_settings(self) -> dict[str, str]:
        settings = {key: str(value) for key, value in self.config.items() if key not in _RESUME_EXEMPT_KEYS}
        if self.options.data_dir and self.role == "train":
            settings["the fingerprint of --data"] = self.layout.compute_fingerprint()
        return settings | {"--fit": self.fit}

    @property
    def pruning_spacing(self) -> float | None:
        """The node spacing at which redundant edges are pruned, or None if they are kept."""
        return self.config.ROAD_NMS_RADIUS if self.options.drop_shortcuts else None

    @cached_property
    def layout(self) -> Layout:
        return find_layout(self.options, sys.modules["dataset"])

    def build_dataset(self, dataset_class: Callable, *args: Any, **kwargs: Any) -> CropDataset:
        try:
            dataset = dataset_class(*args, **kwargs)
        except FileNotFoundError as error:
            raise InputError(f"{error.filename}: no such file. Set --data to the dataset directory.") from error
        if tile_store := getattr(dataset, "tile_store", None):
            tile_store.attach_to_dataset(dataset)
        has_head = self.head_kind != "skeleton"
        with_targets = self.head_kind == "visadj" or (has_head and self.options.detected_node_fraction > 0)
        augment = self.options.maps.augment and not has_head
        return CropDataset(dataset, self.options, with_targets=with_targets, augment=augment)

    def build_model(self, model_class: type, config: Any) -> CompatibilityMixin:
        head = self._build_head_settings(is_sam_road=model_class.__name__ == "SAMRoad")
        net = build_model(model_class, config, self.options, head, load_sam_weights=self.checkpoint is None)
        net.logs_images = bool(self.flags.get("wandb"))
        if self.checkpoint:
            load_weights(net, self.checkpoint, require_head=self.role != "train")
        if self.role == "train":
            freeze_modules(net, self.fit)
        elif self.role == "infer" and self.options.cache_embeddings and not config.NO_SAM:
            # Heads that share a frozen encoder are inferred on the same windows.
            encoder = net.get_submodule("image_encoder")
            encoder.forward = CachedEncoder(encoder, self.options.cache_embeddings)
        return net

    def _build_head_settings(self, *, is_sam_road: bool) -> HeadSettings:
        if self.head_kind == "skeleton":
            return HeadSettings(kind="skeleton")
        if self.head_kind == "toponet":
            return HeadSettings(kind="toponet", line_features=not is_sam_road, transposed_mask=True)
        if is_sam_road and self.config.USE_SAM_DECODER:
            raise InputError("USE_SAM_DECODER: is not supported with the visadj head in SAM-Road. Set it to false.")
        if self.checkpoint and self.checkpoint.head.kind == "visadj":
            return self.checkpoint.head
        return self.options.visadj.head.model_copy(update={"kind": "visadj"})

    def build_trainer(self, **settings: Any) -> lightning.Trainer:
        if self.flags.get("steps"):
            settings |= {"max_steps": self.flags["steps"], "max_epochs": -1}
        if settings.get("precision") == "auto":
            settings["precision"] = select_precision(torch.device(resolve_device("auto")))
        return build_trainer(settings, self.state, self.output_directory, self.resume_path)

    def create_inference_directory(self, upstream_create: Callable, *args: Any, **kwargs: Any) -> Any:
        directory = upstream_create(*args, **kwargs)
        self.inference_directory = Path(directory)
        return directory
