"""The disk cache. Entries are keyed by a digest of the pixels, so all limits and data directories share them."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from visadj_plugin.caching import get_cache_directory
from visadj_plugin.files import atomic_output

CHUNK_SIZE = 250  # Images per cache entry.


def get_study_cache_directory() -> Path:
    # Increment the suffix when a code change alters any cached result.
    return get_cache_directory() / "graph-construction-1"


def compute_digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:24]


def load_or_compute(name: str, images: np.ndarray, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the cached result of `compute` for `images`, computing and storing it on a cache miss."""
    path = get_study_cache_directory() / name / f"{compute_digest(images)}.npy"
    with suppress(OSError, ValueError, EOFError):  # The entry is missing or corrupt.
        return np.load(path)
    result = compute()
    with atomic_output(path, overwrite=True) as temporary_path:
        np.save(temporary_path, result)
    return result
