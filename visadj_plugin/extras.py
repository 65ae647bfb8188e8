"""Checks for the optional dependency groups (extras) of the distribution."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from visadj_plugin.errors import InputError

# The top-level modules of each extra in setup.cfg.
_TRAIN_MODULES = (
    *("torch", "torchvision", "lightning", "timm", "segment_anything", "transformers", "peft", "entmax"),
    *("onnx", "onnxscript", "matplotlib", "tensorboard"),
)
_EXTRA_MODULES = {
    "train": _TRAIN_MODULES,
    "study": (*_TRAIN_MODULES, "sklearn"),
    "sam-road": (*_TRAIN_MODULES, "addict", "igraph", "pytorch_lightning", "sklearn", "tcod", "torchmetrics", "wandb"),
    "cluster": ("dask", "distributed"),
}


def is_extra_installed(extra: str) -> bool:
    """Return whether the modules of `extra` are installed, without importing them."""
    return all(map(find_spec, _EXTRA_MODULES[extra]))


def require_extra(extra: str, feature: str) -> None:
    """Raise InputError with the install command if `extra` is not installed. `feature` names what requires it."""
    if not is_extra_installed(extra):
        raise _build_missing_extra_error(extra, feature)


@contextmanager
def translate_missing_extra(feature: str) -> Iterator[None]:
    """Convert a failed import of a module of any extra to the InputError of `require_extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        for extra, modules in _EXTRA_MODULES.items():
            if error.name in modules:
                raise _build_missing_extra_error(extra, feature) from error
        raise


def _build_missing_extra_error(extra: str, feature: str) -> InputError:
    # With this interpreter, pip adds the extra to the installed distribution instead of searching for its name.
    return InputError(
        f"{feature} requires the {extra!r} extra, which is not installed.\n"
        f'Install it with: {sys.executable} -m pip install "visadj-road[{extra}]"'
    )
