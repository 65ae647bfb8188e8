"""Reading and writing a model directory: `model.json`, `model.safetensors` and an optional `onnx.safetensors`."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from visadj_plugin.errors import InputError
from visadj_plugin.extras import require_extra
from visadj_plugin.files import atomic_output, check_output
from visadj_plugin.model.io.documents import read_json
from visadj_plugin.model.io.hub import download_model_files
from visadj_plugin.model.io.migration import FORMAT_VERSION, check_format_version, migrate_settings, migrate_state_dict
from visadj_plugin.model.io.onnx_bundle import ONNX_FILE, serialize_onnx_models
from visadj_plugin.model.settings import ModelSettings, format_validation_error

if TYPE_CHECKING:
    from visadj_plugin.model.network import RoadModel

SETTINGS_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
MODEL_FILES = (SETTINGS_FILE, WEIGHTS_FILE, ONNX_FILE)
STARTER = Path(__file__).parents[2] / "starter" / "roads"
DRAWINGS_STARTER = "starter-drawings"


def locate_model(name: str | Path | None) -> Path:
    """Return the model directory or checkpoint for `name`. None, "starter" and "starter-drawings" are bundled."""
    if name is None or (name == "starter" and not Path(name).exists()):
        return STARTER
    if name == DRAWINGS_STARTER and not Path(name).exists():
        return STARTER.with_name("drawings")
    path = Path(name)
    if not path.exists():
        return download_model_files(str(name), [SETTINGS_FILE, WEIGHTS_FILE], optional=[ONNX_FILE])
    return path.parent if path.name in MODEL_FILES else path


def read_settings(model_directory: Path) -> ModelSettings:
    """Return the migrated settings in `model.json`."""
    return _read_versioned_settings(model_directory)[0]


def _read_versioned_settings(model_directory: Path) -> tuple[ModelSettings, int]:
    path = model_directory / SETTINGS_FILE
    if not path.is_file():
        raise InputError(
            f"{model_directory}: is not a model directory: it has no {SETTINGS_FILE}. "
            "Pass the output directory of a completed `visadj train`."
        )
    content = read_json(path)
    version = check_format_version(content, path)
    del content["format_version"]
    migrate_settings(content, version)
    try:
        return ModelSettings.model_validate(content), version
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}. Restore the file.") from error


def load_model(model_directory: Path, settings: ModelSettings | None = None) -> "RoadModel":
    """Return the PyTorch model in evaluation mode. `settings` replaces the content of `model.json`."""
    require_extra("train", f"Running the model {model_directory} in PyTorch")
    from visadj_plugin.model.io.weights import limit_parameter_count, read_weights
    from visadj_plugin.model.network import RoadModel

    stored_settings, version = _read_versioned_settings(model_directory)
    weights = migrate_state_dict(read_weights(path := model_directory / WEIGHTS_FILE), version)
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{path}: contains NaN or infinite values. Train the model again.")
    try:
        with limit_parameter_count(weights):
            model = RoadModel(settings or stored_settings)
        model.load_state_dict(weights)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: does not match the architecture in {SETTINGS_FILE}. Use both files from one training run."
        ) from error
    return model.eval()


def check_model_output(model_directory: Path, *, overwrite: bool = False, inputs: Sequence[object] = ()) -> None:
    """Raise InputError if a model file cannot be written, exists without `overwrite`, or is one of `inputs`."""
    for name in MODEL_FILES:
        check_output(model_directory / name, overwrite=overwrite, inputs=inputs)


def save_model(
    model: "RoadModel",
    model_directory: Path,
    onnx_models: dict[str, bytes] | None = None,
    *,
    overwrite: bool = False,
    inputs: Sequence[object] = (),
) -> None:
    """Write the model's files, after `check_model_output`. Other files in `model_directory` are unchanged."""
    from safetensors.torch import save

    check_model_output(model_directory, overwrite=overwrite, inputs=inputs)
    weights = save({key: tensor.detach().cpu().contiguous() for key, tensor in model.state_dict().items()})
    content = {"format_version": FORMAT_VERSION, **model.settings.model_dump(mode="json")}
    with atomic_output(model_directory / SETTINGS_FILE, overwrite=overwrite) as temporary_path:
        temporary_path.with_name(WEIGHTS_FILE).write_bytes(weights)
        if onnx_models is None:
            (model_directory / ONNX_FILE).unlink(missing_ok=True)
        else:
            bundle = serialize_onnx_models(onnx_models, model.settings, hashlib.sha256(weights).hexdigest())
            temporary_path.with_name(ONNX_FILE).write_bytes(bundle)
        temporary_path.write_text(json.dumps(content, indent=2) + "\n")
