"""A picklable reference to a model, with which a job is planned without torch and loaded in any worker."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from visadj_plugin.errors import InputError
from visadj_plugin.extras import require_extra
from visadj_plugin.files import PathLike
from visadj_plugin.model.backends.base import Backend
from visadj_plugin.model.devices import resolve_device
from visadj_plugin.model.io.onnx_bundle import ONNX_FILE, read_onnx_models
from visadj_plugin.model.io.serialization import MODEL_FILES, WEIGHTS_FILE, load_model, locate_model, read_settings
from visadj_plugin.model.settings import ModelSettings

if TYPE_CHECKING:
    from visadj_plugin.model.network import RoadModel


@dataclass(frozen=True)
class ModelSource:
    """A resolved model whose weights are not loaded yet.

    Attributes:
        name: An absolute path, a Hugging Face name, or None for the starter model.
        settings: The content of `model.json`.
        digest: The SHA-256 of the weights file.
        int8: Whether a transformer encoder without ONNX models runs in int8 on a CPU.
    """

    name: str | None
    settings: ModelSettings
    digest: str
    int8: bool = False

    def load_model(self) -> "RoadModel":
        """Return the PyTorch model in evaluation mode."""
        path = locate_model(self.name)
        if _compute_digest(path) != self.digest:
            raise InputError(f"{path}: the weights changed after this run started. Run the command again.")
        if path.is_dir():
            return load_model(path, self.settings)
        from visadj_plugin.model.io.checkpoints import load_checkpoint

        return load_checkpoint(path, self.settings)

    def get_fingerprint_fields(self) -> tuple:
        """Return all values that determine the results, including the digest of the quantized ONNX models."""
        onnx_path = locate_model(self.name) / ONNX_FILE
        return self.digest, self.settings, self.int8, onnx_path.is_file() and _compute_digest(onnx_path)

    def list_files(self) -> list[Path]:
        """Return the model's files, for the `inputs` of the output guard."""
        path = locate_model(self.name)
        return [path / name for name in MODEL_FILES] if path.is_dir() else [path]

    def check_task(self, task: str) -> None:
        """Raise InputError if the model was not trained for `task`."""
        if self.settings.task != task:
            input_kind, command = ("roads", "extract") if task == "adjacency" else ("graph drawings", "adjacency")
            raise InputError(f"{self.name or 'starter'}: is a model for {input_kind}. Use it with `visadj {command}`.")

    @lru_cache(maxsize=2)  # noqa: B019 (the cache must outlive the instance, which each block unpickles)
    def load_backend(self, device: str, thread_count: int, task: str = "roads") -> Backend:
        """Return the backend, cached per process. On a CPU it is ONNX Runtime, if the model has ONNX models."""
        self.check_task(task)
        device = resolve_device(device)
        if device == "cpu" and (onnx_models := read_onnx_models(locate_model(self.name), self.settings, self.digest)):
            from visadj_plugin.model.backends.onnx_backend import OnnxBackend

            return OnnxBackend(onnx_models, self.settings.head, thread_count, str(locate_model(self.name) / ONNX_FILE))
        model = self.load_model()  # before the import, to report a missing extra
        from visadj_plugin.model.backends.torch_backend import TorchBackend

        return TorchBackend(model, device, int8=self.int8)


def find_model(name: PathLike | None = None, config: PathLike | None = None) -> ModelSource:
    """Resolve a model and read its settings.

    Args:
        name: A model directory, a SAM-Road or SAM-Road++ checkpoint, or a Hugging Face name. None is the starter.
        config: The YAML config of a checkpoint, with its thresholds and radii. It is required unless the checkpoint
            stores them.

    Returns:
        A reference that every `model` parameter accepts.

    Raises:
        InputError: The model is missing, corrupt or from a later release, or `config` does not match it.
    """
    path = locate_model(None if name is None else str(name))
    if name is not None and Path(name).exists():
        name = path.absolute()
    if path.is_file():
        require_extra("train", f"The checkpoint {path}")
        from visadj_plugin.model.io.checkpoints import read_checkpoint_settings

        settings = read_checkpoint_settings(path, None if config is None else Path(config))
    elif config is not None:
        raise InputError(
            f"{config}: a model directory has its own settings. Pass --model-config only with a checkpoint."
        )
    else:
        settings = read_settings(path)
    return ModelSource(None if name is None else str(name), settings, _compute_digest(path))


def _compute_digest(path: Path) -> str:
    weights = path / WEIGHTS_FILE if path.is_dir() else path
    try:
        with weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{weights}: cannot be read ({error.strerror}). Restore the file.") from error
