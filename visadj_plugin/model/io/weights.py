"""Reading tensors from a file or the Hugging Face Hub, without executing code."""

import pickle
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from visadj_plugin.errors import InputError
from visadj_plugin.model.io.hub import download_model_files

_MAX_DISCARDED_PARAMETER_COUNT = 30_000_000  # timm constructs a whole classifier, and then removes layers


def fetch_weights(source: str) -> Path:
    """Return the path of the file `source`, or of `model.safetensors` in that directory or Hub repository."""
    path = Path(source) if Path(source).exists() else download_model_files(source, ["model.safetensors"])
    return path / "model.safetensors" if path.is_dir() else path


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the content of a safetensors or PyTorch file."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        # Memory-mapped, so that optimizer state in the file is never read.
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: is not a checkpoint of plain tensors, and loading it could run code. "
            "If you trust it, save its state_dict alone with torch.save."
        ) from error
    except (SafetensorError, RuntimeError, OSError, EOFError, LookupError, ValueError) as error:
        raise InputError(f"{path}: is truncated or is not a checkpoint. Copy or download it again.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: contains a {type(content).__name__}, not a state_dict.")
    return content


def extract_state_dict(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """Return the tensors of `checkpoint`, which Lightning and SAM2 nest under a key."""
    state_dict = checkpoint.get("state_dict", checkpoint.get("model", checkpoint))
    return {key: value for key, value in state_dict.items() if isinstance(value, Tensor)}


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the state_dict in a safetensors or PyTorch file."""
    return extract_state_dict(read_checkpoint(path))


@contextmanager
def limit_parameter_count(weights: dict[str, Tensor]) -> Iterator[None]:
    """Raise ValueError once this thread has constructed far more parameters than `weights` has.

    So settings that describe a huge model fail before its memory is initialized.
    """
    remaining_count = 2 * sum(tensor.numel() for tensor in weights.values()) + _MAX_DISCARDED_PARAMETER_COUNT
    thread_id = threading.get_ident()

    def count_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal remaining_count
        if threading.get_ident() == thread_id:
            remaining_count -= parameter.numel()
            if remaining_count < 0:
                raise ValueError("the settings describe more parameters than the weights contain")

    with nn.modules.module.register_module_parameter_registration_hook(count_parameter):
        yield
