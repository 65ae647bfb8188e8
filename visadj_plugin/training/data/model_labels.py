"""The layout of model-labelled imagery: `images/NAME` with its soft targets in `maps/NAME`, at any depth.

A maps file is a grayscale image with its planes side by side: junction and road probabilities, and optionally the
road class and the bridge probability, encoded as in `targets.py`. `visadj label` also writes a manifest.
"""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydantic import Field, ValidationError

from visadj_plugin.errors import InputError
from visadj_plugin.model.settings import Settings, format_validation_error

MANIFEST_FILE = "model-labelled.json"
_IMAGE_SUFFIXES = (".png", ".webp", ".jpg", ".jpeg", ".tif", ".tiff")


class Manifest(Settings):
    """States that the images are already normalized, with pixels of `resolution` meters."""

    format_version: Literal[1] = 1
    resolution: float = Field(gt=0)


def is_model_labelled(path: Path) -> bool:
    """Return whether `path` is a directory in this layout."""
    return (path / "images").is_dir() and (path / "maps").is_dir()


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest, or None for images that are not normalized."""
    path = directory / MANIFEST_FILE
    try:
        return Manifest.model_validate_json(path.read_bytes()) if path.is_file() else None
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}. Run `visadj label` again.") from error


def list_model_labelled_images(directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the path of each image, and of its maps."""
    for image_path in sorted((directory / "images").rglob("[!.]*")):
        if image_path.suffix.lower() in _IMAGE_SUFFIXES:
            yield image_path, directory / "maps" / image_path.relative_to(directory / "images")


@lru_cache(maxsize=16)
def read_maps(path: Path, height: int, width: int) -> np.ndarray:
    """Return the uint8 planes [height, width, 2 or 4] of a maps file."""
    content = np.fromfile(path, np.uint8) if path.is_file() else np.empty(0, np.uint8)
    planes = cv2.imdecode(content, cv2.IMREAD_GRAYSCALE) if len(content) else None
    if planes is None or planes.shape not in ((height, 2 * width), (height, 4 * width)):
        raise InputError(
            f"{path}: is missing, or is not a grayscale image of {2 * width} or {4 * width} x {height} px, as its "
            "image requires at the model's resolution. Run `visadj label` again."
        )
    return np.dstack(np.hsplit(planes, planes.shape[1] // width))
