"""Arrays of either backend, handled without importing torch."""

from typing import Any

import numpy as np

type Array = Any  # a NumPy array, or a tensor on any device


def convert_to_numpy(array: Array) -> np.ndarray:
    """Return `array` on the host. Floating-point tensors are converted to float32."""
    if isinstance(array, np.ndarray):
        return array
    return (array.float() if array.is_floating_point() else array).numpy(force=True)


def create_zeros(reference: Array, *shape: int) -> Array:
    """Return zeros of `shape`, with the type and device of `reference`."""
    return np.zeros(shape, reference.dtype) if isinstance(reference, np.ndarray) else reference.new_zeros(shape)
