"""`onnx.safetensors`: a model's exported ONNX models, with the digest of the weights that they were made from."""

import json
import logging
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from visadj_plugin.errors import InputError
from visadj_plugin.model.io.migration import FORMAT_VERSION, check_format_version, migrate_onnx_models, migrate_settings
from visadj_plugin.model.io.onnx_validation import check_onnx_model
from visadj_plugin.model.settings import ModelSettings

log = logging.getLogger(__name__)

ONNX_FILE = "onnx.safetensors"
_ARCHITECTURE_KEYS = {"window", "encoder", "decoder", "head"}


def serialize_onnx_models(onnx_models: dict[str, bytes], settings: ModelSettings, digest: str) -> bytes:
    """Return the content of `onnx.safetensors` for the weights with `digest`."""
    architecture = settings.model_dump_json(include=_ARCHITECTURE_KEYS | {"task"})
    metadata = {"version": str(FORMAT_VERSION), "weights": digest, "settings": architecture}
    return save({name: np.frombuffer(onnx_model, np.uint8) for name, onnx_model in onnx_models.items()}, metadata)


def read_onnx_models(model_directory: Path, settings: ModelSettings, digest: str) -> dict[str, bytes] | None:
    """Return the ONNX models, or None if they are absent or were exported from other `settings` or another `digest`.

    Raises:
        InputError: The file is corrupt, or an ONNX model in it is not self-contained.
    """
    if not (path := model_directory / ONNX_FILE).is_file():
        return None
    try:
        with safe_open(path, "np") as file:
            metadata, names = file.metadata(), file.keys()
            version = check_format_version({"format_version": int(metadata["version"])}, path)
            stored_settings = json.loads(metadata["settings"])
            migrate_settings(stored_settings, version)
            architecture = ModelSettings.model_validate(stored_settings).model_dump(include=_ARCHITECTURE_KEYS)
            if (metadata["weights"], architecture) != (digest, settings.model_dump(include=_ARCHITECTURE_KEYS)):
                log.warning("%s: was exported from another model. Using the slower PyTorch backend.", path)
                return None
            onnx_models = migrate_onnx_models({name: file.get_tensor(name).tobytes() for name in names}, version)
    except InputError:
        raise
    except (SafetensorError, OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: is truncated or corrupt. Restore the file, or delete it to use PyTorch.") from error
    try:
        for onnx_model in onnx_models.values():
            check_onnx_model(onnx_model)
    except ValueError as error:
        raise InputError(f"{path}: is rejected, because {error}. Delete the file to use PyTorch.") from error
    return onnx_models
