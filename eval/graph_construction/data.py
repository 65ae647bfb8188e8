"""Images and labels from a directory of IDX files."""

import gzip
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from visadj_plugin.errors import InputError

DEBIAN_DATA_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
IMAGE_SIZE = 28
_REMEDY = "Install Debian's dataset-fashion-mnist, or set --data to a directory with the four IDX files."


class Split(NamedTuple):
    images: np.ndarray  # uint8 [B, 28, 28]
    labels: np.ndarray  # int64 [B]


def read_split(directory: Path, name: str, limit: int | None = None) -> Split:
    """Read the split `train` or `t10k` in a fixed shuffled order, so that `limit` samples a sorted file uniformly."""
    images, labels = (
        _read_idx(directory, f"{name}-images", (IMAGE_SIZE, IMAGE_SIZE)),
        _read_idx(directory, f"{name}-labels", ()),
    )
    if len(images) != len(labels) or len(images) == 0:
        raise InputError(
            f"{directory}: its {name} files contain {len(images)} images and {len(labels)} labels. {_REMEDY}"
        )
    order = np.random.RandomState(0).permutation(len(images))[:limit]
    return Split(images[order], labels[order].astype(np.int64))


def _read_idx(directory: Path, stem: str, item_shape: tuple[int, ...]) -> np.ndarray:
    axis_count = 1 + len(item_shape)
    # Unpacking tools turn the dash into a dot, and browsers unpack a file without renaming it.
    path = min(filter(Path.is_file, directory.glob(f"{stem}[-.]idx{axis_count}-ubyte*")), default=None)
    if path is None:
        raise InputError(f"{directory}: contains no {stem}-idx{axis_count}-ubyte file, plain or gzipped. {_REMEDY}")
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        magic, *shape = np.frombuffer(content, ">u4", 1 + axis_count).tolist()
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise InputError(f"{path}: is unreadable or truncated ({error}). Download it again.") from error
    values = np.frombuffer(content, np.uint8, offset=4 * (1 + axis_count))
    if magic != 0x800 + axis_count or len(values) != math.prod(shape):
        raise InputError(f"{path}: is truncated or is not an IDX file of uint8. Download it again.")
    if tuple(shape[1:]) != item_shape:
        raise InputError(
            f"{path}: contains images of {shape[1]} x {shape[2]} px. Expected {IMAGE_SIZE} x {IMAGE_SIZE}."
        )
    return values.reshape(shape)
